"""A study's stored results, loaded lazily."""

from collections.abc import Callable
from functools import partial
from typing import Any

from r2flow.config.schema import StudyOptions
from r2flow.storage import paths
from r2flow.storage.fits import load_fit
from r2flow.storage.prepared_data import load_prepared_data
from r2flow.storage.projections import load_projection
from r2flow.storage.tables import load_table
from r2flow.study.results import StudyResults


class _LazyDict[K, V](dict[K, V]):
    """A dictionary that loads each value on first access."""

    def __init__(self, load_value: Callable[[K], V]) -> None:
        self.load_value = load_value

    def __missing__(self, key: K) -> V:
        return self.setdefault(key, self.load_value(key))

    def get(self, key: K, default: Any = None) -> Any:
        """Return the value of `key`, or `default` if its file does not exist."""
        try:
            return self[key]
        except FileNotFoundError:
            return default


def open_study_results(study: StudyOptions, seed: int) -> StudyResults:
    """Return the results of `study`, each of which is read from its files on first access."""
    results = StudyResults(study, seed)
    results.prepared_data = _LazyDict(
        lambda index: load_prepared_data(paths.get_design_directory(study.name, index))
    )
    results.fits = _LazyDict(
        lambda model: load_fit(paths.get_fit_path(study.name, model), results.get_design(model))
    )
    results.tables = _LazyDict(partial(load_table, study.name))
    results.projections = _LazyDict(partial(load_projection, study.name))
    return results
