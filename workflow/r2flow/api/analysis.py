"""`analyse`, which runs the stages of a study in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Self

import pandas as pd

from r2flow.api.analysis_result import Analysis
from r2flow.api.call_context import lock_and_report_progress
from r2flow.api.selection import Selection
from r2flow.compilation.cfunc_cache import load_compiler
from r2flow.config.schema import DownloadSource
from r2flow.config.validate import validate_config
from r2flow.cross_validation.folds import Refit
from r2flow.fitting.result import CrossValidation, FitResult
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.records.fit_metadata import FitMetadata
from r2flow.stages.evaluate import evaluate_models
from r2flow.stages.fit import fit_study_model
from r2flow.stages.predict import predict_new_rows
from r2flow.stages.prepare import prepare_study_data
from r2flow.stages.score import score_predictions
from r2flow.stages.select import StudySelection, select_study_terms
from r2flow.study.results import StudyResults
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError
from r2flow.utils.parallel import get_worker_count, run_in_processes
from r2flow.utils.process_state import lock_process_state
from r2flow.utils.progress import logger

DATAFRAME_SOURCE = "<DataFrame>"  # the value of the key `data` that stands for the argument `frame`
# Concurrent models still run their chains in parallel, so that no core is idle while the last
# model is retried.
MIN_WORKERS_PER_MODEL = 2


def analyse(
    frame: pd.DataFrame,
    formula: str | Sequence[str],
    *,
    seed: int = 1,
    name: str = "study",
    workers: int | None = None,
    **keys: Any,
) -> Analysis:
    """Fit one model for each prior, cross-validate the models and select terms.

    These are the stages that the pipeline runs for a study, and with the same `seed` and `name`
    they give the same numbers. No file is written. Calls from several threads run one at a time.

    Parameters
    ----------
    frame : pandas.DataFrame
        The data, with one row for each observation. It is not modified.
    formula : str or list of str
        The model formula, such as ``"y ~ x1 + x2 + (1 | group)"``. In ``"y ~ ."``, the dot stands
        for all other usable columns. In a list, a second formula such as ``"sigma ~ x1"`` is for
        the logarithm of the residual standard deviation.
    seed : int, default 1
        The non-negative seed from which each stage's seed is derived.
    name : str, default "study"
        The study's name. It is part of each derived seed, and is the report's default title.
    workers : int, optional
        The number of cores to use; by default the available ones, up to four. With 1, no process
        is started. The results do not depend on it.
    **keys
        Any other key of a study in the config (see docs/config.md), except `data`. The most common
        are:

        - `models`: the priors to fit; by default
          ``["wide_normal", "scaled_normal", "horseshoe", "r2d2"]``.
        - `family`: the outcome's distribution; by default it is inferred from the outcome.
        - `selection`: the options of the selection, or False to skip it.
        - `sampler`: the sampler's options, such as ``{"draws": 2000}``.
        - `predict`: a DataFrame, or the path of a table, with new rows to predict and score.

    Returns
    -------
    Analysis
        The tables, the fits and the selection. Its `repr` is a summary of the findings. A failed
        check raises no error: it is named in the summary and in each table's column `warning`.

    Raises
    ------
    InputError
        If `frame` is not a DataFrame, `workers` is not a positive integer, a key or its value is
        invalid, a model's `data` is a URL, or `formula` cannot be applied to `frame`.

    See Also
    --------
    select : Select terms of a model that Bambi has already fitted.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import r2flow
    >>> rng = np.random.default_rng(1)
    >>> frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=["dose", "age", "weight"])
    >>> frame["y"] = 2 * frame["dose"] + rng.normal(size=60)
    >>> analysis = r2flow.analyse(frame, "y ~ .", models=["wide_normal"])
    >>> analysis.r2.set_index("statistic").loc[["bayes", "loo"], "mean"].round(1).to_dict()
    {'bayes': 0.8, 'loo': 0.8}
    >>> analysis.selection.terms
    ['dose']
    """
    if not isinstance(frame, pd.DataFrame) or "data" in keys:
        raise InputError("The first argument of analyse is the data, as a pandas DataFrame.")
    worker_count = _resolve_worker_count(workers)
    new_rows = keys.pop("predict", None)
    results = _create_study_results(name, formula, seed, keys)

    with lock_and_report_progress(name):
        results.prepared_data = prepare_study_data(results, {DATAFRAME_SOURCE: frame})
        results.fits = _fit_models(results, worker_count)
        if "kulprit" in results.study.selection_methods:
            results.tables.update(_run_kulprit_stage(results))
        selection = _evaluate_and_select(results, worker_count)
        if new_rows is not None:
            results.tables.update(predict_new_rows(results, new_rows))
        results.tables.update(score_predictions(results))
    return Analysis(results, selection, worker_count)


def _resolve_worker_count(workers: object) -> int:
    """Validate the argument `workers`, and replace None by the default."""
    if workers is None:
        return get_worker_count()
    if isinstance(workers, bool) or not isinstance(workers, Integral) or int(workers) < 1:
        raise InputError(f"`workers` is {workers!r}; it must be a positive integer or None.")
    return int(workers)


def _create_study_results(
    name: str, formula: str | Sequence[str], seed: int, keys: Mapping[str, Any]
) -> StudyResults:
    """Validate the arguments of `analyse` as a config of one study, and return empty results."""
    study_keys = {**keys, "name": name, "data": DATAFRAME_SOURCE, "formula": formula}
    config = validate_config({"seed": seed, "studies": [study_keys]})
    study = config.studies[0]
    sources = [source for options in study.distinct_data_options for source in options.data or ()]
    if any(isinstance(source, DownloadSource) for source in sources):
        raise InputError("analyse downloads nothing. Use the pipeline for a `url`.")
    return StudyResults(study, config.seed)


@dataclass(frozen=True, kw_only=True)
class _FitPayload:
    """The fields of a `FitResult` that a worker process sends to its parent.

    The design is omitted: it is large, and the parent already has it.
    """

    draws: Draws
    sample_stats: dict[str, Array]
    prior_draws: dict[str, Array]
    loo: dict[str, Array]
    refits: list[Refit]
    metadata: FitMetadata
    cluster_validation: CrossValidation | None

    @classmethod
    def from_fit(cls, fit: FitResult) -> Self:
        """Take every field of `fit` except its design."""
        return cls(
            draws=fit.draws,
            sample_stats=fit.sample_stats,
            prior_draws=fit.prior_draws,
            loo=fit.loo,
            refits=fit.refits,
            metadata=fit.metadata,
            cluster_validation=fit.cluster_validation,
        )

    def to_fit(self, design: Design) -> FitResult:
        """Rebuild the fit with the parent's `design`."""
        return FitResult(
            design=design,
            draws=self.draws,
            sample_stats=self.sample_stats,
            prior_draws=self.prior_draws,
            loo=self.loo,
            refits=self.refits,
            metadata=self.metadata,
            cluster_validation=self.cluster_validation,
        )


