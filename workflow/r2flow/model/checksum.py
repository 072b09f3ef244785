"""The checksum of a design, which is the same before it is stored and after.

The parts and their order belong to the stored format: a change needs a new format version.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from r2flow.families import Family
from r2flow.families.response import Response
from r2flow.model.groups import GroupTerms
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.model.splitter import Splitter
from r2flow.model.terms import Term
from r2flow.utils.batches import iter_batches


def compute_design_checksum(
    family: Family,
    response: Response,
    predictor: LinearPredictor,
    splitter: Splitter,
    auxiliary_predictors: Mapping[str, LinearPredictor],
) -> str:
    """Compute the SHA-256 of the design that has these parts."""
    scaling = predictor.scaling
    parts: list[Any] = [predictor.matrix, response.values, predictor.offset]
    parts += [scaling.means, scaling.sds, scaling.transform]
    parts += [response.trials, response.tempering_powers]
    parts += [splitter.duplicate_codes, splitter.held_out_cluster_codes]
    parts += [predictor.column_names, response.name]
    parts += [family.name, family.link.name, family.state]
    for term in predictor.terms:
        parts += _list_term_parts(term)
    if predictor.groups:
        parts += _list_group_parts(predictor.groups)
    if clusters := splitter.clusters:
        parts += ["clusters", clusters.name, clusters.codes, clusters.is_validation_unit]
    if missing := predictor.missing_values:
        parts += ["gaps", missing.is_missing, missing.gram, missing.ridge]
        parts += [missing.imputed_values, missing.r_factors]
    for name, auxiliary in auxiliary_predictors.items():
        parts += [name, auxiliary.matrix, auxiliary.offset, auxiliary.column_names]
        parts += [auxiliary.scaling.means, auxiliary.scaling.sds, auxiliary.scaling.transform]

    digest = hashlib.sha256()
    for part in parts:
        for chunk in _serialize_part(part):
            digest.update(chunk)
    return digest.hexdigest()


def _list_term_parts(term: Term) -> list[Any]:
    """List the values of `term` that the checksum covers."""
    return [
        term.name,
        list(term.column_indices),
        list(term.lower_order_terms),
        term.is_categorical,
        term.has_shared_scale,
        term.balanced_variance,
        term.is_unshrunk,
        term.penalized_column_count,
    ]


def _list_group_parts(groups: GroupTerms) -> list[Any]:
    """List the values of `groups` that the checksum covers."""
    parts = ["groups", groups.level_codes, groups.values]
    for factor in groups.factors:
        parts += [factor.name, factor.levels, factor.column_names, factor.correlation_blocks]
        parts += [factor.column_means, factor.column_sds]
    return parts


def _serialize_part(part: Any) -> Iterator[bytes]:
    """Yield the bytes of `part`: a dense or sparse array, or a value that JSON can hold.

    They depend on an array's shape and values, but not on its dtype or its memory layout.
    """
    if sparse.issparse(part):
        yield from _serialize_part(np.column_stack(sparse.find(part.tocsr())))
    elif isinstance(part, np.ndarray):
        yield json.dumps(part.shape).encode()
        for rows in iter_batches(len(part), part[:1].size):
            yield part[rows].astype("<f8", copy=False).tobytes()
    else:
        yield json.dumps(part, sort_keys=True).encode() + b"\n"
