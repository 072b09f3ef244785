"""The performance of the submodels by size, and the rules that suggest a size from it."""

import numpy as np
import pandas as pd

from r2flow.cross_validation.scores import compute_loo_r2, sum_with_standard_error
from r2flow.model.design import Design
from r2flow.selection.search import Validation
from r2flow.utils.arrays import Array

# The elpd of the submodel with all terms differs from the reference's by no more than this.
ELPD_ROUNDING_TOLERANCE = 1e-4
ELPD_MC_TOLERANCE = 0.3  # the allowance for the Monte Carlo error of a smoothed elpd
MIN_ELPD_GAIN = 4  # a smaller difference in elpd is small (Sivula et al. 2025)


def tabulate_performance(
    design: Design, validation: Validation, path_names: list[str], forced_count: int
) -> pd.DataFrame:
    """Return the cross-validated elpd and R² of each size, with the columns of selection.csv.

    Parameters
    ----------
    design
        The design of the reference.
    validation
        The held-out predictions. Its optimism is subtracted from the elpd, and its `search_sd` is
        added to the elpd's standard errors in quadrature.
    path_names
        The names of the terms in their order of entry.
    forced_count
        The number of forced terms, which is the smallest size.
    """
    cluster_codes = design.splitter.held_out_cluster_codes
    response = design.response
    reference_r2, reference_influence = compute_loo_r2(
        response.values, validation.mean[-1], response.trials
    )
    records = []
    for index, size in enumerate(range(forced_count, len(path_names) + 1)):
        pointwise_elpd = validation.elpd[index]
        pointwise_difference = pointwise_elpd - validation.elpd[-1]
        elpd, elpd_se = sum_with_standard_error(pointwise_elpd, cluster_codes)
        difference, difference_se = sum_with_standard_error(pointwise_difference, cluster_codes)
        r2, influence = compute_loo_r2(response.values, validation.mean[index], response.trials)
        _, r2_se = sum_with_standard_error(influence, cluster_codes)
        _, r2_diff_se = sum_with_standard_error(influence - reference_influence, cluster_codes)
        records.append(
            {
                "method": "validated",
                "size": size,
                "term": path_names[size - 1] if size else "",
                "elpd": elpd - validation.optimism[index],
                "se": np.hypot(elpd_se, validation.search_sd[index]),
                "elpd_diff": difference - validation.optimism[index],
                "diff_se": np.hypot(difference_se, validation.search_sd[index]),
                "r2": r2,
                "r2_se": r2_se,
                "r2_diff": r2 - reference_r2,
                "r2_diff_se": r2_diff_se,
            }
        )
    table = pd.DataFrame(records)
    return table.assign(retained=compute_retained_gain(table["elpd_diff"].to_numpy()))


def compute_retained_gain(elpd_diff: Array) -> Array:
    """Return the fraction of the reference's gain over the smallest size that each size retains.

    `elpd_diff` is each size's elpd minus the reference's. The result is NaN if there is no gain.
    """
    if elpd_diff[0] < -ELPD_ROUNDING_TOLERANCE:
        return 1 - elpd_diff / elpd_diff[0]
    return np.full(len(elpd_diff), np.nan)


def compute_elpd_margins(table: pd.DataFrame, accepts_small_loss: bool) -> Array:
    """Return by how much the elpd of each size in `table` exceeds the smallest sufficient elpd.

    That threshold is one standard error below the elpd of the reference.

    If `accepts_small_loss`, a loss below both `MIN_ELPD_GAIN` and two standard errors also suffices
    in two cases. The first is the smallest size, since on pure noise one reference in six beats it
    by a standard error. The second is every size, if none suffices otherwise: the standard error
    shrinks with the loss, so many small effects can keep every size just outside it.
    """
    difference = table["elpd_diff"].to_numpy(dtype=float)
    standard_error = table["diff_se"].to_numpy(dtype=float)
    margins = difference + standard_error
    if not accepts_small_loss:
        return margins
    small_loss_margins = difference + np.minimum(MIN_ELPD_GAIN, 2 * standard_error)
    lenient_margins = np.maximum(margins, small_loss_margins)
    if not (margins >= -ELPD_ROUNDING_TOLERANCE).any():
        return lenient_margins
    margins[0] = lenient_margins[0]
    return margins


def is_size_uncertain(table: pd.DataFrame) -> bool:
    """Return whether Monte Carlo error could move the size that `table` suggests by two or more."""
    margins = compute_elpd_margins(table, accepts_small_loss=True)
    smallest_index = _find_selected_index(margins >= -ELPD_MC_TOLERANCE)
    largest_index = _find_selected_index(margins >= ELPD_MC_TOLERANCE)
    return largest_index - smallest_index > 1


def _find_selected_index(is_sufficient: Array) -> int:
    """Return the index of the first size that `is_sufficient`, or else that of the last size."""
    return int(is_sufficient.argmax()) if is_sufficient.any() else len(is_sufficient) - 1


def suggest_size(
    table: pd.DataFrame, retain: float | None, size: int | None, accepts_small_loss: bool
) -> pd.DataFrame:
    """Return `table` with the Boolean columns `sufficient` and `selected`.

    A size is sufficient if it is at least `size`. Without `size`, it must keep the fraction
    `retain` of the reference's gain. Without either, its `compute_elpd_margins` under
    `accepts_small_loss` must not be negative. The first sufficient size is selected, or else the
    largest.
    """
    if size is not None:
        is_sufficient = table["size"].to_numpy() >= size
    elif retain is not None:
        # If the reference gains nothing, `retained` is NaN, and every size is sufficient.
        retains_too_little = table["retained"].to_numpy() < retain
        matches_reference = table["elpd_diff"].to_numpy() >= -ELPD_ROUNDING_TOLERANCE
        is_sufficient = ~retains_too_little | matches_reference
    else:
        is_sufficient = compute_elpd_margins(table, accepts_small_loss) >= -ELPD_ROUNDING_TOLERANCE
    is_selected = np.arange(len(table)) == _find_selected_index(is_sufficient)
    return table.assign(sufficient=is_sufficient, selected=is_selected)
