"""The lookup of R² statistics, and the labels and thresholds that several findings share."""

import pandas as pd

from r2flow.records.methods import ValidationScheme
from r2flow.study.results import StudyResults

MAX_NEGLIGIBLE_R2_DIFFERENCE = 0.05
MAX_NEGLIGIBLE_ELPD_DIFFERENCE = 4  # the usual rule of thumb, which the report states
# The value of each scheme is also the name of its statistic in r2.csv.
LOO_R2_LABELS = {
    ValidationScheme.ROWS: "LOO-R²",
    ValidationScheme.CLUSTERS: "LOO-R² for new groups",
}


def get_r2_rows(results: StudyResults, statistic: str) -> pd.DataFrame:
    """Return the rows of r2.csv in `results` for `statistic`, indexed by model."""
    table = results.tables["r2"]
    return table[table["statistic"] == statistic].set_index("model")
