"""The policy for sampling again until the chains converge, for main fits and for refits.

The numbers in this module were chosen empirically.
"""

import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.config.schema import SamplerOptions
from r2flow.fitting.convergence import compute_convergence
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.errors import NUMERICAL_ERRORS
from r2flow.priors import Prior
from r2flow.records.checks import CheckFailure, NotConverged
from r2flow.records.convergence import Convergence
from r2flow.samplers.base import Posterior, Sampler
from r2flow.samplers.choice import choose_sampler
from r2flow.samplers.posterior import sample_posterior
from r2flow.samplers.registry import get_candidates
from r2flow.samplers.settings import get_fallback_settings, get_initial_settings
from r2flow.utils.errors import InputError
from r2flow.utils.limits import MAX_DENSE_COLUMNS, MAX_POSTERIOR_CELLS

log = logging.getLogger(__name__)
# A high-dimensional fit is not retried again if a retry's chains are too short by a larger factor.
# Chains that stay in different modes would otherwise cost many minutes without converging.
MAX_ESS_SHORTFALL = 16
MAX_CHAIN_DRAW_COUNT = 4000  # beyond which a retry thins its chains
REJECTION_RATE_DIVISOR = 4  # of 1 − target_accept, in a retry after divergences
# A first retry with a shortfall above `LARGE_SHORTFALL` lengthens the chains by the larger factor.
LARGE_SHORTFALL = 1.3
LENGTH_FACTOR = 2
LARGE_LENGTH_FACTOR = 4


@dataclass(frozen=True)
class SamplingResult:
    """The posterior of the attempt that is kept, its diagnostics, and the number of attempts."""

    posterior: Posterior
    convergence: Convergence
    attempt_count: int

    def list_failures(self, min_ess: float) -> list[CheckFailure]:
        """Return one record if the kept attempt did not converge under `min_ess`, and else none."""
        if self.convergence.is_converged(min_ess):
            return []
        return [
            NotConverged(
                divergences=self.convergence.divergences,
                max_r_hat=self.convergence.max_r_hat,
                min_ess_bulk=self.convergence.min_ess_bulk,
                required_ess=min_ess,
                attempt_count=self.attempt_count,
            )
        ]


@dataclass(frozen=True)
class RetryPolicy:
    """When and how `retry_until_converged` samples again.

    Attributes
    ----------
    settings, fallback_settings
        The settings of the first attempt, and of a last attempt by the PyMC sampler.
    required_ess
        The bulk effective sample size at which an attempt has converged.
    retry_count
        The maximum number of times that the settings are escalated or the pooled runs doubled.
    is_high_dimensional
        The result of `is_high_dimensional`.
    keeps_draw_count
        Whether longer chains must be thinned, so that the number of kept draws does not change.
    first_length_factor
        The factor by which a first retry lengthens the chains after a large shortfall.
    max_shortfall
        The shortfall of a retry above which no further retry follows.
    pools_runs
        Whether a run without divergences is pooled with further runs, instead of being discarded.
    """

    settings: NutsSettings
    fallback_settings: NutsSettings
    required_ess: int
    retry_count: int
    is_high_dimensional: bool
    keeps_draw_count: bool
    first_length_factor: int = LENGTH_FACTOR
    max_shortfall: float = math.inf
    pools_runs: bool = False


def is_high_dimensional(design: Design, prior: Prior, sampler: Sampler | None) -> bool:
    """Return whether `design` under `prior` needs NUTS for over `MAX_DENSE_COLUMNS` parameters.

    The PyMC sampler mixes far worse than a specialized one on such a posterior. `sampler` is the
    forced sampler, if there is one.
    """
    return (
        design.max_parameter_count > MAX_DENSE_COLUMNS
        and not choose_sampler(design, prior, get_candidates(sampler)).is_closed_form
    )


def sample_until_converged(
    design: Design,
    prior: Prior,
    sampler_options: SamplerOptions,
    rng: np.random.Generator,
    worker_count: int = 1,
    sampler: Sampler | None = None,
) -> SamplingResult:
    """Sample the posterior, and retry with escalated settings until the chains converge.

    The result may not have converged. `retry_until_converged` describes the attempts.

    Parameters
    ----------
    design, prior
        The model to fit.
    sampler_options
        The user's options, including the number of retries and the required ESS.
    rng
        The source of randomness for all attempts.
    worker_count
        The maximum number of processes.
    sampler
        The sampler to use instead of the cheapest.

    Raises
    ------
    InputError
        If the requested draws would hold more than `MAX_POSTERIOR_CELLS` values.
    """
    settings = get_initial_settings(design, prior, sampler_options, sampler)
    _check_sample_size(design, settings)
    has_many_dimensions = is_high_dimensional(design, prior, sampler)
    policy = RetryPolicy(
        settings=settings,
        fallback_settings=get_fallback_settings(sampler_options),
        required_ess=sampler_options.min_ess,
        retry_count=sampler_options.retries,
        is_high_dimensional=has_many_dimensions,
        keeps_draw_count=has_many_dimensions,  # so that the stored fit stays small
        first_length_factor=LARGE_LENGTH_FACTOR,
        max_shortfall=MAX_ESS_SHORTFALL if has_many_dimensions else math.inf,
    )

    def sample(attempt_settings: NutsSettings) -> Posterior:
        """Sample the posterior once, under `attempt_settings`."""
        return sample_posterior(design, prior, attempt_settings, rng, worker_count, sampler)

    def diagnose(posterior: Posterior) -> Convergence:
        """Compute the diagnostics of all parameters of `posterior`."""
        return compute_convergence(design, posterior.draws, posterior.sample_stats["diverging"])

    return retry_until_converged(sample, diagnose, policy)


