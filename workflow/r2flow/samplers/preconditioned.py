"""The preconditioned sampler, for any family.

A pilot fit approximates the log likelihood of θ, the coefficients minus their prior mean, by a
quadratic with the information H and the shift s. Given the prior covariance V, the posterior of θ
is then nearly normal, with precision H + V⁻¹ = LLᵀ and mean (LLᵀ)⁻¹s. NUTS samples z in
θ = L⁻ᵀ(L⁻¹s + z), which is nearly standard normal for any V. Only the coordinates depend on the
approximation: the posterior is exact. `Preconditioner` lists the ways to obtain L.
"""

from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.compilation.parameterization import Parameterization
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.priors import Prior
from r2flow.records.methods import SamplerName
from r2flow.samplers.base import DEFAULT_SETTINGS, count_sampled_slopes
from r2flow.samplers.initial_values import compute_initial_values
from r2flow.samplers.laplace import (
    RidgePosterior,
    approximate_coefficient_posterior,
    approximate_ridge_posterior,
    compute_typical_prior_factor,
)
from r2flow.samplers.likelihood import (
    add_coefficient_likelihood,
    add_matrix_product,
    add_rowwise_likelihood,
)
from r2flow.samplers.nuts import NutsSampler
from r2flow.samplers.shrinkage_model import ShrinkageScales, build_shrinkage_parameterization
from r2flow.utils.arrays import Array
from r2flow.utils.limits import MAX_DENSE_COLUMNS

# Above this many rows per slope, Gaussian data determine each coefficient almost independently.
INFORMATIVE_ROWS_PER_SLOPE = 4
INFORMATIVE_GRADIENT_COUNT = 100  # the diagonal preconditioner's cost there, in its own gradients
# Elsewhere its cost is that of slow mixing, which no operation count predicts. It breaks even with
# a factorization of 500 columns, or of 200 rows by 3,000 columns, in each gradient.
SLOW_MIXING_COST = 1.3e8
MAX_DIAGONAL_REFIT_TARGET_ACCEPT = 0.98


class Preconditioner(Enum):
    """A way to factorize H + V⁻¹. Each value is the name under which its fits are reported.

    Attributes
    ----------
    LAPLACE
        For a fixed V, one eigendecomposition before sampling.
    CHOLESKY
        For a shrinkage prior, a Cholesky factorization in each gradient.
    DIAGONAL
        For a shrinkage prior, no factorization, because H is replaced by a diagonal matrix.
    """

    LAPLACE = SamplerName.LAPLACE_PRECONDITIONED
    CHOLESKY = SamplerName.CHOLESKY_PRECONDITIONED
    DIAGONAL = SamplerName.PARTIALLY_NONCENTERED


