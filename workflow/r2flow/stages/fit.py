"""The stage that fits and checks one model."""

from dataclasses import replace
from functools import partial

from r2flow.evaluation.checks import find_failed_checks
from r2flow.fitting.fit_model import fit_model
from r2flow.fitting.result import FitResult
from r2flow.imputation.multiple_imputation import impute_for_refit
from r2flow.study.results import StudyResults


def fit_study_model(results: StudyResults, model: str, workers: int) -> FitResult:
    """Fit the model named `model` in `results` on `workers` cores.

    The fit's metadata lists the sampler's failures, followed by the failed checks of the model.
    """
    sampler_options = results.study.get_sampler_options(model)
    seed = results.derive_seed("fit", model)
    prepared = results.get_prepared_data(model)
    refit_imputer = None
    if prepared.incomplete_table:
        refit_imputer = partial(
            impute_for_refit, prepared.design, prepared.encoder, prepared.incomplete_table
        )
    fit = fit_model(
        prepared.design, results.priors[model], sampler_options, seed, workers, refit_imputer
    )
    model_failures = find_failed_checks(fit, prepared.summary, results.create_rng("checks", model))
    metadata = replace(fit.metadata, failures=[*fit.metadata.failures, *model_failures])
    return replace(fit, metadata=metadata)
