"""A continuous outcome with normal noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from r2flow.families.location_scale import LocationScaleFamily
from r2flow.numerics.float32 import FLOAT32, match_precision
from r2flow.utils.arrays import Array, Parameters


class Gaussian(LocationScaleFamily):
    """Linear regression."""

    name = "gaussian"
    has_identity_mean = True
    has_normal_errors = True

    def compute_variance(self, eta: Array, parameters: Parameters) -> Array:
        return np.ones_like(eta) * parameters["sigma"] ** 2

    def compute_information(self, eta: Array, parameters: Parameters) -> Array:
        return np.ones_like(eta) / parameters["sigma"] ** 2

    def compute_log_density(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        # Each expression is written so that NumPy reuses its temporary arrays.
        sigma = parameters["sigma"]
        if np.ndim(sigma) == 2 and min(sigma.shape) > 1:
            # σ differs by row and draw. Its ratio to the first draw is near 1, so the logarithm
            # of that loses nothing in single precision, where it is five times as fast.
            log_density = ((y - eta) / sigma) ** 2 * -0.5
            ratio = np.multiply(sigma, 1 / sigma[:, :1], out=np.empty_like(sigma, FLOAT32))
            log_density -= np.log(ratio, out=ratio)
            sigma = sigma[:, :1]
        else:
            log_density = (y - eta) ** 2 * (-0.5 / sigma**2)
        log_density -= match_precision(np.log(sigma * np.sqrt(2 * np.pi)), log_density)
        return log_density

    def compute_cdf(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        return special.ndtr((self.transform_response(y) - eta) / parameters["sigma"])

    def simulate_response(
        self, rng: np.random.Generator, eta: Array, parameters: Parameters
    ) -> Array:
        return rng.normal(eta, parameters["sigma"])

    def add_normal_noise(self, parameters: Parameters, variance: Array) -> Parameters:
        return {"sigma": np.sqrt(parameters["sigma"] ** 2 + variance)}

    def project_parameters(self, parameters: Parameters, mean_square: Array) -> Parameters:
        """Add `mean_square` to σ², which is the exact projection."""
        return self.add_normal_noise(parameters, mean_square)

    def get_pymc_distribution(
        self, eta: Any, parameters: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Normal, {"mu": eta, "sigma": parameters["sigma"]}
