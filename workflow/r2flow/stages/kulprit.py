"""The stage that runs kulprit's search. Importing this module imports kulprit."""

import pandas as pd

from r2flow.integrations.kulprit_search import run_kulprit_search
from r2flow.study.results import StudyResults


def search_with_kulprit(results: StudyResults) -> dict[str, pd.DataFrame]:
    """Run kulprit's search on the reference model of `results`.

    Return the tables "kulprit/selection", with the performance of each size, and
    "kulprit/projected", with the coefficients of the model that kulprit selects.
    """
    options = results.study.selection
    assert options
    fit = results.fits[results.reference_model]
    performance, coefficients = run_kulprit_search(
        fit, options.effective_kulprit_max_terms, results.create_rng("kulprit")
    )
    return {"kulprit/selection": performance, "kulprit/projected": coefficients}
