"""A continuous outcome with Student's t noise, under which an outlier has little influence."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from r2flow.families.base import InitialValues, OutcomeScales
from r2flow.families.divergence import DivergenceFamily, KlDivergence, ProjectionTarget
from r2flow.families.location_scale import LocationScaleFamily
from r2flow.families.response import Response
from r2flow.families.scale_prior import ScalePrior
from r2flow.utils.arrays import Array, Parameters

INITIAL_NU = 4.0  # heavy enough tails that the first steps ignore outliers
MIN_NU_EXCESS = 1e-12  # of ν over 2; at or below 2 the variance is infinite
# The trapezoid rule over the standardized noise, after the substitution z = sinh(u), which
# makes the heavy tails decay exponentially.
QUADRATURE_GRID = np.arange(-12, 13) / 2
QUADRATURE_NODES = np.sinh(QUADRATURE_GRID)


class StudentT(LocationScaleFamily, DivergenceFamily):
    """Robust regression, with the scale σ and ν degrees of freedom."""

    name = "t"
    has_identity_mean = True
    parameter_names = ("sigma", "nu")

    def compute_variance(self, eta: Array, parameters: Parameters) -> Array:
        """Compute σ²ν/(ν − 2). For ν ≤ 2 it is so large that the draw's R² is zero."""
        nu = parameters["nu"]
        return np.ones_like(eta) * parameters["sigma"] ** 2 * nu / np.maximum(nu - 2, MIN_NU_EXCESS)

    def compute_information(self, eta: Array, parameters: Parameters) -> Array:
        nu = parameters["nu"]
        return np.ones_like(eta) * (nu + 1) / (nu + 3) / parameters["sigma"] ** 2

    def compute_log_density(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        sigma = parameters["sigma"]
        nu = parameters["nu"]
        log_kernel = np.log1p(np.square(y - eta) / (nu * sigma**2))
        return _compute_log_normalizer(nu) - np.log(sigma) - (nu + 1) / 2 * log_kernel

    def compute_cdf(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        return special.stdtr(parameters["nu"], (y - eta) / parameters["sigma"])

    def simulate_response(
        self, rng: np.random.Generator, eta: Array, parameters: Parameters
    ) -> Array:
        return eta + parameters["sigma"] * rng.standard_t(parameters["nu"], eta.shape)

    def get_pymc_distribution(
        self, eta: Any, parameters: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.StudentT, {"mu": eta, "sigma": parameters["sigma"], "nu": parameters["nu"]}

    def get_parameter_priors(
        self, scales: OutcomeScales, sigma_prior: ScalePrior
    ) -> dict[str, ScalePrior]:
        """Give ν the prior of Juárez and Steel (2010), as Bambi and brms do."""
        nu_prior = ScalePrior(kind="gamma", shape=2, rate=0.1)
        return super().get_parameter_priors(scales, sigma_prior) | {"nu": nu_prior}

    def compute_initial_values(self, response: Response, offset: Array) -> InitialValues:
        """Start at the median and the median absolute deviation, which outliers do not move."""
        median = float(np.median(response.values - offset))
        sigma = np.median(np.abs(response.values - offset - median))
        if not sigma:
            sigma = self.compute_outcome_scales(response, offset).outcome_sd
        return InitialValues(median, {"sigma": float(sigma), "nu": INITIAL_NU})

    def project_parameters(self, parameters: Parameters, mean_square: Array) -> Parameters:
        return {"sigma": np.sqrt(parameters["sigma"] ** 2 + mean_square), "nu": parameters["nu"]}

    def build_projection_target(self, eta: Array, parameters: Parameters) -> ProjectionTarget:
        """Return η, the quadrature's nodes and weights, and its error in the parameters' gradient.

        That gradient should be zero at the reference itself. Subtracting its value there makes
        the projection on all terms exact.
        """
        nu = parameters["nu"]
        noise = parameters["sigma"] * QUADRATURE_NODES
        weights = np.cosh(QUADRATURE_GRID) * (1 + QUADRATURE_NODES**2 / nu) ** (-(nu + 1) / 2)
        weights = weights / weights.sum(axis=1, keepdims=True)
        zero_eta = np.zeros((len(eta), 1))
        uncorrected_target = zero_eta, noise, weights, np.zeros((1, 2))
        at_reference = self.compute_kl_divergence(uncorrected_target, zero_eta, parameters)
        return eta, noise, weights, at_reference.log_parameter_gradient

    def compute_kl_divergence(
        self, target: ProjectionTarget, eta: Array, parameters: Parameters
    ) -> KlDivergence:
        target_eta, noise, weights, gradient_error = target
        row_count = eta.shape[1]
        sigma = parameters["sigma"]
        nu = parameters["nu"]
        scale = sigma * np.sqrt(nu)
        weights = weights[:, None]

        # These have the shape (problem_count, node_count, row_count).
        z = ((target_eta - eta) / scale)[:, None] + (noise / scale)[..., None]
        kernel = 1 + z * z
        mean_log_kernel = (weights @ np.log(kernel)).sum(axis=2)
        inverse_kernel = np.reciprocal(kernel, out=kernel)

        # Minus the derivative of the kernel's term with respect to log σ.
        scale_term = (nu + 1) * (row_count - (weights @ inverse_kernel).sum(axis=2))
        normalizer_term = nu * (special.digamma((nu + 1) / 2) - special.digamma(nu / 2)) - 1
        log_sigma_gradient = row_count - scale_term
        log_nu_gradient = (nu * mean_log_kernel - scale_term - row_count * normalizer_term) / 2
        parameter_gradient = np.hstack([log_sigma_gradient, log_nu_gradient])

        value = (nu + 1) / 2 * mean_log_kernel + row_count * (
            np.log(sigma) - _compute_log_normalizer(nu)
        )
        correction = row_count * np.vecdot(gradient_error, np.log(np.hstack([sigma, nu])))
        return KlDivergence(
            value=value[:, 0] - correction,
            eta_gradient=-(nu + 1) / scale * (weights @ (z * inverse_kernel))[:, 0],
            log_parameter_gradient=parameter_gradient - row_count * gradient_error,
        )


def _compute_log_normalizer(nu: Array) -> Array:
    """Compute the log density at zero of the standard t distribution with `nu`."""
    return -special.betaln(nu / 2, 0.5) - 0.5 * np.log(nu)
