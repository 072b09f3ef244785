"""The convergence diagnostics of a run: divergences, R-hat and the bulk effective sample size.

R-hat and the ESS are the rank-normalized ones of Vehtari, Gelman, Simpson, Carpenter and Bürkner
(2021).
"""

import numpy as np
from arviz_stats.base import array_stats
from scipy import special, stats

from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.row_parameters import get_slopes_name
from r2flow.records.convergence import Convergence
from r2flow.utils.arrays import Array

MIN_CHAIN_COUNT = 2  # R-hat compares chains, so a single one is split in half
BLOM_OFFSET = 3 / 8  # of the fractional ranks, as in ArviZ


def compute_convergence(
    design: Design, draws: Draws, diverging: Array, monitored_values: Array | None = None
) -> Convergence:
    """Count the divergences, and find the worst R-hat and bulk ESS of the monitored quantities.

    Each imputation has a different posterior, so chains of different imputations are not compared:
    their values of R-hat are averaged, and their effective sample sizes are summed.

    Parameters
    ----------
    design, draws
        The design and its posterior draws, concatenated in chain order.
    diverging
        Whether each draw diverged, of shape `(chain_count, chain_length)`.
    monitored_values
        The quantities to monitor, of shape `(quantity_count, draw_count)`. The default is the
        coefficients in the data's units and the family's parameters. The sds and correlations of
        group effects are always monitored too.
    """
    predictor = design.predictor
    values = _stack_parameters(design, draws) if monitored_values is None else monitored_values
    if predictor.groups:
        user_scales = predictor.groups.compute_user_scales(draws).values()
        group_scales = np.hstack([scale_draws for _, scale_draws in user_scales]).T
        # A correlation that the prior fixes at zero has no diagnostics.
        values = np.vstack([values, group_scales[group_scales.any(axis=1)]])
    imputation_count = predictor.missing_values.imputation_count if predictor.missing_values else 1
    chain_count = max(len(diverging) // imputation_count, MIN_CHAIN_COUNT)
    values = np.ascontiguousarray(values).reshape(len(values), imputation_count, chain_count, -1)

    bulk_scores = _normalize_ranks(values)
    folded_scores = _normalize_ranks(np.abs(values - np.median(values, (2, 3), keepdims=True)))
    r_hat = np.maximum(
        array_stats.rhat(bulk_scores, method="split"),
        array_stats.rhat(folded_scores, method="split"),
    )
    # Sampling noise inflates the R-hat of an imputation's short chain. The excess over 1 is scaled
    # to that of a single run with all the draws.
    r_hat = 1 + (r_hat - 1).mean(axis=1) * min(2 / imputation_count, 1)
    ess = array_stats.ess(bulk_scores, method="mean").sum(axis=1)
    return Convergence(
        divergences=int(diverging.sum()),
        max_r_hat=float(r_hat.max()),
        min_ess_bulk=float(ess.min()),
    )


def _stack_parameters(design: Design, draws: Draws) -> Array:
    """Stack the coefficients in the units of `design` and the family's parameters of `draws`.

    The result has shape `(quantity_count, draw_count)`.
    """
    family_parameters = [draws.parameters[name] for name in design.family.parameter_names]
    auxiliary_slopes = [
        draws.parameters[get_slopes_name(name)].T for name in design.auxiliary_predictors
    ]
    coefficients = design.predictor.scaling.to_data_units(draws.coefficients)
    return np.vstack([coefficients.T, *family_parameters, *auxiliary_slopes])


def _normalize_ranks(values: Array) -> Array:
    """Replace `values` by the normal quantiles of their ranks, as ArviZ does for one variable.

    The shape is `(quantity_count, imputation_count, chain_count, chain_length)`, and the ranks are
    taken over the last two axes together.
    """
    ranks = stats.rankdata(values.reshape(*values.shape[:2], -1), axis=2)
    denominator = ranks.shape[2] + 1 - 2 * BLOM_OFFSET
    return special.ndtri((ranks - BLOM_OFFSET) / denominator).reshape(values.shape)
