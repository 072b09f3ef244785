"""Conversion of a Bambi model's group-specific terms to `GroupTerms`, clusters and draws.

`linear_parameter` is the parameter of the model that has the formula, as `get_linear_parameter`
returns it. Bambi's objects are annotated as `Any`, so that this module does not import Bambi.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from r2flow.model.draws import GROUP_COVARIANCE, GROUP_EFFECTS
from r2flow.model.groups import GroupingFactor, GroupTerms
from r2flow.model.splitter import Clusters
from r2flow.utils.arrays import Array, Parameters
from r2flow.utils.errors import InputError, suggest_name


def _group_terms_by_factor(linear_parameter: Any) -> dict[str, list[Any]]:
    """Return the group-specific terms of `linear_parameter` by the name of their factor."""
    terms_by_factor: dict[str, list[Any]] = {}
    for term in linear_parameter.group_specific_terms.values():
        terms_by_factor.setdefault(term.term.factor.name, []).append(term)
    return terms_by_factor


def build_group_terms(linear_parameter: Any, row_count: int) -> GroupTerms | None:
    """Convert the group-specific terms of `linear_parameter`, which has `row_count` rows.

    Bambi's effects are independent and in the units of the data. So each column forms its own
    correlation block, and is neither centered nor scaled. The result is None without such terms.
    """
    factors = []
    level_codes = []
    value_blocks = []
    for factor_name, terms in _group_terms_by_factor(linear_parameter).items():
        column_names = []
        for term in terms:
            values = np.reshape(term.predictor, (row_count, -1)).astype(float)
            value_blocks.append(values)
            column_names += _list_column_names(term, values.shape[1])
        column_count = len(column_names)
        factors.append(
            GroupingFactor(
                name=factor_name,
                levels=[str(level) for level in terms[0].groups],
                column_names=column_names,
                correlation_blocks=list(range(column_count)),
                column_means=[0] * column_count,
                column_sds=[1] * column_count,
            )
        )
        level_codes.append(np.ravel(terms[0].group_index))
    if not factors:
        return None
    return GroupTerms(factors, np.column_stack(level_codes), np.hstack(value_blocks))


def _list_column_names(term: Any, column_count: int) -> list[str]:
    """Return names for the `column_count` columns of the group-specific `term`."""
    expression, _, _ = term.name.rpartition("|")
    if term.categorical:
        return [f"{expression}[{level}]" for level in term.term.expr.levels]
    if column_count > 1:
        return [f"{expression}[{index}]" for index in range(column_count)]
    return [expression]


def build_clusters(
    groups: GroupTerms | None, data: pd.DataFrame, leave_out: str | None
) -> Clusters | None:
    """Return the clusters that cross-validation leaves out, or None if it leaves out rows.

    `leave_out` is "rows", a grouping factor of `groups`, or a column of `data`. By default it is
    the first grouping factor, if there is one. Raises `InputError` if the column does not exist or
    has missing values.
    """
    factor_names = [factor.name for factor in groups.factors] if groups else []
    name = leave_out or next(iter(factor_names), "rows")
    if name == "rows":
        return None
    if groups and name in factor_names:
        codes, _ = pd.factorize(groups.level_codes[:, factor_names.index(name)])
    elif name in data and not data[name].isna().any():
        codes, _ = pd.factorize(data[name])
    else:
        suggestion = suggest_name(name, map(str, data))
        raise InputError(f"`leave_out` needs a column '{name}' without missing values.{suggestion}")
    return Clusters(name, codes, is_validation_unit=True)


def read_group_draws(
    linear_parameter: Any, get_variable: Callable[[str], xr.DataArray]
) -> Parameters:
    """Read the draws of the group effects of `linear_parameter`, and of their covariance.

    `get_variable` maps a variable's name to its draws, with the dimensions chain and draw first.
    Raises `InputError` unless the effects have a normal prior with mean 0.

    Returns
    -------
    Parameters
        `GROUP_EFFECTS`, of shape `(draw_count, effect_count)`, and the flattened diagonal matrices
        `GROUP_COVARIANCE`, of shape `(draw_count, group_term_count ** 2)`.
    """
    effect_blocks = []
    sd_blocks = []
    for terms in _group_terms_by_factor(linear_parameter).values():
        factor_effects = []
        for term in terms:
            if term.prior.name != "Normal" or not np.all(term.prior.args.get("mu", 0) == 0):
                raise InputError(f"The effects of '{term.name}' need a normal prior of mean 0.")
            variable_name = term.alias or term.name
            effects = _to_effect_array(get_variable(variable_name), term)
            factor_effects.append(effects)
            draw_count, _, column_count = effects.shape
            sd_name = f"{variable_name}_{term.hyperprior_alias.get('sigma', 'sigma')}"
            sds = get_variable(sd_name).to_numpy().reshape(draw_count, -1)
            sd_blocks.append(sds * np.ones(column_count))  # the columns may share one sd
        effect_blocks.append(np.concatenate(factor_effects, axis=2).reshape(draw_count, -1))
    variances = np.hstack(sd_blocks) ** 2
    covariances = variances[:, None] * np.eye(variances.shape[1])
    return {
        GROUP_EFFECTS: np.hstack(effect_blocks),
        GROUP_COVARIANCE: covariances.reshape(len(variances), -1),
    }


def _to_effect_array(variable: xr.DataArray, term: Any) -> Array:
    """Return the draws in `variable` with the levels in the order of the group-specific `term`.

    The result has shape `(draw_count, level_count, column_count)`.
    """
    level_dimension = next(name for name in variable.dims if str(name).endswith("__factor_dim"))
    stored_levels = pd.Index(variable[level_dimension].to_numpy().astype(str))
    level_order = stored_levels.get_indexer([str(level) for level in term.groups])
    reordered = variable.isel({level_dimension: level_order})
    effects = reordered.transpose("chain", "draw", level_dimension, ...).to_numpy()
    chain_count, draws_per_chain, level_count = effects.shape[:3]
    return effects.reshape(chain_count * draws_per_chain, level_count, -1)
