"""What the source hash needs from each module of the package, parsed once for each content."""

import ast
import hashlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from r2flow.utils.files import write_atomically


class SourceSummary(NamedTuple):
    """The facts about a module that follow from its source alone.

    Attributes
    ----------
    syntax_hash
        The SHA-256 of its syntax tree, which has no comments, docstrings or formatting.
    imports
        The names that it imports at run time, also inside functions. `from a import b` gives both
        "a" and "a.b", since `b` may be a module. A relative name keeps its leading dots.
    data_names
        The arguments of its `with_name` calls, which may name data files beside it.
    imports_siblings
        Whether it calls `find_concrete_classes`, which imports all modules of its package.
    """

    syntax_hash: str
    imports: list[str]
    data_names: list[str]
    imports_siblings: bool


_CACHE_ADAPTER = TypeAdapter(dict[str, SourceSummary])


def summarize_package(
    package_directory: Path, cache_paths: Sequence[Path]
) -> dict[Path, SourceSummary]:
    """Return the summary of each module under `package_directory`, by path.

    Parsing all modules would double the time of a run that has nothing to do. So the summaries are
    read from `cache_paths`, and new ones are saved to the first of these that is writable. An entry
    cannot be stale, because its key is a hash of the module's source and of the parsing code.
    """
    cached_summaries = _read_caches(cache_paths)
    parser_hash = hashlib.sha256(sys.version.encode() + Path(__file__).read_bytes()).digest()
    summaries_by_key = {}
    summaries_by_path = {}
    for path in package_directory.rglob("*.py"):
        if path.name.startswith("."):  # an editor's lock file, or macOS metadata
            continue
        source = path.read_bytes()
        key = hashlib.sha256(parser_hash + source).hexdigest()
        summary = cached_summaries.get(key) or summarize_source(source, str(path))
        summaries_by_key[key] = summary
        summaries_by_path[path] = summary
    if not summaries_by_key.keys() <= cached_summaries.keys():
        _write_cache(summaries_by_key, cache_paths)
    return summaries_by_path


def summarize_source(source: bytes, file_name: str = "<source>") -> SourceSummary:
    """Parse the Python `source` and return its summary. `file_name` appears in a syntax error."""
    tree = _NoOpRemover().visit(ast.parse(source, file_name))
    imports: set[str] = set()
    data_names: set[str] = set()
    imports_siblings = False
    for node in _walk_runtime_nodes(tree):
        match node:
            case ast.Import():
                imports.update(alias.name for alias in node.names)
            case ast.ImportFrom():
                imports.update(_iter_imported_names(node))
            case ast.Call(ast.Attribute(attr="with_name"), [ast.Constant(str(data_name))]):
                data_names.add(data_name)
            case ast.Call(ast.Name("find_concrete_classes")):
                imports_siblings = True
    syntax_hash = hashlib.sha256(ast.dump(tree).encode()).hexdigest()
    return SourceSummary(syntax_hash, sorted(imports), sorted(data_names), imports_siblings)


class _NoOpRemover(ast.NodeTransformer):
    """Remove the statements without an effect: docstrings, other bare constants and `pass`."""

    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        """Return the expression statement `node`, or None if it is a constant."""
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Pass(self, node: ast.Pass) -> None:
        """Remove `node`, which a docstring can replace as the body of a block."""


def _walk_runtime_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of `tree`, apart from those in the body of `if TYPE_CHECKING`."""
    pending_nodes = [tree]
    while pending_nodes:
        node = pending_nodes.pop()
        yield node
        match node:
            case ast.If(test=ast.Name("TYPE_CHECKING")):
                pending_nodes += node.orelse
            case _:
                pending_nodes += ast.iter_child_nodes(node)


def _iter_imported_names(node: ast.ImportFrom) -> Iterator[str]:
    """Yield the module that `node` imports from, and the qualified name of each import."""
    module_name = "." * node.level + (node.module or "")
    yield module_name
    separator = "." if node.module else ""
    for alias in node.names:
        yield f"{module_name}{separator}{alias.name}"


def _read_caches(cache_paths: Sequence[Path]) -> dict[str, SourceSummary]:
    """Return the entries of all `cache_paths`, ignoring a file that is missing or invalid."""
    summaries: dict[str, SourceSummary] = {}
    for path in cache_paths:
        with suppress(OSError, ValidationError):
            summaries |= _CACHE_ADAPTER.validate_json(path.read_bytes())
    return summaries


def _write_cache(summaries: dict[str, SourceSummary], cache_paths: Sequence[Path]) -> None:
    """Write `summaries` to the first of `cache_paths` that is writable, if there is one."""
    for path in cache_paths:
        with suppress(OSError):
            write_atomically(path, _CACHE_ADAPTER.dump_json(summaries))
            return
