"""Posterior summaries of one model's coefficients and group effects."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.row_parameters import compute_auxiliary_coefficients, get_coefficients_name
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

INTERVAL_PROBABILITY = 0.95
LOWER_QUANTILE = (1 - INTERVAL_PROBABILITY) / 2
UPPER_QUANTILE = (1 + INTERVAL_PROBABILITY) / 2

# Values of the `kind` column in coefficients.csv.
INTERCEPT_KINDS = ("intercept", "threshold")
SLOPE_KINDS = ("slope", "smooth")

# Many group effects are summarized from thinned draws, which bounds the memory.
GROUP_EFFECT_BUDGET = 10_000_000  # draws × effects
MIN_GROUP_EFFECT_DRAW_COUNT = 1000


class _ParameterDraws(NamedTuple):
    """The draws behind one row of a coefficient table.

    `term` and `kind` label the row. `values` has the shape `(draw_count,)`. `predictor_sd` is the
    standard deviation of a slope's column, and NaN for any other parameter.
    """

    term: str
    kind: str
    values: Array
    predictor_sd: float = np.nan


def summarize_draws(values: Array) -> pd.DataFrame:
    """Summarize each column of `values`, which has the shape `(draw_count, parameter_count)`.

    The table has one row for each parameter, with its `mean`, `median` and `sd`, and the `lower`
    and `upper` ends of its central interval of `INTERVAL_PROBABILITY`.
    """
    lower, median, upper = np.quantile(values, [LOWER_QUANTILE, 0.5, UPPER_QUANTILE], axis=0)
    sd = values.std(axis=0, ddof=1) if len(values) > 1 else np.nan
    return pd.DataFrame(
        {"mean": values.mean(axis=0), "median": median, "sd": sd, "lower": lower, "upper": upper}
    )


def tabulate_coefficients(
    design: Design, draws: Draws, includes_precision: bool = False, is_pooled: bool = False
) -> pd.DataFrame:
    """Summarize the coefficients and the family's and groups' parameters, in the data's units.

    Parameters
    ----------
    design
        The design that `draws` belong to.
    draws
        Posterior or projected draws.
    includes_precision
        Whether the variance σ² and the precision τ = 1/σ² are added, if the family has σ.
    is_pooled
        Whether `draws` concatenates equally many draws for each imputation of `design`.

    Returns
    -------
    DataFrame
        One row for each parameter, with its `term`, the columns of `summarize_draws`, the highest
        density interval `hdi_lower` and `hdi_upper`, its `kind`, and a slope's `predictor_sd`. For
        pooled draws of a design with missing values, `missing_share` is the share of the posterior
        variance that lies between the imputations.
    """
    predictor = design.predictor
    parameters = [
        *_iter_population_parameters(design, draws, includes_precision),
        *_iter_auxiliary_coefficients(design, draws),
        *_iter_group_parameters(design, draws),
    ]
    values = np.column_stack([parameter.values for parameter in parameters])
    slope_names = set(predictor.column_names[1:])
    hdi_lower, hdi_upper = array_stats.hdi(values.T, INTERVAL_PROBABILITY).T

    table = summarize_draws(values)
    table.insert(0, "term", [_get_term_label(parameter, slope_names) for parameter in parameters])
    table["hdi_lower"] = hdi_lower
    table["hdi_upper"] = hdi_upper
    table["kind"] = [parameter.kind for parameter in parameters]
    table["predictor_sd"] = [parameter.predictor_sd for parameter in parameters]
    if is_pooled and predictor.missing_values:
        imputation_count = predictor.missing_values.imputation_count
        table["missing_share"] = _compute_between_imputation_share(values, imputation_count)
    return table


def _iter_population_parameters(
    design: Design, draws: Draws, includes_precision: bool
) -> Iterator[_ParameterDraws]:
    """Yield the intercept, the slopes and the family's parameters of `draws`, in that order."""
    predictor = design.predictor
    coefficients = predictor.scaling.to_data_units(draws.coefficients)
    family_parameters = design.family.to_user_scale(coefficients[:, 0], draws.parameters)
    if includes_precision and "sigma" in family_parameters:
        sigma = family_parameters["sigma"]
        family_parameters |= {"variance": sigma**2, "tau": sigma**-2}

    if "Intercept" in family_parameters:  # an ordinal family has thresholds instead
        yield _ParameterDraws("Intercept", "intercept", family_parameters.pop("Intercept"))

    penalized_columns = {
        index for indices in predictor.smooth_columns.values() for index in indices
    }
    for column in range(1, predictor.slope_count + 1):
        yield _ParameterDraws(
            term=predictor.column_names[column],
            kind="smooth" if column in penalized_columns else "slope",
            values=coefficients[:, column],
            predictor_sd=predictor.scaling.sds[column],
        )

    for name, values in family_parameters.items():
        if isinstance(values, dict):  # a vector parameter, by the labels of its components
            for label, component in values.items():
                yield _ParameterDraws(f"{name}[{label}]", name, component)
        else:
            yield _ParameterDraws(name, name, values)


