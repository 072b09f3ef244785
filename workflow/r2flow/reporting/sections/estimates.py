"""The report's sections on R², effects, groups and coefficients."""

from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import pandas as pd

from r2flow.evaluation.bases import list_bases
from r2flow.evaluation.separation_records import find_inestimable_coefficients
from r2flow.reporting.family_text import get_ratio_label
from r2flow.reporting.grouping import format_known_factors, list_factors_known_for_new_rows
from r2flow.reporting.page_content import (
    MAX_DISPLAYED_ROWS,
    Download,
    embed_study_tables,
    to_table_rows,
)
from r2flow.reporting.summary_tables import TableRow
from r2flow.study.results import StudyResults


@dataclass(frozen=True, kw_only=True)
class ModelR2:
    """One model's row of comparison.csv, and its rows of r2.csv; None for a statistic it lacks."""

    comparison: TableRow
    bayes: TableRow
    loo: TableRow
    loo_group: TableRow | None
    prior: TableRow | None


@dataclass(frozen=True, kw_only=True)
class R2Section:
    """The comparison of the models by R² and elpd."""

    models: list[ModelR2]
    has_latent_scale: bool  # whether any model's prior R² is that of a latent variable
    has_cluster_r2: bool  # whether any model has a LOO-R² for new groups
    cluster_label: str | None  # None if the reference model has no clusters
    is_validated_by_cluster: bool  # whether the elpd is for new clusters
    known_factors: str  # the factors whose levels LOO-R² takes as known, as a phrase
    downloads: list[Download]


@dataclass(frozen=True, kw_only=True)
class EffectsSection:
    """The average marginal effects of the reference model."""

    contrasts: list[list[TableRow]]  # each contrast's rows of effects.csv, one for each measure
    is_truncated: bool  # whether `contrasts` omits any
    outcome: str  # the quantity whose change is tabulated
    ratio_label: str  # such as "odds ratio"; empty if the family has no ratio
    has_trials: bool
    ordinal_values: list[float]  # the value of each level; empty unless the outcome is ordinal
    downloads: list[Download]


@dataclass(frozen=True, kw_only=True)
class VarianceComponent:
    """A grouping factor or the residual, with the row of r2.csv that has its variance `share`."""

    label: str
    level_count: int
    share: TableRow


@dataclass(frozen=True, kw_only=True)
class GroupsSection:
    """The variance components of the reference model."""

    term_names: list[str]
    components: list[VarianceComponent]
    is_on_link_scale: bool  # whether the shares are on the scale of the coefficients
    downloads: list[Download]


@dataclass(frozen=True, kw_only=True)
class ModelCoefficients:
    """The displayed coefficients of the model `name`, with the `warning` of its diagnostics."""

    name: str
    warning: str | None
    rows: list[TableRow]  # of coefficients.csv, with the key `is_inestimable`
    basis_names: list[str]  # the calls whose coefficients are not in the data's units


@dataclass(frozen=True, kw_only=True)
class CoefficientsSection:
    """The coefficients of every model."""

    models: list[ModelCoefficients]
    has_smooth: bool  # whether the reference model has a penalized smooth
    is_truncated: bool  # whether any model has more than `max_slope_count` slopes
    max_slope_count: int
    downloads: list[Download]


def build_r2_section(results: StudyResults) -> R2Section:
    """Collect the R² statistics and the comparison of the models in `results`."""
    design = results.get_design(results.reference_model)
    r2_rows = _index_r2_rows(results)
    models = [
        ModelR2(
            comparison=row,
            bayes=r2_rows[row["model"], "bayes"],
            loo=r2_rows[row["model"], "loo"],
            loo_group=r2_rows.get((row["model"], "loo_group")),
            prior=r2_rows.get((row["model"], "prior")),
        )
        for row in to_table_rows(results.tables["comparison"])
    ]
    clusters = design.splitter.clusters
    return R2Section(
        models=models,
        has_latent_scale=any(
            results.get_design(model).family.latent_sd for model in results.priors
        ),
        has_cluster_r2=any(model.loo_group for model in models),
        cluster_label=results.get_label(clusters.name) if clusters else None,
        is_validated_by_cluster=bool(clusters and clusters.is_validation_unit),
        known_factors=format_known_factors(
            list_factors_known_for_new_rows(design), results.get_label
        ),
        downloads=embed_study_tables(results, "r2", "comparison"),
    )


