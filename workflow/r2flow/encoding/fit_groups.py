"""Fitting a formula's group terms to the training rows."""

from collections.abc import Sequence

import numpy as np

from r2flow.encoding import contrasts
from r2flow.encoding.contrasts import ColumnBlock, Factor
from r2flow.encoding.group_coding import GroupCoding, build_raw_columns, compute_group_labels
from r2flow.formula.syntax import Node
from r2flow.formula.terms import GroupTerm
from r2flow.formula.training_rows import TrainingRows
from r2flow.model.groups import INTERCEPT, GroupingFactor, GroupTerms
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError
from r2flow.utils.limits import MAX_GROUP_COLUMNS, MAX_GROUP_EFFECTS


def fit_groups(
    training: TrainingRows, terms: Sequence[GroupTerm]
) -> tuple[list[GroupCoding], GroupTerms | None]:
    """Fit the group `terms` to the rows of `training`.

    Terms with the same keys share one grouping factor.

    Returns
    -------
    codings
        The coding of each grouping factor.
    group_terms
        The encoded training rows, or None if `terms` is empty.
    """
    if not terms:
        return [], None
    terms_by_keys: dict[frozenset[Node], list[GroupTerm]] = {}
    for term in dict.fromkeys(terms):
        terms_by_keys.setdefault(frozenset(term.keys), []).append(term)
    codings = [_fit_group_coding(training, key_terms) for key_terms in terms_by_keys.values()]

    groupings = [coding.grouping for coding in codings]
    column_count = sum(len(grouping.column_names) for grouping in groupings)
    _check_count(column_count, MAX_GROUP_COLUMNS, "columns")
    effect_count = sum(grouping.effect_count for grouping in groupings)
    _check_count(effect_count, MAX_GROUP_EFFECTS, "effects (levels × columns)")

    row_count = len(training.row_numbers)
    level_codes = np.column_stack([coding.encode_levels(training.evaluate) for coding in codings])
    values = np.hstack([coding.encode_values(training.evaluate, row_count) for coding in codings])
    return codings, GroupTerms(groupings, level_codes, values)


def _fit_group_coding(training: TrainingRows, terms: Sequence[GroupTerm]) -> GroupCoding:
    """Fit one grouping factor to `training`; all of `terms` have its keys."""
    keys = terms[0].keys
    group_name = ":".join(key.label for key in keys)
    levels = compute_group_labels(keys, training.evaluate).categories.tolist()
    if len(levels) < 2:
        raise InputError(
            f"The group '{group_name}' has only one level in the rows used. Leave it out."
        )

    nodes = dict.fromkeys(node for term in terms for slope in term.slopes for node in slope)
    factors = [Factor.from_values(node, training.evaluate(node)) for node in nodes]
    blocks: list[ColumnBlock] = []
    column_names: list[str] = []
    correlation_blocks: list[int] = []  # by column: the first column that it is correlated with
    for term in terms:
        term_blocks = _choose_group_blocks(term, factors)
        labels = contrasts.get_column_labels(term_blocks, factors)
        start = len(column_names)
        if term.is_correlated:
            correlation_blocks += [start] * len(labels)
        else:
            correlation_blocks += range(start, start + len(labels))
        blocks += term_blocks
        column_names += [label or INTERCEPT for label in labels]
    _check_count(len(column_names), MAX_GROUP_COLUMNS, "columns")
    _check_unique_columns(column_names, group_name)

    raw_columns = build_raw_columns(blocks, factors, training.evaluate, len(training.row_numbers))
    _check_slopes_vary(raw_columns, column_names, group_name)
    means, sds = _compute_column_scaling(raw_columns, column_names, correlation_blocks)
    grouping = GroupingFactor(
        name=group_name,
        levels=levels,
        column_names=column_names,
        correlation_blocks=correlation_blocks,
        column_means=means.tolist(),
        column_sds=sds.tolist(),
    )
    return GroupCoding(grouping=grouping, keys=keys, factors=factors, blocks=blocks)


def _choose_group_blocks(term: GroupTerm, factors: Sequence[Factor]) -> list[ColumnBlock]:
    """Return the column blocks of `term`, which index `factors`; an empty one is the intercept."""
    factor_indices = {factor.expression: index for index, factor in enumerate(factors)}
    slopes = [[factor_indices[node] for node in slope] for slope in term.slopes]
    blocks_by_slope = contrasts.choose_column_blocks(slopes, factors)
    blocks = [block for slope_blocks in blocks_by_slope for block in slope_blocks]
    if term.has_intercept:
        return [[], *blocks]
    # Without an intercept, the first categorical main effect has a column for every level, as in R.
    for block_index, block in enumerate(blocks):
        match block:
            case [(factor_index, True)]:
                blocks[block_index] = [(factor_index, False)]
                break
    return blocks


def _compute_column_scaling(
    raw_columns: Array, column_names: list[str], correlation_blocks: list[int]
) -> tuple[Array, Array]:
    """Return the center of each of `raw_columns`, and its root mean square about that center.

    Only a slope that shares an entry of `correlation_blocks` with the intercept is centered, since
    centering any other would change the model. `column_names` identifies the intercept.
    """
    is_slope = np.array(column_names) != INTERCEPT
    intercept_blocks = np.array(correlation_blocks)[~is_slope]
    is_centered = is_slope & np.isin(correlation_blocks, intercept_blocks)
    means = raw_columns.mean(axis=0) * is_centered
    return means, np.sqrt(np.square(raw_columns - means).mean(axis=0))


def _check_count(count: int, limit: int, unit: str) -> None:
    """Raise `InputError` if `count`, the group terms' number of `unit`, exceeds `limit`."""
    if count > limit:
        raise InputError(f"The group terms have {count:,} {unit}; the limit is {limit:,}.")


def _check_unique_columns(column_names: list[str], group_name: str) -> None:
    """Raise `InputError` if `column_names`, of the factor `group_name`, has a duplicate."""
    for index, name in enumerate(column_names):
        if name in column_names[:index]:
            raise InputError(
                f"The formula has ({name} | {group_name}) twice. (x | g) includes the intercept; "
                "without it, write (0 + x | g)."
            )


def _check_slopes_vary(raw_columns: Array, column_names: list[str], group_name: str) -> None:
    """Raise `InputError` if a slope among `raw_columns` of the factor `group_name` is constant."""
    for name, value_range in zip(column_names, np.ptp(raw_columns, axis=0), strict=True):
        if name != INTERCEPT and value_range == 0:
            raise InputError(f"In ({name} | {group_name}), '{name}' is constant in the rows used.")
