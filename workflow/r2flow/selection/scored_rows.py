"""The rows on which the smoothing compares paths, and their scores along a path."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from r2flow.cross_validation.folds import Fold
from r2flow.families import Family
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.predictive_distribution import PredictiveDistribution
from r2flow.numerics.psis import compute_log_sum_exp
from r2flow.selection.deleted_rows import DeletedRows
from r2flow.selection.held_out import HeldOutSets
from r2flow.selection.quadratic_search import QuadraticSearch
from r2flow.utils.arrays import Array, Parameters
from r2flow.utils.batches import BATCH_CELL_COUNT

# The number of nodes that integrate over a missing value or the effect of a new group.
QUADRATURE_NODE_COUNT = 8


class HeldOutMeans:
    """Collects, fold by fold, the posterior mean that leaves out each of some rows.

    Attributes
    ----------
    rows : (scored_row_count,)
        The indices of those rows.
    """

    def __init__(self, design: Design, rows: Array, center: Draws) -> None:
        """Prepare to collect the means for `rows` of `design`.

        `center` is the posterior mean on all rows, as one draw with the parameters to collect.
        """
        self.design = design
        self.rows = rows
        self.center = center
        self._position_by_row = np.full(design.row_count, -1)
        self._position_by_row[rows] = np.arange(len(rows))
        self._fold_positions: list[Array] = []
        self._fold_means: list[Draws] = []
        self._group_eta = np.zeros(design.row_count)

    def add_fold(self, fold: Fold) -> None:
        """Record the importance-weighted means for the rows of `fold`."""
        positions = self._position_by_row[fold.rows]
        is_scored = positions >= 0
        draws = fold.draws.select_parameters(self.center.parameters)
        means = draws.compute_weighted_means(fold.weights[is_scored])
        is_refit = np.isnan(fold.pareto_parameters).all()
        if not is_refit:
            # Thinned draws have a different mean, which must not count as the row's influence.
            means.coefficients[:] += self.center.coefficients - draws.coefficients.mean(axis=0)
        self._fold_positions.append(positions[is_scored])
        self._fold_means.append(means)
        if self.design.known_groups:
            group_eta = self.design.known_groups.compute_eta(fold.rows, fold.draws)
            self._group_eta[fold.rows] = np.vecdot(fold.weights, group_eta)

    def collect_means(self) -> Draws:
        """Return the recorded means, as one draw for each of `rows`, in that order."""
        order = np.argsort(np.concatenate(self._fold_positions))
        return Draws.from_parts(self._fold_means)[order]

    @property
    def group_eta(self) -> Array:
        """The mean contribution of the known groups' effects to the η of each of `rows`."""
        return self._group_eta[self.rows]


