"""The differences between the stored formats, and the migrations to the current one.

- Format 1 has no encoder, R factor or mixing matrix. A term has three fields, a family has no
  state, and a fit has no hyperparameters and fewer cross-validation variables. Its refits have
  a `sigma` of ones if the family has none.
- Early format 2, from before group terms and smooths, lacks a term's `penalised`, a family's state
  and three fields of the encoder.
- Format 2 as released has the design directory of format 3. Only the fit's checksum differs.
- Up to format 3, notes and failed checks are stored as sentences. `data_summary` and
  `fit_metadata` migrate those.

A fit states its version in an attribute. A design directory does not, and it is also loaded
without a fit, so `detect_design_layout` alone decides which migration it gets.
"""

import zlib
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from r2flow.model.design import Design
from r2flow.storage.design_schema import DESIGN_FILE, ENCODER_FILE, R_FACTOR_FILE
from r2flow.storage.schema import translate_read_errors
from r2flow.utils.files import read_json

LAST_CRC32_VERSION = 2
EARLY_FORMAT_2_TERM_LENGTH = 7
STATELESS_FAMILY_LENGTH = 2


class DesignLayout(Enum):
    """The files and fields that a design directory has."""

    FORMAT_1 = auto()
    EARLY_FORMAT_2 = auto()
    CURRENT = auto()


def detect_design_layout(directory: Path) -> DesignLayout:
    """Return the layout of the design in `directory`.

    An older layout needs two signs, so that one lost file or field is reported, not migrated.
    """
    with translate_read_errors(directory / DESIGN_FILE):
        content = read_json(directory / DESIGN_FILE)
    match content:
        case {"family": list(family), "terms": list(terms)} if len(
            family
        ) == STATELESS_FAMILY_LENGTH and all(isinstance(term, list) for term in terms):
            if not any((directory / name).exists() for name in (R_FACTOR_FILE, ENCODER_FILE)):
                return DesignLayout.FORMAT_1
            if all(len(term) == EARLY_FORMAT_2_TERM_LENGTH for term in terms):
                return DesignLayout.EARLY_FORMAT_2
    return DesignLayout.CURRENT


def migrate_design(content: Any, layout: DesignLayout) -> Any:
    """Return the `content` of a design.json of `layout` with the fields that `layout` lacks."""
    if layout is DesignLayout.CURRENT:
        return content
    added_fields: dict[str, Any] = {}
    if layout is DesignLayout.FORMAT_1:
        added_fields["categorical"] = False
        added_fields["joint"] = False
        added_fields["balanced_variance"] = None
        added_fields["unshrunk"] = False
    added_fields["penalised"] = 0
    terms = [[*term, *added_fields.values()] for term in content["terms"]]
    return content | {"terms": terms, "family": [*content["family"], {}]}


def migrate_encoder(content: Any, layout: DesignLayout) -> Any:
    """Return the `content` of an encoder.json of `layout` with the fields that `layout` lacks."""
    if layout is DesignLayout.EARLY_FORMAT_2 and isinstance(content, dict):
        return {"groups": [], "trials": None, "imputable": []} | content
    return content


def migrate_fit(tree: xr.DataTree, design: Design, version: int) -> xr.DataTree:
    """Return `tree`, a fit of format `version`, with the variables of the current format."""
    if version > 1 or "loo" not in tree.children or "posterior" not in tree.children:
        return tree
    migrated = tree.copy()
    row_count = tree["loo"].sizes["row"]
    draw_count = tree["posterior"].sizes["chain"] * tree["posterior"].sizes["draw"]
    migrated["loo/pareto_scale"] = xr.DataArray(np.full(row_count, np.nan), dims="row")
    migrated["loo/draws"] = xr.DataArray(np.full(row_count, draw_count), dims="row")
    if "refits" in tree.children and "sigma" not in design.auxiliary_parameter_names:
        migrated["refits"] = tree["refits"].to_dataset().drop_vars("sigma")
    return migrated


def compute_design_checksum(design: Design, version: int) -> str | int:
    """Return the checksum of `design` that a fit of format `version` holds."""
    predictor = design.predictor
    if version > LAST_CRC32_VERSION:
        return design.checksum
    covered_values = np.concatenate(
        [design.response.values, predictor.offset, predictor.scaling.means, predictor.scaling.sds]
    )
    return zlib.crc32(covered_values.tobytes())
