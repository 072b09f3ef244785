"""The public API documents its parameters, and the examples in its docstrings run."""

import doctest
import inspect
import re
import shutil

import pytest

import r2flow
from tests.support import ROOT

DOCUMENTED_OBJECTS = [
    r2flow.analyse,
    r2flow.Analysis,
    r2flow.Analysis.predict,
    r2flow.Analysis.report,
    r2flow.select,
    r2flow.Selection,
    r2flow.Selection.figures,
    r2flow.load_fit,
    r2flow.pymc_model,
]

parametrize_documented_objects = pytest.mark.parametrize(
    "documented_object", DOCUMENTED_OBJECTS, ids=lambda value: value.__qualname__
)


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    """A temporary working directory with the stored fit that the examples open."""
    shutil.copytree(ROOT / "tests/stored/format_3", tmp_path / "results/study")
    monkeypatch.chdir(tmp_path)


@parametrize_documented_objects
@pytest.mark.usefixtures("project_directory")
def test_docstring_example_gives_documented_output(documented_object):
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(documented_object),
        globs={},
        name=documented_object.__qualname__,
        filename=None,
        lineno=None,
    )
    outcome = doctest.DocTestRunner(verbose=False).run(example)
    assert outcome.attempted > 0
    assert outcome.failed == 0


@parametrize_documented_objects
def test_docstring_has_entry_for_every_parameter(documented_object):
    docstring = inspect.getdoc(documented_object)
    documented_names = re.findall(r"^(?:\*\*)?(\w+)(?: : .*)?$", docstring, re.MULTILINE)
    parameter_names = set(inspect.signature(documented_object).parameters) - {"self"}
    assert parameter_names <= set(documented_names)
