"""The values that a family's auxiliary parameters take in each row."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from r2flow.families import Family
from r2flow.families.base import TRIALS
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.utils.arrays import Array, Parameters


def get_slopes_name(parameter_name: str) -> str:
    """Return the name under which draws hold the slopes of this parameter's linear predictor."""
    return f"{parameter_name}_slopes"


def get_coefficients_name(parameter_name: str) -> str:
    """Return the name under which users see the result of `compute_auxiliary_coefficients`."""
    return f"log_{parameter_name}"


def compute_auxiliary_coefficients(
    family: Family, name: str, predictor: LinearPredictor, parameters: Parameters
) -> Array:
    """Compute the intercept and the slopes of the parameter `name`, in the data's units.

    `predictor` is its linear predictor, and `parameters` are draws. The result has the shape
    `(draw_count, column_count)`, on the scale of the parameter's link in `family`.
    """
    intercept = family.parameter_links[name].apply(parameters[name])
    coefficients = np.column_stack([intercept, parameters[get_slopes_name(name)]])
    return predictor.scaling.to_data_units(coefficients)


def add_trials(parameters: Parameters, trials: Array | None, index: Any) -> Parameters:
    """Return `parameters` with `trials[index]` added, if there are trials."""
    return parameters if trials is None else {**parameters, TRIALS: trials[index]}


def compute_row_parameters(
    family: Family,
    predictors: Mapping[str, LinearPredictor],
    trials: Array | None,
    rows: Array | slice,
    parameters: Parameters,
) -> Parameters:
    """Compute what the methods of `family` take as `parameters` for `rows`.

    A parameter with an entry in `predictors` becomes `(row_count, draw_count)`. Its own draws are
    its value at the predictors' means, and its slopes shift that on the scale of its link.
    """
    by_row = dict(add_trials(parameters, trials, (rows, None)))
    for name, predictor in predictors.items():
        link = family.parameter_links[name]
        shift = predictor.matrix[rows, 1:] @ parameters[get_slopes_name(name)].T
        shift += predictor.offset[rows, None]
        by_row[name] = link.invert(link.apply(parameters[name]) + shift)
    return by_row
