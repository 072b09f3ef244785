"""The values around which the chains start."""

import numpy as np

from r2flow.compilation.parameterization import INITIAL_LOG_SIGMA_DATA_NAME
from r2flow.families.scale_prior import add_scalar_data
from r2flow.model.design import Design
from r2flow.priors import Prior

INITIAL_LOG_SD_RATIO = 0.5  # log(sd(y) / σ) at the start, which corresponds to an R² of 0.63


def get_initial_log_sigma(prior: Prior) -> float:
    """Return the initial log σ of a Gaussian model, from the outcome's sd in `prior`."""
    return np.log(prior.outcome_sd) - INITIAL_LOG_SD_RATIO


def add_initial_log_sigma(prior: Prior) -> None:
    """Add the initial log σ under `prior` to the current model, as the origin of the couplings."""
    add_scalar_data(INITIAL_LOG_SIGMA_DATA_NAME, get_initial_log_sigma(prior))


def compute_initial_values(design: Design, prior: Prior) -> dict[str, float]:
    """Return the initial logarithm of each family parameter of `design` under `prior`, by name.

    The entry "precision" replaces "sigma" in a model whose prior is on 1/σ².
    """
    if design.has_least_squares_likelihood:
        log_values = {"sigma": get_initial_log_sigma(prior)}
    else:
        _, parameters = design.compute_initial_values()
        log_values = {name: np.log(value) for name, value in parameters.items()}
    return log_values | {"precision": -2 * log_values.get("sigma", 0)}
