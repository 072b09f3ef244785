"""Projections by weighted least squares, on the R factor of the design instead of its rows."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.float32 import FLOAT32, MIN_FLOAT32_CELLS, match_precision
from r2flow.selection.deleted_rows import DeletedRows
from r2flow.selection.held_out import HeldOutSets
from r2flow.selection.linalg import compute_truncated_svd
from r2flow.selection.projector import Projector
from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array, Parameters

MAX_FLOAT32_RATIO = 300  # of η to σ; float32 then rounds a residual by less than 2e-5 σ
MAX_FLOAT32_MAGNITUDE = 1e10  # of y and 1 / σ, so that sums of squares stay in float32's range
MIN_ROW_WEIGHT = 1e-12  # added to each weight, since a row's information can underflow to zero


class LeastSquaresFit(NamedTuple):
    """The projection of each draw onto one submodel.

    Attributes
    ----------
    coefficients : (draw_count, submodel_column_count)
        The projected coefficients.
    residual_squares : (draw_count,)
        The weighted sum of squares of the part of the draw's η that the submodel does not fit.
    whitening : (submodel_column_count, component_count)
        A matrix W such that W Wᵀ is a generalized inverse of the submodel's Gram matrix.
    """

    coefficients: Array
    residual_squares: Array
    whitening: Array


class _RotatedDraws(NamedTuple):
    """The draws' linear predictors in the orthonormal basis of the design's QR decomposition.

    Every submodel fits the first coordinate exactly. Keeping it separate protects the sums of
    squares from cancellation when the response is far from zero.

    Attributes
    ----------
    mean_coordinate : (draw_count,)
        The first coordinate, which is proportional to the weighted mean of η.
    centered_coordinates : (draw_count, coordinate_count - 1)
        The other coordinates.
    total_squares : (draw_count,)
        The sum of squares of `centered_coordinates`.
    """

    mean_coordinate: Array
    centered_coordinates: Array
    total_squares: Array


class LeastSquaresProjector(Projector):
    """Minimizes a family's divergence to second order around the draws' center.

    That is exact for a Gaussian. Coefficients that differ by d from those of a draw have the
    divergence `divergence_scale` · ‖`r_factor` d‖².

    Attributes
    ----------
    mean_information
        The mean over the rows of the Fisher information about η, which is 1 / σ² for a Gaussian.
    divergence_scale
        The divergence per unit of weighted sum of squares.
    row_weights : (row_count,)
        The information of each row, relative to `mean_information`.
    r_factor : (coordinate_count, column_count)
        The R factor of the weighted design matrix.
    get_fit
        Caches `_fit_submodel`.
    get_deleted_rows
        Caches `_compute_deleted_rows` for the most recent partition.
    """

    def __init__(self, design: Design, draws: Draws) -> None:
        """Weight the rows of `design` by their information at the point estimate of `draws`."""
        super().__init__(design, draws)
        eta, parameters = design.compute_likelihood_inputs(slice(None), draws.point_estimate)
        information = design.family.compute_information(eta, parameters)[:, 0]
        self.mean_information = float(information.mean())
        self.divergence_scale = self.mean_information / 2
        self.row_weights = information / self.mean_information + MIN_ROW_WEIGHT
        self.r_factor = self._compute_r_factor()
        self.get_fit = lru_cache(self.cache_size)(self._fit_submodel)
        self.get_deleted_rows = lru_cache(1)(self._compute_deleted_rows)

    @cached_property
    def scoring_dtype(self) -> type:
        """The type in which held-out rows are scored: float32 where that is safe and saves time."""
        design = self.design
        if design.family.is_discrete or design.row_count * len(self.draws) <= MIN_FLOAT32_CELLS:
            return float
        sigma = self.mean_information**-0.5
        y = design.response.values
        largest_response = np.abs(design.family.transform_response(y)).max()
        largest_slope = np.abs(self.draws.coefficients[:, 1:]).max(initial=0)
        is_resolved = max(largest_response, largest_slope) < MAX_FLOAT32_RATIO * sigma
        is_in_range = sigma > 1 / MAX_FLOAT32_MAGNITUDE and np.abs(y).max() < MAX_FLOAT32_MAGNITUDE
        return FLOAT32 if is_resolved and is_in_range else float

    def _compute_r_factor(self) -> Array:
        """Return the R factor of the design matrix under `row_weights`.

        For equal weights, this reuses the factor that the design has cached. The last column of
        that factor belongs to the response.
        """
        design = self.design
        if np.ptp(self.row_weights):
            return design.compute_r_factor(self.row_weights)[:, :-1]
        inverse_mean_weight = design.row_count / design.response.weighted_row_count
        return design.r_factor[:, :-1] * np.sqrt(inverse_mean_weight)

    def _compute_deleted_rows(self, partition: HeldOutSets) -> DeletedRows:
        """Return the downdate of the Gram matrix for each set of `partition`."""
        matrix = self.design.predictor.matrix
        return DeletedRows(matrix, np.sqrt(self.row_weights), partition).compress_rows()

    @cached_property
    def _rotated_draws(self) -> _RotatedDraws:
        """The draws in the basis of `r_factor`."""
        centered_coordinates = self.draws.coefficients @ self.r_factor[1:].T
        return _RotatedDraws(
            mean_coordinate=self.draws.coefficients @ self.r_factor[0],
            centered_coordinates=centered_coordinates,
            total_squares=np.square(centered_coordinates).sum(axis=1),
        )

    def _fit_submodel(self, terms: TermIndices) -> LeastSquaresFit:
        """Regress the η of every draw on the columns of `terms`, by the minimum-norm slopes."""
        rotated = self._rotated_draws
        slope_columns = self.design.predictor.get_term_columns(terms)[1:]
        intercept_norm = self.r_factor[0, 0]  # up to its sign
        column_means = self.r_factor[0, slope_columns] / intercept_norm
        svd = compute_truncated_svd(self.r_factor[1:, slope_columns], intercept_norm**2)
        slope_whitening = svd.whitening

        fitted_coordinates = rotated.centered_coordinates @ svd.u
        slopes = fitted_coordinates @ slope_whitening.T
        intercepts = rotated.mean_coordinate / intercept_norm - slopes @ column_means
        explained_squares = np.vecdot(fitted_coordinates, fitted_coordinates)

        whitening = np.zeros((len(slope_columns) + 1, slope_whitening.shape[1] + 1))
        whitening[0] = np.append(1 / intercept_norm, -column_means @ slope_whitening)
        whitening[1:, 1:] = slope_whitening
        return LeastSquaresFit(
            coefficients=np.column_stack([intercepts, slopes]),
            residual_squares=np.maximum(rotated.total_squares - explained_squares, 0),
            whitening=whitening,
        )

    def compute_residual_coefficients(self, terms: TermIndices) -> Array:
        """Return the reference's coefficients minus those of its projection onto `terms`.

        The result has shape `(draw_count, column_count)`, with all columns of the design.
        """
        residual_coefficients = self.draws.coefficients.copy()
        columns = self.design.predictor.get_term_columns(terms)
        residual_coefficients[:, columns] -= self.get_fit(terms).coefficients
        return residual_coefficients

    def compute_centered_squares(self, coefficients: Array) -> Array:
        """Return the weighted sum of squares of the centered η for each row of `coefficients`.

        `coefficients` has shape `(vector_count, column_count)`.
        """
        return np.square(coefficients @ self.r_factor[1:].T).sum(axis=1)

    def project_parameters(self, terms: TermIndices, residual_mean_square: Array) -> Parameters:
        """Return the family's parameters in the submodel `terms`.

        `residual_mean_square`, of shape `(..., draw_count)`, is the mean square of the part of η
        that the submodel does not fit. The parameters get its precision.
        """
        family = self.design.family
        parameters = {
            name: match_precision(self.draws.parameters[name], residual_mean_square)
            for name in family.parameter_names
        }
        return family.project_parameters(parameters, residual_mean_square)

    def _compute_projection(self, terms: TermIndices) -> Draws:
        fit = self.get_fit(terms)
        residual_mean_square = fit.residual_squares / self.design.row_count
        return Draws(fit.coefficients, self.project_parameters(terms, residual_mean_square))
