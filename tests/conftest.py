"""Fixtures for all tests, and the order in which the test packages run."""

import gc
import os

# Tests run in several processes, so each gets one BLAS thread. NumPy reads this at its import.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from tests.support import ROOT

# The slowest packages run first and the quickest last, so that the workers finish together.
SLOW_PACKAGES = {"pipeline", "samplers", "fitting", "imputation"}
QUICK_PACKAGES = {
    "config",
    "encoding",
    "families",
    "formula",
    "model",
    "plotting",
    "priors",
    "readers",
    "storage",
}
GC_THRESHOLD = 50_000  # allocations; compiling a graph creates many objects and little garbage

gc.freeze()
gc.set_threshold(GC_THRESHOLD)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory of the external data, which may not be redistributed."""
    directory = ROOT.parent / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the external data in ../shared")
    return directory


@pytest.fixture(autouse=True)
def single_worker(request, monkeypatch):
    """Make `analyse` use one worker, because pytest's own workers already occupy the cores."""
    if not request.node.get_closest_marker("default_workers"):
        monkeypatch.setattr("r2flow.api.analysis.get_worker_count", lambda: 1)


def get_package_name(item):
    return item.path.parent.name


def pytest_collection_modifyitems(items):
    """Sort the tests from slow to quick packages, and mark the quick ones."""
    items.sort(key=lambda item: get_package_name(item) in QUICK_PACKAGES)
    items.sort(key=lambda item: get_package_name(item) not in SLOW_PACKAGES)
    for item in items:
        if get_package_name(item) in QUICK_PACKAGES:
            item.add_marker("quick")


def pytest_sessionfinish(session):
    """Fail a CI run in which any test was skipped."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nIn CI a skipped test is a failure.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
