"""Overdispersed counts, with the variance μ + μ²/α."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from r2flow.families.base import OutcomeScales
from r2flow.families.counts import CountFamily
from r2flow.families.divergence import DivergenceFamily, KlDivergence, ProjectionTarget
from r2flow.families.links import MAX_LOG_MEAN
from r2flow.families.scale_prior import ScalePrior
from r2flow.numerics.float32 import compute_log1p, match_precision
from r2flow.utils.arrays import Array, Parameters
from r2flow.utils.batches import iter_batches

MAX_ALPHA = 1e7  # practically a Poisson; above it, the rounding error of log Γ(α) matters
MAX_POISSON_RATE = 1e18  # NumPy refuses to draw from a rate near the largest 64-bit integer
ETA_BIN_WIDTH = 0.1  # quadratic interpolation at this spacing has a relative error near 1e-4
CACHED_CELL_COUNT = 100_000  # a batch of this size stays in the processor's cache
# The trapezoid rule over log u, for the integral in `build_projection_target`.
QUADRATURE_STEP = 0.5
QUADRATURE_NODES = np.exp(np.arange(-19, 8, QUADRATURE_STEP))


class NegativeBinomial(CountFamily, DivergenceFamily):
    """Negative binomial regression, with the shape α."""

    name = "negativebinomial"
    parameter_names = ("alpha",)

    def compute_variance(self, eta: Array, parameters: Parameters) -> Array:
        mean = self.link.invert(eta)
        return mean + mean**2 / _get_alpha(parameters)

    def compute_information(self, eta: Array, parameters: Parameters) -> Array:
        mean = self.link.invert(eta)
        return mean / (1 + mean / _get_alpha(parameters))

    def compute_log_density(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        alpha = _get_alpha(parameters)
        eta = np.minimum(eta, MAX_LOG_MEAN)
        if np.shape(y)[1:] == (1,) and np.ndim(alpha) < 2:
            # log Γ is slow, and counts repeat.
            counts, count_indices = np.unique(y[:, 0], return_inverse=True)
            by_count = match_precision(_compute_log_normalizer(counts[:, None], alpha), eta)
            log_normalizer = by_count[count_indices]
        else:
            log_normalizer = match_precision(_compute_log_normalizer(y, alpha), eta)
        return log_normalizer + y * eta - (y + alpha) * compute_log1p(np.exp(eta) / alpha)

    def compute_cdf(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        alpha = np.asarray(_get_alpha(parameters), float)
        counts = np.floor(np.maximum(y, 0))
        success_probability = alpha / (alpha + self.link.invert(eta))
        return (y >= 0) * special.betainc(alpha, counts + 1, success_probability)

    def simulate_response(
        self, rng: np.random.Generator, eta: Array, parameters: Parameters
    ) -> Array:
        alpha = _get_alpha(parameters)
        rate = rng.gamma(alpha, self.link.invert(eta) / alpha)
        return rng.poisson(np.minimum(rate, MAX_POISSON_RATE)).astype(float)

    def get_pymc_distribution(
        self, eta: Any, parameters: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        alpha = pm.math.minimum(parameters["alpha"], MAX_ALPHA)
        return pm.NegativeBinomial, {"mu": self.link.build_inverse(eta), "alpha": alpha}

    def build_unnormalized_log_likelihood(
        self, y: Any, eta: Any, parameters: Mapping[str, Any]
    ) -> Any:
        """Leave out the log Γ terms, which take most of the time of PyMC's form."""
        import pytensor.tensor as pt

        alpha = pt.minimum(parameters["alpha"], MAX_ALPHA)
        log_odds = eta - pt.log(alpha)
        return y * log_odds - (y + alpha) * pt.softplus(log_odds)

    def build_log_normalizer(self, y: Any, parameters: Mapping[str, Any]) -> Any:
        """Build the log Γ terms, which are evaluated far less often because counts repeat."""
        import pytensor.tensor as pt

        alpha = pt.minimum(parameters["alpha"], MAX_ALPHA)
        return pt.gammaln(y + alpha) - pt.gammaln(alpha)

    def get_parameter_priors(
        self, scales: OutcomeScales, sigma_prior: ScalePrior
    ) -> dict[str, ScalePrior]:
        """Give α the prior of brms, whose long tail lets the counts be nearly Poisson."""
        return {"alpha": ScalePrior(kind="inverse_gamma", shape=0.4, scale=0.3)}

    def project_parameters(self, parameters: Parameters, mean_square: Array) -> Parameters:
        return {"alpha": 1 / (1 / _get_alpha(parameters) + mean_square)}

    def build_projection_target(self, eta: Array, parameters: Parameters) -> ProjectionTarget:
        """Return the means, and the remainder R at each quadrature node, summed over the rows.

        By Malmsten's formula, E log Γ(y + α) is an integral over u of the generating function G.
        After subtracting its value at y = μ, the integrand is e^(−αu) times
        R(u) = (1 − G(e⁻ᵘ))/(1 − e⁻ᵘ) − (1 − e^(−μu))/u, which does not depend on the submodel.
        """
        alpha = _get_alpha(parameters)[..., None]
        node_complements = -np.expm1(-QUADRATURE_NODES)  # 1 − e⁻ᵘ
        remainder = np.zeros((len(eta), len(QUADRATURE_NODES)))
        bin_means, bin_weights = _bin_means(np.minimum(eta, MAX_LOG_MEAN))
        for batch in iter_batches(bin_means.shape[1], remainder.size, CACHED_CELL_COUNT):
            means = bin_means[:, batch, None]
            by_bin = (
                np.expm1(-means * QUADRATURE_NODES) / QUADRATURE_NODES
                - np.expm1(-alpha * np.log1p(means * (node_complements / alpha))) / node_complements
            )
            remainder += (bin_weights[:, None, batch] @ by_bin)[:, 0]
        return self.link.invert(eta), remainder

    def compute_kl_divergence(
        self, target: ProjectionTarget, eta: Array, parameters: Parameters
    ) -> KlDivergence:
        target_mean, remainder = target
        alpha = _get_alpha(parameters)
        eta = np.minimum(eta, MAX_LOG_MEAN)
        # (μ + α)/(μ* + α) − 1, for the submodel's mean μ and the target's μ*.
        relative_error = (np.exp(eta) - target_mean) / (target_mean + alpha)
        log_ratio = np.log1p(relative_error)
        integrand = QUADRATURE_STEP * np.exp(-alpha * QUADRATURE_NODES) * remainder
        by_row = (target_mean + alpha) * log_ratio - target_mean * eta
        scaled_error = relative_error / (1 + relative_error)
        alpha_gradient = np.sum(log_ratio - scaled_error, axis=1) - integrand @ QUADRATURE_NODES
        return KlDivergence(
            value=np.sum(by_row, axis=1) + integrand.sum(axis=1),
            eta_gradient=alpha * scaled_error,
            log_parameter_gradient=alpha * alpha_gradient[:, None],
        )


