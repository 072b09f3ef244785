"""Successes out of trials. The outcome is their ratio, so R² and the metrics are of proportions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from r2flow.families.base import TRIALS
from r2flow.families.bernoulli import Bernoulli
from r2flow.families.response import Support
from r2flow.utils.arrays import NO_PARAMETERS, Array, Parameters


class Binomial(Bernoulli):
    """The mean of several Bernoulli trials that share η."""

    name = "binomial"
    support = Support.PROPORTION

    def to_observed_values(self, y: Array, parameters: Parameters) -> Array:
        return np.rint(y * parameters[TRIALS])

    def compute_variance(self, eta: Array, parameters: Parameters) -> Array:
        return super().compute_variance(eta, parameters) / parameters[TRIALS]

    def compute_information(self, eta: Array, parameters: Parameters = NO_PARAMETERS) -> Array:
        return super().compute_information(eta) * parameters.get(TRIALS, 1)

    def compute_log_density(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        trials = parameters[TRIALS]
        successes = self.to_observed_values(y, parameters)
        log_beta = special.betaln(successes + 1, trials - successes + 1, dtype=float)
        log_binomial_coefficient = -np.log1p(trials) - log_beta
        return log_binomial_coefficient - trials * self.compute_cross_entropy(y, eta)

    def compute_cdf(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        trials = parameters[TRIALS]
        successes = self.to_observed_values(y, parameters)
        interior = special.betainc(trials - successes, successes + 1, self.compute_mean(-eta))
        return np.where(successes < 0, 0.0, np.where(successes >= trials, 1.0, interior))

    def simulate_response(
        self, rng: np.random.Generator, eta: Array, parameters: Parameters
    ) -> Array:
        trials = parameters[TRIALS]
        return rng.binomial(trials.astype(int), self.compute_mean(eta)) / trials

    def get_pymc_distribution(
        self, eta: Any, parameters: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Binomial, {"n": parameters[TRIALS], **self.link.get_pymc_arguments(eta)}