def build_effects_section(results: StudyResults) -> EffectsSection | None:
    """Collect the reference model's effects in `results`, if any, the leading predictors first."""
    model = results.reference_model
    effects = results.tables["effects"]
    rows = to_table_rows(effects[effects["model"] == model])
    if not rows:
        return None
    # The table of curves has only the leading predictors, the most influential first.
    leading_predictors = results.tables["curves"]["predictor"].unique()
    ranks = {predictor: rank for rank, predictor in enumerate(leading_predictors)}
    rows.sort(key=lambda row: ranks.get(row["predictor"], len(ranks)))
    contrasts = [
        list(measures) for _, measures in groupby(rows, itemgetter("predictor", "contrast"))
    ]

    design = results.get_design(model)
    family = design.family
    event = results.get_prepared_data(model).summary.event
    outcome_label = results.get_label(design.response.name)
    return EffectsSection(
        contrasts=contrasts[:MAX_DISPLAYED_ROWS],
        is_truncated=len(contrasts) > MAX_DISPLAYED_ROWS,
        outcome=f"probability that {outcome_label} is {event}" if event else outcome_label,
        ratio_label=get_ratio_label(family),
        has_trials=family.takes_trials,
        ordinal_values=family.level_scores.tolist(),
        downloads=embed_study_tables(results, "effects"),
    )


def build_groups_section(results: StudyResults) -> GroupsSection | None:
    """Collect the variance components of the reference model in `results`, if it has groups."""
    model = results.reference_model
    design = results.get_design(model)
    predictor = design.predictor
    if not predictor.groups:
        return None
    r2_rows = _index_r2_rows(results)
    components = [
        VarianceComponent(
            label=results.get_label(factor.name),
            level_count=len(factor.levels),
            share=r2_rows[model, f"share[{factor.name}]"],
        )
        for factor in predictor.groups.factors
    ]
    # The residual's name has parentheses if a grouping factor is itself named "residual".
    residual_share = r2_rows.get((model, "share[(residual)]")) or r2_rows[model, "share[residual]"]
    components.append(
        VarianceComponent(label="Rows", level_count=design.row_count, share=residual_share)
    )
    return GroupsSection(
        term_names=list(predictor.groups.term_names),
        components=components,
        is_on_link_scale=not design.family.has_identity_mean,
        downloads=embed_study_tables(results, "groups"),
    )


def build_coefficients_section(results: StudyResults) -> CoefficientsSection:
    """Collect each model's parameters in `results`, with at most `MAX_DISPLAYED_ROWS` slopes."""
    coefficients = tabulate_interpretable_coefficients(results)
    magnitudes = (coefficients["mean"] * coefficients["predictor_sd"]).abs()
    # A parameter other than a slope has no magnitude and no rank, so it is never omitted.
    is_omitted = (
        magnitudes.groupby(coefficients["model"]).rank(ascending=False) > MAX_DISPLAYED_ROWS
    )
    displayed = coefficients[~is_omitted]
    models = []
    for diagnostics in to_table_rows(results.tables["diagnostics"]):
        model = diagnostics["model"]
        bases = list_bases(results.get_prepared_data(model))
        models.append(
            ModelCoefficients(
                name=model,
                warning=diagnostics["warning"],
                rows=to_table_rows(displayed[displayed["model"] == model]),
                basis_names=[basis.name for basis in bases],
            )
        )
    design = results.get_design(results.reference_model)
    return CoefficientsSection(
        models=models,
        has_smooth=bool(design.predictor.smooth_columns),
        is_truncated=bool(is_omitted.any()),
        max_slope_count=MAX_DISPLAYED_ROWS,
        downloads=embed_study_tables(results, "coefficients", "bases"),
    )


def tabulate_interpretable_coefficients(results: StudyResults) -> pd.DataFrame:
    """Return coefficients.csv of `results` without the penalized columns of smooths.

    The added column `is_inestimable` marks the coefficients that only the prior bounds.
    """
    coefficients = results.tables["coefficients"]
    coefficients = coefficients.assign(is_inestimable=find_inestimable_coefficients(coefficients))
    return coefficients[coefficients["kind"] != "smooth"]


def _index_r2_rows(results: StudyResults) -> dict[tuple[str, str], TableRow]:
    """Return the rows of r2.csv in `results`, by model and statistic."""
    return {(row["model"], row["statistic"]): row for row in to_table_rows(results.tables["r2"])}
