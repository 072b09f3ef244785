"""The grammar and the syntax tree that formulas and expressions share.

The parser accepts a text only as a whole, and reports the first syntax error otherwise.
"""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import lark

from r2flow.utils.errors import InputError

# The precedence is R's, except that comparisons chain as in Python. The aliases after `->` become
# the values of `Node.kind`, which encoder.json stores.
GRAMMAR = r"""
formula: disjunction [EVENT] "~" disjunction
expression: disjunction

?disjunction: conjunction | conjunction (OR conjunction)+ -> chain
?conjunction: negation | negation (AND negation)+ -> chain
?negation: comparison | NOT negation -> unary
?comparison: sum | sum (COMPARE sum)+ -> chain
?sum: product | product (SIGN product)+ -> chain
?product: interaction | interaction (TIMES interaction)+ -> chain
?interaction: signed | signed (COLON signed)+ -> chain
?signed: power | SIGN signed -> unary
?power: atom | atom POWER signed -> chain
?atom: NUMBER -> number
    | STRING -> string
    | NAME -> name
    | QUOTED -> quoted
    | "." -> dot
    | NAME "(" (argument ("," argument)*)? ")" -> call
    | "(" disjunction ")" -> parentheses
    | "{" disjunction "}" -> braces
?argument: disjunction | NAME "=" disjunction -> keyword

OR.2: /\|\|?|or(?![\w.])/
AND.2: /&&?|and(?![\w.])/
NOT.2: /!(?!=)|not(?![\w.])/
COMPARE.2: /[<>]=?|[=!]=/
SIGN: /[-+]/
TIMES: /\*(?!\*)|\//
COLON: ":"
POWER: /\^|\*\*/
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
STRING: /"[^"]*"|'[^']*'/
NAME: /[^\W\d][\w.]*/
QUOTED: /`[^`]*`/
EVENT: /\[[^\]]*\]/
%ignore /\s+/
"""
CANONICAL_OPERATORS = {"**": "^", "or": "|", "and": "&", "&&": "&", "not": "!"}
HINTS_BY_TOKEN = {
    "=": " Write == to compare.",
    "`": " That backtick is never closed.",
    '"': " That quote is never closed.",
    "'": " That quote is never closed.",
    "%": " For R's %in%, write one_of(column, …).",
    ",": " Terms are joined by +, and decimals take a point.",
}
# The limit on nesting, which keeps the recursive traversals within Python's recursion limit.
MAX_DEPTH = 40
ERROR_CONTEXT_LENGTH = 20  # characters that a message quotes before an unexpected token
MAX_QUOTED_LENGTH = 80  # characters that a message quotes of a text that is nested too deeply


@dataclass(frozen=True)
class Node:
    """A node of a syntax tree. Equality ignores the source text.

    Attributes
    ----------
    kind
        "column", "number", "string", "dot", "call", "keyword", "unary" or "chain". Until
        `resolve_names` has run, a column is a "name", or "quoted" if it is in backticks.
    value
        The content of a leaf, the function of a call, the name of a keyword argument, or the
        space-separated operators of a unary or chained operation.
    args
        The operands or arguments.
    text
        The source text of the node.
    """

    kind: str
    value: str
    args: tuple[Node, ...] = ()
    text: str = field(default="", compare=False)

    @property
    def label(self) -> str:
        """The name of the expression in results and messages."""
        return self.value if self.kind == "column" else self.text.replace("`", "")

    @property
    def operators(self) -> list[str]:
        """The operators of a unary or chained operation; empty for other nodes."""
        return self.value.split() if self.kind in ("chain", "unary") else []

    @property
    def is_smooth(self) -> bool:
        """Whether the node is a call of `s`, the penalized spline."""
        return self.is_call_to("s")

    @property
    def column_names(self) -> list[str]:
        """The distinct columns that the tree references, in order of appearance."""
        names = (node.value for node in self.iter_nodes() if node.kind == "column")
        return list(dict.fromkeys(names))

    def is_call_to(self, *function_names: str) -> bool:
        """Return whether the node is a call of one of `function_names`."""
        return self.kind == "call" and self.value in function_names

    def is_number(self, *literals: str) -> bool:
        """Return whether the node is a number that is spelled as one of `literals`."""
        return self.kind == "number" and self.value in literals

    def iter_nodes(self) -> Iterator[Node]:
        """Yield this node and all its descendants in pre-order."""
        yield self
        for argument in self.args:
            yield from argument.iter_nodes()


