"""The special forms on the left side of a formula, such as `p(successes, trials)`."""

from dataclasses import replace

from r2flow.formula.syntax import Node
from r2flow.utils.errors import InputError

BINOMIAL_FUNCTIONS = ("p", "prop", "proportion", "cbind")
# Functions that other libraries accept in a response, by the feature that they request.
UNSUPPORTED_FUNCTIONS = {
    "Weights": ("weighted", "weights"),
    "Censored outcomes": ("censored", "cens", "Surv"),
    "Truncated outcomes": ("truncated", "trunc", "constrained"),
}


def check_response_functions(response: Node) -> None:
    """Raise `InputError` if `response` uses another library's syntax that is not supported."""
    function_names = {node.value for node in response.iter_nodes() if node.kind == "call"}
    for feature, unsupported_names in UNSUPPORTED_FUNCTIONS.items():
        if function_names.intersection(unsupported_names):
            raise InputError(f"{feature} are not supported: {response.text}.")
    if "trials" in function_names:
        raise InputError(f"For {response.text}, write p(successes, trials).")


def is_binomial_response(response: Node) -> bool:
    """Return whether `response` specifies both successes and trials."""
    return response.is_call_to(*BINOMIAL_FUNCTIONS)


def build_proportion_node(response: Node) -> Node:
    """Rewrite the binomial `response` as the quotient `successes / trials`."""
    if len(response.args) != 2 or _has_swapped_keywords(response):
        raise InputError(f"Wrong arguments in '{response.label}'. Write p(successes, trials).")
    if response.value == "cbind":
        successes, failures = response.args
        trials = Node("chain", "+", response.args, f"{successes.text} + {failures.text}")
    else:
        successes, trials = response.args
    text = f"{_format_operand(successes)}/{_format_operand(trials)}"
    return replace(response, kind="chain", value="/", args=(successes, trials), text=text)


def _has_swapped_keywords(response: Node) -> bool:
    """Return whether a keyword names one of the two arguments of `response` as the other."""
    first, second = (node.value if node.kind == "keyword" else None for node in response.args)
    return first in ("trials", "failures") or second == "successes"


def _format_operand(node: Node) -> str:
    """Return the text of `node`, in parentheses if it is an operation."""
    return f"({node.text})" if node.operators else node.text
