"""The stage that reads a study's tables and builds its designs."""

from collections.abc import Mapping

import pandas as pd

from r2flow.integrations.kulprit_limits import check_kulprit_limits
from r2flow.preprocessing.prepare import prepare_data
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.study.results import StudyResults


def prepare_study_data(
    results: StudyResults, frames: Mapping[str, pd.DataFrame] | None = None
) -> dict[int, PreparedData]:
    """Prepare each distinct design of the study in `results`, and return them by design index.

    `frames` holds in-memory tables, by the value of the key `data` that stands for each. If the
    study uses kulprit, a reference design that kulprit cannot handle is rejected before any fit.
    """
    study = results.study
    seed = results.derive_seed("impute")
    prepared_data = prepare_data(
        study.distinct_data_options, study.read_options, frames, study.gaussian_family_reason, seed
    )
    if "kulprit" in study.selection_methods:
        reference_index = study.get_design_index(study.reference_model)
        check_kulprit_limits(prepared_data[reference_index].design)
    return dict(enumerate(prepared_data))
