"""A normal distribution of group effects and coefficients, in time linear in the level count.

Its precision matrix is P = [[A + Ω, C], [Cᵀ, G + Ψ]]. A, C and G come from the data, and Ω and Ψ
from the prior. A + Ω is block diagonal, with one block for each level of a grouping factor, and
G + Ψ is dense. Vectors hold the `grouped_size = level_count * block_size` entries of the levels
first, and then the `dense_size` others.

The Cholesky factor F of P = FFᵀ is represented by three arrays:

block_inverses
    The inverse Cholesky factor of each block of A + Ω, of shape
    `(level_count, block_size, block_size)`. B denotes the block-diagonal matrix of these.
coupling
    BC, of shape `(grouped_size, dense_size)`.
schur_inverse
    S, the inverse Cholesky factor of the Schur complement G + Ψ − (BC)ᵀBC, of shape
    `(dense_size, dense_size)`.

Then F = [[B⁻¹, 0], [(BC)ᵀ, S⁻¹]]. The gradients are written out, so automatic differentiation does
not pass through the loops.
"""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numba.extending import register_jitable
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply

from r2flow.compilation.numba_ops import NumbaOp
from r2flow.utils.arrays import Array


class BlockSystem(NamedTuple):
    """The precision matrix P and the shift s of Normal(P⁻¹s, P⁻¹), as arrays or symbolic tensors.

    Attributes
    ----------
    level_grams
        The blocks of A, of shape `(level_count, block_size, block_size)`.
    cross_gram
        C, of shape `(grouped_size, dense_size)`.
    dense_gram
        G, of shape `(dense_size, dense_size)`.
    level_prior_indices
        Indices into `prior_entries` that give each block of Ω, of shape `(block_size, block_size)`.
    dense_prior_indices
        Indices into `prior_entries` that give Ψ, of shape `(dense_size, dense_size)`.
    prior_entries
        The distinct entries of Ω and Ψ, as a vector.
    shift
        s, of shape `(grouped_size + dense_size,)`.
    """

    level_grams: Any
    cross_gram: Any
    dense_gram: Any
    level_prior_indices: Any
    dense_prior_indices: Any
    prior_entries: Any
    shift: Any


class BlockSolution(NamedTuple):
    """The symbolic results of `solve_block_system`.

    Attributes
    ----------
    point
        F⁻ᵀ(F⁻¹s + z), which is a draw from Normal(P⁻¹s, P⁻¹) if z is standard normal.
    explained_squares
        ‖F⁻¹s‖² = sᵀP⁻¹s.
    log_determinant
        log|P|, or NaN if P is not positive definite.
    """

    point: Any
    explained_squares: Any
    log_determinant: Any


def solve_block_system(system: BlockSystem, z: Any) -> BlockSolution:
    """Factorize `system`, and map the whitened vector `z`, shaped like the shift, to a point.

    The results are differentiable in `system.prior_entries`, `system.shift` and `z`.
    """
    outputs: Any = _EliminationOp()(
        system.level_grams,
        system.cross_gram,
        system.dense_gram,
        system.level_prior_indices,
        system.dense_prior_indices,
        system.prior_entries,
        system.shift,
        z,
    )
    point, scalars = outputs[:2]
    return BlockSolution(point, explained_squares=scalars[0], log_determinant=scalars[1])


@register_jitable(error_model="numpy")
def _invert_cholesky_factors(blocks: Array) -> float:
    """Overwrite each matrix in `blocks` with the inverse of its Cholesky factor.

    `blocks` has shape `(block_count, size, size)`. Return the sum of the matrices' log
    determinants, which is NaN if one is not positive definite.
    """
    size = blocks.shape[1]
    log_determinant = 0.0
    for block in range(blocks.shape[0]):
        for i in range(size):
            for j in range(i + 1):
                remainder = blocks[block, i, j]
                for k in range(j):
                    remainder -= blocks[block, i, k] * blocks[block, j, k]
                if j < i:
                    blocks[block, i, j] = remainder / blocks[block, j, j]
                else:
                    blocks[block, i, j] = np.sqrt(remainder)
        # Row i of the inverse of L is (eᵢ − Σⱼ L[i, j] · (row j of the inverse)) / L[i, i].
        for i in range(size):
            pivot = blocks[block, i, i]
            log_determinant += 2 * np.log(pivot)
            for j in range(i):
                multiplier = -blocks[block, i, j] / pivot
                blocks[block, i, j] = 0.0
                blocks[block, j, i] = 0.0
                for k in range(j + 1):
                    blocks[block, i, k] += multiplier * blocks[block, j, k]
            blocks[block, i, i] = 1 / pivot
    return log_determinant


