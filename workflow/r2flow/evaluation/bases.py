"""The columns of `s`, `bs`, `poly`, `scale` and `center` as piecewise polynomials.

These formula functions are fitted to the training rows, so their coefficients are not per unit of
a predictor. With the polynomials, a prediction can be computed from the coefficients by hand.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.encoding.contrasts import Factor
from r2flow.formula.expressions import EvaluationScope
from r2flow.formula.functions import FunctionState
from r2flow.formula.syntax import Node, build_column_node
from r2flow.formula.values import Value
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.utils.arrays import Array

# An interpolated coefficient below this share of the largest in its piece is a rounding error.
RELATIVE_ROUNDING_ERROR = 1e-11
SMOOTH_DEGREE = 3  # a smooth is a natural cubic spline


@dataclass(frozen=True)
class Piece:
    """One polynomial piece of the columns of a basis.

    For `lower` ≤ x < `upper`, column j is Σₖ coefficients[k, j] · (x − origin)ᵏ. `coefficients`
    has the shape `(degree + 1, column_count)`.
    """

    lower: float
    upper: float
    origin: float
    coefficients: Array


@dataclass(frozen=True)
class Basis:
    """The columns of one call in a formula, as piecewise polynomials of its argument.

    Attributes
    ----------
    name
        The label of the call, such as `s(log(age))`.
    argument
        The label of the expression x that the polynomials take, such as `log(age)`.
    columns
        The labels of the call's columns.
    pieces
        The pieces in ascending order of x. Together they cover the real line.
    """

    name: str
    argument: str
    columns: list[str]
    pieces: list[Piece]


class _PieceLayout(NamedTuple):
    """The domain of a `Piece`, and how to interpolate it.

    The interpolation nodes are `origin + node_scale * t`. t lies in [0, 1] for a spline, whose
    nodes must stay inside the piece, and in [−1, 1] otherwise. `node_scale` may be negative.
    """

    lower: float
    upper: float
    origin: float
    node_scale: float
    degree: int


def list_bases(prepared: PreparedData, terms: list[str] | None = None) -> list[Basis]:
    """List the bases in the offsets of `prepared` and in the named `terms` (by default, all)."""
    encoder = prepared.encoder
    expressions = []
    for term in encoder.terms:
        if term.design_index is None:
            continue
        if terms is None or prepared.design.predictor.terms[term.design_index].name in terms:
            expressions += [encoder.factors[index].expression for index in term.factor_indices]
    expressions += encoder.offsets

    bases_by_label = {}
    for expression in dict.fromkeys(expressions):
        for call, state in _iter_stateful_calls(prepared, expression, encoder.function_states):
            if call.label not in bases_by_label:
                bases_by_label[call.label] = _build_basis(call, state)
    return list(bases_by_label.values())


def tabulate_bases(bases: list[Basis]) -> pd.DataFrame:
    """Tabulate `bases` with one row for each column, piece and power."""
    rows = [
        (column, basis.argument, piece.lower, piece.upper, piece.origin, power, coefficient)
        for basis in bases
        for column_index, column in enumerate(basis.columns)
        for piece in basis.pieces
        for power, coefficient in enumerate(piece.coefficients[:, column_index])
    ]
    columns = ["column", "predictor", "lower", "upper", "origin", "power", "coefficient"]
    return pd.DataFrame(rows, columns=columns)


def _iter_stateful_calls(
    prepared: PreparedData, expression: Node, function_states: dict[str, FunctionState]
) -> Iterator[tuple[Node, FunctionState]]:
    """Yield each call in `expression` that has one of `function_states`, with that state.

    The derived columns of `prepared` that `expression` uses are searched too.
    """
    derived_columns = prepared.encoder.derived_columns
    for node in expression.iter_nodes():
        if node.kind == "call" and node.text in function_states:
            yield node, function_states[node.text]
        elif node.kind == "column" and node.value in derived_columns:
            derived = derived_columns[node.value]
            yield from _iter_stateful_calls(prepared, derived.expression, derived.function_states)


def _build_basis(call: Node, state: FunctionState) -> Basis:
    """Build the basis of `call`, whose fitted state is `state`.

    The polynomials are interpolated from the call's values, so they cannot differ from it.
    """
    call_of_x, argument = _replace_data_argument(call)

    def evaluate_columns(x: Array) -> Array:
        """Evaluate the call at `x`, with the shape `(len(x), column_count)`."""
        value = Value(x, np.zeros(len(x), bool))
        scope = EvaluationScope(lambda _: value, {call.text: state}, is_strict=False)
        return scope.evaluate(call_of_x).data.reshape(len(x), -1)

    mean = state.get("mean", 0.0)
    sd = state.get("sd", 1.0)
    column_count = evaluate_columns(mean + sd * np.arange(2.0)).shape[1]
    is_spline = "knots" in state
    if is_spline:
        layouts = _list_spline_layouts(state["knots"], mean, sd, call.is_smooth)
    else:
        layouts = [_PieceLayout(-np.inf, np.inf, origin=mean, node_scale=sd, degree=column_count)]

    factor = Factor(expression=call, column_count=column_count)
    return Basis(
        name=call.label,
        argument=argument.label,
        columns=factor.get_column_labels(is_reduced=False),
        pieces=[_interpolate_piece(evaluate_columns, layout, is_spline) for layout in layouts],
    )


def _replace_data_argument(call: Node) -> tuple[Node, Node]:
    """Return `call` with a column `x` in place of its data argument, and the replaced expression.

    The data argument is the first that depends on a column. It may be passed by keyword.
    """
    argument = next(node for node in call.args if node.column_names)
    expression = argument
    replacement = build_column_node("x")
    if argument.kind == "keyword":
        expression = argument.args[0]
        replacement = replace(argument, args=(replacement,))
    arguments = tuple(replacement if node is argument else node for node in call.args)
    return replace(call, args=arguments), expression


def _list_spline_layouts(
    standardized_knots: list[float], mean: float, sd: float, is_smooth: bool
) -> list[_PieceLayout]:
    """List the pieces of a spline with the knots `mean + sd * standardized_knots`.

    The spline is a natural cubic spline if `is_smooth`, and else a B-spline.
    """
    knots = mean + sd * np.unique(standardized_knots)
    # A B-spline repeats its boundary knots degree + 1 times.
    degree = SMOOTH_DEGREE if is_smooth else standardized_knots.count(standardized_knots[0]) - 1
    layouts = [
        _PieceLayout(lower, upper, origin=lower, node_scale=upper - lower, degree=degree)
        for lower, upper in pairwise(knots)
    ]
    if is_smooth:  # a natural spline is linear beyond its boundary knots
        lower_tail = _PieceLayout(-np.inf, knots[0], origin=knots[0], node_scale=-sd, degree=1)
        upper_tail = _PieceLayout(knots[-1], np.inf, origin=knots[-1], node_scale=sd, degree=1)
        return [lower_tail, *layouts, upper_tail]
    # A B-spline extrapolates its outer pieces.
    layouts[0] = layouts[0]._replace(lower=-np.inf)
    layouts[-1] = layouts[-1]._replace(upper=np.inf)
    return layouts


def _interpolate_piece(
    evaluate_columns: Callable[[Array], Array], layout: _PieceLayout, is_spline: bool
) -> Piece:
    """Interpolate `evaluate_columns` at Chebyshev nodes, which `layout` and `is_spline` locate."""
    nodes = np.polynomial.chebyshev.chebpts1(layout.degree + 1)
    if is_spline:
        nodes = (nodes + 1) / 2
    values = evaluate_columns(layout.origin + layout.node_scale * nodes)
    coefficients = np.linalg.solve(np.vander(nodes, increasing=True), values)
    magnitudes = np.abs(coefficients)
    coefficients[magnitudes < RELATIVE_ROUNDING_ERROR * magnitudes.max()] = 0
    coefficients /= (layout.node_scale ** np.arange(layout.degree + 1.0))[:, None]
    return Piece(layout.lower, layout.upper, layout.origin, coefficients)
