"""Outside `r2flow.compilation`, the compiler libraries are used only through documented APIs.

import-linter cannot check this, since it does not distinguish the modules of an external package.
"""

import ast
import re

import pytest

from tests.support import ROOT

SOURCE_DIRECTORY = ROOT / "workflow"
COMPILATION_DIRECTORY = SOURCE_DIRECTORY / "r2flow/compilation"
LIBRARY_PATH_PATTERN = re.compile(r"(llvmlite|numba|nutpie|pymc|pytensor)(\.\w+)+")
# Each name that matches is in its library's API reference. Check that before adding a pattern.
DOCUMENTED_PATH_PATTERN = re.compile(
    r"""
    numba\.(njit|extending\.register_jitable)
    | pymc\.([A-Z]\w*|compile|draw|logp|modelcontext|sample|math\.[a-z]\w*)
    | pymc\.distributions\.shape_utils\.change_dist_size
    | pytensor\.(function|grad|shared|config\.change_flags)
    | pytensor\.gradient\.(DisconnectedType|disconnected_grad)
    | pytensor\.graph\.(Apply|Op|graph_replace|vectorize_graph)
    | pytensor\.tensor(\.(linalg|special))?(\.[a-zA-Z]\w*)?
    """,
    re.VERBOSE,
)
# Undocumented attributes of the libraries' objects, which no import reveals.
PRIVATE_ATTRIBUTES = {"draw_idx", "get_arrow_trace", "jit_fn", "maker", "rvs_to_values", "vm"}


def find_imported_paths(nodes):
    """Map each name that an import among `nodes` binds to the dotted path of its object."""
    paths_by_name = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                paths_by_name[alias.asname or alias.name] = prefix + alias.name
    return paths_by_name


def find_private_apis(source):
    """Return the undocumented APIs that `source` imports, accesses, or names in a string."""
    nodes = list(ast.walk(ast.parse(source)))
    paths_by_name = find_imported_paths(nodes)
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    inner_nodes = {node.value for node in attributes}

    paths = set(paths_by_name.values())
    for node in attributes:
        if node not in inner_nodes:
            name, _, attribute_path = ast.unparse(node).partition(".")
            if name in paths_by_name:
                paths.add(f"{paths_by_name[name]}.{attribute_path}")
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            paths.add(node.value)

    private_paths = {
        path
        for path in paths
        if LIBRARY_PATH_PATTERN.fullmatch(path) and not DOCUMENTED_PATH_PATTERN.fullmatch(path)
    }
    return private_paths | PRIVATE_ATTRIBUTES.intersection(node.attr for node in attributes)


def test_private_apis_are_used_only_in_compilation_package():
    violations = [
        f"{path.relative_to(ROOT)}: {api}"
        for path in sorted(SOURCE_DIRECTORY.rglob("*.py"))
        if not path.is_relative_to(COMPILATION_DIRECTORY)
        for api in sorted(find_private_apis(path.read_text()))
    ]
    assert not violations, (
        "Wrap these APIs in r2flow.compilation, or extend DOCUMENTED_PATH_PATTERN if their library "
        f"documents them: {violations}"
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from numba.core import caching", {"numba.core.caching"}),
        ("import nutpie.compile_pymc", {"nutpie.compile_pymc"}),
        ("import pymc as pm; pm.pytensorf.floatX(1)", {"pymc.pytensorf.floatX"}),
        ("import pytensor; pytensor.config._flags", {"pytensor.config._flags"}),
        ("import_module('pytensor.link.numba')", {"pytensor.link.numba"}),
        ("function.vm.jit_fn", {"vm", "jit_fn"}),
        ("import pytensor.tensor as pt; pt.linalg.cholesky(x).sum()", set()),
    ],
)
def test_find_private_apis_detects_each_form_of_access(source, expected):
    assert find_private_apis(source) == expected
