"""A positive outcome whose standard deviation is proportional to its mean, such as a cost."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from r2flow.families.base import InitialValues, OutcomeScales
from r2flow.families.divergence import DivergenceFamily, KlDivergence, ProjectionTarget
from r2flow.families.links import LOG
from r2flow.families.response import Response, Support
from r2flow.families.scale_prior import ScalePrior
from r2flow.utils.arrays import Array, Parameters

MAX_EXPONENT = 300.0  # of the mean and of its reciprocal; keeps the variance finite
MIN_OUTCOME = np.finfo(float).tiny  # a draw with a small α can underflow to 0, outside the support


class Gamma(DivergenceFamily):
    """Gamma regression with the mean exp(η) and the shape α. The variance is μ²/α."""

    name = "gamma"
    support = Support.POSITIVE
    supported_links = (LOG,)
    parameter_names = ("alpha",)

    def transform_response(self, y: Array) -> Array:
        return np.log(y)

    def compute_mean(self, eta: Array, parameters: Parameters) -> Array:
        """Compute exp(η) without the link's limit, as an amount may be in any unit."""
        return _compute_bounded_exp(eta)

    def compute_variance(self, eta: Array, parameters: Parameters) -> Array:
        return _compute_bounded_exp(eta) ** 2 / parameters["alpha"]

    def compute_information(self, eta: Array, parameters: Parameters) -> Array:
        return np.ones_like(eta) * parameters["alpha"]

    def compute_log_density(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        alpha = parameters["alpha"]
        log_ratio = np.log(y) - eta
        log_normalizer = _compute_log_normalizer(alpha)
        return log_normalizer + alpha * (log_ratio - _compute_bounded_exp(log_ratio)) - np.log(y)

    def compute_cdf(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        alpha = parameters["alpha"]
        return special.gammainc(alpha, alpha * np.maximum(y, 0) * _compute_bounded_exp(-eta))

    def simulate_response(
        self, rng: np.random.Generator, eta: Array, parameters: Parameters
    ) -> Array:
        alpha = parameters["alpha"]
        return np.maximum(rng.gamma(alpha, _compute_bounded_exp(eta) / alpha), MIN_OUTCOME)

    def get_pymc_distribution(
        self, eta: Any, parameters: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        alpha = parameters["alpha"]
        return pm.Gamma, {"alpha": alpha, "beta": alpha / self.link.build_inverse(eta)}

    def build_unnormalized_log_likelihood(
        self, y: Any, eta: Any, parameters: Mapping[str, Any]
    ) -> Any:
        """Work with log y − η, which is faster than PyMC's computation of the rate and its log."""
        import pytensor.tensor as pt

        alpha = parameters["alpha"]
        log_ratio = pt.log(y) - eta
        return alpha * pt.log(alpha) - pt.gammaln(alpha) + alpha * (log_ratio - pt.exp(log_ratio))

    def compute_outcome_scales(self, response: Response, offset: Array) -> OutcomeScales:
        """Take the coefficient of variation, which is the sd of log y by the delta method."""
        rates = response.values * np.exp(offset.min() - offset)
        sd = float(rates.std(ddof=1) / rates.mean())
        return OutcomeScales(outcome_sd=sd, pseudo_sigma=sd, prior_scale=1.0)

    def compute_null_intercept(self, response: Response, offset: Array) -> float:
        log_rates = np.log(response.values) - offset
        return float(special.logsumexp(log_rates) - np.log(response.row_count))

    def compute_initial_values(self, response: Response, offset: Array) -> InitialValues:
        """Start α at its moment estimate."""
        sd = self.compute_outcome_scales(response, offset).outcome_sd or 1.0
        return InitialValues(self.compute_null_intercept(response, offset), {"alpha": sd**-2})

    def get_parameter_priors(
        self, scales: OutcomeScales, sigma_prior: ScalePrior
    ) -> dict[str, ScalePrior]:
        """Give α a long right tail, since precise amounts have a shape in the thousands."""
        return {"alpha": ScalePrior(kind="inverse_gamma", shape=0.4, scale=0.3)}

    def project_parameters(self, parameters: Parameters, mean_square: Array) -> Parameters:
        return {"alpha": 1 / (1 / parameters["alpha"] + mean_square)}

    def build_projection_target(self, eta: Array, parameters: Parameters) -> ProjectionTarget:
        """Return log E[y] and E[log y], which are the sufficient statistics."""
        alpha = parameters["alpha"]
        return eta, eta + special.digamma(alpha) - np.log(alpha)

    def compute_kl_divergence(
        self, target: ProjectionTarget, eta: Array, parameters: Parameters
    ) -> KlDivergence:
        target_eta, target_mean_log = target
        alpha = parameters["alpha"]
        row_count = eta.shape[1]
        mean_ratio = _compute_bounded_exp(target_eta - eta)
        misfit = np.sum(mean_ratio + eta - target_mean_log, axis=1, keepdims=True)
        log_normalizer = _compute_log_normalizer(alpha)
        alpha_gradient = misfit - row_count * (np.log(alpha) + 1 - special.digamma(alpha))
        return KlDivergence(
            value=(alpha * misfit - row_count * log_normalizer)[:, 0],
            eta_gradient=alpha * (1 - mean_ratio),
            log_parameter_gradient=alpha * alpha_gradient,
        )


def _compute_log_normalizer(alpha: Array) -> Array:
    """Compute the terms of the log density that depend only on `alpha`."""
    return alpha * np.log(alpha) - special.gammaln(alpha)


def _compute_bounded_exp(exponents: Array) -> Array:
    """Compute the exponential of `exponents`, each limited to `MAX_EXPONENT`."""
    return np.exp(np.minimum(exponents, MAX_EXPONENT))
