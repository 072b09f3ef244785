"""The tables of parameters and priors that combine all models of a study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from r2flow.evaluation.separation import Separation
from r2flow.evaluation.summaries import (
    INTERCEPT_KINDS,
    SLOPE_KINDS,
    summarize_draws,
    tabulate_coefficients,
)
from r2flow.fitting.result import FitResult
from r2flow.model.design import Design
from r2flow.utils.arrays import Array


def stack_tables(tables: Mapping[Any, pd.DataFrame], *key_columns: str) -> pd.DataFrame:
    """Concatenate `tables`, with their keys in a leading `model` column and in `key_columns`.

    A key is a model's name or, with `key_columns`, a tuple of it and one value for each of those.
    """
    names = ["model", *key_columns]
    return pd.concat(tables, names=names).reset_index(names).reset_index(drop=True)


def tabulate_model_coefficients(fits: Mapping[str, FitResult]) -> pd.DataFrame:
    """Tabulate the coefficients of `fits`, which are keyed by model name, for coefficients.csv."""
    tables = {
        model: tabulate_coefficients(
            fit.design,
            fit.draws,
            includes_precision=fit.prior_spec.sigma.is_on_precision,
            is_pooled=True,
        )
        for model, fit in fits.items()
    }
    return stack_tables(tables)


def tabulate_hyperparameters(fits: Mapping[str, FitResult]) -> pd.DataFrame:
    """Summarize the hyperparameters of the priors of `fits`, which are keyed by model name.

    There is one row for each `model`, `parameter` and `term`. `term` is empty for a global
    hyperparameter.
    """
    tables = {}
    for model, fit in fits.items():
        for parameter, values in fit.draws.parameters.items():
            if parameter in fit.design.auxiliary_parameter_names:
                continue
            terms = (
                fit.design.predictor.scale_names[: values.shape[-1]] if values.ndim > 1 else [""]
            )
            table = summarize_draws(values.reshape(len(values), -1))
            table.insert(0, "term", terms)
            tables[model, parameter] = table
    if not tables:  # the result still needs its columns
        tables["", ""] = pd.DataFrame(columns=["term", "mean", "median", "sd", "lower", "upper"])
    return stack_tables(tables, "parameter")


def tabulate_prior_formulas(fits: Mapping[str, FitResult]) -> pd.DataFrame:
    """Tabulate the formulas that describe the priors of `fits`, which are keyed by model name."""
    tables = {
        model: pd.DataFrame({"formula": fit.metadata.prior_formulas}) for model, fit in fits.items()
    }
    return stack_tables(tables)


def find_unbounded_rows(table: pd.DataFrame, design: Design, separation: Separation) -> Array:
    """Return whether `separation` leaves each row of `table` bounded only by the prior.

    `table` is the result of `tabulate_coefficients` for one model of `design`.
    """
    is_unbounded = separation.find_unbounded_columns()
    unbounded_names = np.array(design.predictor.column_names[1:], dtype=object)[is_unbounded[1:]]
    is_unbounded_slope = table["kind"].isin(SLOPE_KINDS) & table["term"].isin(unbounded_names)
    is_unbounded_intercept = table["kind"].isin(INTERCEPT_KINDS) & is_unbounded[0]
    return (is_unbounded_slope | is_unbounded_intercept).to_numpy()
