"""A positive outcome whose logarithm is Gaussian. Means, R² and densities are of the outcome."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from r2flow.families.gaussian import Gaussian
from r2flow.families.response import Support
from r2flow.records.methods import EffectRatio
from r2flow.utils.arrays import Array, Parameters

MAX_EXPONENT = 150.0  # keeps the variance of a draw from a wide prior finite


class LogNormal(Gaussian):
    """Linear regression of log y. As in Bambi, η is the mean of log y under the identity link."""

    name = "lognormal"
    support = Support.POSITIVE
    has_identity_mean = False

    @property
    def effect_ratio(self) -> EffectRatio:
        return EffectRatio.MEANS

    def transform_response(self, y: Array) -> Array:
        return np.log(y)

    def compute_mean(self, eta: Array, parameters: Parameters) -> Array:
        return _compute_bounded_exp(eta + parameters["sigma"] ** 2 / 2)

    def compute_variance(self, eta: Array, parameters: Parameters) -> Array:
        relative_variance = np.expm1(np.minimum(parameters["sigma"] ** 2, MAX_EXPONENT))
        return relative_variance * self.compute_mean(eta, parameters) ** 2

    def compute_log_density(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        return super().compute_log_density(np.log(y), eta, parameters) - np.log(y)

    def simulate_response(
        self, rng: np.random.Generator, eta: Array, parameters: Parameters
    ) -> Array:
        return _compute_bounded_exp(super().simulate_response(rng, eta, parameters))

    def get_pymc_distribution(
        self, eta: Any, parameters: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.LogNormal, {"mu": eta, "sigma": parameters["sigma"]}


def _compute_bounded_exp(exponents: Array) -> Array:
    """Compute the exponential of `exponents`, each limited to `MAX_EXPONENT`."""
    return np.exp(np.minimum(exponents, MAX_EXPONENT))
