"""The interface of a sampler, and its result.

The numbers in the samplers' settings and cost estimates were chosen empirically.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.families.base import NOISE_SCALE
from r2flow.families.links import LOG
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.errors import check_finite
from r2flow.priors import Prior
from r2flow.records.methods import SamplingMethod
from r2flow.utils.arrays import Array
from r2flow.utils.limits import MAX_POSTERIOR_CELLS

DEFAULT_SETTINGS = NutsSettings(chain_count=4, draw_count=1000, tune_count=400, target_accept=0.8)
REFIT_DRAW_COUNT = 1000
MAX_REFIT_THIN = 4
REFITS_IN_MEMORY = 10  # whose draws together must fit in `MAX_POSTERIOR_CELLS`


@dataclass(frozen=True)
class Posterior:
    """Posterior draws, and how they were sampled.

    Attributes
    ----------
    draws
        The draws of all chains, concatenated in chain order.
    sample_stats
        The sampler's statistics by name, each of shape `(chain_count, draw_count)`.
    settings
        The settings that were in effect, from which those of a retry or a refit are derived.
    method
        The sampler that produced the draws.
    seconds
        The wall-clock time of sampling.
    is_closed_form
        Whether the draws needed no chain, resampling or imputation, so that a refit is cheap.
    """

    draws: Draws
    sample_stats: dict[str, Array]
    settings: NutsSettings
    method: SamplingMethod
    seconds: float
    is_closed_form: bool = False


class Sampler(ABC):
    """A method of drawing from a posterior, which states what it supports and what it costs.

    Attributes
    ----------
    is_closed_form
        Whether it needs no Markov chain, so that its mixing does not depend on the dimension.
    """

    is_closed_form: ClassVar[bool] = False

    @abstractmethod
    def supports(self, design: Design, prior: Prior) -> bool:
        """Return whether `sample` applies to `design` under `prior`."""

    @abstractmethod
    def estimate_cost(self, design: Design, prior: Prior) -> float:
        """Estimate the cost of an effective draw for the supported `design` under `prior`.

        The unit is one arithmetic operation in a gradient of a sampler that mixes well. Only the
        order of the costs matters: they cross where the samplers were measured to be equally fast.
        An infinite cost makes the sampler a last resort.
        """

    @abstractmethod
    def sample(
        self,
        design: Design,
        prior: Prior,
        settings: NutsSettings,
        rng: np.random.Generator,
        worker_count: int = 1,
    ) -> Posterior:
        """Sample the posterior of `design`, which has no missing values, under `prior`.

        The chains of `settings` draw from `rng`, and run in up to `worker_count` processes.
        """

    def get_default_settings(self, design: Design, prior: Prior) -> NutsSettings:
        """Return the settings that usually suffice for `design` under `prior`."""
        return DEFAULT_SETTINGS

    def get_refit_settings(
        self, design: Design, prior: Prior, settings: NutsSettings
    ) -> NutsSettings:
        """Return the settings for a refit of `design` under `prior`, whose fit used `settings`.

        A refit has one chain, because predicting takes fewer draws than estimating every
        coefficient.
        """
        if not design.predictor.groups:
            thin = min(settings.thin, MAX_REFIT_THIN)
            return replace(settings, chain_count=1, draw_count=REFIT_DRAW_COUNT, thin=thin)
        max_draw_count = MAX_POSTERIOR_CELLS // (REFITS_IN_MEMORY * design.max_parameter_count)
        draw_count = min(REFIT_DRAW_COUNT, max_draw_count)
        return replace(
            settings,
            chain_count=1,
            draw_count=draw_count // 2 * 2,  # even, because the diagnostics split the chain in half
            tune_count=settings.tune_count // 2,
            thin=math.ceil(REFIT_DRAW_COUNT / draw_count),
        )


class SpecializedSampler(Sampler):
    """A sampler that exploits the structure of a model with one linear predictor."""

    def supports(self, design: Design, prior: Prior) -> bool:
        """Return whether `design` meets what all specialized samplers assume; `prior` is unused.

        It must have one linear predictor. The family's parameters are sampled as logarithms, so
        each needs the log link. Any σ must be the first, and the only one of a normal likelihood.
        """
        family = design.family
        return (
            not design.auxiliary_predictors
            and all(link.name == LOG.name for link in family.parameter_links.values())
            and NOISE_SCALE not in family.parameter_names[1:]
            and (not family.has_normal_errors or family.parameter_names == (NOISE_SCALE,))
        )

    def sample(
        self,
        design: Design,
        prior: Prior,
        settings: NutsSettings,
        rng: np.random.Generator,
        worker_count: int = 1,
    ) -> Posterior:
        """Sample with each confounding direction of `prior` as a further column of `design`."""
        extended_prior = replace(prior, confounding_directions=np.empty((len(prior.mean), 0)))
        posterior = self._sample_extended(
            prior.extend_design(design), extended_prior, settings, rng, worker_count
        )
        check_finite(posterior.draws.coefficients, "the posterior sample")
        coefficients = prior.to_design_coefficients(posterior.draws.coefficients)
        return replace(posterior, draws=replace(posterior.draws, coefficients=coefficients))

    @abstractmethod
    def _sample_extended(
        self,
        design: Design,
        prior: Prior,
        settings: NutsSettings,
        rng: np.random.Generator,
        worker_count: int,
    ) -> Posterior:
        """Do what `sample` does, for a `design` that has all the columns of `prior`."""


def count_sampled_slopes(prior: Prior) -> int:
    """Return the number of slopes under `prior`, including those of its confounding directions."""
    return len(prior.mean) - 1


def count_factorization_operations(design: Design, prior: Prior) -> int:
    """Count the operations that form and factorize the smaller Gram matrix of `design`.

    That matrix has one row for each observation, or for each slope of `prior`.
    """
    slope_count = count_sampled_slopes(prior)
    return min(design.row_count, slope_count) ** 2 * slope_count
