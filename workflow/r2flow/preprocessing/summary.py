"""The summary of the rows and columns of a design, with all notes for the report."""

from collections.abc import Sequence

import pandas as pd

from r2flow.formula.training_rows import TrainingRows
from r2flow.model.design import Design
from r2flow.preprocessing.cluster_detection import iter_cluster_notes
from r2flow.preprocessing.data_warnings import compare_dropped_rows, find_duplicate_columns
from r2flow.preprocessing.model_terms import ModelTerms
from r2flow.preprocessing.outliers import describe_table_outliers
from r2flow.preprocessing.response_encoding import EncodedResponse
from r2flow.preprocessing.row_filters import RowSelection
from r2flow.records.data_summary import DataSummary, ImputationSummary
from r2flow.records.notes.columns import ExcludedColumn, ExclusionReason, RedundantColumns
from r2flow.records.notes.model import CategoricalCluster, LogOffsetOnIdentityLink, NumericCluster
from r2flow.records.notes.unions import DataNote


def build_data_summary(
    model: ModelTerms,
    rows: RowSelection,
    training: TrainingRows,
    design: Design,
    *,
    response: EncodedResponse,
    redundant_columns: Sequence[str],
    imputation_summary: ImputationSummary,
) -> DataSummary:
    """Summarise how `design` was built from the table and the formula of `model`.

    `rows` is the selection of the table's rows, and `training` has the values in the used ones.
    `response` is the encoded outcome, `redundant_columns` names the design columns that were
    removed as linearly dependent, and `imputation_summary` describes the imputed values.
    """
    formula = model.formula
    variables = model.variables
    cluster_notes = list(iter_cluster_notes(design, training, model.dot_columns))

    notes: list[DataNote] = []
    log_offset = response.outcome.log_offset
    if log_offset and response.family.has_identity_mean:
        notes.append(
            LogOffsetOnIdentityLink(offset=log_offset.label, response=formula.response.label)
        )
    notes += variables.table.notes
    for name in model.stored_columns:
        notes += variables.table.get_column(name).notes
    notes += model.notes
    notes += [note for note in cluster_notes if isinstance(note, CategoricalCluster)]
    notes += [
        ExcludedColumn(column=factor.label, reason=ExclusionReason.CONSTANT)
        for factor in model.constant_factors
    ]
    if redundant_columns:
        notes.append(RedundantColumns(columns=tuple(redundant_columns)))
    notes += find_duplicate_columns(design)

    frame = pd.DataFrame({name: variables(name).data for name in model.column_names}, copy=False)
    return DataSummary(
        source_name=variables.table.name,
        formula=formula.text,
        offsets=tuple(node.label for node in formula.offsets),
        row_filters=tuple(model.row_filters),
        standardization=model.options.standardise or "terms",
        event=response.event,
        family_reason=response.family_reason,
        rows=rows.build_summary(),
        dropped_row_comparisons=tuple(compare_dropped_rows(frame, rows.is_eligible, rows.is_used)),
        imputation=imputation_summary,
        notes=tuple(notes),
        outliers=tuple(describe_table_outliers(model, rows.is_used, design)),
        ignored_clusters=tuple(note for note in cluster_notes if isinstance(note, NumericCluster)),
    )
