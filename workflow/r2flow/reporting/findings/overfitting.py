"""The answer to "Does the model overfit?".

A model's optimism is its in-sample R² minus its LOO-R², both by the formula of LOO-R². The Series
in this module are indexed by model.
"""

from collections.abc import Iterator

import pandas as pd

from r2flow.reporting.findings.failed_checks import is_inestimable, prefix_failed_checks
from r2flow.reporting.findings.statistics import MAX_NEGLIGIBLE_R2_DIFFERENCE, get_r2_rows
from r2flow.reporting.formatting import join_words
from r2flow.study.results import StudyResults

# A negative R², as for event times, is unbounded, and its optimism grows with its magnitude. The
# threshold for overfitting therefore grows by this share of a negative in-sample R².
NEGATIVE_R2_ALLOWANCE = 0.1
MIN_REPORTED_OPTIMISM = 0.01  # the smallest positive value that two decimals can show


def describe_overfitting(results: StudyResults) -> Iterator[str]:
    """Yield paragraphs that judge each model in `results` by its optimism.

    A model with group terms is judged by the optimism of its predictors alone.
    """
    models = [model for model in results.priors if not is_inestimable(results, model)]
    in_sample_r2 = get_r2_rows(results, "in_sample")["mean"][models]
    total_optimism = in_sample_r2 - get_r2_rows(results, "loo_point")["mean"][models]
    predictor_optimism = get_r2_rows(results, "loo_predictor_optimism")["mean"]
    optimism = predictor_optimism.reindex(models).fillna(total_optimism)
    thresholds = MAX_NEGLIGIBLE_R2_DIFFERENCE - NEGATIVE_R2_ALLOWANCE * in_sample_r2.clip(upper=0)

    design = results.get_design(results.reference_model)
    new_rows = "new rows of these groups" if design.splitter.clusters else "new ones"
    definition = "by the formula of LOO-R²"
    if len(predictor_optimism):
        definition += " and without group effects"

    large_optimism = optimism[optimism > thresholds]
    if len(large_optimism):
        paragraph = (
            f"Yes, under {_format_optimism(large_optimism)}: {definition}, R² is that much higher "
            f"in these rows than in {new_rows}. Quote the LOO-R²."
        )
        yield prefix_failed_checks(results, large_optimism.index, paragraph)

    small_optimism = optimism[optimism <= thresholds]
    if len(small_optimism):
        verdict = "Little or not at all"
        if len(large_optimism):
            verdict = f"Little under {join_words(small_optimism.index)}"
        upper_bound = max(small_optimism.max(), MIN_REPORTED_OPTIMISM)
        paragraph = (
            f"{verdict}: {definition}, R² is at most {upper_bound:.2f} higher in these rows than "
            f"in {new_rows}."
        )
        if upper_bound > MAX_NEGLIGIBLE_R2_DIFFERENCE:
            negative_r2 = in_sample_r2[small_optimism.idxmax()]
            paragraph += f" That is little against an R² of {negative_r2:.2f}."
        yield prefix_failed_checks(results, small_optimism.index, paragraph)

    has_large_group_optimism = total_optimism - optimism > thresholds
    optimism_with_groups = total_optimism[(optimism <= thresholds) & has_large_group_optimism]
    if len(optimism_with_groups):
        yield (
            f"With the group effects it is up to {optimism_with_groups.max():.2f} higher, because "
            "each row helps to estimate the effect of its own group. That is normal with few rows "
            "per group, and no reason to change the model."
        )
    yield from _describe_new_cluster_optimism(results, thresholds)


def _describe_new_cluster_optimism(results: StudyResults, thresholds: pd.Series) -> Iterator[str]:
    """Yield a paragraph if any optimism in `results` for new clusters exceeds its `thresholds`."""
    rows = get_r2_rows(results, "loo_group_predictor_optimism")
    optimism = rows["mean"].reindex(thresholds.index)
    large_optimism = optimism[optimism > thresholds]
    if len(large_optimism):
        paragraph = (
            f"For new groups, the predictors overfit under {_format_optimism(large_optimism)}: "
            "their R² is that much lower there than in these rows. Quote the LOO-R² for new groups."
        )
        yield prefix_failed_checks(results, large_optimism.index, paragraph)


def _format_optimism(optimism: pd.Series) -> str:
    """List each model with its `optimism`."""
    return join_words(f"{model} (by {value:.2f})" for model, value in optimism.items())