def retry_until_converged(
    sample: Callable[[NutsSettings], Posterior],
    diagnose: Callable[[Posterior], Convergence],
    policy: RetryPolicy,
    log_prefix: str = "",
) -> SamplingResult:
    """Call `sample` until `diagnose` finds that the result has converged, or `policy` gives up.

    If a specialized sampler fails numerically, the PyMC sampler makes one last attempt. It does so
    too if the retries end without convergence, and the better attempt is kept; but not for a
    high-dimensional posterior, on which it mixes far worse. `log_prefix` starts each log message.
    """
    required_ess = policy.required_ess

    def run_attempt(
        number: int, settings: NutsSettings, earlier_runs: Posterior | None = None
    ) -> SamplingResult:
        """Sample under `settings`, pool with `earlier_runs`, and log this as attempt `number`."""
        posterior = sample(settings)
        if earlier_runs is not None:
            posterior = _pool_runs(earlier_runs, posterior)
        convergence = diagnose(posterior)
        log.info(
            "%sattempt %d: %d divergences, R-hat %.3f, ESS %.0f",
            log_prefix,
            number,
            convergence.divergences,
            convergence.max_r_hat,
            convergence.min_ess_bulk,
        )
        return SamplingResult(posterior, convergence, attempt_count=number)

    settings = policy.settings
    max_run_count = 2**policy.retry_count  # an escalation uses as many retries as doubling the runs
    run_count = 0
    earlier_runs = None
    for number in itertools.count(1):
        try:
            result = run_attempt(number, settings, earlier_runs)
        except NUMERICAL_ERRORS as error:
            if settings.uses_pymc_sampler:
                raise
            log.info("%sattempt %d: the sampler failed with %r", log_prefix, number, error)
            return run_attempt(number + 1, policy.fallback_settings)
        if result.convergence.is_converged(required_ess):
            return result
        run_count += 1
        shortfall = result.convergence.compute_shortfall(required_ess)
        if run_count >= max_run_count or (number > 1 and shortfall > policy.max_shortfall):
            break
        if policy.pools_runs and not result.convergence.divergences:
            settings = result.posterior.settings
            earlier_runs = result.posterior
        else:
            settings = _escalate_settings(result, policy)
            max_run_count //= 2
            run_count = 0
            earlier_runs = None

    if settings.uses_pymc_sampler or policy.is_high_dimensional or not policy.retry_count:
        return result
    fallback_result = run_attempt(result.attempt_count + 1, policy.fallback_settings)
    best_result = min(
        result, fallback_result, key=lambda attempt: attempt.convergence.get_sort_key(required_ess)
    )
    return replace(best_result, attempt_count=fallback_result.attempt_count)


def _escalate_settings(result: SamplingResult, policy: RetryPolicy) -> NutsSettings:
    """Return the settings for the attempt after `result`, which did not converge under `policy`.

    They have smaller steps after divergences, and longer chains after slow mixing.
    """
    settings = result.posterior.settings
    settings = replace(
        settings, tune_count=settings.tune_count * 3 // 2, max_depth=settings.max_depth + 1
    )
    if result.convergence.divergences:
        rejection_rate = (1 - settings.target_accept) / REJECTION_RATE_DIVISOR
        settings = replace(settings, target_accept=1 - rejection_rate)
    shortfall = result.convergence.compute_shortfall(policy.required_ess)
    if shortfall <= 1:
        return settings
    factor = LENGTH_FACTOR
    if result.attempt_count == 1 and shortfall > LARGE_SHORTFALL:
        factor = policy.first_length_factor
    if policy.keeps_draw_count or settings.draw_count * factor > MAX_CHAIN_DRAW_COUNT:
        return replace(settings, thin=factor * settings.thin)
    return replace(settings, draw_count=factor * settings.draw_count)


def _pool_runs(first: Posterior, second: Posterior) -> Posterior:
    """Append the single chain of `second` to that of `first`.

    They count as one long chain, because R-hat does not fall with the number of short ones.
    """
    return replace(
        second,
        draws=Draws.from_parts([first.draws, second.draws]),
        sample_stats={
            name: np.hstack([first.sample_stats[name], values])
            for name, values in second.sample_stats.items()
            if name in first.sample_stats
        },
        seconds=first.seconds + second.seconds,
    )


def _check_sample_size(design: Design, settings: NutsSettings) -> None:
    """Raise `InputError` if the draws for `design` under `settings` exceed the cell limit."""
    cell_count = settings.chain_count * settings.draw_count * design.max_parameter_count
    if cell_count > MAX_POSTERIOR_CELLS:
        raise InputError(
            f"{settings.chain_count} chains of {settings.draw_count:,} draws of "
            f"{design.max_parameter_count:,} values are {cell_count:,} in all; "
            f"the limit is {MAX_POSTERIOR_CELLS:,}. Ask for fewer draws."
        )