def _fit_models(results: StudyResults, worker_count: int) -> dict[str, FitResult]:
    """Fit each model of `results` on `worker_count` cores; return the fits in the config's order.

    Models run concurrently if there is one for each core. Those whose priors have random scales
    are the slowest, so they start first.
    """
    models = sorted(results.priors, key=lambda model: not results.priors[model].has_random_scales)
    concurrent_model_count = worker_count if len(models) >= worker_count else 1
    workers_per_model = max(
        worker_count // concurrent_model_count, min(worker_count, MIN_WORKERS_PER_MODEL)
    )
    load_compiler()  # once here, instead of in each forked worker

    def run_fit(model: str) -> _FitPayload:
        """Log the start of `model`, and fit it."""
        logger.info("fitting %s, model %d of %d", model, models.index(model) + 1, len(models))
        return _FitPayload.from_fit(fit_study_model(results, model, workers_per_model))

    tasks = [partial(run_fit, model) for model in models]
    payloads = dict(zip(models, run_in_processes(tasks, concurrent_model_count), strict=True))
    return {model: payloads[model].to_fit(results.get_design(model)) for model in results.priors}


def _run_kulprit_stage(results: StudyResults) -> dict[str, pd.DataFrame]:
    """Import kulprit, which is slow to load, and return the tables of its search for `results`."""
    from r2flow.stages.kulprit import search_with_kulprit

    logger.info("kulprit's search, which takes minutes")
    with lock_process_state():  # entered again, to limit the thread pools that the import loaded
        return search_with_kulprit(results)


def _evaluate_and_select(results: StudyResults, worker_count: int) -> Selection | None:
    """Run the evaluation and the selection concurrently, and add their outputs to `results`.

    Return the selection, or None if the study has turned it off.
    """
    if not results.study.selection_methods:
        results.tables.update(evaluate_models(results))
        return None
    tasks: list[Callable[[], Any]] = [
        partial(evaluate_models, results),
        partial(select_study_terms, results, worker_count),
    ]
    selection: StudySelection
    evaluation_tables, selection = run_in_processes(tasks, worker_count)
    results.tables.update(evaluation_tables)
    results.tables.update(selection.tables)
    results.projections = selection.projections
    return Selection.from_result(selection.result)
