"""Simulation of tables with known true coefficients."""

from string import ascii_lowercase

import numpy as np
import pandas as pd

from r2flow.config.schema import SimulationOptions
from r2flow.families import Family, get_family
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError
from r2flow.utils.limits import check_size

GAUSSIAN = get_family("gaussian")


def simulate_table(
    options: SimulationOptions, family: Family = GAUSSIAN, **auxiliary_parameters: Array
) -> pd.DataFrame:
    """Simulate equicorrelated standard normal predictors x1, x2, … and a response y.

    Parameters
    ----------
    options
        The shape, the correlation, the coefficients and the seed. If `options.levels` is positive,
        the last predictor is binned at its quantiles into the categorical column `group`.
    family
        The family from which y is drawn. The linear predictor has no intercept.
    **auxiliary_parameters
        Further parameters of `family`, by name. `sigma` defaults to `options.sigma`.

    Returns
    -------
    pandas.DataFrame
        The table, of shape (options.rows, options.predictors + 1).
    """
    check_size(options.rows, options.predictors, "The simulated table")
    rng = np.random.default_rng(options.seed)
    x = rng.standard_normal((options.rows, options.predictors))
    x *= np.sqrt(1 - options.correlation)
    x += np.sqrt(options.correlation) * rng.standard_normal((options.rows, 1))  # a common factor
    table = pd.DataFrame(x, columns=[f"x{index + 1}" for index in range(options.predictors)])
    if options.levels:
        level_names = list(ascii_lowercase[: options.levels])
        last_predictor = table.pop(table.columns[-1])
        bins = pd.qcut(last_predictor, options.levels, labels=level_names)
        table["group"] = bins.cat.as_unordered()
    eta = np.zeros(options.rows)
    for name, coefficient in options.effects.items():
        if name not in table or name == "group":
            raise InputError(f"The simulation has no numeric predictor '{name}'.")
        eta += coefficient * table[name].to_numpy()
    parameters = {"sigma": np.array(options.sigma), **auxiliary_parameters}
    return table.assign(y=family.simulate_response(rng, eta, parameters))
