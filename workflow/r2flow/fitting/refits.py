"""Cross-validation by PSIS, with refits for the rows or clusters where PSIS is unreliable."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.config.schema import SamplerOptions
from r2flow.cross_validation.folds import Refit
from r2flow.cross_validation.refit_sets import choose_refit_sets, choose_tempering_schedule
from r2flow.cross_validation.scores import compute_pointwise_loo
from r2flow.fitting.convergence import compute_convergence
from r2flow.fitting.result import CrossValidation
from r2flow.fitting.retry import RetryPolicy, is_high_dimensional, retry_until_converged
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.priors import Prior
from r2flow.records.checks import CheckFailure, RefitNotConverged
from r2flow.records.convergence import Convergence
from r2flow.samplers.base import Posterior, Sampler
from r2flow.samplers.choice import choose_sampler
from r2flow.samplers.posterior import sample_posterior
from r2flow.samplers.registry import get_candidates
from r2flow.samplers.settings import get_fallback_refit_settings
from r2flow.utils.arrays import Array
from r2flow.utils.limits import MAX_DENSE_COLUMNS
from r2flow.utils.parallel import run_in_processes

log = logging.getLogger(__name__)
MAX_REQUIRED_ESS = 400  # of a refit, which only predicts, however high the user's `min_ess` is
MAX_MONITORED_ROWS = 20  # of the held-out rows, whose predictions must converge

# Maps held-out row indices, the power of their likelihood and a generator to a refit's design.
TrainingDesignBuilder = Callable[[Array, float, np.random.Generator], Design]


def cross_validate(
    refitter: Refitter, rng: np.random.Generator, worker_count: int
) -> tuple[CrossValidation, list[Convergence]]:
    """Compute the left-out scores of the main fit in `refitter`, refitting where Pareto k is high.

    The refits draw from children of `rng`, and run in up to `worker_count` processes. The second
    result holds the diagnostics of each refit.
    """
    design = refitter.design
    draws = refitter.posterior.draws
    loo = compute_pointwise_loo(design, draws)
    held_out_sets = choose_refit_sets(design, loo, refitter.posterior.is_closed_form)
    set_count = len(held_out_sets)
    set_rngs = rng.spawn(set_count)
    tasks = [
        partial(refitter.refit_without, rows, set_rngs[index], f"{index + 1} of {set_count}")
        for index, rows in enumerate(held_out_sets)
    ]
    refits: list[Refit] = []
    convergences: list[Convergence] = []
    for set_refits, set_convergences in run_in_processes(tasks, worker_count):
        refits.extend(set_refits)
        convergences.extend(set_convergences)

    if refits:
        rows = np.concatenate(held_out_sets)
        refit_loo = compute_pointwise_loo(design, draws, refits, rows)
        for name in ("elpd", "mean"):
            loo[name][rows] = refit_loo[name][rows]
    return CrossValidation(loo, refits), convergences


def get_required_ess(options: SamplerOptions) -> int:
    """Return the bulk effective sample size that a refit must reach under the user's `options`."""
    return min(options.min_ess, MAX_REQUIRED_ESS)


def list_refit_failures(
    convergences: list[Convergence], options: SamplerOptions
) -> list[CheckFailure]:
    """Return a record of the first of `convergences` that fails under `options`, if any does."""
    required_ess = get_required_ess(options)
    for convergence in convergences:
        if not convergence.is_converged(required_ess):
            failure = RefitNotConverged(
                divergences=convergence.divergences,
                max_r_hat=convergence.max_r_hat,
                min_ess_bulk=convergence.min_ess_bulk,
                required_ess=required_ess,
            )
            return [failure]
    return []


