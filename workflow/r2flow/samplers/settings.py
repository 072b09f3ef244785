"""A sampler's settings, combined with the user's options and the limit on memory."""

from dataclasses import replace

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.config.schema import SamplerOptions
from r2flow.model.design import Design
from r2flow.priors import Prior
from r2flow.samplers.base import Sampler
from r2flow.samplers.choice import choose_sampler
from r2flow.samplers.pymc_sampler import SMALL_STEP_SETTINGS
from r2flow.samplers.registry import get_candidates
from r2flow.utils.limits import MAX_POSTERIOR_CELLS


def get_initial_settings(
    design: Design, prior: Prior, options: SamplerOptions, sampler: Sampler | None = None
) -> NutsSettings:
    """Return the settings for the first attempt to sample `design` under `prior`.

    The values that the user has set in `options` override the defaults of `sampler`, or of the
    cheapest sampler if that is None.
    """
    candidates = get_candidates(sampler, uses_pymc_sampler=options.engine == "pymc")
    settings = choose_sampler(design, prior, candidates).get_default_settings(design, prior)
    if design.predictor.groups:
        max_draw_count = MAX_POSTERIOR_CELLS // (options.chains * design.max_parameter_count)
        if max_draw_count < settings.draw_count:
            thin = settings.draw_count // max_draw_count
            settings = replace(settings, draw_count=max_draw_count, thin=thin)
    return _apply_options(settings, options)


def get_fallback_settings(options: SamplerOptions) -> NutsSettings:
    """Return the settings of the last attempt at a failed fit, under the user's `options`."""
    return _apply_options(SMALL_STEP_SETTINGS, options)


def get_fallback_refit_settings(settings: NutsSettings, options: SamplerOptions) -> NutsSettings:
    """Return the settings of the last attempt at a refit that failed under `settings`.

    It keeps as many draws as the other refits. Its one chain is as long as all the chains of a main
    fit under the user's `options`.
    """
    fallback = get_fallback_settings(options)
    thin = max(fallback.chain_count * fallback.draw_count // settings.draw_count, 1)
    return replace(fallback, chain_count=1, draw_count=settings.draw_count, thin=thin)


def _apply_options(defaults: NutsSettings, options: SamplerOptions) -> NutsSettings:
    """Return `defaults`, overridden by each value that is set in `options`."""
    return replace(
        defaults,
        chain_count=options.chains,
        draw_count=options.draws or defaults.draw_count,
        tune_count=options.tune or defaults.tune_count,
        target_accept=options.target_accept or defaults.target_accept,
    )
