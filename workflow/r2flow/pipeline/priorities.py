"""The priorities by which Snakemake's scheduler orders the jobs that are ready."""

from collections.abc import Iterable

from r2flow.config.schema import ModelDataOptions, StudyOptions
from r2flow.families import get_family

# kulprit's search takes longest by far, so it and the fit that it needs start first. A job waits
# while another compiles its graph, so the other cores first get the jobs that compile nothing.
KULPRIT = 30
FETCH = 20
FIRST_KULPRIT_REFERENCE_FIT = 5
NO_COMPILATION = 4
NORMAL_PRIOR_FIT = 3
LATER_KULPRIT_REFERENCE_FIT = 2
SHRINKAGE_PRIOR_FIT = 1


def choose_fit_priority(
    study: StudyOptions, model_name: str, all_studies: Iterable[StudyOptions]
) -> int:
    """Return the priority of the fit of `model_name` in `study`, one of `all_studies`."""
    if model_name == study.reference_model and "kulprit" in study.selection_methods:
        first_study = next(other for other in all_studies if "kulprit" in other.selection_methods)
        if study.name == first_study.name:
            return FIRST_KULPRIT_REFERENCE_FIT
        return LATER_KULPRIT_REFERENCE_FIT
    if study.get_model(model_name).prior.has_random_scales:
        return SHRINKAGE_PRIOR_FIT
    if _can_use_exact_sampler(study.get_data_options(model_name)):
        return NO_COMPILATION
    return NORMAL_PRIOR_FIT


def _can_use_exact_sampler(options: ModelDataOptions) -> bool:
    """Return whether the family in `options` has an exact sampler, or is yet to be inferred."""
    if options.family is None:
        return True
    return get_family(options.family).has_normal_errors
