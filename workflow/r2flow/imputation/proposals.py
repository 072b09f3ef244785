"""Markov transitions that weight candidate imputations by the outcome's likelihood."""

from collections.abc import Callable

import numpy as np

from r2flow.utils.arrays import Array

# Maps candidates, `(unit_count, candidate_count)`, to log likelihoods of the same shape.
LogLikelihood = Callable[[Array], Array]

PROPOSAL_COUNT = 5
PRIOR_PROPOSAL_SHARE = 0.25  # the weight of the prior in the proposal mixture
MAX_PROPOSAL_MEAN = 8  # in prior standard deviations


def draw_categorical(log_weights: Array, rng: np.random.Generator) -> Array:
    """Draw a column index for each row of the unnormalised `log_weights`, by the Gumbel-max trick.

    A NaN counts as a weight of zero.
    """
    noise = rng.gumbel(size=log_weights.shape)
    return np.argmax(np.nan_to_num(log_weights, nan=-np.inf) + noise, axis=1)


def resample_standard_normal(
    current_values: Array,
    compute_log_likelihood: LogLikelihood,
    newton_step_count: int,
    rng: np.random.Generator,
) -> Array:
    """Update independent values that have a standard normal prior, by importance resampling.

    The proposal is a mixture of the prior and a normal approximation of the posterior. The current
    value competes with the proposals, so the transition leaves the posterior invariant.

    Parameters
    ----------
    current_values
        The current state, `(unit_count, 1)`. The result has the same shape.
    compute_log_likelihood
        The log likelihood of each unit's candidates.
    newton_step_count
        The number of iterations that fit the normal approximation.
    rng
        The source of the proposals and of the choice among them.
    """
    with np.errstate(all="ignore"):
        mean, sd = _approximate_posterior(
            len(current_values), compute_log_likelihood, newton_step_count
        )
        noise = rng.standard_normal((len(current_values), PROPOSAL_COUNT))
        is_from_prior = rng.random(noise.shape) < PRIOR_PROPOSAL_SHARE
        proposals = np.where(is_from_prior, noise, mean + sd * noise)
        candidates = np.hstack([current_values, proposals])

        # Both ratios are of a density to the prior's density.
        log_approximation_ratio = (
            candidates**2 - np.square((candidates - mean) / sd)
        ) / 2 - np.log(sd)
        log_proposal_ratio = np.logaddexp(
            np.log(PRIOR_PROPOSAL_SHARE), np.log(1 - PRIOR_PROPOSAL_SHARE) + log_approximation_ratio
        )
        indices = draw_categorical(compute_log_likelihood(candidates) - log_proposal_ratio, rng)
        return np.take_along_axis(candidates, indices[:, None], axis=1)


def _approximate_posterior(
    unit_count: int, compute_log_likelihood: LogLikelihood, newton_step_count: int
) -> tuple[Array, Array]:
    """Return the means and sds, each `(unit_count, 1)`, of normal approximations of the posteriors.

    Starting from the standard normal prior, each of `newton_step_count` iterations interpolates
    `compute_log_likelihood` by a parabola at the mean ± one sd. A unit whose log likelihood is not
    finite at those points is reset to the prior.
    """
    mean = np.zeros((unit_count, 1))
    sd = np.ones((unit_count, 1))
    for _ in range(newton_step_count):
        backward, central, forward = compute_log_likelihood(mean + sd * [-1, 0, 1]).T[..., None]
        is_finite = np.isfinite(backward + central + forward)
        curvature = np.where(is_finite, (2 * central - backward - forward).clip(0) / sd**2, 0)
        gradient = np.where(is_finite, (forward - backward) / (2 * sd), 0)
        mean = (gradient + curvature * mean) / (1 + curvature)
        mean = mean.clip(-MAX_PROPOSAL_MEAN, MAX_PROPOSAL_MEAN)
        sd = (1 + curvature) ** -0.5
    return mean, sd
