"""The samplers for more columns than rows, whose gradients are written out in Numba kernels."""

import numpy as np
import pandas as pd
import pytest

from r2flow.compilation.log_density import compile_log_density
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.records.methods import SamplerName
from r2flow.samplers.marginalized import Factorization, MarginalizedSampler
from r2flow.samplers.observation_space import ObservationSpaceSampler
from r2flow.samplers.posterior import sample_posterior
from r2flow.samplers.preconditioned import PreconditionedSampler, Preconditioner
from tests.support import assert_same_posterior, build_design, build_prior, simulate_frame

DIFFERENCE_STEP = 1e-3


def compile_density(sampler, design, prior):
    return compile_log_density(sampler.build_parameterization(design, prior))


def assert_gradient_matches_finite_differences(density, position, rng):
    for direction in rng.normal(size=(5, len(position))):
        above = density.evaluate(position + DIFFERENCE_STEP * direction).log_density
        below = density.evaluate(position - DIFFERENCE_STEP * direction).log_density
        actual = density.evaluate(position).gradient @ direction
        assert actual == pytest.approx((above - below) / (2 * DIFFERENCE_STEP), rel=0.01, abs=0.02)


def evaluate_positions(density, positions):
    """Return the log densities relative to the first of `positions`, and the gradients."""
    evaluations = [density.evaluate(position) for position in positions]
    log_densities = np.array([evaluation.log_density for evaluation in evaluations])
    gradients = np.array([evaluation.gradient for evaluation in evaluations])
    return log_densities - log_densities[0], gradients


def compute_conditional_moments(density, position):
    """Return the mean and covariance of a record, which is affine in the standard normal noise."""

    def compute_record(noise):
        density.standard_normal_noise[:] = noise + 1e-300  # an exact zero would skip the draw
        return density.evaluate(position).record

    mean = compute_record(0)
    unit_vectors = np.eye(len(density.standard_normal_noise))
    deviations = np.array([compute_record(unit_vector) - mean for unit_vector in unit_vectors])
    return mean, deviations.T @ deviations


# The log odds of R² decide between single and double precision in the observation space.
@pytest.mark.parametrize("r2_log_odds", [0, 12])
def test_marginalized_densities_agree_in_observation_and_coefficient_space(r2_log_odds):
    rng = np.random.default_rng(1)
    design = build_design(simulate_frame(45, 70))
    prior = build_prior(design, "r2d2")
    coefficient_density = compile_density(
        MarginalizedSampler(Factorization.COEFFICIENT_SPACE), design, prior
    )
    observation_density = compile_density(
        MarginalizedSampler(Factorization.OBSERVATION_SPACE), design, prior
    )
    center = coefficient_density.initial_position
    positions = center + 0.5 * rng.normal(size=(4, len(center)))
    positions[:, 1] += r2_log_odds

    expected_log_densities, expected_gradients = evaluate_positions(coefficient_density, positions)
    actual_log_densities, actual_gradients = evaluate_positions(observation_density, positions)
    np.testing.assert_allclose(actual_log_densities, expected_log_densities, atol=1e-3)
    np.testing.assert_allclose(actual_gradients, expected_gradients, atol=0.01)
    assert_gradient_matches_finite_differences(coefficient_density, positions[0], rng)

    actual_moments = compute_conditional_moments(observation_density, positions[0])
    expected_moments = compute_conditional_moments(coefficient_density, positions[0])
    for actual, expected in zip(actual_moments, expected_moments, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_marginalized_gradient_is_finite_for_vanishing_prior_variance():
    design = build_design(simulate_frame(45, 70))
    sampler = MarginalizedSampler(Factorization.OBSERVATION_SPACE)
    density = compile_density(sampler, design, build_prior(design, "r2d2"))
    position = density.initial_position.copy()
    position[1] = -400  # the log odds of R², at which the squares of the variances underflow
    assert np.isfinite(density.evaluate(position).gradient).all()


def test_observation_space_sampler_matches_cholesky_preconditioned_sampler():
    rng = np.random.default_rng(1)
    frame = simulate_frame(14, 30, "bernoulli")
    duplicate_row = frame[:1].assign(y=1 - frame["y"][0])  # makes the covariance of η singular
    design = build_design(pd.concat([frame, duplicate_row]))
    prior = build_prior(design, "horseshoe")
    density = compile_density(ObservationSpaceSampler(), design, prior)
    position = 0.5 * rng.normal(size=len(density.initial_position))
    assert_gradient_matches_finite_differences(density, position, rng)
    settings = NutsSettings(chain_count=2, draw_count=2000, tune_count=300, target_accept=0.9)

    def sample_quantities(sampler, sampler_name):
        posterior = sample_posterior(design, prior, settings, rng, sampler=sampler)
        assert posterior.method.sampler is sampler_name
        draws = posterior.draws
        eta = design.predictor.compute_eta(slice(None), draws).T
        values = np.column_stack([draws.coefficients, eta, np.log(draws.parameters["tau"])])
        return values.reshape(settings.chain_count, settings.draw_count, -1)

    actual = sample_quantities(ObservationSpaceSampler(), SamplerName.OBSERVATION_SPACE)
    expected = sample_quantities(
        PreconditionedSampler(Preconditioner.CHOLESKY), SamplerName.CHOLESKY_PRECONDITIONED
    )
    assert_same_posterior(actual, expected)
