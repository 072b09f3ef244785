"""The answer to "Does the prior matter?"."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from r2flow.reporting.findings.failed_checks import prefix_failed_checks
from r2flow.reporting.findings.statistics import (
    LOO_R2_LABELS,
    MAX_NEGLIGIBLE_ELPD_DIFFERENCE,
    MAX_NEGLIGIBLE_R2_DIFFERENCE,
    get_r2_rows,
)
from r2flow.reporting.formatting import join_words
from r2flow.study.results import StudyResults

MAX_NEGLIGIBLE_STANDARD_ERRORS = 2  # of an elpd difference; the report states it


def describe_prior_sensitivity(results: StudyResults) -> Iterator[str]:
    """Yield a paragraph that compares the models in `results` with the reference model's design."""
    models = results.group_models_by_design()[0]
    if len(models) == 1:
        yield "Only one prior was fitted to these predictors, so this study cannot say."
        return
    design = results.get_design(models[0])
    scheme = design.splitter.validation_scheme
    bayes_r2 = get_r2_rows(results, "bayes").loc[models, "mean"]
    loo_r2 = get_r2_rows(results, scheme).loc[models, "mean"]
    comparison = results.tables["comparison"].set_index("model").loc[models]
    paragraph = (
        f"{_format_verdict(comparison, bayes_r2)} Across the {len(models)} priors (assumptions on "
        f"how large effects can be), Bayesian R² runs from {_format_range(bayes_r2)}, and "
        f"{LOO_R2_LABELS[scheme]} from {_format_range(loo_r2)}."
    )
    yield prefix_failed_checks(results, models, paragraph)


def _format_verdict(comparison: pd.DataFrame, bayes_r2: pd.Series) -> str:
    """Say whether the priors differ in `comparison` (comparison.csv, by model) or in `bayes_r2`."""
    elpd_loss = -comparison["elpd_diff"]
    is_large = elpd_loss > MAX_NEGLIGIBLE_ELPD_DIFFERENCE
    is_clear = elpd_loss > MAX_NEGLIGIBLE_STANDARD_ERRORS * comparison["diff_se"]
    worse_models = comparison[is_large & is_clear]
    if len(worse_models):
        verb = "predicts" if len(worse_models) == 1 else "predict"
        best_model = worse_models["compared_with"].iloc[0]
        return f"Yes: {join_words(worse_models.index)} clearly {verb} worse than {best_model}."
    if np.ptp(bayes_r2) > MAX_NEGLIGIBLE_R2_DIFFERENCE:
        return "For R² in these rows, yes; for prediction, no prior is clearly better."
    return "Hardly: no prior predicts clearly better than another."


def _format_range(r2: pd.Series) -> str:
    """Format the smallest and the largest value of `r2`."""
    return f"{r2.min():z.2f} to {r2.max():z.2f}"
