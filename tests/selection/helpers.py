"""Test data that several selection and integration tests share."""

import numpy as np
import xarray as xr

# A formula with an interaction, a categorical term and an offset.
MIXED_FORMULA = "y ~ x1 * x2 + x3 + group + offset(x4 / 3)"


def build_posterior(**variables):
    """Return a one-chain `DataTree` of `variables`, each `(draw_count,)` or `(draw_count, k)`."""
    data_variables = {}
    for name, values in variables.items():
        chain_values = np.asarray(values)[None]
        dimensions = ("chain", "draw", f"{name}_dim")[: chain_values.ndim]
        data_variables[name] = (dimensions, chain_values)
    return xr.DataTree.from_dict({"posterior": xr.Dataset(data_variables)})
