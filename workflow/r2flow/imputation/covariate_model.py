"""The predictors' joint model: multivariate normal, with a mean shift for each category level."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from r2flow.imputation.imputed_column import ImputedColumn, list_grouping_codes
from r2flow.model.design import Design
from r2flow.model.missing_values import choose_ridge_penalty
from r2flow.utils.arrays import Array
from r2flow.utils.limits import MAX_LEVELS

CONSTANT_TOLERANCE = 1e-12  # a column whose sd is at most this share of its mean is constant
LEVEL_PSEUDOCOUNT = 0.5  # the Jeffreys prior of a category's level probabilities
MIN_VARIANCE = 1e-300  # prevents a division by zero
# The bounds of the estimated intraclass correlation, which keep the shrinkage positive and finite.
MIN_INTRACLASS_CORRELATION = 0.01
MAX_INTRACLASS_CORRELATION = 0.99


class CovariateModel:
    """A multivariate normal model of the predictors and of auxiliary variables.

    The auxiliary variables are the offset and, for each incomplete predictor and each grouping, the
    predictor's mean in the other rows of a row's group.

    Attributes
    ----------
    matrix
        The standardised variables with their current imputations, `(row_count, variable_count)`.
    variable_indices
        The columns of `matrix` that belong to each predictor, by name.
    centers, scales
        The standardisation of each variable, `(variable_count,)`. A constant variable has an
        infinite scale, so that its column of `matrix` is zero.
    ridge
        The prior's weight, as a number of rows of uncorrelated variables.
    mean, precision, covariance_factor
        The parameters that `draw_parameters` drew last. The covariance is
        `covariance_factor.T @ covariance_factor`.
    """

    ridge: float
    mean: Array
    precision: Array
    covariance_factor: Array

    def __init__(self, design: Design, predictors: Sequence[ImputedColumn]) -> None:
        """Build `matrix` from `predictors`, and from the groupings and the offset of `design`."""
        modeled_predictors = [
            predictor
            for predictor in predictors
            if predictor.levels is None or len(predictor.levels) <= MAX_LEVELS
        ]
        blocks = [predictor.encode_values(predictor.values) for predictor in modeled_predictors]
        self.variable_indices: dict[str, Array] = {}
        start = 0
        for predictor, block in zip(modeled_predictors, blocks, strict=True):
            stop = start + block.shape[1]
            self.variable_indices[predictor.name] = np.arange(start, stop)
            start = stop

        group_means = [
            _compute_group_means(block, ~predictor.is_missing, codes)
            for predictor, block in zip(modeled_predictors, blocks, strict=True)
            if len(predictor.missing_rows) and predictor.constant_group_codes is None
            for codes in list_grouping_codes(design)
        ]
        variables = np.ma.masked_invalid(
            np.hstack([*blocks, *group_means, design.predictor.offset[:, None]]), copy=False
        )
        self.centers = variables.mean(axis=0).filled(0)
        self.scales = variables.std(axis=0).filled(0)
        self.scales[self.scales <= CONSTANT_TOLERANCE * np.abs(self.centers)] = np.inf
        self.matrix = ((variables - self.centers) / self.scales).filled(0)
        self.tune_ridge()

    def tune_ridge(self) -> None:
        """Choose `ridge` by leave-one-out cross-validation on the current `matrix`."""
        self.ridge = choose_ridge_penalty(self.matrix[:, np.isfinite(self.scales)])

    def draw_parameters(self, rng: np.random.Generator) -> None:
        """Draw the mean and the precision with `rng` from their posterior, given `matrix`."""
        row_count, variable_count = self.matrix.shape
        sample_mean = self.matrix.mean(axis=0)
        scatter_matrix = (
            self.matrix.T @ self.matrix
            - row_count * np.outer(sample_mean, sample_mean)
            + self.ridge * np.eye(variable_count)
        )

        # The Bartlett decomposition of a Wishart draw.
        degrees_of_freedom = max(row_count + self.ridge, variable_count + 2)
        off_diagonal = np.tril(rng.standard_normal((variable_count, variable_count)), -1)
        diagonal = np.sqrt(rng.chisquare(degrees_of_freedom - np.arange(variable_count)))
        bartlett_factor = off_diagonal + np.diag(diagonal)

        self.covariance_factor = solve_triangular(
            bartlett_factor, np.linalg.cholesky(scatter_matrix).T, lower=True
        )
        precision_factor = np.linalg.inv(self.covariance_factor)
        self.precision = precision_factor @ precision_factor.T
        noise = rng.standard_normal(variable_count)
        self.mean = sample_mean + noise @ self.covariance_factor / np.sqrt(row_count)

    def set_values(self, predictor: ImputedColumn, rows: Array, values: Array) -> None:
        """Write the `values` of `predictor` to the row indices `rows` of `matrix`."""
        indices = self.variable_indices[predictor.name]
        self.matrix[rows[:, None], indices] = self._standardize_values(predictor, values)

    def compute_conditional_normal(
        self, predictor: ImputedColumn, rows: Array
    ) -> tuple[Array, float]:
        """Compute the distribution of a numeric `predictor`, given the other variables in `rows`.

        Return the means, `(len(rows),)`, and their common sd, on the scale of
        `predictor.encode_values`.
        """
        indices = self.variable_indices[predictor.name]
        index = indices[0]
        variance = 1 / self.precision[index, index]
        scale = self.scales[index]
        mean = self.mean[indices] - variance * self._compute_cross_terms(indices, rows)[:, 0]
        return self.centers[indices] + scale * mean, scale * np.sqrt(variance)

    def draw_level_log_weights(
        self, predictor: ImputedColumn, rows: Array, rng: np.random.Generator
    ) -> Array:
        """Return the unnormalised log probabilities of the levels of `predictor` in `rows`.

        They are those of linear discriminant analysis on the other variables, with marginal level
        probabilities that `rng` draws from their Dirichlet posterior. The result has the shape
        `(len(rows), level_count)`.
        """
        assert predictor.levels is not None
        indices = self.variable_indices[predictor.name]
        level_deviations = (
            self._standardize_values(predictor, predictor.levels) - self.mean[indices]
        )
        marginal_factor = self.covariance_factor[:, indices]
        marginal_precision = np.linalg.inv(marginal_factor.T @ marginal_factor)
        # This metric gives the Mahalanobis length of a level's shift of the other variables.
        shift_metric = self.precision[np.ix_(indices, indices)] - marginal_precision
        squared_shifts = np.vecdot(level_deviations @ shift_metric, level_deviations)

        level_indices = np.searchsorted(predictor.levels, predictor.values)
        level_counts = np.bincount(level_indices, minlength=len(predictor.levels))
        intercepts = np.log(rng.gamma(level_counts + LEVEL_PSEUDOCOUNT)) - squared_shifts / 2
        return intercepts - self._compute_cross_terms(indices, rows) @ level_deviations.T

    def _standardize_values(self, predictor: ImputedColumn, values: Array) -> Array:
        """Convert `values` of `predictor` to rows of its columns of `matrix`."""
        indices = self.variable_indices[predictor.name]
        return (predictor.encode_values(values) - self.centers[indices]) / self.scales[indices]

    def _compute_cross_terms(self, indices: Array, rows: Array) -> Array:
        """Compute the other variables' contribution to `(matrix - mean) @ precision[:, indices]`.

        The result is for the row indices `rows`, and has the shape `(len(rows), len(indices))`.
        """
        cross_precision = self.precision[:, indices].copy()
        cross_precision[indices] = 0
        return self.matrix[rows] @ cross_precision - self.mean @ cross_precision


def _compute_group_means(columns: Array, is_observed: Array, codes: Array) -> Array:
    """Compute for each row the centred mean of `columns` in the other observed rows of its group.

    The means are shrunk towards zero according to each column's intraclass correlation. `columns`
    and the result have the shape `(row_count, column_count)`. `is_observed` and the group `codes`
    have the shape `(row_count,)`.
    """
    observed_count = is_observed.sum()
    deviations = (columns - columns[is_observed].mean(axis=0)) * is_observed[:, None]
    group_sizes = np.bincount(codes, is_observed)
    group_sums = np.stack([np.bincount(codes, column) for column in deviations.T], axis=1)

    variances = np.square(deviations).sum(axis=0) / observed_count + MIN_VARIANCE
    pair_product_sums = np.square(group_sums).sum(axis=0) / variances - observed_count
    pair_count = max(group_sizes @ (group_sizes - 1), 1)
    intraclass_correlations = np.clip(
        pair_product_sums / pair_count, MIN_INTRACLASS_CORRELATION, MAX_INTRACLASS_CORRELATION
    )
    other_row_counts = (group_sizes[codes] - is_observed)[:, None]
    return (group_sums[codes] - deviations) / (other_row_counts + 1 / intraclass_correlations - 1)
