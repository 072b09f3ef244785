"""The distribution of outcomes when η has an unknown normal part, such as a new group's effect.

Where the family has no closed form for the mixture, each draw evaluates it at one antithetic pair
of normal nodes. Over the draws the nodes cover the normal distribution evenly, and they are the
same for every model, so that differences between models have little Monte Carlo error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from r2flow.families import Family
from r2flow.families.base import TRIALS
from r2flow.families.links import LogLink
from r2flow.numerics.float32 import FLOAT32, match_precision
from r2flow.utils.arrays import Array, Parameters

GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2  # its multiples modulo 1 are a low-discrepancy sequence
# A row gets a second pair of nodes if its likelihood is narrow or lies far out. Both limits are
# in units of the unknown part's distribution, and were chosen empirically.
MAX_RELATIVE_PRECISION = 0.5
MAX_STANDARDIZED_MODE = 1.5
# The search for the mode covers ±8 sd, and then refines the grid by a factor of 8 three times.
MODE_GRID = np.arange(-8.0, 9)
MODE_GRID_STEPS = 8.0 ** -np.arange(4)


@cache
def get_normal_nodes(count: int) -> Array:
    """Return `count` normal quantiles with unit variance, in a low-discrepancy order."""
    ranks = np.argsort(np.argsort(np.arange(count) * GOLDEN_RATIO_CONJUGATE % 1))
    quantiles = special.ndtri((ranks + 0.5) / count)
    return quantiles / (quantiles.std() or 1)


@dataclass(frozen=True)
class PredictiveDistribution:
    """The distribution of each row's outcome under each draw.

    Results have the shape of `eta`, and `y` has the shape `(row_count, 1)`.

    Attributes
    ----------
    family
        The distribution of the outcome given η.
    eta
        Shape `(row_count, draw_count)`. The mean of η.
    parameters
        The family's auxiliary parameters, and the trials.
    eta_variance
        The variance of η's unknown part, broadcastable to `eta`. None if there is no such part.
    """

    family: Family
    eta: Array
    parameters: Parameters
    eta_variance: Array | None = None

    @cached_property
    def eta_shift(self) -> Array | float:
        """One value of η's unknown part for each row and draw."""
        if self.eta_variance is None:
            return 0.0
        return np.sqrt(self.eta_variance) * self._nodes

    def to_float32(self) -> PredictiveDistribution:
        """Return the distribution in single precision, for averages over many draws."""
        parameters = {
            name: values.astype(FLOAT32) for name, values in self._family_parameters.items()
        }
        variance = None if self.eta_variance is None else self.eta_variance.astype(FLOAT32)
        return PredictiveDistribution(self.family, self.eta.astype(FLOAT32), parameters, variance)

    def average_over_eta(self, function: Callable[[Array, Parameters], Array]) -> Array:
        """Average `function(eta, parameters)`, an expectation under the family, over η."""
        if self._mixture_parameters is not None:
            return function(self.eta, self._mixture_parameters)
        upper = function(self.eta + self.eta_shift, self.parameters)
        lower = function(self.eta - self.eta_shift, self.parameters)
        return (upper + lower) / 2

    def compute_mean(self) -> Array:
        """Compute the expected outcome."""
        if self.eta_variance is None or self.family.has_identity_mean:
            return self.family.compute_mean(self.eta, self.parameters)
        if isinstance(self.family.link, LogLink):  # the mean of a lognormal
            return self.family.compute_mean(self.eta + self.eta_variance / 2, self.parameters)
        return self.average_over_eta(self.family.compute_mean)

    def compute_cdf(self, y: Array) -> Array:
        """Compute the probability of an outcome of at most `y`."""
        return self.average_over_eta(
            lambda eta, parameters: self.family.compute_cdf(y, eta, parameters)
        )

    def compute_log_density(self, y: Array) -> Array:
        """Compute the log density of `y`."""
        family = self.family
        if not family.levels:  # a level's score is looked up, so it must not be rounded
            y = match_precision(y, self.eta)
        if self._mixture_parameters is not None:
            return family.compute_log_density(y, self.eta, self._mixture_parameters)
        assert self.eta_variance is not None
        upper = family.compute_log_density(y, self.eta + self.eta_shift, self.parameters)
        lower = family.compute_log_density(y, self.eta - self.eta_shift, self.parameters)
        log_density = np.maximum(upper, lower) + np.log((1 + np.exp(-np.abs(upper - lower))) / 2)
        if family.latent_sd and not family.takes_trials:
            return log_density  # one trial's likelihood is never narrow

        modes, information = self._find_conditional_modes(y)
        relative_precision = information * self.eta_variance.mean(axis=1, keepdims=True)
        is_narrow = relative_precision > MAX_RELATIVE_PRECISION
        rows = np.flatnonzero(is_narrow | (np.abs(modes) > MAX_STANDARDIZED_MODE))
        if len(rows):
            log_density[rows] = self._select_rows(rows)._integrate_around_modes(
                y[rows], modes[rows], information[rows], upper[rows], lower[rows]
            )
        return log_density

    @property
    def _nodes(self) -> Array:
        """One standard normal node for each draw, in the precision of `eta`."""
        return match_precision(get_normal_nodes(self.eta.shape[-1]), self.eta)

    @property
    def _family_parameters(self) -> Parameters:
        """The entries of `parameters` that the family reads."""
        names = (*self.family.parameter_names, TRIALS)
        return {name: self.parameters[name] for name in names if name in self.parameters}

    @cached_property
    def _mixture_parameters(self) -> Parameters | None:
        """The parameters of the mixture over η, if that is a member of the family."""
        if self.eta_variance is None:
            return self.parameters
        return self.family.add_normal_noise(self.parameters, self.eta_variance)

    def _select_rows(self, rows: Array) -> PredictiveDistribution:
        """Return the distribution of `rows`, whose η must have an unknown part."""
        assert self.eta_variance is not None
        parameters = {
            name: values[rows] if values.ndim == 2 else values
            for name, values in self._family_parameters.items()
        }
        variance = np.broadcast_to(self.eta_variance, self.eta.shape)[rows]
        return PredictiveDistribution(self.family, self.eta[rows], parameters, variance)

    def _find_conditional_modes(self, y: Array) -> tuple[Array, Array]:
        """Find the mode of each row's unknown part given `y`, at the mean over the draws.

        Return the modes in sds of that part, and the Fisher information there, as `(row_count, 1)`.
        """
        assert self.eta_variance is not None
        eta = self.eta.mean(axis=1, keepdims=True)
        sd = np.sqrt(self.eta_variance.mean(axis=1, keepdims=True))
        parameters = {
            name: values.mean(axis=-1, keepdims=True)
            for name, values in self._family_parameters.items()
        }
        modes = np.zeros_like(eta)
        for step in MODE_GRID_STEPS:
            candidates = modes + match_precision(step * MODE_GRID, eta)
            log_likelihood = self.family.compute_log_density(y, eta + sd * candidates, parameters)
            log_posterior = log_likelihood - candidates**2 / 2
            modes += step * MODE_GRID[log_posterior.argmax(axis=1), None]
        return modes, self.family.compute_information(eta + sd * modes, parameters)

    def _integrate_around_modes(
        self, y: Array, modes: Array, information: Array, upper: Array, lower: Array
    ) -> Array:
        """Compute the log density of `y` by multiple importance sampling with two proposals.

        One is the unknown part's own distribution, whose nodes gave the log densities `upper` and
        `lower`. The other is the normal approximation of that part given `y`, from the results
        `modes` and `information` of `_find_conditional_modes`.
        """
        assert self.eta_variance is not None
        sd = np.sqrt(self.eta_variance)
        typical_sd = np.sqrt(self.eta_variance.mean(axis=1, keepdims=True))
        modal_eta = self.eta.mean(axis=1, keepdims=True) + typical_sd * modes
        proposal_variance = 1 / (1 + self.eta_variance * information)
        proposal_sd = np.sqrt(proposal_variance)
        proposal_mean = (
            sd * proposal_variance * (modes / typical_sd + information * (modal_eta - self.eta))
        )

        nodes = self._nodes
        modal_nodes = proposal_mean + proposal_sd * nodes, proposal_mean - proposal_sd * nodes
        all_nodes = np.array(np.broadcast_arrays(nodes, -nodes, *modal_nodes))
        modal_log_densities = [
            self.family.compute_log_density(y, self.eta + sd * node, self.parameters)
            for node in all_nodes[2:]
        ]
        # The second proposal's log density minus the first one's.
        log_ratio = (
            all_nodes**2 - np.square((all_nodes - proposal_mean) / proposal_sd)
        ) / 2 - np.log(proposal_sd)
        softplus = log_ratio.clip(0) + np.log(1 + np.exp(-np.abs(log_ratio)))
        log_terms = np.array([upper, lower, *modal_log_densities]) - softplus
        largest = log_terms.max(axis=0)
        return largest + np.log(np.exp(log_terms - largest).sum(axis=0) / 2)
