"""Helpers for the tests that compare samplers."""

import numpy as np


def stack_draws(draws, chain_count):
    """Return the coefficients and log parameters, as `(chain_count, chain_length, quantity_count)`.

    The parameters are on the log scale because their posteriors have heavy tails.
    """
    values = np.column_stack([draws.coefficients, *map(np.log, draws.parameters.values())])
    return values.reshape(chain_count, -1, values.shape[1])
