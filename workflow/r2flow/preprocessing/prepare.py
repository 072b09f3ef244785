"""The preparation of all of a study's designs from its tables and formulas."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from r2flow.config.schema import ModelDataOptions, ReadOptions
from r2flow.formula.variables import Variables
from r2flow.model.term_lookup import find_name
from r2flow.preprocessing.design_construction import build_prepared_data
from r2flow.preprocessing.duplicate_rows import find_duplicate_rows
from r2flow.preprocessing.interpolated_duplicates import find_interpolated_duplicates
from r2flow.preprocessing.model_terms import ModelTerms
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.preprocessing.row_filters import RowSelection
from r2flow.preprocessing.term_resolution import resolve_model_terms, select_shared_rows
from r2flow.readers.table import open_table
from r2flow.records.notes.family import FamilyReason
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError, suggest_name


class _ResolvedModel(NamedTuple):
    """A model's terms, the rows that it uses, and the result of `find_duplicate_rows` for them."""

    model: ModelTerms
    rows: RowSelection
    duplicate_codes: Array | None


def prepare_data(
    data_options: Sequence[ModelDataOptions],
    read_options: ReadOptions,
    frames: Mapping[str, pd.DataFrame] | None = None,
    gaussian_reason: FamilyReason | None = None,
    seed: int = 0,
) -> list[PreparedData]:
    """Build the design, the encoder and the data summary for each of `data_options`.

    If duplicate rows make the posterior of σ improper, the tables are prepared again without them,
    since the roles of columns, the family and the scales all depend on the rows.

    Parameters
    ----------
    data_options
        The data source, the formula and the related options of each model.
    read_options
        The options for parsing the tables and deriving columns.
    frames
        DataFrames by name. A data source that equals a key refers to that DataFrame.
    gaussian_reason
        The reason, if there is one, why a numeric outcome defaults to the Gaussian family.
    seed
        The seed of the imputations.
    """
    excluded_indices: list[list[int]] = [[] for _ in data_options]
    while True:
        resolved_models = _resolve_models(data_options, read_options, frames, excluded_indices)
        results = [
            build_prepared_data(model, rows, duplicate_codes, gaussian_reason, seed)
            for model, rows, duplicate_codes in resolved_models
        ]
        new_indices = [
            _find_duplicate_indices(prepared, resolved.rows)
            for prepared, resolved in zip(results, resolved_models, strict=True)
        ]
        if not any(new_indices):
            break
        # Models of one outcome are compared, so they all exclude the same rows.
        for resolved, indices in zip(resolved_models, excluded_indices, strict=True):
            for other, other_indices in zip(resolved_models, new_indices, strict=True):
                if other.model.is_comparable_to(resolved.model):
                    indices.extend(other_indices)
    _check_unshrunk_names(data_options, results)
    return results


def _resolve_models(
    data_options: Sequence[ModelDataOptions],
    read_options: ReadOptions,
    frames: Mapping[str, pd.DataFrame] | None,
    excluded_indices: Sequence[Sequence[int]],
) -> list[_ResolvedModel]:
    """Open the tables, and determine the terms and the rows for each of `data_options`.

    `excluded_indices` has, for each model, the table's rows that are excluded as duplicates.
    `read_options` and `frames` are as for `prepare_data`.
    """
    # Models with the same sources share one table.
    sources_by_key = {repr(options.data): options.data or [] for options in data_options}
    variables_by_key = {
        key: _open_variables(sources, read_options, frames or {})
        for key, sources in sources_by_key.items()
    }
    _check_column_options(read_options, list(variables_by_key.values()))

    model_variables = [variables_by_key[repr(options.data)] for options in data_options]
    models = resolve_model_terms(data_options, model_variables, excluded_indices)
    row_selections = [
        select_shared_rows([other for other in models if other.is_comparable_to(model)])
        for model in models
    ]
    resolved_models = [
        _ResolvedModel(model, rows, _find_duplicate_codes(model, rows))
        for model, rows in zip(models, row_selections, strict=True)
    ]
    for variables in variables_by_key.values():
        variables.table.release_cells()
    return resolved_models


def _open_variables(
    sources: Sequence[Any], read_options: ReadOptions, frames: Mapping[str, pd.DataFrame]
) -> Variables:
    """Open `sources` as one table under `read_options`. A key of `frames` names that DataFrame."""
    resolved_sources = [
        frames.get(source, source) if isinstance(source, str) else source for source in sources
    ]
    return Variables(open_table(resolved_sources, read_options), read_options)


def _check_column_options(read_options: ReadOptions, tables: Sequence[Variables]) -> None:
    """Raise `InputError` if `read_options` names a column that cannot be resolved in `tables`."""
    for name in (*read_options.categorical, *read_options.missing, *read_options.levels):
        matching_tables = [variables for variables in tables if name in variables.column_names]
        # Without an exact match, the first table resolves the name or reports the error.
        (matching_tables or tables)[0].resolve_name(name)


def _check_unshrunk_names(
    data_options: Sequence[ModelDataOptions], results: Sequence[PreparedData]
) -> None:
    """Raise `InputError` if a name under `unshrunk` in `data_options` is no term of `results`."""
    term_names = [term.name for prepared in results for term in prepared.design.predictor.terms]
    distinct_term_names = list(dict.fromkeys(term_names))
    for options in data_options:
        for name in options.unshrunk or ():
            if find_name(name, distinct_term_names) is None:
                suggestion = suggest_name(name, term_names)
                raise InputError(f"'{name}' is not a term of the model.{suggestion}")


def _find_duplicate_codes(model: ModelTerms, rows: RowSelection) -> Array | None:
    """Return the result of `find_duplicate_rows` for the used `rows` of the table of `model`."""
    variables = model.variables
    response = model.formula.response
    outcome_values = variables.evaluate_without_fitting(response).data[rows.is_used]
    outcome_codes, _ = pd.factorize(outcome_values)
    outcome_columns = variables.list_source_columns(response.column_names)
    return find_duplicate_rows(variables.table, rows.is_used, outcome_codes, outcome_columns)


def _find_duplicate_indices(prepared: PreparedData, rows: RowSelection) -> list[int]:
    """Return the table's indices of the duplicate rows that make σ's posterior improper.

    `rows` is the selection from which `prepared` was built.
    """
    table = prepared.incomplete_table
    observed_frame = None if table is None else table.mask_imputed_values()
    design_indices = find_interpolated_duplicates(prepared.design, observed_frame)
    return np.flatnonzero(rows.is_used)[design_indices].tolist()