@register_jitable
def _solve_lower(
    block_inverses: Array, coupling: Array, schur_inverse: Array, vector: Array
) -> Array:
    """Return F⁻¹·`vector`, for the factor F that the first three parameters represent."""
    grouped_size, dense_size = coupling.shape
    block_size = block_inverses.shape[1]
    solution = np.zeros(len(vector))
    for row in range(grouped_size):
        i = row % block_size
        for k in range(i + 1):
            solution[row] += block_inverses[row // block_size, i, k] * vector[row - i + k]
    coupled = np.dot(coupling.T, solution[:grouped_size])
    for i in range(dense_size):
        for k in range(i + 1):
            solution[grouped_size + i] += schur_inverse[i, k] * (
                vector[grouped_size + k] - coupled[k]
            )
    return solution


@register_jitable
def _solve_upper(
    block_inverses: Array, coupling: Array, schur_inverse: Array, vector: Array
) -> tuple[Array, Array]:
    """Return F⁻ᵀ·`vector`, for the factor F that the first three parameters represent.

    The second result is `coupling` times the dense part of the first, of shape `(grouped_size,)`.
    """
    grouped_size, dense_size = coupling.shape
    block_size = block_inverses.shape[1]
    solution = np.zeros(len(vector))
    for i in range(dense_size):
        for k in range(i + 1):
            solution[grouped_size + k] += schur_inverse[i, k] * vector[grouped_size + i]
    coupled = np.dot(coupling, solution[grouped_size:])
    for row in range(grouped_size):
        i = row % block_size
        for k in range(i + 1):
            solution[row - i + k] += block_inverses[row // block_size, i, k] * (
                vector[row] - coupled[row]
            )
    return solution, coupled


def _eliminate_blocks(
    level_grams: Array,
    cross_gram: Array,
    dense_gram: Array,
    level_prior_indices: Array,
    dense_prior_indices: Array,
    prior_entries: Array,
    shift: Array,
    z: Array,
) -> tuple[Array, ...]:
    """Factorize P and solve for a point, from the fields of a `BlockSystem` and the vector `z`.

    Returns
    -------
    point
        F⁻ᵀ(F⁻¹s + z).
    scalars
        ‖F⁻¹s‖² and log|P|.
    block_inverses, coupling, schur_inverse, whitened_shift
        The representation of F, and F⁻¹s, for the gradient.
    """
    grouped_size, dense_size = cross_gram.shape
    block_size = len(level_prior_indices)

    block_inverses = level_grams.copy()
    for row in range(grouped_size):
        i = row % block_size
        for k in range(block_size):
            block_inverses[row // block_size, i, k] += prior_entries[level_prior_indices[i, k]]
    log_determinant = _invert_cholesky_factors(block_inverses)

    coupling = np.zeros(cross_gram.shape)
    for row in range(grouped_size):
        i = row % block_size
        for k in range(i + 1):
            multiplier = block_inverses[row // block_size, i, k]
            for j in range(dense_size):
                coupling[row, j] += multiplier * cross_gram[row - i + k, j]

    schur_inverse = np.dot(coupling.T, coupling)
    for i in range(dense_size):
        for k in range(dense_size):
            precision = dense_gram[i, k] + prior_entries[dense_prior_indices[i, k]]
            schur_inverse[i, k] = precision - schur_inverse[i, k]
    log_determinant += _invert_cholesky_factors(schur_inverse.reshape((1, dense_size, dense_size)))

    whitened_shift = _solve_lower(block_inverses, coupling, schur_inverse, shift.copy())
    whitened_point = whitened_shift.copy()
    explained_squares = 0.0
    for i in range(len(whitened_point)):
        explained_squares += whitened_shift[i] ** 2
        whitened_point[i] += z[i]
    point = _solve_upper(block_inverses, coupling, schur_inverse, whitened_point)[0]
    scalars = np.empty(2)
    scalars[0] = explained_squares
    scalars[1] = log_determinant
    return point, scalars, block_inverses, coupling, schur_inverse, whitened_shift


def _backpropagate_elimination(
    block_inverses: Array,
    coupling: Array,
    schur_inverse: Array,
    whitened_shift: Array,
    level_prior_indices: Array,
    dense_prior_indices: Array,
    prior_entries: Array,
    z: Array,
    point_gradient: Array,
    scalar_gradients: Array,
) -> tuple[Array, ...]:
    """Compute the gradients with respect to `prior_entries`, the shift s and `z`.

    `point_gradient` and `scalar_gradients` are those with respect to the first two results of
    `_eliminate_blocks`, and the other parameters are its inputs and outputs. Let

        (μ, λ) = `scalar_gradients`,  c = `whitened_shift`,  a = F⁻¹·`point_gradient`,  b = a + μc.

    The gradient for z is a, and that for s is F⁻ᵀ(a + 2μc). That for P is F⁻ᵀTF⁻¹ with
    T = λI − Φ(zaᵀ) − cbᵀ, where Φ takes the lower triangle and halves the diagonal. Only its
    diagonal blocks are computed, because the prior has no entries elsewhere.
    """
    grouped_size, dense_size = coupling.shape
    block_size = block_inverses.shape[1]
    squares_gradient = scalar_gradients[0]
    log_determinant_gradient = scalar_gradients[1]
    z = z.copy()  # contiguous, so that `_solve_upper` is compiled for one array type
    c = whitened_shift
    a = _solve_lower(block_inverses, coupling, schur_inverse, point_gradient.copy())
    b = a.copy()
    whitened_shift_gradient = a.copy()
    for i in range(len(a)):
        b[i] += squares_gradient * c[i]
        whitened_shift_gradient[i] += 2 * squares_gradient * c[i]

    def compute_t_entry(i: int, k: int) -> float:
        """Return T[i, k]."""
        triangular_part = 0.0
        if i == k:
            triangular_part = log_determinant_gradient - 0.5 * z[i] * a[k]
        elif i > k:
            triangular_part = -z[i] * a[k]
        return triangular_part - c[i] * b[k]

    # The gradient for Ψ is SᵀT₂₂S, where T₂₂ is the dense block of T.
    dense_t = np.empty((dense_size, dense_size))
    for i in range(dense_size):
        for k in range(dense_size):
            dense_t[i, k] = compute_t_entry(grouped_size + i, grouped_size + k)
    dense_gradient = np.dot(schur_inverse.T, np.dot(dense_t, schur_inverse))
    entry_gradient = np.zeros(len(prior_entries))
    for i in range(dense_size):
        for k in range(dense_size):
            entry_gradient[dense_prior_indices[i, k]] += dense_gradient[i, k]

    # The gradient for Ω is BᵀMB, with M = ETEᵀ and E = [I, −`coupling`·Sᵀ]. The off-diagonal blocks
    # of T have low rank, so they enter M through three vectors.
    coupled_gradient = np.dot(coupling, dense_gradient)
    coupled_z = _solve_upper(block_inverses, coupling, schur_inverse, z)[1]
    coupled_c = _solve_upper(block_inverses, coupling, schur_inverse, c)[1]
    coupled_b = _solve_upper(block_inverses, coupling, schur_inverse, b)[1]
    for i in range(grouped_size):
        level = i // block_size
        start = i - i % block_size
        for k in range(start, start + block_size):
            m_entry = (
                compute_t_entry(i, k)
                + coupled_z[i] * a[k]
                + coupled_c[i] * b[k]
                + c[i] * coupled_b[k]
            )
            for j in range(dense_size):
                m_entry += coupled_gradient[i, j] * coupling[k, j]
            for row in range(i - start + 1):
                multiplier = m_entry * block_inverses[level, i - start, row]
                for column in range(k - start + 1):
                    entry_gradient[level_prior_indices[row, column]] += (
                        multiplier * block_inverses[level, k - start, column]
                    )

    shift_gradient, _ = _solve_upper(
        block_inverses, coupling, schur_inverse, whitened_shift_gradient
    )
    return entry_gradient, shift_gradient, a


class _EliminationGradientOp(NumbaOp):
    """`_backpropagate_elimination` as an operation."""

    kernel = staticmethod(_backpropagate_elimination)
    output_ndims = (1, 1, 1)


class _EliminationOp(NumbaOp):
    """`_eliminate_blocks` as an operation, whose first two outputs are differentiable."""

    kernel = staticmethod(_eliminate_blocks)
    output_ndims = (1, 1, 3, 2, 2, 1)
    DATA_INPUT_COUNT = 5  # the inputs before `prior_entries`, `shift` and `z`
    DIFFERENTIABLE_OUTPUT_COUNT = 2

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Return, for each input and output of `node`, whether a gradient connects the two."""
        return [
            [
                input_index >= self.DATA_INPUT_COUNT
                and output_index < self.DIFFERENTIABLE_OUTPUT_COUNT
                for output_index in range(len(node.outputs))
            ]
            for input_index in range(len(node.inputs))
        ]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Return the gradient for each of `inputs`, given the `cotangents` of `outputs`."""
        _, _, _, level_prior_indices, dense_prior_indices, prior_entries, _, z = inputs
        point, scalars, block_inverses, coupling, schur_inverse, whitened_shift = outputs
        gradients: Any = _EliminationGradientOp()(
            block_inverses,
            coupling,
            schur_inverse,
            whitened_shift,
            level_prior_indices,
            dense_prior_indices,
            prior_entries,
            z,
            _fill_disconnected(cotangents[0], point),
            _fill_disconnected(cotangents[1], scalars),
        )
        data_gradients = [DisconnectedType()() for _ in range(self.DATA_INPUT_COUNT)]
        return [*data_gradients, *gradients]


def _fill_disconnected(cotangent: Any, output: Any) -> Any:
    """Return `cotangent`, or zeros shaped like `output` if the cost does not depend on `output`."""
    return pt.zeros_like(output) if isinstance(cotangent.type, DisconnectedType) else cotangent
