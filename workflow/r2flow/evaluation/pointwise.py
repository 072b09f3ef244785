"""The ArviZ groups with one value for each draw and row, which a stored fit omits to stay small."""

import numpy as np
import xarray as xr

from r2flow.fitting.result import SAMPLE_DIMS, FitResult
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError

MAX_POINTWISE_CELL_COUNT = 200_000_000  # draws × rows, or 1.6 GB for each variable in float64


def build_pointwise_groups(fit: FitResult, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    """Build the pointwise variables of `fit`, with the dimensions `(chain, draw, row)`.

    Returns
    -------
    dict of Dataset
        By DataTree group: the expected outcome `mu` in `posterior`, the log density `y` in
        `log_likelihood`, and outcomes `y` that are simulated with `rng` in `posterior_predictive`.

    Raises
    ------
    InputError
        If a variable would have more than `MAX_POINTWISE_CELL_COUNT` values.
    """
    design = fit.design
    family = design.family
    draw_count = len(fit.draws)
    if design.row_count * draw_count > MAX_POINTWISE_CELL_COUNT:
        raise InputError(
            f"{draw_count:,} draws × {design.row_count:,} rows is more than "
            f"{MAX_POINTWISE_CELL_COUNT:,} values. "
            "The fit's `loo` group has each row's elpd, prediction and Pareto k."
        )

    predictive = design.build_predictive(slice(None), fit.draws)
    parameters = predictive.parameters
    simulated = family.simulate_response(rng, predictive.eta + predictive.eta_shift, parameters)
    simulated = family.to_observed_values(simulated, parameters)
    if family.is_discrete:
        simulated = simulated.astype(int)
    return {
        "posterior": _build_dataset("mu", predictive.compute_mean(), fit.chain_count),
        "log_likelihood": _build_dataset(
            "y", predictive.compute_log_density(design.response.values[:, None]), fit.chain_count
        ),
        "posterior_predictive": _build_dataset("y", simulated, fit.chain_count),
    }


def add_pointwise_groups(fit: FitResult, tree: xr.DataTree, seed: int = 0) -> xr.DataTree:
    """Merge the pointwise groups of `fit` into `tree` in place, and return `tree`.

    `seed` determines the simulated outcomes.
    """
    for name, dataset in build_pointwise_groups(fit, np.random.default_rng(seed)).items():
        tree[name] = tree[name].to_dataset().merge(dataset) if name in tree else dataset
    return tree


def _build_dataset(name: str, values: Array, chain_count: int) -> xr.Dataset:
    """Build a dataset of the variable `name` from `values` of shape `(row_count, draw_count)`."""
    values_by_chain = np.ascontiguousarray(values.T).reshape(chain_count, -1, len(values))
    sample_shape = values_by_chain.shape[:-1]
    coords = {dim: np.arange(size) for dim, size in zip(SAMPLE_DIMS, sample_shape, strict=True)}
    return xr.Dataset({name: ((*SAMPLE_DIMS, "row"), values_by_chain)}, coords)
