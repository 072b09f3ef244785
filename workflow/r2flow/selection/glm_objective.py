"""The cross-entropy that projections minimize in a generalized linear model (GLM)."""

from functools import lru_cache
from typing import cast

import numpy as np

from r2flow.approximation.glm_newton import fit_glms
from r2flow.families.divergence import GlmFamily
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.selection.projector import CENTER_CACHE_SIZE
from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array

RIDGE = 1e-7  # keeps projections finite under separation and unique under collinearity
MAX_BASIS_CELLS = 10_000_000  # rows × draws, of the expected responses that span the basis


class GlmObjective:
    """The data and the mean fit that the projections and the searches of one GLM share.

    Attributes
    ----------
    design, family
        The design of the reference, and its family.
    trials : (row_count,)
        The binomial trials of each row, or ones.
    basis : (row_count, summary_size)
        An orthonormal basis of the part of the expected responses μ that a projection depends on.
    mean_coefficients : (column_count,)
        The mean of the reference's draws.
    mean_eta : (row_count,)
        The linear predictor at `mean_coefficients`.
    get_mean_projection
        Caches `_project_mean`.
    """

    def __init__(self, design: Design, draws: Draws) -> None:
        """Compute the basis and the mean fit of the reference `draws` on `design`."""
        self.design = design
        self.family = cast(GlmFamily, design.family)
        trials = design.response.trials
        self.trials = np.ones(design.row_count) if trials is None else trials
        self.basis = self._compute_basis(draws)
        self.mean_coefficients = draws.coefficients.mean(axis=0)
        self.mean_eta = design.predictor.matrix @ self.mean_coefficients + design.predictor.offset
        self.get_mean_projection = lru_cache(CENTER_CACHE_SIZE)(self._project_mean)

    def _compute_basis(self, draws: Draws) -> Array:
        """Return an orthonormal basis that holds all that a projection uses of the μ of `draws`.

        Under a canonical link a projection depends on μ only through Xᵀμ. Under another link it
        depends on all of μ, so the basis must span the μ of the draws. With many rows, a subset of
        the draws spans them very nearly.
        """
        predictor = self.design.predictor
        if self.family.has_canonical_link:
            spanning_columns = predictor.matrix * self.trials[:, None]
        else:
            draw_count = max(MAX_BASIS_CELLS // predictor.row_count, 2 * predictor.slope_count + 2)
            means = self.compute_means(draws.thin_to(draw_count).coefficients)
            spanning_columns = np.hstack([predictor.matrix, means.T])
        return np.linalg.qr(spanning_columns).Q

    def compute_means(self, coefficients: Array) -> Array:
        """Return μ, `(draw_count, row_count)`, for `coefficients` of all columns of the design."""
        predictor = self.design.predictor
        return self.family.compute_mean(coefficients @ predictor.matrix.T + predictor.offset)

    def compute_natural_parameter(self, eta: Array) -> tuple[Array, Array]:
        """Return the natural parameter at `eta` and its derivative, both times the trials.

        The cross-entropy is linear in the target μ, with minus the natural parameter as its slope.
        `eta` has shape `(..., row_count)`, and both results broadcast to that shape.
        """
        family = self.family
        if family.has_canonical_link:
            return self.trials * eta, self.trials
        zero = np.zeros(1)
        one = np.ones(1)
        natural_parameter = self.trials * (
            family.compute_cross_entropy(zero, eta) - family.compute_cross_entropy(one, eta)
        )
        derivative = self.trials * (
            family.compute_gradient(one, eta) - family.compute_gradient(zero, eta)
        )
        return natural_parameter, derivative

    def _project_mean(self, terms: TermIndices) -> Array:
        """Project `mean_coefficients` onto `terms`; the result is `(submodel_column_count,)`."""
        predictor = self.design.predictor
        matrix = predictor.matrix[:, predictor.get_term_columns(terms)]
        offset = predictor.offset
        target_means = self.family.compute_mean(self.mean_eta)
        start = np.zeros((1, matrix.shape[1]))
        start[0, 0] = np.mean(self.mean_eta - offset)
        coefficients, _ = fit_glms(
            self.family, matrix[None], offset, target_means[None], start, RIDGE, self.trials
        )
        return coefficients[0]
