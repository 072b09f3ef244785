"""A formula's response, offsets and terms.

The term algebra is R's. Every intermediate result is checked against the column limit, so that an
oversized formula fails before it exhausts the memory.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, product

from r2flow.formula.expressions import resolve_names
from r2flow.formula.response import (
    build_proportion_node,
    check_response_functions,
    is_binomial_response,
)
from r2flow.formula.syntax import Node, build_column_node, parse_formula
from r2flow.records.notes.model import IneffectiveRemoval
from r2flow.utils.errors import InputError
from r2flow.utils.limits import MAX_COLUMNS

# A term: its factors, in the order of the formula.
FactorProduct = tuple[Node, ...]
# Distinct terms in order, keyed by their sets of factors, so that a:b and b:a are one term.
TermSet = dict[frozenset[Node], FactorProduct]
# The limit on the products that one operation enumerates. It exceeds the limit on terms because
# it counts duplicates.
MAX_PRODUCTS = 50 * MAX_COLUMNS


@dataclass(frozen=True)
class GroupTerm:
    """The term `(slopes | keys)` for one grouping factor.

    Attributes
    ----------
    keys
        The columns whose combinations of values are the levels of the grouping factor.
    has_intercept
        Whether the intercept varies by level.
    slopes
        The terms whose coefficients vary by level.
    is_correlated
        Whether the effects of a level are correlated (`|`) or independent (`||`).
    """

    keys: FactorProduct
    has_intercept: bool = True
    slopes: tuple[FactorProduct, ...] = ()
    is_correlated: bool = True

    @property
    def nodes(self) -> list[Node]:
        """The keys, followed by the factors of the slopes."""
        return [*self.keys, *chain.from_iterable(self.slopes)]


@dataclass
class Formula:
    """A parsed formula whose names are resolved to columns.

    Attributes
    ----------
    text
        The source text.
    response
        The left side. For a binomial outcome it is the quotient `successes / trials`.
    event
        The level in `response[event]`, if one is given.
    predictors
        The right side, unexpanded.
    trials
        The number of trials of a binomial outcome.
    offsets
        The expressions that enter the linear predictor with the coefficient 1.
    notes, groups
        The ineffective removals and the group terms from the last call of `expand_terms`.
    """

    text: str
    response: Node
    event: str | None
    predictors: Node
    trials: Node | None = None
    offsets: list[Node] = field(default_factory=list)
    notes: list[IneffectiveRemoval] = field(default_factory=list)
    groups: list[GroupTerm] = field(default_factory=list)

    @classmethod
    def from_text(cls, text: str, resolve_name: Callable[[str], str]) -> Formula:
        """Parse and validate the formula `text`; `resolve_name` maps a name to its column."""
        response, event, predictors = parse_formula(text)
        check_response_functions(response)
        is_binomial = is_binomial_response(response)
        if is_binomial:
            response = build_proportion_node(response)
        response = resolve_names(response, resolve_name)
        if not response.column_names:
            raise InputError(f"The formula '{text}' must have the form: outcome ~ predictors.")
        trials = response.args[1] if is_binomial else None
        return cls.from_right_side(text, response, predictors, resolve_name, event, trials)

    @classmethod
    def from_right_side(
        cls,
        text: str,
        response: Node,
        predictors: Node,
        resolve_name: Callable[[str], str],
        event: str | None = None,
        trials: Node | None = None,
    ) -> Formula:
        """Build the formula `text` from a resolved left side and the unresolved `predictors`."""
        predictors = resolve_names(predictors, resolve_name)
        formula = cls(
            text=text,
            response=response,
            event=event,
            predictors=predictors,
            trials=trials,
            offsets=list(dict.fromkeys(filter(_is_offset, predictors.iter_nodes()))),
        )
        formula.expand_terms([])  # reports errors in the term algebra before any data is read
        return formula

    @property
    def has_dot(self) -> bool:
        """Whether the right side contains `.`, which denotes all other columns."""
        return _has_dot(self.predictors)

    def expand_terms(self, dot_columns: Iterable[str]) -> list[FactorProduct]:
        """Return the population-level terms, with `dot_columns` substituted for `.`.

        This also sets `notes` and `groups`.
        """
        expander = _TermExpander(self, dot_columns)
        terms = list(expander.expand_node(self.predictors, is_top_level=True).values())
        self.notes = expander.notes
        self.groups = expander.groups

        group_nodes = [node for group in self.groups for node in group.nodes]
        if self.response in chain(*terms, group_nodes):
            raise InputError(f"The outcome '{self.response.label}' is also among the predictors.")
        interactions = [term for term in terms if len(term) > 1]
        for factor in chain(*interactions, group_nodes):
            if factor.is_smooth:
                raise InputError(
                    f"{factor.label} cannot be part of an interaction or a group term. Use bs() "
                    "or poly() there."
                )
        return terms


class _TermExpander:
    """One expansion of a formula's right side, which collects group terms and notes as it runs."""

    def __init__(self, formula: Formula, dot_columns: Iterable[str]) -> None:
        """Prepare to expand `formula`, with `dot_columns` substituted for `.`."""
        self._formula = formula
        self._dot_terms = _deduplicate_terms((build_column_node(name),) for name in dot_columns)
        self.notes: list[IneffectiveRemoval] = []
        self.groups: list[GroupTerm] = []

    def expand_node(self, node: Node, is_top_level: bool = False) -> TermSet:
        """Return the terms that `node` denotes.

        `is_top_level` is whether `node` is the right side or one of its summands. Only those can
        be an intercept, an offset or a group term.
        """
        operators = node.operators
        if node.kind == "dot":
            return self._dot_terms
        if _is_sum(node):
            signs, summands = _split_sum(node)
            return self._expand_sum(signs, summands, is_top_level)
        if operators == ["^"]:
            return self._expand_power(node)
        if {"*", "/", ":"}.intersection(operators):
            return self._expand_product(node)
        if {"|", "||"}.intersection(operators):
            if not is_top_level or len(operators) > 1 or not node.text.startswith("("):
                raise InputError(
                    f"In '{self._formula.text}', {node.text} is not allowed in this position. A "
                    "group term is added in parentheses: + (1 | group). For a condition with `or`, "
                    "write I(…)."
                )
            self.groups += self._expand_group_terms(node)
            return {}
        return self._expand_factor(node, is_top_level)

    def _expand_factor(self, node: Node, is_top_level: bool) -> TermSet:
        """Return the term of the single factor `node`.

        If `is_top_level`, `node` may also be an offset or the intercept, which give no term.
        """
        if is_top_level and (_is_offset(node) or node.is_number("1")):
            return {}
        if is_top_level and node.is_number("0"):
            raise self._build_intercept_error()
        if not node.column_names or any(map(_is_offset, node.iter_nodes())):
            raise InputError(
                f"In '{self._formula.text}', {node.text} is not allowed as a term in this "
                "position. Put arithmetic inside I(…), and add an offset with +."
            )
        return _deduplicate_terms([(node,)])

    def _expand_sum(
        self, signs: Sequence[str], summands: Sequence[Node], is_top_level: bool
    ) -> TermSet:
        """Add or remove the terms of each of `summands`, in order, according to `signs`.

        `is_top_level` is as in `expand_node`.
        """
        terms: TermSet = {}
        for sign, summand in zip(signs, summands, strict=True):
            if sign == "+":
                for key, term in self.expand_node(summand, is_top_level).items():
                    terms.setdefault(key, term)
                _check_term_count(len(terms))
                continue
            if is_top_level and summand.is_number("1"):
                raise self._build_intercept_error()
            removed_keys = [key for key in self.expand_node(summand) if key in terms]
            for key in removed_keys:
                del terms[key]
            if not removed_keys and not self._formula.has_dot:
                self.notes.append(IneffectiveRemoval(term=summand.label))
        return terms

    def _expand_product(self, node: Node) -> TermSet:
        """Expand `node`, a chain of interaction (`:`), crossing (`*`) or nesting (`/`)."""
        terms = self.expand_node(node.args[0])
        for symbol, operand in zip(node.operators, node.args[1:], strict=True):
            right_terms = self.expand_node(operand)
            is_square = len(right_terms) == 1 and right_terms.keys() == terms.keys()
            if is_square and not _has_dot(node):
                raise _build_arithmetic_error(node)
            if symbol == ":":
                terms = _deduplicate_terms(_multiply_terms(terms, right_terms))
            elif symbol == "*":
                interactions = _multiply_terms(terms, right_terms)
                terms = _deduplicate_terms(
                    chain(terms.values(), right_terms.values(), interactions)
                )
            elif terms:
                # (a + b)/c is a + b + a:b:c.
                outer_term = _deduplicate_terms([tuple(chain.from_iterable(terms.values()))])
                nested_terms = _multiply_terms(outer_term, right_terms)
                terms = _deduplicate_terms(chain(terms.values(), nested_terms))
        return terms

    def _expand_power(self, node: Node) -> TermSet:
        """Expand `node`, of the form `(terms)^order`, to all interactions up to that order."""
        base, exponent = node.args
        base_terms = self.expand_node(base)
        order = float(exponent.value) if exponent.kind == "number" else 0.0
        is_positive_integer = order >= 1 and order % 1 == 0
        is_power_of_one_term = len(base_terms) < 2 and order > 1 and not _has_dot(node)
        if not is_positive_integer or is_power_of_one_term:
            raise _build_arithmetic_error(node)

        terms = dict(base_terms)
        new_terms = base_terms
        for _ in range(min(int(order), len(base_terms)) - 1):
            products = _deduplicate_terms(_multiply_terms(new_terms, base_terms))
            new_terms = {key: term for key, term in products.items() if key not in terms}
            terms |= new_terms
            _check_term_count(len(terms))
        return terms

    def _expand_group_terms(self, node: Node) -> list[GroupTerm]:
        """Expand `node`, of the form `(effects | grouping)`, to one term per grouping factor."""
        effects, grouping = node.args
        if _has_dot(node):
            raise InputError(f"In {node.text}, name the columns: a group term takes no dot.")
        has_intercept, slopes = self._expand_group_effects(effects)
        grouping_factors = [
            tuple(map(_unwrap_categorical_call, keys))
            for keys in self.expand_node(grouping).values()
        ]
        has_only_column_keys = all(key.kind == "column" for key in chain(*grouping_factors))
        has_effects = has_intercept or bool(slopes)
        if not (has_effects and grouping_factors and has_only_column_keys):
            raise InputError(
                f"Cannot read {node.text} as a group term, such as (1 | g), (x | g) or (1 | a/b). "
                "For a condition with `or`, write I(…)."
            )
        return [
            GroupTerm(keys, has_intercept, slopes, is_correlated=node.value == "|")
            for keys in grouping_factors
        ]

    def _expand_group_effects(self, effects: Node) -> tuple[bool, tuple[FactorProduct, ...]]:
        """Return whether `effects`, a group term's left side, has an intercept, and its slopes."""
        signs, summands = _split_sum(effects)
        has_intercept = True
        slope_signs = []
        slope_summands = []
        for sign, summand in zip(signs, summands, strict=True):
            if summand.kind == "unary" and summand.value == "-":
                sign = "-"
                summand = summand.args[0]
            if summand.is_number("1"):
                has_intercept = sign == "+"
            elif summand.is_number("0"):
                has_intercept = sign == "-"
            else:
                slope_signs.append(sign)
                slope_summands.append(summand)
        slopes = self._expand_sum(slope_signs, slope_summands, is_top_level=False)
        return has_intercept, tuple(slopes.values())

    def _build_intercept_error(self) -> InputError:
        """Return the error for a formula that removes the intercept."""
        return InputError(
            f"The formula '{self._formula.text}' removes the intercept. R² and the priors are "
            "defined with one."
        )


