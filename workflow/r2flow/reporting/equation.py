"""The selected model as an equation from which a prediction can be computed by hand."""

import math
from dataclasses import dataclass

import pandas as pd

from r2flow.evaluation.bases import Basis, Piece, list_bases
from r2flow.model.design import Design
from r2flow.study.results import StudyResults
from r2flow.utils.arrays import Array

COEFFICIENT_DIGITS = 6  # significant digits; a polynomial's terms partly cancel
KNOT_DIGITS = 7  # significant digits; a predictor such as a year is large relative to its range
INVERSE_LINKS = {"identity": "η", "log": "exp(η)", "logit": "1/(1 + exp(−η))", "probit": "Φ(η)"}


@dataclass(frozen=True)
class PolynomialPiece:
    """One row of a `PolynomialTable`: a term's or column's `name`, and its formatted `cells`."""

    name: str
    cells: list[str]


@dataclass(frozen=True)
class PolynomialTable:
    """Piecewise polynomials in the expression `argument`, with the `headings` of their cells."""

    argument: str
    headings: list[str]
    pieces: list[PolynomialPiece]


@dataclass(frozen=True)
class Equation:
    """What the report needs, beside the coefficients, to state the selected model.

    Attributes
    ----------
    prediction_rule
        The sentences that define the linear predictor and its inverse link.
    basis_names
        The calls, such as `s(age)`, whose coefficients are per unit of basis columns.
    term_tables
        For each basis that is a term by itself, its total contribution to the linear predictor.
    column_tables
        For each basis inside another term, such as an interaction, its separate columns.
    """

    prediction_rule: str
    basis_names: list[str]
    term_tables: list[PolynomialTable]
    column_tables: list[PolynomialTable]


def build_equation(results: StudyResults) -> Equation:
    """Build the equation of the selected model in `results`, at its mean coefficients."""
    prepared = results.get_prepared_data(results.reference_model)
    design = prepared.design
    projected = results.tables["selection/projected"]
    slopes = projected[projected["kind"].isin(["slope", "smooth"])].set_index("term")["mean"]
    selected_terms = [
        term.name
        for term in design.predictor.terms
        if design.predictor.column_names[term.column_indices[0]] in slopes.index
    ]
    bases = list_bases(prepared, selected_terms)
    term_bases = [basis for basis in bases if basis.name in selected_terms]
    basis_terms = {basis.name for basis in term_bases}
    other_terms = [name for name in selected_terms if name not in basis_terms]

    prediction_rule = _format_prediction_rule(design, prepared.summary.offsets)
    if any(factor.sums_to_zero for factor in prepared.encoder.factors):
        prediction_rule += (
            " Under Sum coding, the level without a coefficient has −1 in each column."
        )
    return Equation(
        prediction_rule=prediction_rule,
        basis_names=[basis.name for basis in bases],
        term_tables=[_tabulate_term(basis, slopes) for basis in term_bases],
        column_tables=[_tabulate_columns(basis) for basis in list_bases(prepared, other_terms)],
    )


def _format_prediction_rule(design: Design, offsets: tuple[str, ...]) -> str:
    """State the linear predictor of `design`, including `offsets`, and its inverse link."""
    family = design.family
    inverse_link = INVERSE_LINKS[family.link.name]
    summands = ["the sum of each coefficient times its column", *offsets]
    if family.levels:
        prediction = (
            f"The probability of an ordinal level above a threshold is {inverse_link} with that "
            "threshold subtracted from η"
        )
    else:
        summands.insert(0, "the intercept")
        is_lognormal = family.has_normal_errors and not family.has_identity_mean
        mean = "exp(η + sigma²/2)" if is_lognormal else inverse_link
        prediction = f"The expected outcome is {mean}"
    group_clause = ", for a group whose effects are zero" if design.predictor.groups else ""
    return f"η is {' plus '.join(summands)}{group_clause}. {prediction}."


def _tabulate_term(basis: Basis, slopes: pd.Series) -> PolynomialTable:
    """Tabulate the sum of the columns of `basis` times their `slopes`, piece by piece."""
    basis_slopes = slopes.reindex(basis.columns, fill_value=0.0).to_numpy()
    pieces = [
        _format_piece(basis.name, piece, piece.coefficients @ basis_slopes)
        for piece in basis.pieces
    ]
    return _build_table(basis, pieces)


def _tabulate_columns(basis: Basis) -> PolynomialTable:
    """Tabulate each column of `basis`, piece by piece."""
    pieces = [
        _format_piece(name, piece, piece.coefficients[:, index])
        for index, name in enumerate(basis.columns)
        for piece in basis.pieces
    ]
    return _build_table(basis, pieces)


def _build_table(basis: Basis, pieces: list[PolynomialPiece]) -> PolynomialTable:
    """Pad `pieces` with zeros up to the highest power in `basis`, and add the headings."""
    power_count = max(len(piece.coefficients) for piece in basis.pieces)
    headings = ["x from", "x up to", "x₀", *(f"c{power}" for power in range(power_count))]
    padded_pieces = [
        PolynomialPiece(piece.name, piece.cells + ["0"] * (len(headings) - len(piece.cells)))
        for piece in pieces
    ]
    return PolynomialTable(argument=basis.argument, headings=headings, pieces=padded_pieces)


def _format_piece(name: str, piece: Piece, coefficients: Array) -> PolynomialPiece:
    """Format the row `name`: the bounds and origin of `piece`, then `coefficients` by power."""
    positions = (piece.lower, piece.upper, piece.origin)
    cells = [_format_significant(position, KNOT_DIGITS) for position in positions]
    cells += [_format_significant(coefficient, COEFFICIENT_DIGITS) for coefficient in coefficients]
    return PolynomialPiece(name, cells)


def _format_significant(value: float, digit_count: int) -> str:
    """Format `value` to `digit_count` significant digits. An infinite bound is blank."""
    return "" if math.isinf(value) else f"{value:z.{digit_count}g}".replace("-", "−")
