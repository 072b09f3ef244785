"""The answer to "How much is explained?"."""

from collections.abc import Iterator

import pandas as pd

from r2flow.reporting.family_text import format_family_reason
from r2flow.reporting.findings.failed_checks import (
    is_inestimable,
    list_failed_checks,
    prefix_failed_checks,
)
from r2flow.reporting.findings.statistics import get_r2_rows
from r2flow.reporting.formatting import format_count, join_words
from r2flow.reporting.grouping import (
    format_known_factors,
    list_factors_known_for_new_clusters,
    list_factors_known_for_new_rows,
)
from r2flow.study.results import StudyResults

MIN_REPORTED_R2 = 0.005  # a smaller value rounds to 0% or is negative


def describe_explained_variance(results: StudyResults) -> Iterator[str]:
    """Yield paragraphs on the R² of one model for each design in `results`."""
    for models in results.group_models_by_design():
        model = results.reference_model if results.reference_model in models else models[0]
        yield from _describe_model(results, model)


def _describe_model(results: StudyResults, model: str) -> Iterator[str]:
    """Yield the paragraphs on the R² and the family of `model` in `results`."""
    design = results.get_design(model)
    summary = results.get_prepared_data(model).summary
    outcome = results.get_label(design.response.name)
    if summary.event:
        outcome += f" (the event is “{summary.event}”)"
    if is_inestimable(results, model):
        yield f"Nothing can be estimated about {outcome} from these rows. Quote no number."
        return

    has_offset = model in get_r2_rows(results, "loo_beyond_offset").index
    if has_offset:
        yield prefix_failed_checks(results, [model], _format_offset_r2(results, model, outcome))
    total_r2 = _format_total_r2(results, model, outcome, has_offset)
    yield prefix_failed_checks(results, [model], total_r2)
    if design.predictor.missing_values:
        observed_share = _format_share(get_r2_rows(results, "bayes_observed").loc[model])
        yield (
            "The first figure is for rows without missing values, and the second for rows with "
            f"missing values like these. The observed values alone explain {observed_share} in "
            "these rows."
        )
    if design.splitter.clusters:
        yield prefix_failed_checks(results, [model], _format_new_cluster_r2(results, model))
    if design.predictor.groups:
        yield prefix_failed_checks(results, [model], _format_group_shares(results, model))
    reason = format_family_reason(summary.family_reason)
    yield f"The family is {design.family.name}, because {reason}."


def _format_offset_r2(results: StudyResults, model: str, outcome: str) -> str:
    """Divide the variance of `outcome` between the offset and the predictors of `model`."""
    design = results.get_design(model)
    offset_r2 = get_r2_rows(results, "offset_alone").loc[model]
    predictor_r2 = get_r2_rows(results, "loo_beyond_offset").loc[model]
    scope = "in new rows"
    if design.predictor.groups and design.splitter.clusters:
        scope = (
            f"for a new {results.get_label(design.splitter.clusters.name)}, without group effects"
        )
    return (
        f"The offset alone explains {_format_share(offset_r2)} of the variance of {outcome}. Of "
        f"what it leaves, the predictors explain {_format_share(predictor_r2)} {scope} "
        f"({_format_interval(predictor_r2)})."
    )


def _format_total_r2(results: StudyResults, model: str, outcome: str, has_offset: bool) -> str:
    """State the Bayesian R² and the LOO-R² of `model` for `outcome`; name the offset if any."""
    design = results.get_design(model)
    bayes_r2 = get_r2_rows(results, "bayes").loc[model]
    loo_r2 = get_r2_rows(results, "loo").loc[model]
    inputs = format_count(len(design.predictor.terms), "term")
    if has_offset:
        inputs = f"the offset and {inputs}"
    subject = f"With {inputs}, the model {model}"
    if design.predictor.groups:
        subject += ", with its group effects,"
    modal_verb = "may" if list_failed_checks(results, [model]) else "can be expected to"
    known_factors = format_known_factors(list_factors_known_for_new_rows(design), results.get_label)
    scope = f"for a new row of {known_factors}" if known_factors else "in new rows like them"
    return (
        f"{subject} explains {bayes_r2['mean']:.0%} of the variance of {outcome} in these "
        f"{design.row_count:,} rows (Bayesian R² {_format_interval(bayes_r2)}), and {modal_verb} "
        f"explain {_format_share(loo_r2)} {scope}, as judged by leaving each row out in turn "
        f"(LOO-R² {_format_interval(loo_r2)})."
    )


def _format_new_cluster_r2(results: StudyResults, model: str) -> str:
    """State how well `model` in `results`, which has clusters, predicts a new one."""
    design = results.get_design(model)
    assert design.splitter.clusters
    r2 = get_r2_rows(results, "loo_group").loc[model]
    cluster = results.get_label(design.splitter.clusters.name)
    known_factors = list_factors_known_for_new_clusters(design)
    if known_factors:
        cluster += f" with {format_known_factors(known_factors, results.get_label)}"
    share = _format_share(r2)
    if r2["mean"] < MIN_REPORTED_R2:
        verdict = f"A new {cluster} is not predicted: the model does no better than the mean"
    elif r2["lower"] < 0:
        verdict = f"A new {cluster} may not be predicted at all: the model explains about {share}"
    else:
        verdict = f"For a new {cluster} it explains {share}"
    cluster_count = design.splitter.clusters.codes.max() + 1
    return (
        f"{verdict}, as judged by leaving out each of the {cluster_count:,} with all its rows "
        f"(LOO-R² for new groups {_format_interval(r2)})."
    )


def _format_group_shares(results: StudyResults, model: str) -> str:
    """State the marginal R² of `model` in `results`, and each grouping factor's variance share."""
    design = results.get_design(model)
    assert design.predictor.groups
    marginal_r2 = get_r2_rows(results, "bayes_marginal").loc[model]
    clauses = []
    for factor in design.predictor.groups.factors:
        share = get_r2_rows(results, f"share[{factor.name}]").loc[model, "mean"]
        clauses.append(f"{share:.0%} lies between the levels of {results.get_label(factor.name)}")
    return (
        f"Without the group effects it explains {_format_share(marginal_r2)} in these rows "
        f"({_format_interval(marginal_r2)}). Of the variance that the predictors leave, "
        f"{join_words(clauses)}."
    )


def _format_share(r2: pd.Series) -> str:
    """Format the mean of `r2`, a row of r2.csv, as a percentage or as "nothing"."""
    return f"{r2['mean']:.0%}" if r2["mean"] >= MIN_REPORTED_R2 else "nothing"


def _format_interval(r2: pd.Series) -> str:
    """Format the mean and the interval of `r2`, a row of r2.csv."""
    return f"{r2['mean']:z.2f}, 95% interval {r2['lower']:z.2f} to {r2['upper']:z.2f}"
