"""A rule's code hash covers the code that its step runs, and nothing else."""

import json
import sys

import pytest

from r2flow.pipeline import source_summaries
from r2flow.pipeline.source_hash import PACKAGE_DIRECTORY, find_module_file, find_step_dependencies
from r2flow.pipeline.source_summaries import summarize_package, summarize_source
from tests.pipeline.helpers import run_command

SOURCE = """
def scale(values, factor=2):
    return [value * factor for value in values if value != "# not a comment"]

class Marker:
    pass
"""
REFORMATTED_SOURCE = '''"""A module docstring."""

# A comment.
def scale(
    values,
    factor = 2,  # another comment
):
    """A function docstring."""
    return [(value*factor) for value in values if value != '# not a comment']
class Marker:
    """A class docstring in place of `pass`."""
'''
# Each step is imported in a fork that has the libraries, but none of the package's modules.
LIST_MODULES_SCRIPT = """
import importlib, json, multiprocessing, sys

def list_loaded_modules(rule):
    importlib.import_module(f"r2flow.pipeline.steps.{rule}")
    return [name for name in sys.modules if name.startswith("r2flow.")]

import pandas, pydantic, scipy.stats, xarray, arviz_stats, matplotlib.figure, pymc
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    module_lists = pool.map(list_loaded_modules, sys.argv[2:], chunksize=1)
with open(sys.argv[1], "w") as file:
    json.dump(dict(zip(sys.argv[2:], module_lists)), file)
"""


def hash_source(source):
    return summarize_source(source.encode()).syntax_hash


def test_syntax_hash_ignores_comments_docstrings_and_formatting():
    assert hash_source(REFORMATTED_SOURCE) == hash_source(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"), [("=2", "=2.0"), ("*", "+"), ("# not", "# still not"), ("factor", "weight")]
)
def test_syntax_hash_changes_with_the_code(old, new):
    assert hash_source(SOURCE.replace(old, new)) != hash_source(SOURCE)


def test_summarize_source_finds_the_imports_that_run():
    source = b'''
"""import in_docstring"""
import a, b.c as d
from . import sibling
if TYPE_CHECKING:
    import annotation_only
else:
    import fallback
def load():
    from e import (f as g)
'''
    expected = [".", ".sibling", "a", "b.c", "e", "e.f", "fallback"]
    assert summarize_source(source).imports == expected


def test_summarize_package_parses_only_changed_content(tmp_path, monkeypatch):
    module_path = tmp_path / "module.py"
    # The first cache is unwritable, because its parent is a file.
    cache_paths = [module_path / "cache.json", tmp_path / "cache.json"]
    module_path.write_text("import a")
    summarize_package(tmp_path, cache_paths)
    with monkeypatch.context() as patch:
        patch.setattr(source_summaries, "summarize_source", lambda *_: pytest.fail("parsed again"))
        assert summarize_package(tmp_path, cache_paths)[module_path].imports == ["a"]
    module_path.write_text("import b")
    assert summarize_package(tmp_path, cache_paths)[module_path].imports == ["b"]
    cache_paths[1].write_text("damaged")
    assert summarize_package(tmp_path, cache_paths)[module_path].imports == ["b"]


def test_step_dependencies_cover_every_loaded_module(tmp_path):
    rules = ["prepare", "fit", "select", "figures", "report"]
    output_path = tmp_path / "modules.json"
    run_command(sys.executable, "-c", LIST_MODULES_SCRIPT, output_path, *rules)
    for rule, module_names in json.loads(output_path.read_text()).items():
        expected = {find_module_file(name) for name in module_names if ".pipeline" not in name}
        assert len(expected) > 50
        assert expected <= set(find_step_dependencies(rule).module_paths), rule


@pytest.mark.parametrize("rule", ["prepare", "fit", "select", "report"])
def test_step_dependencies_include_libraries_and_templates(rule):
    dependencies = find_step_dependencies(rule)
    template_path = PACKAGE_DIRECTORY / "reporting/templates/study.html"
    assert "pymc" in dependencies.library_names
    assert ("jinja2" in dependencies.library_names) == (rule == "report")
    assert (template_path in dependencies.data_paths) == (rule == "report")


@pytest.mark.parametrize("rule", ["fetch", "prepare", "fit", "kulprit"])
def test_fits_do_not_depend_on_plotting_or_reporting(rule):
    module_paths = find_step_dependencies(rule).module_paths
    package_names = {path.relative_to(PACKAGE_DIRECTORY).parts[0] for path in module_paths}
    assert package_names.isdisjoint({"plotting", "reporting"})
