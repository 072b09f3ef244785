"""The rows of `PreparedData.sample` that effects are averaged over, and their weights."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.model.design import Design
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.utils.arrays import Array


class RowSubsample(NamedTuple):
    """Weighted rows that represent `PreparedData.sample`.

    Attributes
    ----------
    positions : Array of shape (row_count,)
        The rows' integer positions in the sample, which are not its index labels.
    weights : Array of shape (row_count,)
        The rows' frequency weights.
    """

    positions: Array
    weights: Array


def get_trials(design: Design, sample: pd.DataFrame) -> Array:
    """Return the trials of each row of `sample`, or ones if `design` has no trials.

    The index of `sample` holds row indices of `design`.
    """
    return (
        np.ones(len(sample))
        if design.response.trials is None
        else design.response.trials[sample.index]
    )


def subsample_rows(prepared: PreparedData, stride: int) -> RowSubsample:
    """Select about one row in `stride` from the sample of `prepared`.

    The selection is systematic sampling in proportion to the trials, and a row's weight is the
    number of times that it is selected. A `stride` of 1 keeps every row, weighted by its trials.
    """
    trials = get_trials(prepared.design, prepared.sample)
    if stride == 1:
        return RowSubsample(np.arange(len(trials)), trials)
    selected_trials = np.arange(0, len(trials), stride) * trials.mean()
    selected_positions = np.searchsorted(np.cumsum(trials), selected_trials, side="right")
    positions, selection_counts = np.unique(selected_positions, return_counts=True)
    return RowSubsample(positions, selection_counts)