def _build_arithmetic_error(node: Node) -> InputError:
    """Return the error for `node`, a term operation that is meaningful only as arithmetic."""
    return InputError(
        f"In a formula, {node.text} denotes an interaction of terms. For arithmetic, write "
        f"I({node.text.replace(':', '*')})."
    )


def _unwrap_categorical_call(node: Node) -> Node:
    """Return the argument of `node` if it is `C(…)` or `factor(…)`, and `node` otherwise."""
    return node.args[0] if node.is_call_to("C", "factor") else node


def _is_sum(node: Node) -> bool:
    """Return whether `node` is a unary or chained operation with `+` or `-`."""
    return "+" in node.operators or "-" in node.operators


def _split_sum(node: Node) -> tuple[list[str], Sequence[Node]]:
    """Return the signs and the summands of `node`. Any node but a sum is its only summand."""
    if not _is_sum(node):
        return ["+"], [node]
    if node.kind == "unary":
        return node.operators, node.args
    return ["+", *node.operators], node.args


def _is_offset(node: Node) -> bool:
    """Return whether `node` is a call of `offset`."""
    return node.is_call_to("offset")


def _has_dot(node: Node) -> bool:
    """Return whether the tree `node` contains `.`."""
    return any(descendant.kind == "dot" for descendant in node.iter_nodes())


def _multiply_terms(left: TermSet, right: TermSet) -> Iterable[FactorProduct]:
    """Return the product of each term of `left` with each term of `right`, with duplicates."""
    _check_term_count(len(left) * len(right), limit=MAX_PRODUCTS)
    pairs = product(left.values(), right.values())
    return (left_term + right_term for left_term, right_term in pairs)


def _deduplicate_terms(products: Iterable[FactorProduct]) -> TermSet:
    """Return the distinct terms among `products`, each without repeated factors."""
    terms: TermSet = {}
    for factors in products:
        terms.setdefault(frozenset(factors), tuple(dict.fromkeys(factors)))
        _check_term_count(len(terms))
    return terms


def _check_term_count(term_count: int, limit: int = MAX_COLUMNS) -> None:
    """Raise an `InputError` that cites the column limit if `term_count` exceeds `limit`."""
    if term_count > limit:
        raise InputError(f"The formula has too many columns; the limit is {MAX_COLUMNS:,}.")
