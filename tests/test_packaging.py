"""The declared dependencies, and the signatures of the public names."""

import ast
import inspect
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

import r2flow
from tests.support import ROOT

PROJECT_METADATA = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RUNTIME_REQUIREMENTS = PROJECT_METADATA["dependencies"]
TEST_REQUIREMENTS = RUNTIME_REQUIREMENTS + PROJECT_METADATA["optional-dependencies"]["test"]


def parse_distribution_name(requirement):
    """Return the normalized name of the distribution in the specifier `requirement`."""
    name = re.match(r"[\w.-]+", requirement)[0]
    return re.sub(r"[_.]", "-", name).lower()


def find_imported_packages(paths):
    """Return the top-level packages that the files `paths` import, except r2flow and the stdlib."""
    modules = set()
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"r2flow"}


def test_every_imported_package_is_declared():
    distributions = packages_distributions()

    def find_undeclared_distributions(packages, requirements):
        # A package that no distribution provides is reported under its import name.
        names = (distributions.get(package, [package])[0] for package in packages)
        imported = set(map(parse_distribution_name, names))
        return imported - {parse_distribution_name(requirement) for requirement in requirements}

    source_packages = find_imported_packages((ROOT / "workflow").rglob("*.py"))
    assert find_undeclared_distributions(source_packages, RUNTIME_REQUIREMENTS) == set()

    benchmark_paths = list(ROOT.glob("benchmarks/*.py"))
    local_modules = {"tests", *(path.stem for path in benchmark_paths)}
    test_packages = find_imported_packages([*ROOT.glob("tests/**/*.py"), *benchmark_paths])
    assert find_undeclared_distributions(test_packages - local_modules, TEST_REQUIREMENTS) == set()


def test_every_requirement_has_lower_bound():
    assert [requirement for requirement in TEST_REQUIREMENTS if ">=" not in requirement] == []


@pytest.mark.parametrize("name", ["numba", "nutpie", "pytensor"])
def test_compiler_library_is_bounded_at_minor_version_after_locked_one(name):
    locked_versions = (ROOT / "envs/requirements.txt").read_text()
    major, minor = re.search(rf"^{name}==(\d+)\.(\d+)", locked_versions, re.MULTILINE).groups()
    (requirement,) = (
        text for text in RUNTIME_REQUIREMENTS if parse_distribution_name(text) == name
    )
    assert requirement.endswith(f",<{major}.{int(minor) + 1}")


@pytest.mark.parametrize("name", r2flow.__all__)
def test_public_name_has_signature(name):
    public_object = getattr(r2flow, name)
    assert name in dir(r2flow)
    assert inspect.signature(public_object).parameters


@pytest.mark.parametrize("class_name", ["Analysis", "Selection"])
def test_public_methods_have_signatures(class_name):
    for name, method in inspect.getmembers(getattr(r2flow, class_name), inspect.isfunction):
        if not name.startswith("_"):
            assert "self" in inspect.signature(method).parameters
