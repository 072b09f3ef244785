"""Name resolution, call validation and evaluation of expressions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from itertools import pairwise

import numpy as np

from r2flow.formula.functions import FUNCTIONS, FunctionState
from r2flow.formula.syntax import Node
from r2flow.formula.values import (
    COMPARISONS,
    Value,
    apply_elementwise,
    apply_logical_and,
    apply_logical_or,
    compare_values,
)
from r2flow.readers.table import ColumnNotFoundError
from r2flow.utils.errors import InputError, suggest_name

ARITHMETIC_OPERATORS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
LOGICAL_OPERATORS = {"&": apply_logical_and, "|": apply_logical_or, "||": apply_logical_or}
BOOLEAN_LITERALS = {"true": "1", "false": "0"}
CONTRAST_NAMES = ("Treatment", "Sum")
INJECTED_PARAMETERS = ("is_strict", "state")  # passed by `EvaluationScope`, never by the user


def resolve_names(
    node: Node, resolve_name: Callable[[str], str], may_be_level: bool = False
) -> Node:
    """Return the tree `node` with its names resolved to columns and its calls validated.

    Parameters
    ----------
    node
        A tree from the parser.
    resolve_name
        Maps a name to a column's name, or raises `ColumnNotFoundError`.
    may_be_level
        Whether `node` is the right operand of an equality test. An unknown name there is probably
        an unquoted level, and the error message says so.
    """
    if node.kind in ("name", "quoted"):
        return _resolve_identifier(node, resolve_name, may_be_level)
    if node.kind == "call":
        node = replace(node, value=node.value.removeprefix("np."))
        _check_call(node)
    is_equality_test = node.value in ("==", "!=", "one_of")
    arguments = tuple(
        resolve_names(argument, resolve_name, may_be_level=is_equality_test and index > 0)
        for index, argument in enumerate(node.args)
    )
    return replace(node, args=arguments)


def _resolve_identifier(node: Node, resolve_name: Callable[[str], str], may_be_level: bool) -> Node:
    """Resolve the leaf `node` to a column or, failing that, to a Boolean literal or a contrast.

    `resolve_name` and `may_be_level` are as in `resolve_names`.
    """
    try:
        return replace(node, kind="column", value=resolve_name(node.value))
    except ColumnNotFoundError as error:
        if node.kind == "name" and node.value.lower() in BOOLEAN_LITERALS:
            return replace(node, kind="number", value=BOOLEAN_LITERALS[node.value.lower()])
        if node.kind == "name" and node.value in CONTRAST_NAMES:
            return replace(node, kind="call")
        hint = " A level goes in quotes." if may_be_level else ""
        raise ColumnNotFoundError(f"{error}{hint}") from None


@cache
def _get_signature(function_name: str) -> inspect.Signature:
    """Return the signature of the formula function `function_name`."""
    return inspect.signature(FUNCTIONS[function_name])


def _check_call(call: Node) -> None:
    """Raise `InputError` unless `call` names a known function and matches its signature."""
    function_name = call.value
    if function_name not in FUNCTIONS:
        raise InputError(
            f"There is no function '{function_name}'.{suggest_name(function_name, FUNCTIONS)}"
        )
    parameters = [
        parameter
        for parameter in _get_signature(function_name).parameters.values()
        if parameter.name not in INJECTED_PARAMETERS
    ]
    keywords = [argument.value for argument in call.args if argument.kind == "keyword"]
    positional_count = len(call.args) - len(keywords)
    try:
        if len(set(keywords)) < len(keywords):
            raise TypeError("a keyword argument is repeated")
        inspect.Signature(parameters).bind(*range(positional_count), **dict.fromkeys(keywords))
    except TypeError as error:
        usage = ", ".join(map(_format_parameter, parameters))
        raise InputError(
            f"Wrong arguments in '{call.label}': {error}. "
            f"The signature is {function_name}({usage})."
        ) from None


def _format_parameter(parameter: inspect.Parameter) -> str:
    """Format `parameter` for a message: `name`, `name=` if optional, or `…` if variadic."""
    if parameter.kind is parameter.VAR_POSITIONAL:
        return "…"
    if parameter.default is parameter.empty:
        return parameter.name
    return f"{parameter.name}="


@dataclass(frozen=True)
class EvaluationScope:
    """The columns and the function states with which expressions are evaluated.

    Attributes
    ----------
    get_column
        Returns the value of a column, given its name.
    function_states
        The state of each call of a stateful transform, by the call's source text. Evaluation adds
        the states that are absent. If None, stateful transforms return their argument unchanged,
        which suffices to locate missing values.
    is_strict
        Whether a reference to an unknown level is an error. It is false for new rows, which need
        not contain every level.
    """

    get_column: Callable[[str], Value]
    function_states: dict[str, FunctionState] | None
    is_strict: bool = True

    def evaluate(self, node: Node) -> Value:
        """Evaluate the resolved expression `node`; an `InputError` names the expression."""
        # Outside the `try`, since an error in a column's cells or derivation has its own message.
        columns = {name: self.get_column(name) for name in node.column_names}
        try:
            with np.errstate(all="ignore"):
                return self._evaluate_node(node, columns)
        except InputError as error:
            raise InputError(f"Cannot evaluate '{node.label}': {error}") from None

    def _evaluate_node(self, node: Node, columns: dict[str, Value]) -> Value:
        """Evaluate `node` recursively; `columns` holds every column that it references."""
        operands = [self._evaluate_node(argument, columns) for argument in node.args]
        match node.kind:
            case "column":
                value = columns[node.value]
            case "number":
                value = Value(np.float64(node.value))
            case "string":
                value = Value(node.value)
            case "keyword":
                return operands[0]
            case "call":
                value = self._evaluate_call(node, operands)
            case "unary" if node.value == "!":
                value = Value(1 - operands[0].to_truth_values(), operands[0].is_missing)
            case "unary":
                apply_sign = partial(ARITHMETIC_OPERATORS[node.value], 0)
                value = apply_elementwise(apply_sign, operands[0])
            case "chain" if ":" not in node.value:
                value = self._evaluate_chain(node.operators, operands)
            case _:
                symbol = "." if node.kind == "dot" else ":"
                raise InputError(f"'{symbol}' has a meaning only among the terms of a formula.")
        return replace(value, text=node.label)

    def _evaluate_chain(self, operators: list[str], operands: list[Value]) -> Value:
        """Combine `operands` from left to right by `operators`, which have equal precedence.

        As in Python, `a < b < c` means `a < b and b < c`.
        """
        if operators[0] in COMPARISONS:
            comparisons = (
                compare_values(symbol, left, right, self.is_strict)
                for symbol, (left, right) in zip(operators, pairwise(operands), strict=True)
            )
            return reduce(apply_logical_and, comparisons)
        result = operands[0]
        for symbol, operand in zip(operators, operands[1:], strict=True):
            if symbol in LOGICAL_OPERATORS:
                result = LOGICAL_OPERATORS[symbol](result, operand)
            else:
                result = apply_elementwise(ARITHMETIC_OPERATORS[symbol], result, operand)
        return result

    def _evaluate_call(self, call: Node, operands: list[Value]) -> Value:
        """Call the function of `call` with `operands`, the values of its arguments."""
        positional_arguments = []
        keyword_arguments = {}
        for argument, operand in zip(call.args, operands, strict=True):
            if argument.kind == "keyword":
                keyword_arguments[argument.value] = operand
            else:
                positional_arguments.append(operand)

        parameters = _get_signature(call.value).parameters
        injected_arguments: dict[str, object] = {}
        if "is_strict" in parameters:
            injected_arguments["is_strict"] = self.is_strict
        if "state" in parameters:
            if self.function_states is None:
                return positional_arguments[0] if positional_arguments else keyword_arguments["x"]
            injected_arguments["state"] = self.function_states.setdefault(call.text, {})
        function = FUNCTIONS[call.value]
        return function(*positional_arguments, **keyword_arguments, **injected_arguments)