def _iter_auxiliary_coefficients(design: Design, draws: Draws) -> Iterator[_ParameterDraws]:
    """Yield the intercept and the slopes in `draws` of each auxiliary predictor of `design`."""
    for name, predictor in design.auxiliary_predictors.items():
        kind = get_coefficients_name(name)
        values = compute_auxiliary_coefficients(design.family, name, predictor, draws.parameters)
        for column_name, column_values in zip(predictor.column_names, values.T, strict=True):
            yield _ParameterDraws(f"{kind}[{column_name}]", kind, column_values)


def _iter_group_parameters(design: Design, draws: Draws) -> Iterator[_ParameterDraws]:
    """Yield the groups' sds and correlations in `draws`, except those that are fixed at zero."""
    if not design.predictor.groups:
        return
    for kind, (terms, values) in design.predictor.groups.compute_user_scales(draws).items():
        for term, term_values in zip(terms, values.T, strict=True):
            if term_values.any():
                yield _ParameterDraws(term, kind, term_values)


def _get_term_label(parameter: _ParameterDraws, slope_names: set[str]) -> str:
    """Return the term of `parameter`, in parentheses if it is no slope but among `slope_names`.

    A column that the user named `sigma` thus keeps its name, and the family's σ is `(sigma)`.
    """
    if parameter.kind not in SLOPE_KINDS and parameter.term in slope_names:
        return f"({parameter.term})"
    return parameter.term


def _compute_between_imputation_share(values: Array, imputation_count: int) -> Array:
    """Compute the share of each column's variance that lies between the imputations.

    `values` has the shape `(draw_count, parameter_count)`, and consists of `imputation_count`
    equally long blocks of draws.
    """
    values_by_imputation = values.reshape(imputation_count, -1, values.shape[1])
    within_variance = values_by_imputation.var(axis=1, ddof=1).mean(axis=0)
    return (1 - within_variance / values.var(axis=0, ddof=1)).clip(0)


def tabulate_group_effects(design: Design, draws: Draws) -> pd.DataFrame:
    """Summarize the group effects in `draws`, as deviations from the coefficients in data units.

    `design` must have group terms. The table has one row for each `group`, `level` and `term`, with
    the level's number of `rows` and the columns of `summarize_draws`.
    """
    groups = design.predictor.groups
    assert groups
    labels = [
        (factor.name, level, f"{column}|{factor.name}", row_count)
        for factor, level_codes in zip(groups.factors, groups.level_codes.T, strict=True)
        for level, row_count in zip(factor.levels, np.bincount(level_codes), strict=True)
        for column in factor.column_names
    ]
    draw_count = max(MIN_GROUP_EFFECT_DRAW_COUNT, GROUP_EFFECT_BUDGET // groups.effect_count)
    _, effects = groups.compute_user_effects(draws.thin_to(draw_count))
    summaries = [
        summarize_draws(effects[:, batch])
        for batch in iter_batches(groups.effect_count, len(effects))
    ]
    table = pd.DataFrame(labels, columns=["group", "level", "term", "rows"])
    return table.join(pd.concat(summaries, ignore_index=True))
