"""The likelihood of whole clusters, with the group effects nested in them integrated out.

Its reciprocal is the importance ratio that leaves out a cluster. The integral uses a quadratic
approximation of the log likelihood in η. The approximation's error at each draw's sampled effects
is added back, so the ratios are valid for every family. For a Gaussian that error is zero.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from r2flow.approximation.likelihood_derivatives import compute_gradient_and_information
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.groups import GroupTerms, is_nested
from r2flow.numerics.summation import build_summation_matrix
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

# Both bound the temporary arrays.
CLUSTER_BATCH_CELL_COUNT = 4_000_000  # rows × draws × (integrated group terms)²
ROW_BATCH_CELL_COUNT = 200_000  # rows × draws


class ClusterBatch(NamedTuple):
    """The log likelihood of a batch of clusters.

    Attributes
    ----------
    rows : Array of shape (row_count,)
        The requested rows that belong to these clusters.
    cluster_indices : Array of shape (row_count,)
        For each of `rows`, the index of its cluster in `log_likelihood`.
    log_likelihood : Array of shape (cluster_count, draw_count)
        The log likelihood of all rows of each cluster, whether requested or not.
    """

    rows: Array
    cluster_indices: Array
    log_likelihood: Array


class ClusterLikelihood:
    """The integrated log likelihood of the clusters that a design holds out."""

    def __init__(self, design: Design, draws: Draws) -> None:
        """Prepare the evaluation at `draws` for `design`, which must hold out clusters."""
        assert design.splitter.held_out_cluster_codes is not None
        self.design = design
        self.draws = draws
        self.cluster_codes = design.splitter.held_out_cluster_codes
        self.approximation: _QuadraticApproximation | None = None
        if design.predictor.groups:
            factor_indices = _find_integrable_factors(design.predictor.groups, self.cluster_codes)
            if factor_indices:
                self.approximation = _QuadraticApproximation(design, draws, factor_indices)

    def iter_cluster_batches(self, requested_rows: Array) -> Iterator[ClusterBatch]:
        """Yield the log likelihood of every cluster that has one of `requested_rows`."""
        codes = self.cluster_codes
        rows = np.flatnonzero(np.isin(codes, codes[requested_rows]))
        rows = rows[np.argsort(codes[rows], kind="stable")]

        # A batch ends only where a cluster ends.
        cells_per_row = len(self.draws)
        if self.approximation:
            cells_per_row *= len(self.approximation.term_indices) ** 2
        cluster_starts = np.flatnonzero(np.diff(codes[rows], prepend=-1))
        batch_numbers = cluster_starts * cells_per_row // CLUSTER_BATCH_CELL_COUNT
        _, first_clusters = np.unique(batch_numbers, return_index=True)
        batch_starts = cluster_starts[first_clusters]

        for batch_rows in np.split(rows, batch_starts[1:]):
            _, cluster_indices = np.unique(codes[batch_rows], return_inverse=True)
            is_requested = np.isin(batch_rows, requested_rows)
            yield ClusterBatch(
                rows=batch_rows[is_requested],
                cluster_indices=cluster_indices[is_requested],
                log_likelihood=self._compute_log_likelihood(batch_rows, cluster_indices),
            )

    def _compute_log_likelihood(self, rows: Array, cluster_indices: Array) -> Array:
        """Compute the log likelihood of the clusters that consist of `rows`.

        `cluster_indices` numbers the clusters of `rows` from 0. The result has the shape
        `(cluster_count, draw_count)`.
        """
        design = self.design
        draw_count = len(self.draws)
        log_likelihood = np.zeros((cluster_indices.max() + 1, draw_count))
        sum_by_cluster = build_summation_matrix(cluster_indices)
        integral = None
        if self.approximation:
            integral = _GaussianIntegral(self.approximation, rows, draw_count)

        for batch in iter_batches(len(rows), draw_count, ROW_BATCH_CELL_COUNT):
            batch_rows = rows[batch]
            predictive = design.build_predictive(batch_rows, self.draws, keep_group_effects=True)
            log_density = predictive.compute_log_density(design.response.values[batch_rows, None])
            if integral:
                gain, gradient = integral.approximation.evaluate_rows(batch_rows, predictive.eta)
                log_density -= gain
                integral.add_gradient(batch, gradient)
            log_likelihood += sum_by_cluster[:, batch] @ log_density

        if integral:
            for log_factor in integral.iter_log_factors(cluster_indices):
                log_likelihood += log_factor
        return log_likelihood


def _find_integrable_factors(groups: GroupTerms, cluster_codes: Array) -> list[int]:
    """Find grouping factors within the clusters, each nested in the next, from the finest.

    The effects of such a hierarchy can be integrated out one level at a time. A factor that is
    crossed with a finer one is skipped, so the likelihood stays conditional on its effects.
    """
    level_codes = groups.level_codes
    hierarchy: list[int] = []
    for factor_index in groups.find_nested_factors(cluster_codes):
        if not hierarchy or is_nested(level_codes[:, hierarchy[-1]], level_codes[:, factor_index]):
            hierarchy.append(factor_index)
    return hierarchy


class _QuadraticApproximation:
    """The second-order expansion in η of each row's log likelihood, at the point estimate.

    Attributes
    ----------
    factor_indices
        The grouping factors whose effects are integrated out, each nested in the next.
    term_indices : Array of shape (term_count,)
        The group terms of those factors.
    conditioned_groups
        The design's group terms without the effects of those factors.
    cholesky_factor : Array of shape (draw_count, term_count, term_count)
        The Cholesky factor of the covariance of those terms' effects.
    expansion_eta : Array of shape (row_count, 1)
        The linear predictor at the point estimate.
    gradient, information : Array of shape (row_count,)
        The log likelihood's derivative in η at `expansion_eta`, and its Fisher information.
    precision_ratio : Array of shape (draw_count,)
        Each draw's 1/σ² relative to the point estimate's, which scales the quadratic. It is 1 in a
        family without σ.
    """

    def __init__(self, design: Design, draws: Draws, factor_indices: list[int]) -> None:
        """Expand the log likelihood of `design` at the point estimate of `draws`."""
        groups = design.predictor.groups
        assert groups
        self.groups: GroupTerms = groups
        self.draws = draws
        self.factor_indices = factor_indices
        self.term_indices = np.concatenate(
            [groups.get_term_indices(factor_index) for factor_index in factor_indices]
        )
        self.conditioned_groups = groups.mark_levels_as_new(factor_indices)
        covariance = groups.get_covariance(draws)[:, *np.ix_(self.term_indices, self.term_indices)]
        self.cholesky_factor = np.linalg.cholesky(covariance)

        point_estimate = draws.point_estimate
        predictive = design.build_predictive(slice(None), point_estimate, keep_group_effects=True)
        self.expansion_eta = predictive.eta
        self.gradient, self.information = compute_gradient_and_information(design, point_estimate)
        self.precision_ratio = np.ones(len(draws))
        if design.family.has_noise_scale:
            sigma_ratio = point_estimate.parameters["sigma"] / draws.parameters["sigma"]
            self.precision_ratio = sigma_ratio**2

    def evaluate_rows(self, rows: Array, eta: Array) -> tuple[Array, Array]:
        """Evaluate the quadratic of `rows`, whose linear predictor with all effects is `eta`.

        Returns
        -------
        gain : Array of shape (row_count, draw_count)
            The quadratic at the sampled values of the integrated effects, minus that at zero.
        gradient : Array of shape (row_count, draw_count)
            The quadratic's derivative in η where the integrated effects are zero.
        """
        information = self.information[rows, None]
        effect_matrix = self.groups.matrix[rows] - self.conditioned_groups.matrix[rows]
        effects = effect_matrix @ self.draws.transposed_group_effects
        gradient = self.precision_ratio * (
            self.gradient[rows, None] - information * (eta - effects - self.expansion_eta[rows])
        )
        gain = effects * (gradient - self.precision_ratio * information * effects / 2)
        return gain, gradient


class _GaussianIntegral:
    """The expectation of exp(quadratic) over the normal effects of a set of whole clusters.

    Attributes
    ----------
    level_indices : Array of shape (row_count,)
        Each row's level of the finest integrated factor, numbered from 0.
    term_values : Array of shape (row_count, term_count)
        Each row's values of the integrated group terms.
    sums_by_term
        For each term, the matrix that sums rows by level, weighted by the term's values.
    gradient : Array of shape (level_count, draw_count, term_count)
        The quadratic's gradient in the effects, which `add_gradient` accumulates.
    """

    def __init__(
        self, approximation: _QuadraticApproximation, rows: Array, draw_count: int
    ) -> None:
        """Start the integral of `approximation` for the clusters that consist of `rows`."""
        groups = approximation.groups
        self.approximation = approximation
        self.rows = rows
        finest_codes = groups.level_codes[rows, approximation.factor_indices[0]]
        levels, self.level_indices = np.unique(finest_codes, return_inverse=True)
        self.term_values = groups.values[rows][:, approximation.term_indices]
        self.sums_by_term = [
            build_summation_matrix(self.level_indices, values) for values in self.term_values.T
        ]
        self.gradient = np.zeros((len(levels), draw_count, len(approximation.term_indices)))

    def add_gradient(self, batch: slice, eta_gradient: Array) -> None:
        """Accumulate `eta_gradient`, of shape `(batch_size, draw_count)`, for the rows `batch`."""
        for term_index, sum_by_level in enumerate(self.sums_by_term):
            self.gradient[..., term_index] += sum_by_level[:, batch] @ eta_gradient

    def iter_log_factors(self, cluster_indices: Array) -> Iterator[Array]:
        """Integrate out one group term at a time, and yield the log of its factor in the integral.

        `cluster_indices` numbers the rows' clusters from 0, and every result has the shape
        `(cluster_count, draw_count)`. A standard normal effect with gradient g and negative Hessian
        h contributes (g²/(1 + h) − log(1 + h))/2, and leaves the Schur complement to the others.
        """
        groups = self.approximation.groups
        gradient, hessian = self._compute_standardized_derivatives()
        level_indices = self.level_indices
        for factor_index in self.approximation.factor_indices:
            _, first_rows, factor_level_indices = np.unique(
                groups.level_codes[self.rows, factor_index], return_index=True, return_inverse=True
            )
            # The levels of the previous factor are merged into those of this one.
            _, previous_first_rows = np.unique(level_indices, return_index=True)
            parent_levels = factor_level_indices[previous_first_rows]
            gradient = _sum_by_code(parent_levels, gradient)
            hessian = _sum_by_code(parent_levels, hessian)
            level_indices = factor_level_indices

            sum_by_cluster = build_summation_matrix(cluster_indices[first_rows])
            for _ in groups.get_term_indices(factor_index):
                pivot = 1 + hessian[..., 0, 0]
                coupling = hessian[..., 0, 1:]
                yield sum_by_cluster @ (gradient[..., 0] ** 2 / pivot - np.log(pivot)) / 2
                gradient = gradient[..., 1:] - coupling * (gradient[..., 0] / pivot)[..., None]
                multipliers = coupling / pivot[..., None]
                hessian = hessian[..., 1:, 1:] - coupling[..., None] * multipliers[..., None, :]

    def _compute_standardized_derivatives(self) -> tuple[Array, Array]:
        """Compute the quadratic's derivatives in effects that are standardized to N(0, I).

        Returns
        -------
        gradient : Array of shape (level_count, draw_count, term_count)
        hessian : Array of shape (level_count, draw_count, term_count, term_count)
            The negative of the second derivatives.
        """
        approximation = self.approximation
        cholesky_factor = approximation.cholesky_factor
        weighted_values = self.term_values * approximation.information[self.rows, None]
        information = np.stack(
            [sum_by_level @ weighted_values for sum_by_level in self.sums_by_term], axis=1
        )
        scaled_factor = cholesky_factor * approximation.precision_ratio[:, None, None]
        # In the subscripts, l is a level and s a draw; the others are terms.
        hessian = np.einsum(
            "sab,lac,scd->lsbd", scaled_factor, information, cholesky_factor, optimize=True
        )
        gradient = np.einsum("lsa,sab->lsb", self.gradient, cholesky_factor)
        return gradient, hessian


def _sum_by_code(codes: Array, values: Array) -> Array:
    """Sum the entries along the first axis of `values` that have the same value in `codes`."""
    sums = build_summation_matrix(codes) @ values.reshape(len(values), -1)
    return sums.reshape(-1, *values.shape[1:])
