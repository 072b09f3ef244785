"""The marginality relation: the lower-order terms of each term.

x is of lower order than x², log(x) and x:z, whether these are written in the formula or derived.
The prior of a term covers only its residual on its lower-order terms, and the selection adds a term
only after them.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, mul

from r2flow.formula.syntax import Node
from r2flow.formula.terms import FactorProduct
from r2flow.formula.variables import Variables

AFFINE_FUNCTIONS = ("I", "center", "scale", "standardize")
BASIS_FUNCTIONS = ("poly", "bs", "s")
MONOTONE_NONLINEAR_FUNCTIONS = ("log", "log2", "log10", "log1p", "exp", "exp2", "sqrt")
# The degree assigned to log(x), to 1/x and to a basis in x, which ranks them between x and x².
NONLINEAR_DEGREE = 1.5
EXPONENT_LIMIT = 1000  # from here on, a power counts as a nonlinear function, not as a monomial


@dataclass(frozen=True)
class Degree:
    """The degree of an expression, regarded as a polynomial.

    The variables of the polynomial are columns and irreducible expressions, such as a condition or
    a ratio of two columns. The operators give the degree of a sum, a product and a power.

    Attributes
    ----------
    by_variable
        The degree in each variable.
    total
        The total degree.
    """

    by_variable: Counter[Node]
    total: float

    def __add__(self, other: Degree) -> Degree:
        """Return the degree of a sum with an expression of the degree `other`."""
        return Degree(self.by_variable | other.by_variable, max(self.total, other.total))

    def __mul__(self, other: Degree) -> Degree:
        """Return the degree of a product with an expression of the degree `other`."""
        return Degree(self.by_variable + other.by_variable, self.total + other.total)

    def __pow__(self, exponent: float) -> Degree:
        """Return the degree of the expression raised to `exponent`."""
        by_variable = {variable: degree * exponent for variable, degree in self.by_variable.items()}
        return Degree(Counter(by_variable), self.total * exponent)

    def is_bounded_by(self, other: Degree) -> bool:
        """Return whether `other` has each of these variables, with at least the same degree."""
        # The test of the keys is the cheaper one, and usually decides.
        has_variables = self.by_variable.keys() <= other.by_variable.keys()
        return has_variables and self.by_variable <= other.by_variable


class _DegreeCalculator:
    """Computes and caches the degrees of expressions, following derived columns."""

    def __init__(
        self, variables: Variables, categorical_factors: Collection[Node], basis_degree: float
    ) -> None:
        """Use the derived columns of `variables`, and give a basis the degree `basis_degree`.

        `categorical_factors` holds the expressions whose values are categorical.
        """
        self._variables = variables
        self._categorical_factors = categorical_factors
        self._basis_degree = basis_degree
        self._cached_degrees: dict[Node, Degree] = {}

    def compute_term_degree(self, term: FactorProduct) -> Degree:
        """Return the degree of the product of the factors of `term`."""
        return reduce(mul, map(self._compute_degree, term))

    def _compute_degree(self, node: Node) -> Degree:
        """Return the degree of `node`; an irreducible expression is a variable of degree 1."""
        if node not in self._cached_degrees:
            self._cached_degrees[node] = self._reduce_node(node) or Degree(Counter([node]), 1)
        return self._cached_degrees[node]

    def _reduce_node(self, node: Node) -> Degree | None:
        """Return the degree of `node` from its operands, or None if it is irreducible."""
        if not node.column_names:
            return Degree(Counter(), 0)
        if node in self._categorical_factors:
            is_recoding = bool(node.args) and node.args[0] in self._categorical_factors
            return self._compute_degree(node.args[0]) if is_recoding else None
        if node.kind != "column":
            return self._reduce_operation(node)
        if node.value in self._variables.derived_expressions:
            return self._compute_degree(self._variables.get_derived_column(node.value).expression)
        return None

    def _reduce_operation(self, node: Node) -> Degree | None:
        """Return the degree of the numeric operation or call `node`, or None if irreducible."""
        degrees = [self._compute_degree(argument) for argument in node.args]
        operators = set(node.operators)
        if node.is_call_to(*AFFINE_FUNCTIONS) or node.kind == "keyword" or operators & {"+", "-"}:
            return reduce(add, degrees)
        if node.is_call_to(*BASIS_FUNCTIONS):
            return degrees[0] ** self._basis_degree
        if node.is_call_to("square"):
            return degrees[0] ** 2
        if operators == {"^"} and node.args[1].kind == "number":
            exponent = float(node.args[1].value)
            if 1 <= exponent < EXPONENT_LIMIT and exponent % 1 == 0:
                return degrees[0] ** exponent
        if operators & {"*", "/"}:
            has_variable_divisor = any(
                symbol == "/" and degree.total > 0
                for symbol, degree in zip(node.operators, degrees[1:], strict=True)
            )
            if not has_variable_divisor:
                return reduce(mul, degrees)

        operand_degree = reduce(add, degrees)
        is_nonlinear = node.is_call_to(*MONOTONE_NONLINEAR_FUNCTIONS) or operators & {"^", "/"}
        if is_nonlinear and len(operand_degree.by_variable) == 1:
            return operand_degree**NONLINEAR_DEGREE
        return None


class _TermOrder:
    """The pairwise marginality relation between the terms of one model.

    Attributes
    ----------
    degrees
        The degree of each term.
    """

    def __init__(
        self,
        terms: Sequence[FactorProduct],
        categorical_factors: Collection[Node],
        variables: Variables,
    ) -> None:
        """Compute the degrees of `terms`; the arguments are those of `find_lower_order_terms`."""
        calculator = _DegreeCalculator(variables, categorical_factors, NONLINEAR_DEGREE)
        self.degrees = [calculator.compute_term_degree(term) for term in terms]
        # A basis in x also spans x, so as a lower-order term it counts as its linear part.
        linear_calculator = _DegreeCalculator(variables, categorical_factors, basis_degree=1)
        self._min_degrees = [linear_calculator.compute_term_degree(term) for term in terms]
        self._categorical_factors = categorical_factors
        self._factor_sets = [frozenset(term) for term in terms]
        self._model_terms = set(self._factor_sets)

    def is_lower_order(self, candidate_index: int, term_index: int) -> bool:
        """Return whether the term `candidate_index` is of lower order than the term `term_index`.

        The candidate must precede the term when they are sorted by total degree and then by index.
        """
        degree = self.degrees[term_index]
        min_candidate_degree = self._min_degrees[candidate_index]
        if min_candidate_degree.is_bounded_by(degree):
            if self.degrees[candidate_index].total < degree.total:
                return True
            # Of two nonlinear functions of one column, such as log(x) and sqrt(x), the first in
            # the formula has the lower order.
            is_nonlinear = degree.total % 1 != 0
            return is_nonlinear and min_candidate_degree.by_variable == degree.by_variable

        # In g:h + g:k, g:h spans the absent main effect g, against which g:k is coded.
        candidate_factors = self._factor_sets[candidate_index]
        factors = self._factor_sets[term_index]
        shared_factors = candidate_factors & factors
        if not shared_factors or shared_factors in self._model_terms:
            return False
        return all(factor in self._categorical_factors for factor in candidate_factors ^ factors)


def find_lower_order_terms(
    terms: Sequence[FactorProduct], categorical_factors: Collection[Node], variables: Variables
) -> list[list[int]]:
    """Find the lower-order terms of each term, transitively.

    Parameters
    ----------
    terms
        The terms of the model.
    categorical_factors
        The factors of `terms` whose values are categorical.
    variables
        The source of the definitions of derived columns.

    Returns
    -------
    For each term, the indices in `terms` of its lower-order terms, by increasing degree.
    """
    order = _TermOrder(terms, categorical_factors, variables)
    sorted_indices = sorted(range(len(terms)), key=lambda index: order.degrees[index].total)
    ranks = {index: rank for rank, index in enumerate(sorted_indices)}

    lower_order_terms: list[list[int]] = [[] for _ in terms]
    # Only terms that share a variable can be related, so the other pairs are never compared.
    visited_terms_by_variable: dict[Node, list[int]] = defaultdict(list)
    for index in sorted_indices:
        term_variables = order.degrees[index].by_variable
        candidates = {
            candidate
            for variable in term_variables
            for candidate in visited_terms_by_variable[variable]
        }
        closure = set()
        for candidate in candidates:
            if order.is_lower_order(candidate, index):
                closure.add(candidate)
                closure.update(lower_order_terms[candidate])
        lower_order_terms[index] = sorted(closure, key=ranks.__getitem__)
        for variable in term_variables:
            visited_terms_by_variable[variable].append(index)
    return lower_order_terms
