"""Reference implementations that delete the held-out rows and use a general-purpose optimizer."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from r2flow.cross_validation.folds import iter_folds
from r2flow.model.design import Design

COUNT_GRID = np.arange(150.0)  # the support over which a count's divergence is summed
SINH_GRID = np.linspace(-7, 7, 100)  # sinh of these nodes covers the heavy tails of a t


class Projection(NamedTuple):
    """The minimal divergence, the linear predictor of all rows, and the family's parameters."""

    loss: float
    eta: np.ndarray
    parameters: dict[str, float]


def project_by_brute_force(design: Design, terms, is_training, weights, draws):
    """Project the mean of `draws` under `weights` onto `terms`, on the rows where `is_training`."""
    family = design.family
    columns = design.predictor.get_term_columns(terms)
    matrix = design.predictor.matrix[:, columns]
    offset = design.predictor.offset
    coefficients = weights @ draws.coefficients
    eta = design.predictor.matrix @ coefficients + offset
    log_parameters = np.array(
        [weights @ np.log(draws.parameters[name]) for name in family.parameter_names]
    )
    if family.name == "gaussian":
        residuals = eta - offset - matrix @ coefficients[columns]
        change = np.linalg.lstsq(matrix[is_training], residuals[is_training], rcond=1e-9)[0]
        residuals -= matrix @ change
        loss = np.mean(residuals[is_training] ** 2)
        sigma = np.sqrt(np.exp(2 * log_parameters[0]) + loss)
        return Projection(loss, eta - residuals, {"sigma": sigma})

    if family.parameter_names:
        compute_loss = build_joint_loss(design, is_training, eta, log_parameters)
    else:
        means = family.compute_mean(design.predictor.compute_eta(slice(None), draws)) @ weights
        compute_loss = build_glm_loss(design, is_training, means)
    column_count = len(columns)
    result = optimize.minimize(
        lambda point: compute_loss(matrix @ point[:column_count] + offset, point[column_count:]),
        np.append(coefficients[columns], log_parameters),
    )
    parameters = dict(zip(family.parameter_names, np.exp(result.x[column_count:]), strict=True))
    return Projection(result.fun, matrix @ result.x[:column_count] + offset, parameters)


def build_glm_loss(design: Design, is_training, means):
    """Return the cross-entropy from `means` on the training rows, as a function of η."""
    trials = np.ones(design.row_count) if design.response.trials is None else design.response.trials

    def compute_loss(eta, _log_parameters):
        return (trials * design.family.compute_cross_entropy(means, eta))[is_training].sum()

    return compute_loss


def build_joint_loss(design: Design, is_training, reference_eta, reference_log_parameters):
    """Return the cross-entropy from the reference on a grid, in η and the log parameters."""
    family = design.family

    def compute_log_density(y, eta, log_parameters):
        parameters = dict(zip(family.parameter_names, np.exp(log_parameters), strict=True))
        return family.compute_log_density(y, eta[is_training, None], parameters)

    if family.is_discrete:
        y = np.array(family.level_scores if family.levels else COUNT_GRID)[None]
        masses = np.exp(compute_log_density(y, reference_eta, reference_log_parameters))
    else:
        y = reference_eta[is_training, None] + np.sinh(SINH_GRID)
        log_density = compute_log_density(y, reference_eta, reference_log_parameters)
        masses = special.softmax(log_density + np.log(np.cosh(SINH_GRID)), axis=1)

    def compute_loss(eta, log_parameters):
        return -np.sum(masses * compute_log_density(y, eta, log_parameters))

    return compute_loss


def search_by_brute_force(design: Design, is_training, weights, draws, forced_terms, size):
    """Return the path of `size` terms for the mean of `draws` under `weights`."""
    path = list(forced_terms)
    while len(path) < size:
        losses = {
            index: project_by_brute_force(design, [*path, index], is_training, weights, draws).loss
            for index, term in enumerate(design.predictor.terms)
            if index not in path and set(term.lower_order_terms) <= set(path)
        }
        path.append(min(losses, key=losses.get))
    return path


def score_by_brute_force(design: Design, terms, is_training, weights, draws):
    """Return the elpd of each held-out row, with every one of `draws` projected onto `terms`."""
    rows = np.flatnonzero(~is_training)
    log_densities = []
    for draw_indicator in np.eye(len(draws)):
        projection = project_by_brute_force(design, terms, is_training, draw_indicator, draws)
        parameters = design.add_trials(projection.parameters, rows)
        log_densities.append(
            design.family.compute_log_density(
                design.response.values[rows], projection.eta[rows], parameters
            )
        )
    return np.log(weights @ np.exp(log_densities))


def validate_by_brute_force(design: Design, draws, refits, set_codes, forced_terms, size):
    """Return the folds' paths, `(row_count, size)`, and each row's elpd at the end of its path.

    `set_codes` gives the held-out set of each row.
    """
    paths = np.empty((design.row_count, size), int)
    elpd = np.empty(design.row_count)
    for fold in iter_folds(design, draws, refits):
        for code in np.unique(set_codes[fold.rows]):
            is_training = set_codes != code
            weights = fold.weights[set_codes[fold.rows] == code][0]
            path = search_by_brute_force(
                design, is_training, weights, fold.draws, forced_terms, size
            )
            paths[~is_training] = path
            elpd[~is_training] = score_by_brute_force(
                design, path, is_training, weights, fold.draws
            )
    return paths, elpd