def _get_alpha(parameters: Parameters) -> Array:
    """Return α, limited to `MAX_ALPHA`."""
    return np.minimum(parameters["alpha"], MAX_ALPHA)


def _compute_log_normalizer(counts: Array, alpha: Array) -> Array:
    """Compute the terms of the log probability that are free of η, in double precision."""
    counts = np.asarray(counts, float)
    alpha = np.asarray(alpha, float)
    log_coefficient = (
        special.gammaln(counts + alpha) - special.gammaln(alpha) - special.gammaln(counts + 1)
    )
    return log_coefficient - counts * np.log(alpha)


def _bin_means(eta: Array) -> tuple[Array, Array]:
    """Replace the rows by a grid of means, with weights that keep sums of smooth functions.

    Each row is shared among its three nearest grid points by quadratic interpolation. `eta` has the
    shape `(problem_count, row_count)`, and both results broadcast to `(problem_count, bin_count)`.
    The rows stay as they are if the grid would not be shorter.
    """
    problem_count, row_count = eta.shape
    positions = (eta - eta.min()) / ETA_BIN_WIDTH + 1
    bin_count = int(positions.max()) + 3
    if bin_count >= row_count:
        return np.exp(eta), np.ones_like(eta)
    nearest = np.rint(positions)
    distances = (positions - nearest).ravel()
    flat_indices = (nearest.astype(int) + bin_count * np.arange(problem_count)[:, None]).ravel()
    weights_by_shift = {
        -1: distances * (distances - 1) / 2,
        0: 1 - distances**2,
        1: distances * (distances + 1) / 2,
    }
    contributions = [
        np.bincount(flat_indices + shift, weights, bin_count * problem_count)
        for shift, weights in weights_by_shift.items()
    ]
    means = np.exp(eta.min() + ETA_BIN_WIDTH * (np.arange(bin_count) - 1))
    return means[None], np.sum(contributions, axis=0).reshape(problem_count, bin_count)
