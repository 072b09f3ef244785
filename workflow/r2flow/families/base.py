"""The interface of a family: a likelihood whose parameters each have a link.

The config reads this package at the start of every run, so a method that needs PyMC imports it.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from r2flow.families.links import LOG, LOGIT, Link, ProbabilityLink
from r2flow.families.response import Response, Support
from r2flow.families.scale_prior import ScalePrior
from r2flow.records.methods import EffectRatio
from r2flow.utils.arrays import Array, Parameters

NOISE_SCALE = "sigma"  # the name of the parameter that scales additive noise
TRIALS = "trials"  # the key under which `parameters` has each row's trials
DIFFERENCE_STEP = 1e-5  # of η; near the cube root of the machine epsilon, as a central step needs


class OutcomeScales(NamedTuple):
    """The sizes, on the scale of η, from which priors take their defaults."""

    outcome_sd: float
    pseudo_sigma: float  # replaces σ in a family that has none
    prior_scale: float  # the unit of a weakly informative prior


class InitialValues(NamedTuple):
    """The point from which a search for the posterior mode starts."""

    intercept: float
    parameters: dict[str, float]


class SignConstraints(NamedTuple):
    """The changes of η under which no row's likelihood decreases, one constraint an entry.

    η of row `rows[i]`, relative to the threshold `thresholds[i]`, may only increase if `signs[i]`
    is 1, may only decrease if it is −1, and must stay if it is 0.
    """

    rows: Array
    thresholds: Array
    signs: Array

    @classmethod
    def from_signs(cls, signs: Array) -> Self:
        """Build one constraint for each row, for a family whose only threshold is the intercept."""
        return cls(np.arange(len(signs)), np.zeros(len(signs), int), signs.astype(int))


class Family(ABC):
    """The distribution of an outcome, given a linear predictor η and auxiliary parameters.

    A subclass that defines the abstract methods can be fitted, cross-validated and used for
    predictions. Other code asks a family only for its capabilities, never for its name.

    Methods broadcast their arguments. `eta` has the shape `(row_count, draw_count)` and `y` has
    `(row_count, 1)`. `parameters` maps each of `parameter_names` to `(draw_count,)` values, or to
    `(row_count, draw_count)` if they differ by row. It also has `TRIALS` if the rows have trials.

    Attributes
    ----------
    name
        The family's name in Bambi, in the config and in stored designs.
    support
        The values that the outcome can take.
    supported_links
        The links that η may have. The first is the default.
    link
        The link of this instance.
    parameter_names
        The auxiliary parameters, such as σ. Each is positive.
    has_identity_mean
        Whether the expected outcome is η.
    has_normal_errors
        Whether `transform_response(y)` is normal, with mean η and standard deviation σ.
    levels, level_scores
        The levels of an ordinal outcome in their order, and the value that codes each.
    """

    name: ClassVar[str]
    support: ClassVar[Support]
    supported_links: ClassVar[tuple[Link, ...]]
    has_identity_mean: ClassVar[bool] = False
    has_normal_errors: ClassVar[bool] = False
    parameter_names: tuple[str, ...] = ()
    levels: Sequence[str] = ()
    level_scores: Array = np.empty(0)

    def __init__(self, link: Link) -> None:
        """Use `link`, which must be one of `supported_links`."""
        if link.name not in (supported.name for supported in self.supported_links):
            raise ValueError(f"The {self.name} family does not support the {link.name} link.")
        self.link = link

    # Capabilities

    @property
    def parameter_links(self) -> dict[str, Link]:
        """The link through which a linear predictor acts on each auxiliary parameter."""
        return dict.fromkeys(self.parameter_names, LOG)

    @property
    def is_discrete(self) -> bool:
        """Whether `compute_log_density` gives log probabilities."""
        return self.support not in (Support.REAL, Support.POSITIVE)

    @property
    def takes_trials(self) -> bool:
        """Whether each row needs its number of trials."""
        return self.support is Support.PROPORTION

    @property
    def has_noise_scale(self) -> bool:
        """Whether the parameter σ scales additive noise on the scale of η."""
        return NOISE_SCALE in self.parameter_names

    @property
    def is_linear_gaussian(self) -> bool:
        """Whether the outcome itself is η plus normal noise, as least squares assumes."""
        return self.has_normal_errors and self.has_identity_mean

    @property
    def latent_sd(self) -> float | None:
        """The standard deviation of the noise, if a latent variable determines the outcome."""
        return self.link.latent_sd if isinstance(self.link, ProbabilityLink) else None

    @property
    def effect_ratio(self) -> EffectRatio | None:
        """What the exponential of a change in η measures, if anything."""
        return {LOGIT.name: EffectRatio.ODDS, LOG.name: EffectRatio.MEANS}.get(self.link.name)

    @property
    def state(self) -> dict[str, Any]:
        """The constructor's keyword arguments that were learnt from the training outcome."""
        return {}

    # The distribution

    def compute_mean(self, eta: Array, parameters: Parameters) -> Array:
        """Compute the expected outcome."""
        return self.link.invert(eta)

    @abstractmethod
    def compute_variance(self, eta: Array, parameters: Parameters) -> Array:
        """Compute the variance of the outcome."""

    @abstractmethod
    def compute_log_density(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        """Compute the normalized log density, or the log probability, of `y`."""

    @abstractmethod
    def compute_cdf(self, y: Array, eta: Array, parameters: Parameters) -> Array:
        """Compute the probability of an outcome of at most `y`."""

    @abstractmethod
    def simulate_response(
        self, rng: np.random.Generator, eta: Array, parameters: Parameters
    ) -> Array:
        """Draw one outcome for each element of `eta`."""

    def compute_information(self, eta: Array, parameters: Parameters) -> Array:
        """Compute the Fisher information about η; by default, that of the quasi-likelihood."""
        upper_mean = self.compute_mean(eta + DIFFERENCE_STEP, parameters)
        lower_mean = self.compute_mean(eta - DIFFERENCE_STEP, parameters)
        derivative = (upper_mean - lower_mean) / (2 * DIFFERENCE_STEP)
        return derivative**2 / self.compute_variance(eta, parameters)

    def compute_level_probabilities(self, eta: Array, parameters: Parameters) -> Array:
        """Compute the probability of each of `levels`, along a new first axis."""
        return np.empty((0, *eta.shape))

    def compute_link_variance(self, eta: Array, parameters: Parameters) -> Array:
        """Compute each draw's residual variance on the scale of η (Nakagawa et al. 2017)."""
        if self.latent_sd:
            return np.full(eta.shape[1], self.latent_sd**2)
        variance = self.compute_variance(eta, parameters).mean(axis=0)
        if self.has_identity_mean:
            return variance
        return np.log1p(variance / np.square(self.compute_mean(eta, parameters)).mean(axis=0))

    def add_normal_noise(self, parameters: Parameters, variance: Array) -> Parameters | None:
        """Return the parameters after normal noise of this `variance` is added to η.

        The result is None if the mixture is not a member of the family.
        """
        return None

    def project_parameters(self, parameters: Parameters, mean_square: Array) -> Parameters:
        """Approximate the parameters of a submodel whose η misses this `mean_square`."""
        return {name: parameters[name] for name in self.parameter_names}

    def get_sign_constraints(self, y: Array) -> SignConstraints | None:
        """Return the constraints that define separation, or None if the likelihood bounds η."""
        return None

    # Codings of the outcome

    def transform_response(self, y: Array) -> Array:
        """Return `y` on the scale on which least squares approximates the model."""
        return y

    def to_observed_values(self, y: Array, parameters: Parameters) -> Array:
        """Return `y` as PyMC and ArviZ code it, such as successes in place of a proportion."""
        return y

    def with_levels(self, levels: Sequence[str], scores: Array, level_indices: Array) -> Self:
        """Return the family for an outcome with these `levels`, which only an ordinal one has.

        `scores` has the value that codes each level, and `level_indices` each row's level.
        """
        raise TypeError(f"The {self.name} family has no levels.")

    # The PyMC model

    @abstractmethod
    def get_pymc_distribution(
        self, eta: Any, parameters: Mapping[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Return the PyMC distribution of `to_observed_values(y)`, and its arguments."""

    def build_unnormalized_log_likelihood(
        self, y: Any, eta: Any, parameters: Mapping[str, Any]
    ) -> Any:
        """Build each row's log likelihood as a PyTensor graph, up to `build_log_normalizer`.

        The default derives it from `get_pymc_distribution`. Override it only for a gain in speed
        or stability, which benchmarks/log_likelihood.py measures. `y` has the observed values.
        """
        import pymc as pm

        distribution, arguments = self.get_pymc_distribution(eta, parameters)
        return pm.logp(distribution.dist(**arguments), y)

    def build_log_normalizer(self, y: Any, parameters: Mapping[str, Any]) -> Any:
        """Build the part of the log likelihood that is costly and free of η, or return None.

        It is evaluated once for each distinct value of `y`.
        """
        return None

    # Defaults from the data

    @abstractmethod
    def compute_outcome_scales(self, response: Response, offset: Array) -> OutcomeScales:
        """Compute the scales of the default priors for `response`, given each row's `offset`."""

    @abstractmethod
    def compute_null_intercept(self, response: Response, offset: Array) -> float:
        """Estimate the intercept of the model that has only an intercept and `offset`."""

    def compute_initial_values(self, response: Response, offset: Array) -> InitialValues:
        """Compute a starting point for the search for the posterior mode."""
        intercept = self.compute_null_intercept(response, offset)
        return InitialValues(intercept, dict.fromkeys(self.parameter_names, 1.0))

    def get_parameter_priors(
        self, scales: OutcomeScales, sigma_prior: ScalePrior
    ) -> dict[str, ScalePrior]:
        """Return the prior of each auxiliary parameter. `sigma_prior` is the config's `sigma`."""
        return {}

    # The parameters that users see

    def to_user_scale(self, intercept: Any, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the intercept and the auxiliary parameters as Bambi defines and names them.

        A parameter with several values is a mapping from their labels.
        """
        return {"Intercept": intercept} | {name: parameters[name] for name in self.parameter_names}

    def from_user_scale(self, values: dict[str, Array]) -> Array:
        """Invert `to_user_scale` on `values` in place, and return the intercept, removed."""
        return values.pop("Intercept")