class ParsedFormula(NamedTuple):
    """The parts of `response[event] ~ predictors`, with unresolved names."""

    response: Node
    event: str | None
    predictors: Node


def build_column_node(name: str) -> Node:
    """Return the node that references the column `name`."""
    return Node("column", name, text=name)


def parse_expression(text: str) -> Node:
    """Parse the expression `text` into a tree with unresolved names."""
    source, tree = _parse_text(text, start_rule="expression")
    return _convert_tree(tree.children[0], source)


def parse_formula(text: str) -> ParsedFormula:
    """Parse the formula `text` into its response, its optional event and its predictors."""
    if "~" not in text:
        raise InputError(f"The formula '{text}' must have the form: outcome ~ predictors.")
    source, tree = _parse_text(text, start_rule="formula")
    response_tree, event_token, predictor_tree = tree.children
    return ParsedFormula(
        response=_convert_tree(response_tree, source),
        event=event_token[1:-1].strip().strip("'\"") if event_token else None,
        predictors=_convert_tree(predictor_tree, source),
    )


@cache
def _build_parser() -> lark.Lark:
    """Build the LALR parser of `GRAMMAR`, once per process."""
    start_rules = ["formula", "expression"]
    return lark.Lark(GRAMMAR, parser="lalr", start=start_rules, propagate_positions=True)


def _parse_text(text: str, start_rule: str) -> tuple[str, Any]:
    """Return the normalized `text` and its Lark tree, whose positions refer to that text."""
    source = unicodedata.normalize("NFC", text).strip()
    try:
        return source, _build_parser().parse(source, start_rule)
    except lark.UnexpectedInput as error:
        description = _describe_syntax_error(error, source)
        raise InputError(f"Cannot read '{source}': {description}") from None


def _describe_syntax_error(error: lark.UnexpectedInput, source: str) -> str:
    """Describe the position and the likely cause of the parser's `error` in `source`."""
    token = error.token if isinstance(error, lark.UnexpectedToken) else None
    if token is not None and token.type == "$END":
        if source.count("(") > source.count(")"):
            return "a parenthesis is never closed."
        return "unexpected end of input."

    position = error.pos_in_stream or 0
    unexpected = token or source[position]
    context = source[max(position - ERROR_CONTEXT_LENGTH, 0) : position].strip()
    location = f"at character {position + 1}"
    if context:
        location += f", after '{context}'"

    follows_name = context[-1:].isalnum()
    if follows_name and (unexpected[0].isalnum() or unexpected[0] in "[?#$"):
        hint = " Is an operator missing? A name that is not a plain word goes in backticks."
    else:
        hint = HINTS_BY_TOKEN.get(unexpected, "")
    return f"unexpected '{unexpected}' {location}.{hint}"


def _convert_tree(tree: Any, source: str, depth: int = 0) -> Node:
    """Convert the Lark `tree`, which is nested `depth` levels deep in `source`, to a `Node`."""
    if depth > MAX_DEPTH:
        raise InputError(
            f"Cannot read '{source[:MAX_QUOTED_LENGTH]}': it is nested more than {MAX_DEPTH} "
            "levels deep."
        )
    kind = str(tree.data)
    text = source[tree.meta.start_pos : tree.meta.end_pos]
    tokens = [str(child) for child in tree.children if isinstance(child, lark.Token)]
    subtrees = [child for child in tree.children if isinstance(child, lark.Tree)]
    args = tuple(_convert_tree(subtree, source, depth + 1) for subtree in subtrees)
    match kind:
        case "parentheses":
            return replace(args[0], text=text)
        case "braces":
            return Node("call", "I", args, f"I({text[1:-1]})")
        case "string" | "quoted":
            return Node(kind, text[1:-1], args, text)
        case "chain" | "unary":
            tokens = [CANONICAL_OPERATORS.get(token, token) for token in tokens]
    return Node(kind, " ".join(tokens), args, text)