class ScoredRows:
    """Rows that are predicted by least-squares projections of their held-out posterior means.

    Attributes
    ----------
    rows : (scored_row_count,)
        The row indices.
    means
        The posterior mean without each row's held-out set, as one draw for each row.
    set_indices, set_sizes : (scored_row_count,)
        The index of each row's held-out set, and the number of rows in it.
    deleted_rows
        The downdate of the Gram matrix for each set.
    eta : (scored_row_count,)
        The reference's linear predictor under `means`.
    predictors : (scored_row_count, column_count)
        The derivative of a submodel's linear predictor with respect to each coefficient.
    eta_variance : (scored_row_count, size + 1)
        The variance of η that is due to missing values and to the effects of new groups, for each
        submodel along the full-data path. None if there is neither.
    """

    def __init__(
        self,
        search: QuadraticSearch,
        partition: HeldOutSets,
        held_out_means: HeldOutMeans,
        path: Sequence[int],
    ) -> None:
        """Describe the rows of `held_out_means`, which must have recorded all folds.

        `search` supplies the projections, `partition` the held-out sets, and the full-data `path`
        the submodels for `eta_variance`.
        """
        projector = search.projector
        design = projector.design
        rows = held_out_means.rows
        self.search = search
        self.rows = rows
        self.means = held_out_means.collect_means()
        self.set_indices = partition.codes[rows]
        self.set_sizes = partition.sizes[self.set_indices]
        self.deleted_rows: DeletedRows = projector.get_deleted_rows(partition)

        predictors = design.predictor.matrix[rows]
        variance = None
        if design.predictor.missing_values:
            predictors, variance = design.predictor.missing_values.fill_with_conditional_means(
                predictors, rows, slice(None), projector.draws.coefficients
            )
        if variance is not None:
            variance = variance.repeat(len(path) + 1, axis=1)
        new_level_variance = self._compute_new_level_variance(path)
        if new_level_variance is not None:
            if variance is None:
                variance = np.zeros((len(rows), 1))
            variance = new_level_variance + variance
        self.eta_variance = variance

        fixed_eta = np.vecdot(predictors, self.means.coefficients) + design.predictor.offset[rows]
        self.eta = fixed_eta + held_out_means.group_eta
        if self.deleted_rows.group_adjustment is not None:
            predictors = predictors + self.deleted_rows.group_adjustment[rows]
        self.predictors = predictors

    def _compute_new_level_variance(self, path: Sequence[int]) -> Array | None:
        """Return the variance of the rows' new group effects in each submodel along `path`.

        The result broadcasts to `(scored_row_count, size + 1)`, and is None without new levels.
        """
        projector = self.search.projector
        design = projector.design
        if not design.known_groups or design.splitter.held_out_cluster_codes is None:
            return None
        submodel_draws = []
        for size in range(len(path) + 1):
            projected = projector.project(tuple(sorted(path[:size])))
            # Only the covariance is needed. Keeping just the intercept lets the sizes be stacked.
            submodel_draws.append(Draws(projected.coefficients[:, :1], projected.parameters))
        stacked_draws = Draws.from_parts(submodel_draws)
        return design.known_groups.compute_new_level_variance(self.rows, stacked_draws)

    @cached_property
    def max_leverages(self) -> Array:
        """For each row, an upper bound on the leverage of its held-out set in any submodel."""
        gram = self.search.gram
        column_count = gram.column_count
        if len(gram.r_factor) < column_count:
            return np.ones(len(self.rows))
        gram_matrix = gram.r_factor.T @ gram.r_factor + gram.ridge * np.eye(column_count)
        whitening = linalg.solve_triangular(linalg.cholesky(gram_matrix), np.eye(column_count))
        set_indices, set_positions = np.unique(self.set_indices, return_inverse=True)
        leverages = np.empty(len(set_indices))
        partition = self.deleted_rows.partition
        max_row_count = BATCH_CELL_COUNT // column_count
        for positions, batch in partition.iter_batches(set_indices, max_row_count):
            whitened = self.deleted_rows.gather_rows(batch.set_indices) @ whitening
            leverages[positions] = np.linalg.eigvalsh(whitened @ whitened.mT)[:, -1]
        return leverages[set_positions]


class PointScores(NamedTuple):
    """The log predictive density of the observed responses, and the expected responses."""

    log_density: Array
    mean: Array


def score_point_predictions(
    family: Family, y: Array, eta: Array, parameters: Parameters, eta_variance: Array | None
) -> PointScores:
    """Score the responses `y` by the linear predictors `eta`, of shape `(size_count, row_count)`.

    `y`, the `parameters` of `family` and `eta_variance` broadcast to that shape, and both scores
    have it. If `eta_variance` is given, η is integrated over a normal distribution.
    """
    if eta_variance is None:
        return PointScores(
            family.compute_log_density(y, eta, parameters), family.compute_mean(eta, parameters)
        )

    def to_column(values: Array) -> Array:
        """Broadcast `values` to the shape of `eta`, and flatten them into one column."""
        return np.broadcast_to(values, eta.shape).reshape(-1, 1)

    column_parameters = {name: to_column(values) for name, values in parameters.items()}
    column_variance = to_column(eta_variance)
    has_closed_form = bool(family.add_normal_noise(column_parameters, column_variance))
    node_count = 1 if has_closed_form else QUADRATURE_NODE_COUNT
    predicted = PredictiveDistribution(
        family, to_column(eta).repeat(node_count, axis=1), column_parameters, column_variance
    )
    # This omits the constant −log(node_count), which cancels when two paths are compared.
    log_density = compute_log_sum_exp(predicted.compute_log_density(to_column(y)))
    mean = predicted.compute_mean().mean(axis=1)
    return PointScores(log_density.reshape(eta.shape), mean.reshape(eta.shape))
