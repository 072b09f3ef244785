"""Families that can compute the Kullback-Leibler divergence between two of their members."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from r2flow.families.base import TRIALS, Family
from r2flow.utils.arrays import NO_PARAMETERS, Array, Parameters

# What a divergence needs to know of the reference distributions. The first axis of each array
# runs over the problems.
ProjectionTarget = tuple[Array, ...]


class KlDivergence(NamedTuple):
    """A divergence that is summed over the rows, up to a constant, with its derivatives."""

    value: Array  # (problem_count,)
    eta_gradient: Array  # (problem_count, row_count)
    log_parameter_gradient: Array  # (problem_count, parameter_count)


class DivergenceFamily(Family):
    """A family with a differentiable divergence, which projection predictive selection minimizes.

    In both methods `eta` has the shape `(problem_count, row_count)`, and each auxiliary parameter
    has `(problem_count, 1)`.
    """

    @abstractmethod
    def build_projection_target(self, eta: Array, parameters: Parameters) -> ProjectionTarget:
        """Summarize the reference distributions that have this `eta` and these `parameters`."""

    @abstractmethod
    def compute_kl_divergence(
        self, target: ProjectionTarget, eta: Array, parameters: Parameters
    ) -> KlDivergence:
        """Compute the divergence from `target` to the distributions at `eta` and `parameters`."""


class GlmFamily(DivergenceFamily):
    """A one-parameter exponential family. Its divergence depends only on the reference's mean.

    Without `parameters`, the methods describe one trial.
    """

    @property
    @abstractmethod
    def has_canonical_link(self) -> bool:
        """Whether η is the natural parameter."""

    def compute_mean(self, eta: Array, parameters: Parameters = NO_PARAMETERS) -> Array:
        return self.link.invert(eta)

    @abstractmethod
    def compute_information(self, eta: Array, parameters: Parameters = NO_PARAMETERS) -> Array:
        """Compute the Fisher information about η."""

    @abstractmethod
    def compute_cross_entropy(self, target_mean: Array, eta: Array) -> Array:
        """Compute minus the expected log density if E[y] is `target_mean`, up to a constant."""

    @abstractmethod
    def compute_gradient(self, target_mean: Array, eta: Array) -> Array:
        """Compute minus the derivative of `compute_cross_entropy` with respect to `eta`.

        It has a closed form because a central difference would slow down every projection.
        """

    def build_projection_target(self, eta: Array, parameters: Parameters) -> ProjectionTarget:
        return (self.compute_mean(eta),)

    def compute_kl_divergence(
        self, target: ProjectionTarget, eta: Array, parameters: Parameters
    ) -> KlDivergence:
        (target_mean,) = target
        trials = parameters.get(TRIALS, 1)
        return KlDivergence(
            value=np.sum(trials * self.compute_cross_entropy(target_mean, eta), axis=1),
            eta_gradient=-trials * self.compute_gradient(target_mean, eta),
            log_parameter_gradient=np.empty((len(eta), 0)),
        )
