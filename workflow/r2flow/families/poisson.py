"""Counts whose variance equals their mean."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from r2flow.families.base import OutcomeScales
from r2flow.families.counts import CountFamily
from r2flow.families.divergence import GlmFamily
from r2flow.families.links import MAX_LOG_MEAN
from r2flow.families.response import Response
from r2flow.utils.arrays import NO_PARAMETERS, Array, Parameters


class Poisson(CountFamily, GlmFamily):
    """Poisson regression."""

    name = "poisson"

    @property
    def has_canonical_link(self) -> bool:
        return True

    def compute_variance(self, eta: Array, parameters: Parameters) -> Array:
        return self.compute_mean(eta)

    def compute_information(self, eta: Array, parameters: Parameters = NO_PARAMETERS) -> Array:
        return self.compute_mean(eta)

    def compute_cross_entropy(self, target_mean: Array, eta: Array) -> Array:
        return self.compute_mean(eta) - target_mean * np.minimum(eta, MAX_LOG_MEAN)

    def compute_gradient(self, target_mean: Array, eta: Array) -> Array:
        return target_mean - self.compute_mean(eta)

    def compute_log_density(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        return -self.compute_cross_entropy(y, eta) - special.gammaln(y + 1)

    def compute_cdf(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        counts = np.floor(np.maximum(y, 0))
        return np.where(y >= 0, special.pdtr(counts, self.compute_mean(eta)), 0.0)

    def simulate_response(
        self, rng: np.random.Generator, eta: Array, parameters: Parameters
    ) -> Array:
        return rng.poisson(self.compute_mean(eta)).astype(float)

    def get_pymc_distribution(
        self, eta: Any, parameters: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Poisson, {"mu": self.link.build_inverse(eta)}

    def build_unnormalized_log_likelihood(
        self, y: Any, eta: Any, parameters: Mapping[str, Any]
    ) -> Any:
        """Omit log y!, which is constant and makes PyMC's form much slower."""
        return y * eta - eta.exp()

    def compute_outcome_scales(self, response: Response, offset: Array) -> OutcomeScales:
        """Take σ as the square root of the pseudo-variance of Piironen and Vehtari (2017)."""
        scales = super().compute_outcome_scales(response, offset)
        return scales._replace(pseudo_sigma=float(response.values.mean() ** -0.5))
