"""The terms and the projected posterior of a study's selected model."""

import json
from collections.abc import Mapping

import xarray as xr

from r2flow.storage import paths
from r2flow.storage.netcdf import load_tree, serialize_tree
from r2flow.utils.files import FileContents, read_json

SELECTION_DIRECTORY = "selection"
POSTERIOR_FILE = "projected.nc"

type Projection = tuple[list[str], xr.DataTree]


def serialize_projections(study_name: str, projections: Mapping[str, Projection]) -> FileContents:
    """Yield the paths and the contents of the files that store `projections`."""
    directory = paths.RESULTS_DIRECTORY / study_name / SELECTION_DIRECTORY
    for name, (terms, tree) in projections.items():
        yield directory / f"{name}.json", json.dumps(terms)
        yield directory / POSTERIOR_FILE, serialize_tree(tree)


def load_projection(study_name: str, name: str) -> Projection:
    """Load the terms and the posterior of the study's projection called `name`."""
    directory = paths.RESULTS_DIRECTORY / study_name / SELECTION_DIRECTORY
    terms = read_json(directory / f"{name}.json")
    return terms, load_tree(directory / POSTERIOR_FILE)
