"""One-line overviews: of each model in a study's summary, and of each study on the index page."""

from dataclasses import dataclass

import pandas as pd

from r2flow.records.checks import Scope
from r2flow.reporting.findings.failed_checks import is_inestimable
from r2flow.reporting.findings.statistics import LOO_R2_LABELS, get_r2_rows
from r2flow.study.results import StudyResults


@dataclass(frozen=True, kw_only=True)
class IndexEntry:
    """A finished study on the index page. The numbers are those of its reference model.

    Attributes
    ----------
    name, title, reference_model
        As in `StudyResults`.
    failed_checks
        The names of the failed checks, for each model that has any.
    row_count
        The number of rows fitted.
    has_cluster_r2
        Whether the reference model has a LOO-R² for new groups.
    bayes_r2, loo_r2, cluster_r2
        The posterior means; None if the statistic does not exist or nothing can be estimated.
    """

    name: str
    title: str
    reference_model: str
    failed_checks: dict[str, list[str]]
    row_count: int
    has_cluster_r2: bool
    bayes_r2: float | None
    loo_r2: float | None
    cluster_r2: float | None


def build_index_entry(results: StudyResults) -> IndexEntry:
    """Summarize `results` for the index page, without loading any design or fit."""
    model = results.reference_model
    r2_table = results.tables["r2"]
    r2_means = r2_table[r2_table["model"] == model].set_index("statistic")["mean"].to_dict()
    displayed_means = {} if is_inestimable(results, model) else r2_means
    return IndexEntry(
        name=results.name,
        title=results.title,
        reference_model=model,
        failed_checks=_list_checks_by_model(results),
        row_count=results.tables["diagnostics"].set_index("model").loc[model, "n"],
        has_cluster_r2="loo_group" in r2_means,
        bayes_r2=displayed_means.get("bayes"),
        loo_r2=displayed_means.get("loo"),
        cluster_r2=displayed_means.get("loo_group"),
    )


def _list_checks_by_model(results: StudyResults) -> dict[str, list[str]]:
    """List the failed checks in `results` by model, marking any that affects single estimates."""
    checks_by_model: dict[str, list[str]] = {}
    for row in results.tables["failed_checks"].drop_duplicates(["model", "check"]).itertuples():
        suffix = "" if row.scope == Scope.MODEL else " in some estimates"
        checks_by_model.setdefault(str(row.model), []).append(f"{row.check}{suffix}")
    return checks_by_model


def tabulate_model_overview(results: StudyResults) -> pd.DataFrame:
    """Tabulate the R² and the elpd difference of each model in `results` as formatted text.

    A statistic that no model has gets no column.
    """
    comparison = results.tables["comparison"]
    models = list(comparison["model"])
    columns = {"Model": models}
    for statistic, heading in [("bayes", "Bayesian R²"), *LOO_R2_LABELS.items()]:
        cells = {
            model: f"{row['mean']:z.2f} ({row['lower']:z.2f}, {row['upper']:z.2f})"
            for model, row in get_r2_rows(results, statistic).iterrows()
        }
        if cells:
            columns[heading] = [cells.get(model, "") for model in models]
    columns["elpd − best (se)"] = [
        f"{row.elpd_diff:z.1f} ({row.diff_se:.1f})" for row in comparison.itertuples()
    ]
    return pd.DataFrame(columns)
