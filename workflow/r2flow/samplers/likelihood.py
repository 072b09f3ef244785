"""The likelihood as a PyTensor graph, which the parameterizations share.

Every array enters as data, so that one compilation serves all designs and refits.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from r2flow.families.scale_prior import add_scalar_data
from r2flow.model.design import Design
from r2flow.priors import Prior
from r2flow.utils.arrays import Array

MIN_FLOAT32_CELL_COUNT = 50_000  # of a matrix that is stored in float32; chosen empirically


def get_tempering_powers(design: Design) -> Array:
    """Return the power of each row's likelihood in `design`, which is 1 without tempering."""
    if design.response.tempering_powers is None:
        return np.ones(design.row_count)
    return design.response.tempering_powers


def compute_centered_r_factor(design: Design, prior: Prior) -> Array:
    """Return the R factor of [X, y − X·`prior.mean`], for the matrix X and response y of `design`.

    Its shape is `(min(row_count, column_count + 1), column_count + 1)`.
    """
    r_factor = design.r_factor.copy()
    r_factor[:, -1] -= r_factor[:, :-1] @ prior.mean
    return r_factor


def add_matrix_product(matrix: Array, coefficients: Any) -> Any:
    """Add `matrix` as data, and return its float64 product with the symbolic `coefficients`.

    Reading a large matrix takes most of a gradient's time, and single precision halves that.
    """
    if matrix.size < MIN_FLOAT32_CELL_COUNT:
        return pt.dot(pm.Data("matrix", matrix), coefficients)
    float32_matrix = pytensor.shared(matrix.astype("float32"), "matrix")
    return pt.dot(float32_matrix, coefficients.astype("float32")).astype("float64")


def add_rowwise_likelihood(design: Design, eta: Any) -> None:
    """Add the log likelihood of `design`, up to a constant, to the current PyMC model.

    `eta` is the symbolic linear predictor, of shape `(row_count,)`, including any offset. The model
    must already have the family's parameters.
    """
    family = design.family
    model = pm.modelcontext(None)
    known_parameters = design.add_trials({})
    parameters = {name: model[name] for name in family.parameter_names}
    parameters |= {name: pm.Data(name, values) for name, values in known_parameters.items()}
    powers = pm.Data("weights", get_tempering_powers(design))
    observed = family.to_observed_values(design.response.values, known_parameters)
    log_likelihood = family.build_unnormalized_log_likelihood(
        pm.Data("y", observed), eta, parameters
    )
    pm.Potential("likelihood", pt.sum(powers * log_likelihood))

    if family.build_log_normalizer(0.0, parameters) is not None:
        # The normalizer is costly and does not depend on η, so it is evaluated once for each value.
        distinct_values, value_indices = np.unique(observed, return_inverse=True)
        value_counts = np.bincount(value_indices, design.response.tempering_powers).astype(float)
        multiplicities = pm.Data("tally", value_counts)
        normalizers = family.build_log_normalizer(pm.Data("distinct", distinct_values), parameters)
        pm.Potential("base", pt.sum(multiplicities * normalizers))


def add_coefficient_likelihood(design: Design, prior: Prior, deviations: Any, sigma: Any) -> None:
    """Add the log likelihood of `design`, up to a constant, to the current PyMC model.

    `deviations` is the symbolic vector of the coefficients minus the mean of the shrinkage `prior`,
    which is zero for the slopes. The symbolic residual sd `sigma` is used only by a Gaussian
    likelihood, which is evaluated on the R factor at a cost that is independent of the row count.
    """
    if not design.has_least_squares_likelihood:
        eta = add_matrix_product(design.predictor.matrix, deviations)
        add_rowwise_likelihood(
            design, eta + pm.Data("offset", design.predictor.offset + prior.mean[0])
        )
        return
    r_factor = compute_centered_r_factor(design, prior)
    response = pm.Data("y", r_factor[:, -1])
    residuals = response - pt.dot(pm.Data("matrix", r_factor[:, :-1]), deviations)
    row_count = add_scalar_data("n", design.response.weighted_row_count)
    pm.Potential("likelihood", -row_count * pt.log(sigma) - 0.5 * pt.sum(residuals**2) / sigma**2)
