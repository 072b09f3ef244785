"""The support of a model's terms: the predictor values at which those terms were observed.

A value inside the range of its column can still put a term outside its range: through a quantity
that depends on several columns, such as a ratio, or through a curve that differs between levels.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from r2flow.encoding.encoder import Encoder
from r2flow.formula.expressions import EvaluationScope
from r2flow.formula.syntax import Node, build_column_node
from r2flow.formula.values import Value
from r2flow.formula.variables import NewVariables
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.utils.arrays import Array

RELATIVE_TOLERANCE = 1e-9  # it absorbs rounding errors only


def evaluate_expression(encoder: Encoder, frame: pd.DataFrame, node: Node) -> Value:
    """Evaluate `node` on the source columns in `frame`, with the fitted states of `encoder`."""
    variables = NewVariables(
        lambda name: Value.from_series(frame[name]), frame.index, encoder.derived_columns
    )
    return EvaluationScope(variables, encoder.function_states, is_strict=False).evaluate(node)


def list_source_columns(encoder: Encoder, node: Node) -> list[str]:
    """List the columns of the user's table that `node` uses, also through derived columns."""
    names = []
    for name in node.column_names:
        if name in encoder.derived_columns:
            names += list_source_columns(encoder, encoder.derived_columns[name].expression)
        else:
            names.append(name)
    return list(dict.fromkeys(names))


def is_discrete(value: Value) -> bool:
    """Return whether `value` is categorical, or one numeric column with at most two values."""
    return value.is_category or (np.ndim(value.data) == 1 and len(pd.unique(value.data)) <= 2)


@dataclass(frozen=True)
class RangeConstraint:
    """The requirement that a numeric expression stays in its observed range.

    Attributes
    ----------
    quantity
        The constrained expression.
    cell_factors
        Discrete factors. The range is that of the training rows with the same combination of their
        values or, without any factors, that of all training rows.
    """

    quantity: Node
    cell_factors: tuple[Node, ...] = ()


class Support:
    """The observed ranges of the terms that depend on one predictor."""

    def __init__(self, prepared: PreparedData, predictor_name: str) -> None:
        """Represent the support of `predictor_name` in the training sample of `prepared`."""
        self.encoder = prepared.encoder
        self.sample = prepared.sample
        self.predictor_name = predictor_name

    @cached_property
    def is_linear(self) -> bool:
        """Whether η is linear in the predictor, given the other columns."""
        factors = [factor.expression for factor in self.encoder.get_factors(self.predictor_name)]
        return all(
            self._is_affine(node)
            for node in [*factors, *self.encoder.offsets]
            if self._depends_on_predictor(node)
        )

    def contains_rows(self, rows: pd.DataFrame, values: pd.Series) -> Array:
        """Return whether each of `rows` meets every constraint once the predictor has `values`."""
        is_inside = np.ones(len(rows), bool)
        if not self._constraints:
            return is_inside
        changed_rows = rows.copy(deep=False)
        changed_rows[self.predictor_name] = values
        for constraint in self._constraints:
            is_inside &= self._is_satisfied(constraint, changed_rows)
        return is_inside

    def _is_satisfied(self, constraint: RangeConstraint, rows: pd.DataFrame) -> Array:
        """Return whether each of `rows` meets `constraint`, which fails in an unobserved cell."""
        observed = self._tabulate_constraint(constraint, self.sample)
        key_columns = list(observed.columns.drop("quantity"))
        ranges = observed.groupby(key_columns)["quantity"].agg(["min", "max"])
        table = self._tabulate_constraint(constraint, rows).join(ranges, on=key_columns)
        margin = RELATIVE_TOLERANCE * (table["max"] - table["min"])
        return table["quantity"].between(table["min"] - margin, table["max"] + margin).to_numpy()

    def _tabulate_constraint(self, constraint: RangeConstraint, rows: pd.DataFrame) -> pd.DataFrame:
        """Tabulate the quantity of `constraint` in `rows`, with key columns for their cells."""
        quantity = evaluate_expression(self.encoder, rows, constraint.quantity).to_numbers()
        # The constant key puts all rows in one cell if the constraint has no factors.
        table = pd.DataFrame({"quantity": quantity, "constant_key": 0})
        for index, factor in enumerate(constraint.cell_factors):
            factor_value = evaluate_expression(self.encoder, rows, factor)
            table[f"factor_{index}"] = np.asarray(factor_value.data)
        return table

    @cached_property
    def _constraints(self) -> list[RangeConstraint]:
        """The distinct constraints that a change of the predictor can violate."""
        constraints = [
            RangeConstraint(quantity)
            for factor in self.encoder.get_factors(self.predictor_name)
            for quantity in self._list_multi_column_quantities(factor.expression)
        ]
        for term in self.encoder.terms:
            if len(term.factor_indices) > 1:
                factors = [self.encoder.factors[index].expression for index in term.factor_indices]
                if self._depends_on_predictor(*factors):
                    constraints += self._list_cell_constraints(factors)
        return [
            constraint
            for constraint in dict.fromkeys(constraints)
            if self._depends_on_predictor(constraint.quantity, *constraint.cell_factors)
        ]

    def _list_cell_constraints(self, factors: list[Node]) -> list[RangeConstraint]:
        """List the constraints on the inputs of the nonlinear `factors` of an interaction.

        Each input must stay in its range within every cell of the discrete `factors`.
        """
        cell_factors = tuple(node for node in factors if is_discrete(self._evaluate_node(node)))
        if not cell_factors:
            return []
        constraints = []
        for factor in factors:
            if factor in cell_factors or self._is_affine(factor):
                continue
            sources = map(build_column_node, list_source_columns(self.encoder, factor))
            quantities = [node for node in sources if not is_discrete(self._evaluate_node(node))]
            quantities += self._list_multi_column_quantities(factor)
            constraints += [RangeConstraint(quantity, cell_factors) for quantity in quantities]
        return constraints

    def _list_multi_column_quantities(self, factor: Node) -> list[Node]:
        """List the numeric subexpressions of `factor` that depend on several source columns."""
        quantities = []
        for node in dict.fromkeys(factor.iter_nodes()):
            if len(list_source_columns(self.encoder, node)) > 1:
                value = self._evaluate_node(node)
                if not value.is_category and np.ndim(value.data) == 1:
                    quantities.append(node)
        return quantities

    def _is_affine(self, node: Node) -> bool:
        """Return whether `node` is an affine function of a single numeric source column."""
        source_names = list_source_columns(self.encoder, node)
        if len(source_names) != 1:
            return False
        source = self.sample[source_names[0]]
        if source.dtype == "category":
            return False
        if node == build_column_node(source_names[0]):
            return True
        value = self._evaluate_node(node)
        if value.is_category or value.data.size != len(self.sample) or not np.ptp(value.data):
            return False
        correlation = np.corrcoef(value.data.ravel(), source)[0, 1]
        return bool(abs(correlation) > 1 - RELATIVE_TOLERANCE)

    def _depends_on_predictor(self, *nodes: Node) -> bool:
        """Return whether any of `nodes` depends on the predictor."""
        return any(self.predictor_name in list_source_columns(self.encoder, node) for node in nodes)

    def _evaluate_node(self, node: Node) -> Value:
        """Evaluate `node` on the training sample."""
        return evaluate_expression(self.encoder, self.sample, node)
