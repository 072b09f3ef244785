"""The conversion between a `FitResult` and its netCDF file."""

import os
from pathlib import Path

import numpy as np
import xarray as xr

from r2flow.fitting.result import FitResult
from r2flow.model.design import Design
from r2flow.storage.design_schema import DESIGN_FILE
from r2flow.storage.designs import load_design
from r2flow.storage.fit_metadata import parse_fit_metadata, serialize_fit_metadata
from r2flow.storage.fit_schema import VERSION_ATTRIBUTE, FitAttributesRecord, check_fit_variables
from r2flow.storage.migrations import compute_design_checksum, migrate_fit
from r2flow.storage.netcdf import load_tree, serialize_tree
from r2flow.storage.schema import FORMAT_VERSION, parse_record, translate_read_errors
from r2flow.utils.errors import InputError
from r2flow.utils.files import FileContents, PathLike

FIT_LOCATION_HINT = "The pipeline stores each fit as results/<study>/fits/<model>.nc."


def serialize_fit(fit: FitResult, path: Path, design_directory: Path) -> FileContents:
    """Yield `path` and the content that stores `fit`, whose design is in `design_directory`."""
    attributes = FitAttributesRecord(
        r2flow_format=FORMAT_VERSION,
        design=os.path.relpath(design_directory, path.parent),
        design_checksum=fit.design.checksum,
        about=serialize_fit_metadata(fit.metadata),
    )
    tree = xr.DataTree.from_dict(fit.to_datatree_groups())
    tree.attrs = attributes.model_dump()
    yield path, serialize_tree(tree)


def load_fit(path: PathLike, design: Design | None = None) -> FitResult:
    """Load the fit at `path`, with `design` or else the design that the file refers to."""
    fit, _ = load_fit_with_tree(path, design)
    return fit


def load_fit_with_tree(
    path: PathLike, design: Design | None = None
) -> tuple[FitResult, xr.DataTree]:
    """Load the fit at `path` as `load_fit` does, and also return the file's unmigrated content."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"`path` must be the path of a fit, not a {type(path).__name__}.")
    path = Path(path).expanduser()
    if not os.path.isfile(path):
        raise InputError(f"There is no file {path}. {FIT_LOCATION_HINT}")
    with translate_read_errors(path):
        tree = load_tree(path)
        attributes = _parse_attributes(tree, path)
        version = attributes.r2flow_format
        directory = path.parent / attributes.design
        if design is None and (directory / DESIGN_FILE).is_file():
            with translate_read_errors(directory):
                design = load_design(directory)
        if design is None or compute_design_checksum(design, version) != attributes.design_checksum:
            raise InputError(f"{path} needs the design that it was fitted to, in {directory}.")
        migrated_tree = migrate_fit(tree, design, version)
        check_fit_variables(migrated_tree, design, path)
        metadata = parse_fit_metadata(attributes.about, version, path)
        return FitResult.from_datatree(design, migrated_tree, metadata), tree


def _parse_attributes(tree: xr.DataTree, path: Path) -> FitAttributesRecord:
    """Validate the root attributes of `tree`, which was read from `path`."""
    if VERSION_ATTRIBUTE not in tree.attrs:
        raise InputError(
            f"{path} is not a fit that the pipeline stored: it has no attribute "
            f"`{VERSION_ATTRIBUTE}`. {FIT_LOCATION_HINT} Open a file that `to_netcdf` wrote, as "
            "from `analysis.fits`, with xarray.load_datatree."
        )
    if tree.attrs[VERSION_ATTRIBUTE] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release of r2flow.")
    content = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in tree.attrs.items()
    }
    return parse_record(FitAttributesRecord, content, path)