@dataclass(frozen=True)
class PreconditionedSampler(NutsSampler):
    """Samples the coefficients, standardized by their approximate posterior given the scales.

    Attributes
    ----------
    preconditioner
        The preconditioner to use. The default is the cheapest that applies to each model.
    """

    preconditioner: Preconditioner | None = None

    def supports(self, design: Design, prior: Prior) -> bool:
        return super().supports(design, prior) and bool(self._estimate_costs(design, prior))

    def estimate_cost(self, design: Design, prior: Prior) -> float:
        return min(self._estimate_costs(design, prior).values())

    def get_default_settings(self, design: Design, prior: Prior) -> NutsSettings:
        if self._choose_preconditioner(design, prior) is not Preconditioner.DIAGONAL:
            return DEFAULT_SETTINGS
        if design.predictor.slope_count > design.row_count:
            # The chains switch slowly between sets of columns that explain the outcome, and a
            # failed attempt costs minutes.
            return replace(DEFAULT_SETTINGS, target_accept=0.985, tune_count=800, thin=8)
        return replace(DEFAULT_SETTINGS, target_accept=0.9)

    def get_refit_settings(
        self, design: Design, prior: Prior, settings: NutsSettings
    ) -> NutsSettings:
        refit_settings = super().get_refit_settings(design, prior, settings)
        match self._choose_preconditioner(design, prior):
            case Preconditioner.LAPLACE:  # its initial mass matrix is nearly correct
                return replace(refit_settings, tune_count=settings.tune_count // 2)
            case Preconditioner.CHOLESKY:
                return refit_settings
            case Preconditioner.DIAGONAL:
                return replace(
                    refit_settings,
                    tune_count=DEFAULT_SETTINGS.tune_count,
                    target_accept=min(settings.target_accept, MAX_DIAGONAL_REFIT_TARGET_ACCEPT),
                    thin=1,
                )

    def build_parameterization(self, design: Design, prior: Prior) -> Parameterization:
        preconditioner = self._choose_preconditioner(design, prior)
        if preconditioner is Preconditioner.LAPLACE:
            return _build_laplace_parameterization(design, prior)
        add_coefficients = partial(_add_shrunk_coefficients, preconditioner)
        return build_shrinkage_parameterization(
            preconditioner.value, design, prior, add_coefficients
        )

    def _choose_preconditioner(self, design: Design, prior: Prior) -> Preconditioner:
        """Return the cheapest preconditioner that is allowed for `design` under `prior`."""
        costs = self._estimate_costs(design, prior)
        return min(costs, key=costs.__getitem__)

    def _estimate_costs(self, design: Design, prior: Prior) -> dict[Preconditioner, float]:
        """Return the cost of each preconditioner that is allowed for `design` under `prior`."""
        return {
            preconditioner: cost
            for preconditioner, cost in _estimate_preconditioner_costs(design, prior).items()
            if self.preconditioner in (None, preconditioner)
        }


def _estimate_preconditioner_costs(design: Design, prior: Prior) -> dict[Preconditioner, float]:
    """Return the cost of each preconditioner that applies to `design` under `prior`."""
    slope_count = count_sampled_slopes(prior)
    if prior.is_multilevel:
        return {}
    if not prior.shrinkage:
        if design.family.has_noise_scale and prior.scales_with_sigma.any():
            return {}  # V depends on the unknown σ
        return {Preconditioner.LAPLACE: design.row_count * slope_count}

    diagonal_cost = SLOW_MIXING_COST
    if (
        design.has_least_squares_likelihood
        and design.response.weighted_row_count > INFORMATIVE_ROWS_PER_SLOPE * slope_count
    ):
        diagonal_cost = INFORMATIVE_GRADIENT_COUNT * slope_count**2
    return {
        # The factorization is cubic, and breaks even with slow mixing at `MAX_DENSE_COLUMNS`.
        Preconditioner.CHOLESKY: SLOW_MIXING_COST * (slope_count / MAX_DENSE_COLUMNS) ** 3,
        Preconditioner.DIAGONAL: diagonal_cost,
    }


def _add_shrunk_coefficients(
    preconditioner: Preconditioner, design: Design, prior: Prior, scales: ShrinkageScales
) -> Any:
    """Add z, the `prior` given `scales` and the likelihood of `design` to the current PyMC model.

    Return θ, of shape `(column_count,)`, to which `preconditioner` maps z.
    """
    variances = scales.concatenate_variances()
    pilot = approximate_ridge_posterior(design, prior)
    z = pm.Flat("z", dims="column")
    if preconditioner is Preconditioner.CHOLESKY:
        deviations, log_volume = _apply_cholesky_preconditioner(z, pilot, variances)
    else:
        deviations, log_volume = _apply_diagonal_preconditioner(z, pilot, variances)
    pm.Potential("volume", log_volume)
    pm.Potential("prior", -0.5 * pt.sum(deviations**2 / variances))
    add_coefficient_likelihood(design, prior, deviations, scales.sigma)
    return deviations


def _apply_cholesky_preconditioner(
    z: Any, pilot: RidgePosterior, variances: Any
) -> tuple[Any, Any]:
    """Map `z` to θ, with H and s from `pilot` and the symbolic prior `variances`.

    Return θ, and the log Jacobian determinant plus the log normalizing constant of θ's prior.
    """
    information = pm.Data("information", pilot.precision - np.diag(pilot.prior_precisions))
    cholesky_factor = pt.linalg.cholesky(information + pt.eye(information.shape[0]) / variances)
    shift = pm.Data("shift", pilot.precision @ pilot.mode)
    whitened_mean = pt.linalg.solve_triangular(cholesky_factor, shift, lower=True)
    deviations = pt.linalg.solve_triangular(cholesky_factor.T, whitened_mean + z, lower=False)
    return deviations, -pt.log(pt.diagonal(cholesky_factor) * pt.sqrt(variances)).sum()


def _apply_diagonal_preconditioner(
    z: Any, pilot: RidgePosterior, variances: Any
) -> tuple[Any, Any]:
    """Do what `_apply_cholesky_preconditioner` does, with each coefficient's marginal in `pilot`.

    For the prior variance v in `variances` and the information h, the posterior variance is
    c = v / (1 + v·h), and θ = s·c + √c·`z`. This partially non-centered parameterization is
    non-centered for h = 0, and approaches the centered one as h grows.
    """
    marginal_precisions = 1 / np.diag(np.linalg.inv(pilot.precision))
    information = np.maximum(marginal_precisions - pilot.prior_precisions, 0)
    variance_ratios = 1 / (1 + variances * pm.Data("information", information))
    conditional_variances = variances * variance_ratios
    shift = pm.Data("shift", marginal_precisions * pilot.mode)
    deviations = shift * conditional_variances + z * pt.sqrt(conditional_variances)
    return deviations, 0.5 * pt.log(variance_ratios).sum()


def _build_laplace_parameterization(design: Design, prior: Prior) -> Parameterization:
    """Build the Laplace-preconditioned model of `design` under the normal `prior`.

    The coefficients are `prior.mean` + F·ε, with ε standard normal a priori. z spans the principal
    axes of the Laplace approximation of ε. The directions that the data do not span keep their
    prior, and are drawn directly.
    """
    prior_factor = compute_typical_prior_factor(prior)
    offset = design.predictor.offset + design.predictor.matrix @ prior.mean
    # Both bases are orthonormal, of shape `(column_count, axis_count)`.
    data_basis = np.linalg.svd(design.r_factor[:, :-1] @ prior_factor, full_matrices=False).Vh.T
    mode, precision = approximate_coefficient_posterior(design, prior, prior_factor @ data_basis)
    eigenvalues, eigenvectors = np.linalg.eigh(precision)
    principal_basis = data_basis @ eigenvectors
    axis_count = len(mode)

    with pm.Model(coords={"column": range(axis_count)}, check_bounds=False) as model:
        prior.add_scales()
        z = pm.Flat("z", dims="column")
        rotated_mode = pm.Data("mode", mode @ eigenvectors)
        # No axis is scaled wider than its prior, whose precision is 1.
        sds = pm.Data("sd", eigenvalues.clip(1) ** -0.5)
        epsilon = rotated_mode + sds * z
        pm.Potential("prior", -0.5 * pt.sum(epsilon**2))
        eta = add_matrix_product(
            design.predictor.matrix @ (prior_factor @ principal_basis), epsilon
        )
        add_rowwise_likelihood(design, eta + pm.Data("offset", offset))

    def convert_output(values: Array, rng: np.random.Generator) -> Draws:
        """Complete `values`, of shape `(draw_count, axis_count)`, with prior draws from `rng`."""
        prior_epsilon = rng.standard_normal((len(values), len(prior_factor)))
        return Draws(
            prior.mean
            + (prior_epsilon + (values - prior_epsilon @ principal_basis) @ principal_basis.T)
            @ prior_factor.T
        )

    return Parameterization(
        sampler_name=SamplerName.LAPLACE_PRECONDITIONED,
        model=model,
        output=epsilon,
        output_size=axis_count,
        convert_output=convert_output,
        parameter_names=prior.parameter_names,
        initial_values=compute_initial_values(design, prior),
    )
