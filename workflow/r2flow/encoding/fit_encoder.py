"""Fitting the encoder, and with it a linear predictor, to the training rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from r2flow.encoding import contrasts
from r2flow.encoding.contrasts import Factor
from r2flow.encoding.encoder import Encoder
from r2flow.encoding.fit_groups import fit_groups
from r2flow.encoding.fit_terms import FittedTerm, fit_terms
from r2flow.encoding.group_coding import GroupCoding
from r2flow.encoding.row_notes import TrainingRange, format_assignment
from r2flow.encoding.term_encoder import CodedTerm
from r2flow.encoding.term_scaling import TermScaling
from r2flow.formula.expressions import EvaluationScope
from r2flow.formula.syntax import Node
from r2flow.formula.terms import FactorProduct, Formula, GroupTerm
from r2flow.formula.training_rows import TrainingRows
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.model.scaling import ColumnScaling
from r2flow.model.terms import Term
from r2flow.utils.errors import InputError

# A new value counts as an extrapolation if it is this fraction of the training range outside it.
EXTRAPOLATION_MARGIN = 0.1


class EncoderFit(NamedTuple):
    """The encoder, the encoded training rows, and the names of the dropped redundant columns."""

    encoder: Encoder
    predictor: LinearPredictor
    redundant_column_names: list[str]


def fit_encoder(
    training: TrainingRows,
    products: Sequence[FactorProduct],
    formula: Formula,
    constant_factors: list[Node],
    scales_by_column: bool,
    group_terms: Sequence[GroupTerm] = (),
) -> EncoderFit:
    """Fit an encoder to the training rows, and encode them.

    Parameters
    ----------
    training
        The training rows.
    products
        The population-level terms.
    formula
        The source of the response, the trials and the offsets.
    constant_factors
        The factors that were dropped from the model because they are constant.
    scales_by_column
        Whether to standardize each column separately (`standardise: columns`).
    group_terms
        The group terms.
    """
    factors, fitted_terms, matrix = fit_terms(training, products, scales_by_column)
    kept_terms = {index: term for index, term in fitted_terms.items() if term.scaling.kept_columns}
    # Maps an index among the formula's terms to an index among the design's terms.
    design_indices = {index: design_index for design_index, index in enumerate(kept_terms)}

    column_names = ["Intercept"]
    redundant_column_names = []
    design_terms = []
    for term in fitted_terms.values():
        labels = contrasts.get_column_labels(term.blocks, factors)
        kept_columns = term.scaling.kept_columns
        redundant_column_names += np.delete(labels, kept_columns).tolist()
        if kept_columns:
            start = len(column_names)
            design_terms.append(
                _build_design_term(term, factors, start, design_indices, scales_by_column)
            )
            column_names += [labels[index] for index in kept_columns]
    _check_unique_names(column_names[1:])

    group_codings, groups = fit_groups(training, group_terms)
    offsets = (training.evaluate(node).to_numbers() for node in formula.offsets)
    means = [term.column_means[term.scaling.kept_columns] for term in kept_terms.values()]
    sds = [term.column_sds[term.scaling.kept_columns] for term in kept_terms.values()]
    scalings = [term.scaling for term in kept_terms.values()]
    predictor = LinearPredictor(
        matrix=matrix,
        offset=sum(offsets, start=np.zeros(len(matrix))),
        column_names=column_names,
        terms=design_terms,
        scaling=ColumnScaling(
            means=np.concatenate([[0.0], *means]),
            sds=np.concatenate([[1.0], *sds]),
            transform=_build_column_transform(design_terms, scalings),
        ),
        groups=groups,
    )

    coded_terms = [
        _build_coded_term(term, design_indices.get(index), design_indices, design_terms)
        for index, term in fitted_terms.items()
    ]
    encoder = _build_encoder(
        training, formula, factors, coded_terms, group_codings, constant_factors
    )
    return EncoderFit(encoder, predictor, redundant_column_names)


def _build_design_term(
    term: FittedTerm,
    factors: Sequence[Factor],
    start: int,
    design_indices: Mapping[int, int],
    scales_by_column: bool,
) -> Term:
    """Return the design's description of `term`, whose first design column has the index `start`.

    `factors` holds the model's factors, `design_indices` maps the formula's term indices to the
    design's, and `scales_by_column` is as in `fit_encoder`.
    """
    kept_columns = term.scaling.kept_columns
    categorical_count = len(term.factor_values.categorical)
    penalized_column_count = 0
    if factors[term.factor_indices[0]].expression.is_smooth:
        penalized_column_count = sum(index > 0 for index in kept_columns)  # column 0 is linear
    return Term(
        name=contrasts.format_term_name(term.factor_indices, factors),
        column_indices=list(range(start, start + len(kept_columns))),
        lower_order_terms=[design_indices[index] for index in term.lower_order_terms],
        is_categorical=categorical_count == len(term.factor_indices),
        has_shared_scale=categorical_count > 0 and not scales_by_column,
        balanced_variance=None if scales_by_column else term.scaling.balanced_variance,
        penalized_column_count=penalized_column_count,
    )


def _check_unique_names(column_names: Sequence[str]) -> None:
    """Raise `InputError` if `column_names` has a duplicate."""
    seen_names = set()
    for name in column_names:
        if name in seen_names:
            raise InputError(f"Two columns of the model have the name '{name}'. Rename one.")
        seen_names.add(name)


def _build_column_transform(
    terms: Sequence[Term], scalings: Sequence[TermScaling]
) -> sparse.csc_array | None:
    """Return the matrix T that maps standardized raw columns to design columns; None if T = I.

    Let D be block diagonal with the transforms in `scalings`, and let C hold the coefficients of
    the design columns of `terms` on those of their lower-order terms. Then T = D − TC. C is
    nilpotent, so the series T = D − DC + DC² − … ends at the depth of the term hierarchy.
    """
    transforms = [scaling.transform for scaling in scalings]
    block_diagonal = sparse.block_diag([sparse.eye_array(1), *transforms], format="csc")
    coefficients = sparse.lil_array(block_diagonal.shape)
    for term, scaling in zip(terms, scalings, strict=True):
        lower_order_columns = [
            column for index in term.lower_order_terms for column in terms[index].column_indices
        ]
        if lower_order_columns:
            block_indices = np.ix_(lower_order_columns, term.column_indices)
            coefficients[block_indices] = scaling.lower_order_coefficients @ scaling.transform
    coefficients = coefficients.tocsc()

    transform = sparse.csc_array(block_diagonal)
    summand = -transform @ coefficients
    while summand.nnz:
        transform = transform + summand
        summand = -summand @ coefficients
    transform.eliminate_zeros()
    is_identity = (transform != sparse.eye_array(transform.shape[0])).nnz == 0
    return None if is_identity else sparse.csc_array(transform)


def _build_coded_term(
    term: FittedTerm,
    design_index: int | None,
    design_indices: Mapping[int, int],
    design_terms: Sequence[Term],
) -> CodedTerm:
    """Return the encoder's description of `term`, with the aliasing of its redundant columns.

    `design_index` is the index of `term` among `design_terms`, or None if it has no design column.
    `design_indices` maps the formula's term indices to the design's.
    """
    scaling = term.scaling
    lower_order_terms = [design_indices[index] for index in term.lower_order_terms]
    coded_term = CodedTerm(
        factor_indices=term.factor_indices,
        blocks=term.blocks,
        kept_columns=scaling.kept_columns,
        design_index=design_index,
        lower_order_terms=lower_order_terms,
    )
    raw_column_count = len(term.column_sds)
    redundant_columns = np.delete(np.arange(raw_column_count), scaling.kept_columns)
    if len(term.factor_indices) == 1 or len(redundant_columns) == 0:
        return coded_term

    # One linear combination tests all redundant columns. Its positive weights are irregular, so
    # that the deviations of different columns do not cancel.
    combination = 2 + np.cos(redundant_columns + 1.0)
    alias_weights = np.zeros(raw_column_count)
    alias_weights[redundant_columns] = combination / term.column_sds[redundant_columns]

    # Express that combination in design columns: the intercept, the lower-order ones, the term's.
    lower_order_count = len(scaling.lower_order_coefficients)
    lower_order_weights, kept_weights = np.split(
        scaling.alias_coefficients @ combination, [lower_order_count]
    )
    spanning_terms = list(lower_order_terms)
    if design_index is not None:
        spanning_terms.append(design_index)
    coded_term.alias_weights = alias_weights.tolist()
    coded_term.spanning_columns = [
        0,
        *(column for index in spanning_terms for column in design_terms[index].column_indices),
    ]
    coded_term.spanning_weights = [
        alias_weights @ term.column_means,
        *(lower_order_weights + scaling.lower_order_coefficients @ kept_weights),
        *np.linalg.solve(scaling.transform, kept_weights),
    ]
    return coded_term


def _build_encoder(
    training: TrainingRows,
    formula: Formula,
    factors: list[Factor],
    terms: list[CodedTerm],
    groups: list[GroupCoding],
    constant_factors: list[Node],
) -> Encoder:
    """Assemble an encoder from the fitted `factors`, `terms` and `groups`.

    It also gets the definition of each column that the model references. `training`, `formula` and
    `constant_factors` are as in `fit_encoder`.
    """
    variables = training.variables
    nodes = [
        *(factor.expression for factor in factors),
        *(node for coding in groups for node in coding.nodes),
        *formula.offsets,
        *constant_factors,
        formula.response,
    ]
    referenced_names = dict.fromkeys(name for node in nodes for name in node.column_names)
    column_formats = {}
    derived_columns = {}
    for name in variables.list_source_columns(list(referenced_names)):
        if name in variables.derived_expressions:
            derived_columns[name] = variables.get_derived_column(name)
        else:
            column_formats[name] = variables.table.get_column(name).format

    return Encoder(
        column_formats=column_formats,
        derived_columns=derived_columns,
        function_states=training.scope.function_states or {},
        factors=factors,
        terms=terms,
        groups=groups,
        offsets=formula.offsets,
        response=formula.response,
        trials=formula.trials,
        training_ranges=_compute_training_ranges(training, factors),
        constants=_describe_constants(training, constant_factors),
    )


def _compute_training_ranges(
    training: TrainingRows, factors: Sequence[Factor]
) -> dict[str, TrainingRange]:
    """Return the range in `training` of each numeric column that the numeric `factors` use."""
    relative_margins: dict[str, float] = {}
    for factor in factors:
        if factor.levels:
            continue
        # A polynomial or a spline is unreliable immediately outside the range.
        margin = EXTRAPOLATION_MARGIN if factor.column_count == 1 else 0.0
        for name in factor.expression.column_names:
            relative_margins[name] = min(relative_margins.get(name, margin), margin)

    ranges = {}
    for name, margin in relative_margins.items():
        value = training.get_column(name)
        if value.is_category:
            continue
        finite_values = value.data[np.isfinite(value.data)]
        if len(finite_values):
            ranges[name] = finite_values.min(), finite_values.max(), margin * np.ptp(finite_values)
    return ranges


def _describe_constants(
    training: TrainingRows, constant_factors: Sequence[Node]
) -> list[tuple[Node, str]]:
    """Pair each of `constant_factors` with its value in `training`, as `name = value`.

    A factor that is missing in every row is omitted.
    """
    scope = EvaluationScope(training.get_column, function_states=None)
    constants = []
    for node in constant_factors:
        value = scope.evaluate(node)
        observed_rows = np.flatnonzero(~value.is_missing)
        if len(observed_rows):
            constants.append((node, format_assignment(value, observed_rows[0])))
    return constants
