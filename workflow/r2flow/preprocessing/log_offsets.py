"""The detection of an offset on the log scale, which implies a family with a log link."""

import re
from dataclasses import dataclass

import numpy as np

from r2flow.formula.syntax import Node
from r2flow.formula.terms import Formula
from r2flow.formula.variables import Variables

LOG_FUNCTIONS = ("log", "log1p", "log2", "log10")
NON_NATURAL_LOG_FUNCTIONS = ("log2", "log10")
AFFINE_FUNCTIONS = ("offset", "I", "center", "scale")
LOG_HEADER_PATTERN = re.compile(r"(?i)(log|ln).+|.*[\W_](log|ln)([\W_].*)?")
MAX_LOG_VALUE = 50  # no measurement reaches e^50, so larger values are not logarithms


@dataclass(frozen=True)
class LogOffset:
    """An offset on the log scale, in a formula whose outcome is not written as a logarithm.

    Attributes
    ----------
    label
        The offset's expression, for messages.
    is_natural
        False if it uses log2 or log10, which match no link function.
    """

    label: str
    is_natural: bool


def find_log_offset(formula: Formula, variables: Variables) -> LogOffset | None:
    """Return the first log offset of `formula` on `variables`, unless its outcome is a logarithm.

    An offset of log odds does not count.
    """
    if _find_logarithms(formula.response, variables):
        return None
    for offset in formula.offsets:
        logarithms = _find_logarithms(offset, variables)
        if logarithms and not any(map(_is_log_odds, logarithms)):
            is_natural = not any(node.value in NON_NATURAL_LOG_FUNCTIONS for node in logarithms)
            return LogOffset(offset.label, is_natural)
    return None


def _find_logarithms(node: Node, variables: Variables) -> list[Node]:
    """Return the logarithms that put the expression `node` on the log scale.

    They are calls, also within a derived column of `variables`, and stored columns such as
    `log_time`.
    """
    if node.kind == "column":
        if node.value in variables.derived_expressions:
            return _find_logarithms(variables.get_derived_column(node.value).expression, variables)
        return [node] if _is_stored_logarithm(node.value, variables) else []
    if node.kind == "call" and node.value in LOG_FUNCTIONS:
        return [node]

    variable_arguments = [argument for argument in node.args if argument.column_names]
    operators = set(node.operators)
    is_affine_call = node.kind == "call" and node.value in AFFINE_FUNCTIONS
    is_sum = bool(operators) and operators <= {"+", "-"}
    # A constant multiple of a logarithm is on the log scale, but a product with a column is not.
    is_multiple = bool(operators) and operators <= {"*", "/"} and len(variable_arguments) == 1
    if not (is_affine_call or is_sum or is_multiple):
        return []
    return [
        logarithm
        for argument in variable_arguments
        for logarithm in _find_logarithms(argument, variables)
    ]


def _is_stored_logarithm(name: str, variables: Variables) -> bool:
    """Return whether the column `name` of `variables` has the header and values of a logarithm.

    The values must be fractional and small, which excludes a count such as `logins`.
    """
    if not LOG_HEADER_PATTERN.fullmatch(name) or variables(name).is_category:
        return False
    values = variables(name).data
    finite_values = values[np.isfinite(values)]
    return bool((finite_values % 1).any() and np.abs(finite_values).max() < MAX_LOG_VALUE)


def _is_log_odds(logarithm: Node) -> bool:
    """Return whether `logarithm` has a subexpression 1 - p, as log(p / (1 - p)) does."""
    return any(
        node.kind == "chain" and node.value == "-" and node.args[0] == Node("number", "1")
        for node in logarithm.iter_nodes()
    )
