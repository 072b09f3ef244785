"""An ordinal outcome: the latent variable η + noise, divided into levels by thresholds.

The model keeps its intercept, so one threshold, the anchor, is fixed at zero. The auxiliary
parameters are the increments between consecutive thresholds. Users see the thresholds, and no
intercept. The outcome is coded by the score of its level.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from r2flow.families.base import InitialValues, OutcomeScales, SignConstraints
from r2flow.families.divergence import DivergenceFamily, KlDivergence, ProjectionTarget
from r2flow.families.links import LOGIT, PROBIT, ProbabilityLink
from r2flow.families.response import Response, Support
from r2flow.families.scale_prior import ScalePrior
from r2flow.numerics.float32 import match_precision
from r2flow.utils.arrays import Array, Parameters

OUTER_THRESHOLD = 1e6  # replaces ±∞ beyond the first and last level, whose gradients are NaN
PRIOR_THRESHOLD_SPAN = 6  # latent sds, over which the prior spreads the thresholds
MIN_PRIOR_INCREMENT = 0.5  # latent sds
LEVEL_PSEUDO_COUNT = 0.5  # keeps the thresholds around an unobserved level apart


class Cumulative(DivergenceFamily):
    """Ordinal regression with proportional odds, or with the probit link (McCullagh 1980)."""

    name = "cumulative"
    support = Support.ORDINAL
    supported_links = (LOGIT, PROBIT)
    link: ProbabilityLink

    def __init__(
        self,
        link: ProbabilityLink,
        levels: Sequence[str] = (),
        scores: Sequence[float] = (),
        anchor: int = 0,
    ) -> None:
        """Use `levels` with their increasing `scores`, and fix the threshold `anchor` at zero."""
        super().__init__(link)
        self._state = {"levels": list(levels), "scores": list(scores), "anchor": anchor}
        self.levels = list(levels)
        self.level_scores = np.array(scores, float)
        self.anchor_index = anchor
        # Stored refits have these names.
        self.parameter_names = tuple(f"gap_{number}" for number in range(2, len(levels)))

    @property
    def state(self) -> dict[str, Any]:
        return self._state

    def with_levels(self, levels: Sequence[str], scores: Array, level_indices: Array) -> Self:
        """Anchor the threshold that lies nearest to the median of the rows."""
        cumulative_counts = np.cumsum(np.bincount(level_indices, minlength=len(levels)))[:-1]
        anchor_index = int(np.argmin(np.abs(cumulative_counts - len(level_indices) / 2)))
        return type(self)(self.link, levels, scores.tolist(), anchor_index)

    def to_observed_values(self, y: Array, parameters: Parameters) -> Array:
        return np.searchsorted(self.level_scores, y)

    def compute_level_probabilities(self, eta: Array, parameters: Parameters) -> Array:
        return -np.diff(self._compute_exceedances(eta, parameters), axis=0, prepend=1, append=0)

    def compute_mean(self, eta: Array, parameters: Parameters) -> Array:
        return self._compute_expectation(self.level_scores, eta, parameters)

    def compute_variance(self, eta: Array, parameters: Parameters) -> Array:
        centered_scores = self.level_scores - self.level_scores.mean()
        mean_square = self._compute_expectation(centered_scores**2, eta, parameters)
        return mean_square - self._compute_expectation(centered_scores, eta, parameters) ** 2

    def compute_log_density(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        upper = eta - self._get_adjacent_threshold(y, parameters, is_above=False)
        lower = eta - self._get_adjacent_threshold(y, parameters, is_above=True)
        return np.log(self.link.compute_interval_probability(upper, lower))

    def compute_cdf(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        return self.link.invert(-(eta - self._get_adjacent_threshold(y, parameters, is_above=True)))

    def simulate_response(
        self, rng: np.random.Generator, eta: Array, parameters: Parameters
    ) -> Array:
        latent = eta + self.link.apply(rng.random(eta.shape))
        level_indices = sum(latent > threshold for threshold in self._list_thresholds(parameters))
        return self.level_scores[level_indices]

    def compute_information(self, eta: Array, parameters: Parameters) -> Array:
        probabilities, densities = self._compute_probabilities_and_densities(eta, parameters)
        return np.sum(np.diff(densities, axis=0) ** 2 / probabilities, axis=0)

    def get_sign_constraints(self, y: Array) -> SignConstraints:
        """Constrain each row by the threshold below its level and by the one above it."""
        ranks = np.unique(y, return_inverse=True)[1]
        above_lowest = np.flatnonzero(ranks > 0)
        below_highest = np.flatnonzero(ranks < ranks.max())
        return SignConstraints(
            rows=np.concatenate([above_lowest, below_highest]),
            thresholds=np.concatenate([ranks[above_lowest] - 1, ranks[below_highest]]),
            signs=np.repeat([1, -1], [len(above_lowest), len(below_highest)]),
        )

    def get_pymc_distribution(
        self, eta: Any, parameters: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        inner_thresholds = pm.math.stack(self._list_thresholds(parameters))
        thresholds = pm.math.concatenate([[-OUTER_THRESHOLD], inner_thresholds, [OUTER_THRESHOLD]])
        cdf = self.link.build_inverse(thresholds - eta[:, None])
        return pm.Categorical, {"p": cdf[:, 1:] - cdf[:, :-1]}

    def build_unnormalized_log_likelihood(
        self, y: Any, eta: Any, parameters: Mapping[str, Any]
    ) -> Any:
        """Use the link's form, because PyMC's differences of probabilities cancel in the tails."""
        import pytensor.tensor as pt

        thresholds = pt.stack(self._list_all_thresholds(parameters))
        upper = eta - thresholds[y.astype("int64")]
        lower = eta - thresholds[y.astype("int64") + 1]
        return self.link.build_log_interval_probability(upper, lower)

    def compute_outcome_scales(self, response: Response, offset: Array) -> OutcomeScales:
        return OutcomeScales(self.link.latent_sd, self.link.latent_sd, prior_scale=1.0)

    def compute_null_intercept(self, response: Response, offset: Array) -> float:
        return float(-self._compute_null_thresholds(response)[self.anchor_index] - offset.mean())

    def compute_initial_values(self, response: Response, offset: Array) -> InitialValues:
        increments = np.diff(self._compute_null_thresholds(response))
        parameters = dict(zip(self.parameter_names, increments, strict=True))
        return InitialValues(self.compute_null_intercept(response, offset), parameters)

    def get_parameter_priors(
        self, scales: OutcomeScales, sigma_prior: ScalePrior
    ) -> dict[str, ScalePrior]:
        increment = max(PRIOR_THRESHOLD_SPAN / (len(self.levels) - 1), MIN_PRIOR_INCREMENT)
        prior = ScalePrior(kind="exponential", scale=self.link.latent_sd * increment)
        return dict.fromkeys(self.parameter_names, prior)

    def to_user_scale(self, intercept: Any, parameters: Mapping[str, Any]) -> dict[str, Any]:
        labels = ["|".join(pair) for pair in pairwise(self.levels)]
        thresholds = [threshold - intercept for threshold in self._list_thresholds(parameters)]
        return {"threshold": dict(zip(labels, thresholds, strict=True))}

    def from_user_scale(self, values: dict[str, Array]) -> Array:
        thresholds = values.pop("threshold")
        values |= zip(self.parameter_names, np.diff(thresholds).T, strict=True)
        return -thresholds[:, self.anchor_index]

    def build_projection_target(self, eta: Array, parameters: Parameters) -> ProjectionTarget:
        """Return the levels' probabilities, as `(problem_count, level_count, row_count)`."""
        probabilities, _ = self._compute_probabilities_and_densities(eta, parameters)
        return (probabilities.swapaxes(0, 1),)

    def compute_kl_divergence(
        self, target: ProjectionTarget, eta: Array, parameters: Parameters
    ) -> KlDivergence:
        target_probabilities = target[0].swapaxes(0, 1)
        probabilities, densities = self._compute_probabilities_and_densities(eta, parameters)
        threshold_gradient = np.diff(target_probabilities / probabilities, axis=0) * densities[1:-1]
        # An increment moves the thresholds that lie beyond it, as seen from the anchor.
        cumulative_gradient = np.cumsum(threshold_gradient.sum(axis=2), axis=0)
        is_below_anchor = np.arange(len(cumulative_gradient) - 1)[:, None] < self.anchor_index
        increment_gradient = (
            np.where(is_below_anchor, 0, cumulative_gradient[-1]) - cumulative_gradient[:-1]
        )
        increments = np.hstack([parameters[name] for name in self.parameter_names])
        return KlDivergence(
            value=-np.sum(target_probabilities * np.log(probabilities), axis=(0, 2)),
            eta_gradient=-threshold_gradient.sum(axis=0),
            log_parameter_gradient=increment_gradient.T * increments,
        )

    def _list_thresholds(self, parameters: Mapping[str, Any]) -> list[Any]:
        """List the thresholds between the levels, as arrays or as PyTensor graphs."""
        sums = list(accumulate((parameters[name] for name in self.parameter_names), initial=0.0))
        return [total - sums[self.anchor_index] for total in sums]

    def _list_all_thresholds(self, parameters: Mapping[str, Any]) -> list[Any]:
        """List the thresholds around every level, the outer two included."""
        return [-OUTER_THRESHOLD, *self._list_thresholds(parameters), OUTER_THRESHOLD]

    def _get_adjacent_threshold(self, y: Array, parameters: Parameters, is_above: bool) -> Array:
        """Return the threshold just above the score `y`, or the one just below its level."""
        thresholds = np.stack(np.broadcast_arrays(*self._list_all_thresholds(parameters)))
        indices = np.searchsorted(self.level_scores, y, side="right")
        if not is_above:
            indices = indices - 1
        if indices.shape[1:] == (1,) and thresholds.ndim == 2:
            return thresholds[indices[:, 0]]  # faster than `choose` for a column of outcomes
        return np.choose(indices, thresholds)

    def _compute_exceedances(self, eta: Array, parameters: Parameters) -> list[Array]:
        """Compute, for each threshold, the probability that the latent variable exceeds it."""
        thresholds = self._list_thresholds(parameters)
        return [self.link.invert(eta - threshold) for threshold in thresholds]

    def _compute_expectation(self, values: Array, eta: Array, parameters: Parameters) -> Array:
        """Compute the expectation of a quantity that has these `values` at the levels."""
        values = match_precision(values, eta)
        steps = zip(np.diff(values), self._compute_exceedances(eta, parameters), strict=True)
        return values[0] + sum(step * probability for step, probability in steps)

    def _compute_probabilities_and_densities(
        self, eta: Array, parameters: Parameters
    ) -> tuple[Array, Array]:
        """Compute each level's probability and the latent density at each threshold, on axis 0."""
        thresholds = self._list_all_thresholds(parameters)
        distances = np.stack([eta - threshold for threshold in thresholds])
        densities = np.zeros_like(distances)
        densities[1:-1] = self.link.compute_derivative(distances[1:-1])
        return self.link.compute_interval_probability(distances[:-1], distances[1:]), densities

    def _compute_null_thresholds(self, response: Response) -> Array:
        """Compute the thresholds that reproduce the levels' frequencies at η = 0."""
        level_indices = self.to_observed_values(response.values, {})
        counts = np.bincount(level_indices, minlength=len(self.levels)) + LEVEL_PSEUDO_COUNT
        return self.link.apply(np.cumsum(counts)[:-1] / counts.sum())
