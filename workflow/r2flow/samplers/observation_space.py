"""The observation-space sampler, for a weak likelihood with more columns than rows.

NUTS samples the linear predictor in a non-centered parameterization: one unknown for each row
instead of each column. Let X = USWᵀ be the singular value decomposition of the design matrix, cut
to its rank, and θ the coefficients minus their prior mean. Given the prior variances v, the
projection Wᵀθ has covariance Wᵀ·diag(v)·W = LLᵀ. So Wᵀθ = Lz with z standard normal, and
Xθ = US·Lz. The coefficients are drawn exactly given Wᵀθ.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply

from r2flow.compilation.numba_linalg import compute_scaled_gram, invert_cholesky_factor
from r2flow.compilation.numba_ops import NumbaOp
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.compilation.parameterization import NOISE_DATA_NAME, Parameterization
from r2flow.families.response import Support
from r2flow.model.design import Design
from r2flow.priors import Prior
from r2flow.records.methods import SamplerName
from r2flow.samplers.base import (
    DEFAULT_SETTINGS,
    count_factorization_operations,
    count_sampled_slopes,
)
from r2flow.samplers.likelihood import add_rowwise_likelihood
from r2flow.samplers.matheron import ConditionalDrawOp
from r2flow.samplers.nuts import NutsSampler
from r2flow.samplers.shrinkage_model import ShrinkageScales, build_shrinkage_parameterization
from r2flow.utils.arrays import Array
from r2flow.utils.limits import MAX_DENSE_COLUMNS

RANK_TOLERANCE = 1e-7  # relative to the largest singular value
MIN_SLOPES_PER_ROW = 2  # above which it is faster to sample η than the coefficients
REFIT_THIN = 3


@dataclass(frozen=True)
class ObservationSpaceSampler(NutsSampler):
    """Samples η and the scales of a shrinkage prior, for a binary outcome.

    A row of any other outcome can determine its η well, which a non-centered η does not suit.
    """

    def supports(self, design: Design, prior: Prior) -> bool:
        return (
            super().supports(design, prior)
            and design.family.support is Support.BINARY
            and prior.shrinkage is not None
            and not prior.is_multilevel
        )

    def estimate_cost(self, design: Design, prior: Prior) -> float:
        """Count the operations in a gradient, if `design` is as wide as the settings assume."""
        min_slope_count = max(MIN_SLOPES_PER_ROW * design.row_count, MAX_DENSE_COLUMNS)
        if count_sampled_slopes(prior) <= min_slope_count:
            return math.inf
        return count_factorization_operations(design, prior)

    def get_default_settings(self, design: Design, prior: Prior) -> NutsSettings:
        return replace(DEFAULT_SETTINGS, tune_count=150, target_accept=0.9, thin=4, max_depth=4)

    def get_refit_settings(
        self, design: Design, prior: Prior, settings: NutsSettings
    ) -> NutsSettings:
        return replace(super().get_refit_settings(design, prior, settings), thin=REFIT_THIN)

    def build_parameterization(self, design: Design, prior: Prior) -> Parameterization:
        return build_shrinkage_parameterization(
            SamplerName.OBSERVATION_SPACE, design, prior, _add_linear_predictor
        )


def _add_linear_predictor(design: Design, prior: Prior, scales: ShrinkageScales) -> Any:
    """Add z, the linear predictor given `scales` and the likelihood of `design` to the model.

    Return a conditional draw of the coefficients minus `prior.mean`, of shape `(column_count,)`.
    z has one entry for each unit of rank, so a linearly dependent row adds no unknown.
    """
    variances = scales.concatenate_variances()
    left_vectors, singular_values, right_vectors = np.linalg.svd(
        design.predictor.matrix, full_matrices=False
    )
    is_nonzero = singular_values > RANK_TOLERANCE * singular_values[0]
    pm.modelcontext(None).add_coord("direction", range(is_nonzero.sum()))
    basis = pm.Data("columns", right_vectors[is_nonzero].T.copy())
    outputs: Any = _ProjectionOp()(
        basis,
        pytensor.shared(right_vectors[is_nonzero].astype("float32"), "single"),
        variances,
        pm.Normal("z", dims="direction"),
    )
    projection, _, inverse_factor = outputs
    eta = pt.dot(pm.Data("basis", (left_vectors * singular_values)[:, is_nonzero]), projection)
    add_rowwise_likelihood(design, eta + pm.Data("offset", design.predictor.offset + prior.mean[0]))
    noise = pm.Data(NOISE_DATA_NAME, np.zeros(design.predictor.matrix.shape[1]))
    return ConditionalDrawOp()(basis, variances, inverse_factor, projection, noise)


def _compute_projection(
    basis: Array, float32_transposed_basis: Array, variances: Array, z: Array
) -> tuple[Array, ...]:
    """Compute the projection Wᵀθ = Lz.

    Parameters
    ----------
    basis
        W, of shape `(column_count, rank)`.
    float32_transposed_basis
        Wᵀ in single precision. It is an input only so that the gradient can use it.
    variances
        The prior variances v, of shape `(column_count,)`.
    z
        The sampler's coordinates, of shape `(rank,)`.

    Returns
    -------
    projection
        Lz, of shape `(rank,)`.
    cholesky_factor, inverse_factor
        L and L⁻¹, of shape `(rank, rank)`, for the gradient and the draw of θ.
    """
    sds = np.sqrt(variances)
    z = z.copy()  # contiguous, for BLAS
    covariance = compute_scaled_gram(basis, sds)
    cholesky_factor = np.linalg.cholesky(covariance)
    invert_cholesky_factor(covariance)
    inverse_factor = covariance  # overwritten by the call above
    return np.dot(cholesky_factor, z), cholesky_factor, inverse_factor


def _backpropagate_projection(
    float32_transposed_basis: Array,
    cholesky_factor: Array,
    inverse_factor: Array,
    z: Array,
    projection_gradient: Array,
) -> tuple[Array, ...]:
    """Compute the gradients with respect to v and z, from `projection_gradient` for Lz.

    The other parameters are inputs and outputs of `_compute_projection`. The gradient for z is
    a = Lᵀ·`projection_gradient`. That for vⱼ is wᵀΦ(azᵀ)w, where w is column j of L⁻¹Wᵀ, and Φ
    takes the lower triangle and halves the diagonal. The results have the shapes `(column_count,)`
    and `(rank,)`.
    """
    column_count = float32_transposed_basis.shape[1]
    z_gradient = np.dot(projection_gradient.copy(), cholesky_factor)
    whitened_basis = np.dot(inverse_factor.astype(np.float32), float32_transposed_basis)
    variance_gradient = np.zeros(column_count)
    partial_sums = np.zeros(column_count)  # of z[k] · whitened_basis[k, j] over k < i
    for i in range(len(z)):
        row_gradient = z_gradient[i]
        row_z = z[i]
        for j in range(column_count):
            term = row_z * whitened_basis[i, j]
            variance_gradient[j] += (
                row_gradient * whitened_basis[i, j] * (partial_sums[j] + term / 2)
            )
            partial_sums[j] += term
    return variance_gradient, z_gradient


class _ProjectionGradientOp(NumbaOp):
    """`_backpropagate_projection` as an operation."""

    kernel = staticmethod(_backpropagate_projection)
    output_ndims = (1, 1)


class _ProjectionOp(NumbaOp):
    """`_compute_projection` as an operation, whose first output is differentiable in v and z."""

    kernel = staticmethod(_compute_projection)
    output_ndims = (1, 2, 2)
    DATA_INPUT_COUNT = 2  # the inputs before v and z

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Return, for each input and output of `node`, whether a gradient connects the two."""
        return [[index >= self.DATA_INPUT_COUNT, False, False] for index in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Return the gradient for each of `inputs`, given the `cotangents` of `outputs`."""
        _, float32_transposed_basis, _, z = inputs
        _, cholesky_factor, inverse_factor = outputs
        gradients: Any = _ProjectionGradientOp()(
            float32_transposed_basis, cholesky_factor, inverse_factor, z, cotangents[0]
        )
        data_gradients = [DisconnectedType()() for _ in range(self.DATA_INPUT_COUNT)]
        return [*data_gradients, *gradients]
