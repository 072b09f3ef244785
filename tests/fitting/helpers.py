"""Exact left-out log densities of Gaussian models, as references for PSIS and refits."""

import numpy as np
from scipy import special, stats

from tests.support import compute_raw_matrix

NORMAL_PRIOR = {
    "kind": "normal",
    "sd": 2,
    "centre": False,
    "intercept": {"mean": 0, "sd": 2},
    "sigma": {"scale": 3},
}


def compute_exact_elpd(design, prior_mean, prior_covariance, sigma_log_prior, held_out_sets):
    """Return each row's log density given the rows outside its set in `held_out_sets`.

    It is a ratio of marginal likelihoods, in which σ is integrated out on a grid under the function
    `sigma_log_prior`. The coefficients have a normal prior in the data's units.
    """
    x = compute_raw_matrix(design)
    sigmas = np.geomspace(1e-3, 1e3, 6000)

    def compute_log_marginal_likelihood(rows):
        eigenvalues, eigenvectors = np.linalg.eigh(x[rows] @ prior_covariance @ x[rows].T)
        rotated_residuals = eigenvectors.T @ (design.response.values[rows] - x[rows] @ prior_mean)
        sds = np.sqrt(sigmas[:, None] ** 2 + eigenvalues.clip(0))
        log_likelihood = stats.norm.logpdf(rotated_residuals, 0, sds).sum(axis=1)
        return special.logsumexp(log_likelihood + sigma_log_prior(sigmas) + np.log(sigmas))

    elpd = np.empty(design.row_count)
    for held_out_rows in held_out_sets:
        training_rows = np.delete(np.arange(design.row_count), held_out_rows)
        log_training_marginal = compute_log_marginal_likelihood(training_rows)
        for row in held_out_rows:
            log_joint_marginal = compute_log_marginal_likelihood(np.append(training_rows, row))
            elpd[row] = log_joint_marginal - log_training_marginal
    return elpd


def compute_normal_prior_elpd(design, held_out_sets):
    """Return `compute_exact_elpd` of `design` and `held_out_sets` under `NORMAL_PRIOR`."""
    column_count = design.predictor.slope_count + 1
    return compute_exact_elpd(
        design,
        prior_mean=np.zeros(column_count),
        prior_covariance=4 * np.eye(column_count),
        sigma_log_prior=stats.halfnorm(0, 3).logpdf,
        held_out_sets=held_out_sets,
    )
