"""The report's sections on predictive performance and on the predictions for new rows."""

from dataclasses import dataclass
from typing import NamedTuple

from r2flow.reporting.page_content import Download, embed_study_tables, to_table_rows
from r2flow.reporting.summary_tables import TableRow
from r2flow.study.presentation import EVALUATION_SET_LABELS
from r2flow.study.results import StudyResults

MAX_DISPLAYED_PREDICTIONS = 20
MAX_DISPLAYED_LEVELS = 7  # of an ordinal outcome, each of which is a column


class MetricLabel(NamedTuple):
    """A metric's displayed `title`, and a `description` of how to read it."""

    title: str
    description: str


# By the value of the column `metric` in performance.csv.
METRIC_LABELS = {
    "r2": MetricLabel("R²", "share of variance explained"),
    "rmse": MetricLabel("RMSE", "typical error; lower is better"),
    "coverage": MetricLabel("Coverage", "share of 95% intervals that hold the outcome"),
    "auc": MetricLabel("AUC", "chance that an event outranks a non-event"),
    "brier": MetricLabel("Brier score", "mean squared error; lower is better"),
    "calibration_slope": MetricLabel("Calibration slope", "1 is right; below 1, too bold"),
}


@dataclass(frozen=True)
class MetricScores:
    """A metric's `label`, and its `rows` of performance.csv, one for each evaluation set."""

    label: MetricLabel
    rows: list[TableRow]


@dataclass(frozen=True, kw_only=True)
class ScoresSection:
    """The metrics of the reference and the selected model on left-out and on new rows."""

    set_headings: list[str]  # one for each combination of `data` and `source`
    metrics: list[MetricScores]
    notes: list[str]  # on the rows that could not be scored
    downloads: list[Download]


@dataclass(frozen=True, kw_only=True)
class PredictionsSection:
    """The first predictions for the key `predict`."""

    rows: list[TableRow]  # of predictions.csv
    ordinal_levels: list[str]  # those whose probabilities are displayed
    downloads: list[Download]


def build_scores_section(results: StudyResults) -> ScoresSection:
    """Arrange performance.csv of `results` with a row for each metric and a column for each set."""
    performance = results.tables["performance"]
    set_headings = []
    notes = []
    for row in performance.drop_duplicates(["data", "source"]).itertuples():
        heading = f"{row.source.capitalize()}, {EVALUATION_SET_LABELS[row.data]}"
        set_headings.append(heading)
        if row.left_out:
            notes.append(
                f"{heading}: {row.left_out:,} without an outcome or a prediction are left out."
            )
    metrics = [
        MetricScores(METRIC_LABELS[metric], to_table_rows(rows))
        for metric, rows in performance.groupby("metric", sort=False)
    ]
    return ScoresSection(
        set_headings=set_headings,
        metrics=metrics,
        notes=notes,
        downloads=embed_study_tables(results, "performance"),
    )


def build_predictions_section(results: StudyResults) -> PredictionsSection | None:
    """Collect the first predictions in `results`; return None if it has no new rows."""
    # The pipeline loads the table lazily, whereas `analyse` takes the rows outside the config.
    if not results.study.predict and "predictions" not in results.tables:
        return None
    rows = to_table_rows(results.tables["predictions"].head(MAX_DISPLAYED_PREDICTIONS))
    if not rows:
        return None
    design = results.get_design(results.reference_model)
    return PredictionsSection(
        rows=rows,
        ordinal_levels=list(design.family.levels[:MAX_DISPLAYED_LEVELS]),
        downloads=embed_study_tables(results, "predictions"),
    )