@dataclass(frozen=True)
class Refitter:
    """Refits a model without some of its rows, and retries each refit until it converges.

    Attributes
    ----------
    design
        The design with all rows, which determines whether rows or clusters are left out.
    prior, posterior
        The prior and the posterior of the main fit.
    options
        The user's sampler options.
    sampler
        The sampler to use instead of the cheapest.
    build_training_design
        Builds the design of a refit. The default is `design.drop_rows`, which cannot impute.
    """

    design: Design
    prior: Prior
    posterior: Posterior
    options: SamplerOptions
    sampler: Sampler | None = None
    build_training_design: TrainingDesignBuilder | None = None

    @property
    def policy(self) -> RetryPolicy:
        """The retry policy of each refit."""
        design = self.design
        main_settings = self.posterior.settings
        candidates = get_candidates(self.sampler, main_settings.uses_pymc_sampler)
        sampler = choose_sampler(design, self.prior, candidates)
        settings = sampler.get_refit_settings(design, self.prior, main_settings)
        predictor = design.predictor
        return RetryPolicy(
            settings=settings,
            fallback_settings=get_fallback_refit_settings(settings, self.options),
            required_ess=get_required_ess(self.options),
            retry_count=self.options.retries,
            is_high_dimensional=is_high_dimensional(design, self.prior, self.sampler),
            keeps_draw_count=True,  # all refits are stored in one array
            # With many predictors, a chain is too costly to discard.
            pools_runs=predictor.slope_count > MAX_DENSE_COLUMNS and not predictor.missing_values,
        )

    def refit_without(
        self, rows: Array, rng: np.random.Generator, label: str
    ) -> tuple[list[Refit], list[Convergence]]:
        """Refit without the row indices `rows`, using `rng`, and log the progress as `label`.

        Return that refit followed by any tempered refits that bridge it to the main fit, and the
        diagnostics of each.
        """
        log.info("refit %s, where Pareto k is too high", label)
        refit, convergence = self._refit_tempered(rows, 0.0, rng, label)
        refits = [refit]
        convergences = [convergence]
        schedule = choose_tempering_schedule(self.design, self.posterior.draws, refit)
        for inverse_temperature in schedule:
            refit, convergence = self._refit_tempered(rows, inverse_temperature, rng, label)
            refits.append(refit)
            convergences.append(convergence)
        return refits, convergences

    def _refit_tempered(
        self, rows: Array, inverse_temperature: float, rng: np.random.Generator, label: str
    ) -> tuple[Refit, Convergence]:
        """Refit with the likelihood of `rows` raised to the power `inverse_temperature`.

        `rng` and `label` are those of `refit_without`.
        """
        if self.build_training_design is None:
            training_design = self.design.temper_rows(rows, inverse_temperature)
        else:
            training_design = self.build_training_design(rows, inverse_temperature, rng)
        monitored_rows = rows[:: 1 + len(rows) // MAX_MONITORED_ROWS]

        def sample(settings: NutsSettings) -> Posterior:
            """Sample once under `settings`, and keep only what a prediction needs."""
            posterior = sample_posterior(
                training_design, self.prior, settings, rng, sampler=self.sampler
            )
            draws = posterior.draws.select_parameters(self.design.auxiliary_parameter_names)
            return replace(posterior, draws=draws)

        def diagnose(posterior: Posterior) -> Convergence:
            """Compute the diagnostics of the predictions that `posterior` makes for `rows`."""
            values = _compute_monitored_values(self.design, monitored_rows, posterior.draws)
            diverging = posterior.sample_stats["diverging"]
            return compute_convergence(training_design, posterior.draws, diverging, values)

        policy = self.policy
        result = retry_until_converged(sample, diagnose, policy, log_prefix=f"refit {label}, ")
        draws = result.posterior.draws.thin_to(policy.settings.draw_count)
        return Refit(rows, draws, inverse_temperature), result.convergence


def _compute_monitored_values(design: Design, rows: Array, draws: Draws) -> Array:
    """Return η for `rows` of `design` and the family's parameters, at each of a refit's `draws`.

    The result has shape `(quantity_count, draw_count)`. With more predictors than rows, σ is
    confounded with the many small effects and mixes slowly. It matters only through the rows' log
    densities, so those replace it.
    """
    predictive = design.build_predictive(rows, draws)
    parameter_names = design.family.parameter_names
    if design.predictor.slope_count > design.row_count and parameter_names == ("sigma",):
        return np.vstack(
            [predictive.eta, predictive.compute_log_density(design.response.values[rows, None])]
        )
    return np.vstack([predictive.eta, *(draws.parameters[name] for name in parameter_names)])
