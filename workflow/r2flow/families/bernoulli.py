"""A binary outcome, coded as 1 for the event and 0 otherwise."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from r2flow.families.base import TRIALS, OutcomeScales, SignConstraints
from r2flow.families.divergence import GlmFamily
from r2flow.families.links import LOGIT, PROBIT, ProbabilityLink
from r2flow.families.response import Response, Support
from r2flow.utils.arrays import NO_PARAMETERS, Array, Parameters


class Bernoulli(GlmFamily):
    """Logistic and probit regression."""

    name = "bernoulli"
    support = Support.BINARY
    supported_links = (LOGIT, PROBIT)
    link: ProbabilityLink

    @property
    def has_canonical_link(self) -> bool:
        return self.link.name == LOGIT.name

    def compute_variance(self, eta: Array, parameters: Parameters) -> Array:
        probability = self.compute_mean(eta)
        return probability * (1 - probability)

    def compute_information(self, eta: Array, parameters: Parameters = NO_PARAMETERS) -> Array:
        return self.link.compute_information(eta)

    def compute_cross_entropy(self, target_mean: Array, eta: Array) -> Array:
        return self.link.compute_cross_entropy(target_mean, eta)

    def compute_gradient(self, target_mean: Array, eta: Array) -> Array:
        return self.link.compute_gradient(target_mean, eta)

    def compute_log_density(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        return -self.compute_cross_entropy(y, eta)

    def compute_cdf(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        return np.where(y >= 1, 1.0, (y >= 0) * self.compute_mean(-eta))

    def simulate_response(
        self, rng: np.random.Generator, eta: Array, parameters: Parameters
    ) -> Array:
        return (rng.random(eta.shape) < self.compute_mean(eta)).astype(float)

    def get_sign_constraints(self, y: Array) -> SignConstraints:
        """Let η increase where every trial succeeds, and decrease where none does."""
        return SignConstraints.from_signs((y == 1).astype(int) - (y == 0))

    def get_pymc_distribution(
        self, eta: Any, parameters: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Bernoulli, self.link.get_pymc_arguments(eta)

    def build_unnormalized_log_likelihood(
        self, y: Any, eta: Any, parameters: Mapping[str, Any]
    ) -> Any:
        """Use the link's form, which is faster with trials and keeps a probit's tails finite."""
        return self.link.build_log_likelihood(y, eta, parameters.get(TRIALS))

    def compute_outcome_scales(self, response: Response, offset: Array) -> OutcomeScales:
        """Take σ as the square root of the pseudo-variance of Piironen and Vehtari (2017)."""
        null_eta = self.link.apply(np.average(response.values, weights=response.trials))
        probability = self.link.invert(null_eta)
        trial_sd = np.sqrt(probability * (1 - probability))
        pseudo_sigma = float(trial_sd / self.link.compute_derivative(null_eta))
        trial_count = response.weighted_row_count
        outcome_sd = pseudo_sigma * np.sqrt(trial_count / (trial_count - 1))
        return OutcomeScales(outcome_sd, pseudo_sigma, prior_scale=1.0)

    def compute_null_intercept(self, response: Response, offset: Array) -> float:
        event_share = np.average(response.values, weights=response.trials)
        # Half an event keeps the intercept finite in a refit that has lost the only one.
        min_share = 0.5 / response.weighted_row_count
        null_eta = self.link.apply(np.clip(event_share, min_share, 1 - min_share))
        return float(null_eta - np.average(offset, weights=response.trials))
