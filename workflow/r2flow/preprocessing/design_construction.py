"""The steps that encode, impute and summarise one model whose terms and rows are known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.encoding.encoder import Encoder
from r2flow.encoding.fit_encoder import fit_encoder
from r2flow.encoding.group_checks import check_groups
from r2flow.encoding.group_coding import compute_group_labels
from r2flow.families.response import Response
from r2flow.formula.training_rows import TrainingRows
from r2flow.imputation.multiple_imputation import IncompleteTable, impute_design
from r2flow.imputation.summary import summarize_imputation
from r2flow.model.design import Design
from r2flow.model.splitter import Clusters, LeaveOneOut
from r2flow.model.term_lookup import find_name, find_term_indices
from r2flow.preprocessing.auxiliary_formulas import check_auxiliary_support, fit_auxiliary_encoder
from r2flow.preprocessing.exact_fit import check_residual_noise
from r2flow.preprocessing.initial_imputation import draw_initial_imputation, find_incomplete_columns
from r2flow.preprocessing.model_terms import LEAVE_OUT_ROWS, ModelTerms
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.preprocessing.response_encoding import EncodedResponse, encode_model_response
from r2flow.preprocessing.row_filters import RowSelection
from r2flow.preprocessing.summary import build_data_summary
from r2flow.records.data_summary import ImputationSummary
from r2flow.records.notes.family import FamilyReason
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError

MAX_SAMPLE_ROWS = 10_000  # of `PreparedData.sample`


class _EncodedModel(NamedTuple):
    """A design before imputation, its encoder, and the names of the redundant columns it omits."""

    design: Design
    encoder: Encoder
    redundant_columns: list[str]


class _CompletedDesign(NamedTuple):
    """A design with any imputations, its source columns if any are incomplete, and a summary."""

    design: Design
    incomplete_table: IncompleteTable | None
    imputation_summary: ImputationSummary


def build_prepared_data(
    model: ModelTerms,
    rows: RowSelection,
    duplicate_codes: Array | None,
    gaussian_reason: FamilyReason | None,
    seed: int,
) -> PreparedData:
    """Encode the used `rows` of `model`, impute their missing values, and summarise them.

    `duplicate_codes` is the result of `find_duplicate_rows` for those rows. `gaussian_reason` and
    `seed` are as for `prepare_data`.
    """
    rng = np.random.default_rng(seed)
    imputable_columns = [name for name in model.stored_columns if name in model.imputable_columns]
    incomplete_columns = find_incomplete_columns(model.variables, imputable_columns, rows.is_used)
    filled_variables = draw_initial_imputation(
        model.variables, incomplete_columns, rows.is_used, model.factors, rng
    )
    training = TrainingRows(filled_variables, rows.is_used)

    response = encode_model_response(model, training, gaussian_reason)
    design, encoder, redundant_columns = _encode_model(model, training, response, duplicate_codes)
    encoder.imputable_columns = imputable_columns

    is_missing = _mark_missing_predictors(model, rows, encoder, incomplete_columns)
    _check_complete_rows(design, is_missing)
    if model.auxiliary_formulas:
        check_auxiliary_support(design, has_missing_values=not is_missing.empty)
        design = _add_auxiliary_predictors(model, rows, training, design, encoder)
    design, incomplete_table, imputation_summary = _impute_missing_values(
        model, training, design, encoder, is_missing, rng
    )

    summary = build_data_summary(
        model,
        rows,
        training,
        design,
        response=response,
        redundant_columns=redundant_columns,
        imputation_summary=imputation_summary,
    )
    sample = _select_sample(model, training, design, incomplete_table)
    return PreparedData(design, encoder, summary, sample, incomplete_table)


def _encode_model(
    model: ModelTerms,
    training: TrainingRows,
    response: EncodedResponse,
    duplicate_codes: Array | None,
) -> _EncodedModel:
    """Fit the encoder of `model` on `training`, and build the design for `response`.

    `duplicate_codes` is the result of `find_duplicate_rows` for those rows.
    """
    is_standardized_by_column = model.options.standardise == "columns"
    encoder, predictor, redundant_columns = fit_encoder(
        training,
        model.terms,
        model.formula,
        model.constant_factors,
        is_standardized_by_column,
        model.group_terms,
    )
    encoder.outcome_codes = response.build_level_codes()

    trials = response.outcome.trials
    if trials is not None:
        row_scaling = predictor.scaling
        predictor = predictor.standardize_over_trials(trials)
        for term in encoder.terms:
            term.rescale_spanning_weights(row_scaling, predictor.scaling)
    design = Design(
        family=response.family,
        response=Response(model.formula.response.label, response.y, trials),
        predictor=predictor,
        splitter=LeaveOneOut(
            predictor.row_count, _build_clusters(model, training), duplicate_codes
        ),
    )
    design = _mark_unshrunk_terms(design, model.options.unshrunk or [])
    check_groups(design)
    return _EncodedModel(design, encoder, redundant_columns)


def _add_auxiliary_predictors(
    model: ModelTerms, rows: RowSelection, training: TrainingRows, design: Design, encoder: Encoder
) -> Design:
    """Return `design` with the `auxiliary_formulas` of `model`, fitted to `training`.

    `rows` selected `training` from the table. Their encoders are added to `encoder`.
    """
    is_standardized_by_column = model.options.standardise == "columns"
    predictors = {}
    for auxiliary in model.auxiliary_formulas:
        auxiliary_encoder, predictors[auxiliary.name] = fit_auxiliary_encoder(
            auxiliary, training, rows.is_used, is_standardized_by_column
        )
        encoder.auxiliary_encoders[auxiliary.name] = auxiliary_encoder
    return replace(design, auxiliary_predictors=predictors)


def _build_clusters(model: ModelTerms, training: TrainingRows) -> Clusters | None:
    """Return the clusters of the rows `training` that cross-validation of `model` leaves out."""
    if not model.cluster_keys:
        return None
    labels = compute_group_labels(model.cluster_keys, training.evaluate)
    name = ":".join(key.label for key in model.cluster_keys)
    if len(labels.categories) < 2:
        raise InputError(f"`leave_out` needs several levels of '{name}', and the rows have one.")
    is_validation_unit = model.options.leave_out != LEAVE_OUT_ROWS
    return Clusters(name, labels.codes.astype(int), is_validation_unit)


def _mark_unshrunk_terms(design: Design, names: Sequence[str]) -> Design:
    """Return `design` with the terms `names` and their lower-order terms exempt from shrinkage.

    A name that `design` lacks is ignored, since it may be a term of another model.
    """
    predictor = design.predictor
    term_names = [term.name for term in predictor.terms]
    matching_names = [name for name in names if find_name(name, term_names) is not None]
    unshrunk_indices = find_term_indices(predictor.terms, matching_names)
    terms = [
        term._replace(is_unshrunk=index in unshrunk_indices)
        for index, term in enumerate(predictor.terms)
    ]
    return design.replace_predictor(terms=terms)


def _mark_missing_predictors(
    model: ModelTerms, rows: RowSelection, encoder: Encoder, incomplete_columns: Sequence[str]
) -> pd.DataFrame:
    """Return the missing-value masks of the `incomplete_columns` of `model`, in the used `rows`.

    Only predictors of `encoder` are included, so the result may be empty.
    """
    masks = {
        name: model.variables(name).is_missing[rows.is_used]
        for name in incomplete_columns
        if name in encoder.predictor_names
    }
    return pd.DataFrame(masks)


def _check_complete_rows(design: Design, is_missing: pd.DataFrame) -> None:
    """Refuse an exact fit to the rows of `design` that have no value in `is_missing` set."""
    if not is_missing.empty:
        design = design.drop_rows(np.flatnonzero(is_missing.any(axis=1)))
    check_residual_noise(design)


def _impute_missing_values(
    model: ModelTerms,
    training: TrainingRows,
    design: Design,
    encoder: Encoder,
    is_missing: pd.DataFrame,
    rng: np.random.Generator,
) -> _CompletedDesign:
    """Impute the values that `is_missing` marks, if there are any, with draws from `rng`.

    `training` has the initial imputation of the columns of `model`, which `encoder` maps to
    `design`.
    """
    if is_missing.empty:
        return _CompletedDesign(design, None, ImputationSummary())
    initial_table = IncompleteTable(_build_source_frame(model, training), is_missing)
    result = impute_design(design, encoder, initial_table, rng)
    summary = summarize_imputation(result.table, result.imputed_values)
    return _CompletedDesign(result.design, result.table, summary)


def _select_sample(
    model: ModelTerms,
    training: TrainingRows,
    design: Design,
    incomplete_table: IncompleteTable | None,
) -> pd.DataFrame:
    """Return the stored columns of `model` in at most `MAX_SAMPLE_ROWS` rows of `design`.

    The values are those of `incomplete_table` if there is one, and otherwise of `training`.
    """
    row_indices = design.select_spread_rows(MAX_SAMPLE_ROWS)
    if incomplete_table is not None:
        return incomplete_table.frame.iloc[row_indices]
    return _build_source_frame(model, training, row_indices)


def _build_source_frame(
    model: ModelTerms, training: TrainingRows, row_indices: Array | None = None
) -> pd.DataFrame:
    """Return the stored columns of `model` in `row_indices` of `training`, by default in all rows.

    The frame is indexed by position in `training`. A category has the levels that occur there.
    """
    columns = {}
    for name in model.stored_columns:
        values = training.get_column(name).data
        if values.dtype == "category":
            values = values.remove_unused_categories()
        columns[name] = values if row_indices is None else values[row_indices]
    return pd.DataFrame(columns, index=row_indices)
