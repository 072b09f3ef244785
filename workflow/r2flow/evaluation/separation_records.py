"""The check records of a separation, and the coefficients that it marks as not estimable."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from r2flow.encoding.row_notes import format_assignment
from r2flow.evaluation.separation import SeparatedRows, Separation
from r2flow.evaluation.summaries import INTERCEPT_KINDS, SLOPE_KINDS
from r2flow.evaluation.support import evaluate_expression, is_discrete
from r2flow.formula.values import Value
from r2flow.model.design import Design
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.records.checks import (
    Check,
    CompleteSeparation,
    PartialSeparation,
    SeparatedCell,
    SeparatingTerms,
)


def find_inestimable_coefficients(table: pd.DataFrame) -> pd.Series:
    """Return whether each row of `table`, from coefficients.csv, is bounded only by the prior."""
    warnings = table["warning"].fillna("")
    has_warning = np.array([Check.SEPARATION in warning.split("; ") for warning in warnings])
    return table["kind"].isin([*INTERCEPT_KINDS, *SLOPE_KINDS]) & has_warning


def record_complete_separation(design: Design, separation: Separation) -> CompleteSeparation:
    """Build the record of a `separation` of all rows of `design`."""
    term_indices = [index for cause in separation.causes for index in cause.terms]
    return CompleteSeparation(terms=_get_term_names(design, term_indices))


def record_partial_separation(prepared: PreparedData, separation: Separation) -> PartialSeparation:
    """Build the record of a `separation` of some rows of `prepared`.

    A cause is described by its cells if discrete factors identify them, and else by its terms.
    """
    design = prepared.design
    causes: list[SeparatedCell | SeparatingTerms] = []
    for cause in separation.causes:
        cells = _find_separated_cells(prepared, cause)
        if cells:
            causes.extend(cells)
        else:
            term_names = _get_term_names(design, cause.terms)
            causes.append(SeparatingTerms(terms=term_names, row_count=len(cause.rows)))
    return PartialSeparation(
        response=design.response.name, row_count=design.row_count, causes=causes
    )


def _get_term_names(design: Design, term_indices: Iterable[int]) -> list[str]:
    """Return the name in `design` of each distinct term among `term_indices`."""
    return [design.predictor.terms[index].name for index in dict.fromkeys(term_indices)]


def _find_separated_cells(prepared: PreparedData, cause: SeparatedRows) -> list[SeparatedCell]:
    """Find the cells whose rows all belong to `cause` and have the same outcome.

    A cell is a combination of values of the discrete factors in the cause's term. Rows in which
    that term is imputed are ignored, and a cause with several terms has no cells.
    """
    if len(cause.terms) != 1:
        return []
    term_index = cause.terms[0]
    factors = _evaluate_discrete_factors(prepared, term_index)
    if not factors:
        return []

    design = prepared.design
    design_rows = prepared.sample.index
    rows = pd.DataFrame({"design_row": design_rows, "position": np.arange(len(design_rows))})
    predictor = design.predictor
    if predictor.missing_values:
        columns = predictor.terms[term_index].column_indices
        is_imputed = predictor.missing_values.is_missing[np.ix_(design_rows, columns)].any(axis=1)
        rows = rows[~is_imputed]

    cells = []
    cell_keys = [np.asarray(factor.data)[rows["position"]] for factor in factors]
    for _, cell_rows in rows.groupby(cell_keys):
        y = design.response.values[cell_rows["design_row"]]
        if np.ptp(y) == 0 and cell_rows["design_row"].isin(cause.rows).all():
            first_position = cell_rows["position"].iloc[0]
            conditions = [format_assignment(factor, first_position) for factor in factors]
            cells.append(_record_cell(prepared, conditions, float(y[0])))
    return cells


def _evaluate_discrete_factors(prepared: PreparedData, term_index: int) -> list[Value]:
    """Evaluate on the sample of `prepared` the discrete factors of the design's `term_index`."""
    encoder = prepared.encoder
    values = [
        evaluate_expression(encoder, prepared.sample, encoder.factors[factor_index].expression)
        for term in encoder.terms
        if term.design_index == term_index
        for factor_index in term.factor_indices
    ]
    return [value for value in values if is_discrete(value)]


def _record_cell(prepared: PreparedData, conditions: list[str], y: float) -> SeparatedCell:
    """Build the record of the cell that meets `conditions`, whose outcome is always `y`.

    The record's level is the label of a binary outcome's event, or of the ordinal level `y`.
    """
    family = prepared.design.family
    event = prepared.summary.event
    level = event
    if not event and family.levels:
        level = family.levels[family.level_scores.tolist().index(y)]
    return SeparatedCell(conditions=conditions, value=y, level=level, is_event=bool(event))
