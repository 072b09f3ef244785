"""The normal equations that the multilevel sampler solves in each gradient.

That sampler fits group terms, and smooths under a normal prior. Given the scales, the eliminated
unknowns of `multilevel_layout` are jointly normal: exactly for a Gaussian likelihood, and
approximately otherwise. Each crossed effect is sampled in a partially non-centered
parameterization, and acts as an offset for the eliminated unknowns.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from r2flow.approximation.laplace_gibbs import LaplaceGibbsSampler
from r2flow.approximation.likelihood_derivatives import compute_gradient_and_information
from r2flow.families.scale_prior import add_scalar_data
from r2flow.model.design import Design
from r2flow.model.draws import GROUP_EFFECTS, Draws
from r2flow.priors import Prior
from r2flow.priors.prior import PriorVariances
from r2flow.samplers.block_elimination import BlockSystem
from r2flow.samplers.likelihood import get_tempering_powers
from r2flow.samplers.multilevel_layout import PriorPrecision, UnknownLayout
from r2flow.utils.arrays import Array

PILOT_SWEEP_COUNT = 24  # of the Gibbs sampler, of which the first half is warm-up
PILOT_SEED = 0  # the pilot only chooses coordinates, so it need not depend on the fit's seed


@dataclass(frozen=True)
class NormalEquations:
    """The weighted least-squares problem that equals or approximates the likelihood.

    Below, D is the design matrix of all unknowns in the elimination order, W holds the rows'
    weights, and r is the working response minus `offset`.

    Attributes
    ----------
    layout
        The elimination order.
    epsilon_matrix
        The design matrix of ε, of shape `(row_count, column_count)`.
    offset
        The linear predictor at the prior mean, of shape `(row_count,)`.
    gram
        DᵀWD, of shape `(unknown_count, unknown_count)`.
    shift
        DᵀWr, of shape `(unknown_count,)`.
    response_squares
        rᵀWr.
    pilot
        A point estimate, or None for a Gaussian likelihood without crossed effects.
    """

    layout: UnknownLayout
    epsilon_matrix: Array
    offset: Array
    gram: sparse.csr_array
    shift: Array
    response_squares: float
    pilot: Draws | None


class ConditionalSystem(NamedTuple):
    """The symbolic normal equations of the eliminated unknowns, given the crossed effects.

    Attributes
    ----------
    block_system
        The eliminated unknowns' posterior precision and shift, times the residual variance.
    prior_precision
        The prior precision of all unknowns.
    crossed_effects
        The crossed effects, or None if there are none.
    response_squares
        The weighted sum of squares of the working response minus the crossed effects' part.
    """

    block_system: BlockSystem
    prior_precision: PriorPrecision
    crossed_effects: Any
    response_squares: Any

    def append_crossed_effects(self, eliminated: Any) -> Any:
        """Return all unknowns in the elimination order, from the symbolic `eliminated` ones."""
        if self.crossed_effects is None:
            return eliminated
        return pt.concatenate([eliminated, self.crossed_effects])


def compute_normal_equations(design: Design, prior: Prior) -> NormalEquations:
    """Compute the normal equations of `design`, for the unknowns that `prior` defines.

    A likelihood that is not Gaussian is expanded at a pilot estimate, as in one step of iteratively
    reweighted least squares.
    """
    layout = UnknownLayout.from_groups(design.predictor.groups, design.predictor.slope_count + 1)
    matrix = design.predictor.matrix @ prior.covariance_factor
    offset = design.predictor.offset + design.predictor.matrix @ prior.mean
    if design.has_least_squares_likelihood:
        pilot = _fit_pilot(design) if layout.has_crossed_effects else None
        weights = get_tempering_powers(design)
        response = design.family.transform_response(design.response.values) - offset
    else:
        pilot = _fit_pilot(design)
        gradient, weights = compute_gradient_and_information(design, pilot)
        response = (
            design.predictor.compute_eta(slice(None), pilot)[:, 0] - offset + gradient / weights
        )

    group_matrix = (
        design.predictor.groups.matrix
        if design.predictor.groups
        else sparse.csr_array((design.row_count, 0))
    )
    weighted_groups = group_matrix.T * weights
    cross_gram = weighted_groups @ matrix
    gram = sparse.block_array(
        [
            [sparse.coo_array(matrix.T * weights @ matrix), cross_gram.T],
            [cross_gram, weighted_groups @ group_matrix],
        ],
        format="csr",
    )
    shift = np.append((weights * response) @ matrix, weighted_groups @ response)
    order = layout.natural_indices
    return NormalEquations(
        layout=layout,
        epsilon_matrix=matrix,
        offset=offset,
        gram=gram[order][:, order],
        shift=shift[order],
        response_squares=weights @ response**2,
        pilot=pilot,
    )


def _fit_pilot(design: Design) -> Draws:
    """Return a point estimate for `design`, from the conditional modes of a short Gibbs chain."""
    sampler = LaplaceGibbsSampler(design, np.random.default_rng(PILOT_SEED))
    modes = []
    for _ in range(PILOT_SWEEP_COUNT):
        sampler.draw_next(design)
        modes.append(sampler.mode)
    return Draws.from_parts(modes[PILOT_SWEEP_COUNT // 2 :]).point_estimate


def add_conditional_system(
    design: Design, equations: NormalEquations, variances: PriorVariances, residual_variance: Any
) -> ConditionalSystem:
    """Add `equations` as data, and any crossed effects of `design`, to the current PyMC model.

    `variances` holds the prior's symbolic scales. `residual_variance` is σ² for a Gaussian
    likelihood, and 1 where the weights of `equations` are the rows' information.
    """
    layout = equations.layout
    gram = equations.gram
    prior_precision = PriorPrecision(layout, variances)
    shift = pm.Data("shift", equations.shift[: layout.eliminated_count])
    response_squares = add_scalar_data("squares", equations.response_squares)
    crossed_effects = None
    if layout.has_crossed_effects:
        crossed_effects = _add_crossed_effects(design, equations, variances)
        shift, response_squares = _subtract_crossed_effects(
            equations, crossed_effects, shift, response_squares
        )

    grouped = slice(0, layout.grouped_size)
    dense = slice(layout.grouped_size, layout.eliminated_count)
    level_prior_indices = prior_precision.get_block_indices(0, layout.block_size)
    dense_prior_indices = prior_precision.get_block_indices(dense.start, dense.stop)
    block_system = BlockSystem(
        level_grams=pm.Data("own", _extract_level_grams(gram, layout)),
        cross_gram=pm.Data("mixed", gram[grouped, dense].toarray()),
        dense_gram=pm.Data("gram", gram[dense, dense].toarray()),
        level_prior_indices=pm.Data("largest", level_prior_indices),
        dense_prior_indices=pm.Data("dense", dense_prior_indices),
        prior_entries=residual_variance * prior_precision.entries,
        shift=shift,
    )
    return ConditionalSystem(block_system, prior_precision, crossed_effects, response_squares)


def _extract_level_grams(gram: sparse.csr_array, layout: UnknownLayout) -> Array:
    """Return the diagonal blocks of `gram` for the levels of the largest factor in `layout`.

    The result has shape `(level_count, block_size, block_size)`.
    """
    block_size = layout.block_size
    entries = sparse.coo_array(gram[: layout.grouped_size, : layout.grouped_size])
    blocks = np.zeros((layout.grouped_size, block_size))
    blocks[entries.row, entries.col % block_size] = entries.data
    return blocks.reshape(-1, block_size, block_size)


def _add_crossed_effects(
    design: Design, equations: NormalEquations, variances: PriorVariances
) -> Any:
    """Add the crossed effects of `design` to the current PyMC model, and return them as a vector.

    Each is standardized by its approximate posterior given `variances`, as by the diagonal
    preconditioner, with the information and the pilot estimate from `equations`.
    """
    layout = equations.layout
    pilot = equations.pilot
    assert design.predictor.groups and variances.groups and pilot is not None
    grouped = slice(0, layout.grouped_size)
    crossed = slice(layout.eliminated_count, None)
    crossed_terms = layout.term_indices[crossed]
    pilot_variances = design.predictor.groups.get_covariance(pilot)[0].diagonal()
    pilot_residual_variance = (
        pilot.parameters["sigma"][0] ** 2 if design.has_least_squares_likelihood else 1
    )
    gram = equations.gram / pilot_residual_variance

    # The information on each effect that remains after the largest factor is marginalized: the
    # diagonal of a Schur complement, with the largest factor's blocks taken as diagonal.
    grouped_precisions = (
        gram.diagonal()[grouped] + 1 / pilot_variances[layout.term_indices[grouped]]
    )
    lost_information = (1 / grouped_precisions) @ gram[grouped, crossed] ** 2
    information = np.maximum(gram.diagonal()[crossed] - lost_information, 0)
    effect_indices = layout.natural_indices[crossed] - layout.column_count
    pilot_effects = pilot.parameters[GROUP_EFFECTS][0, effect_indices]

    prior_variances = variances.groups.variances[pm.Data("term", crossed_terms)]
    conditional_variances = prior_variances / (
        1 + prior_variances * pm.Data("information", information)
    )
    pm.Potential("volume", 0.5 * pt.log(conditional_variances).sum())  # the log Jacobian
    pm.modelcontext(None).add_coord("other", range(len(pilot_effects)))
    shift = pilot_effects * (information + 1 / pilot_variances[crossed_terms])
    conditional_means = pm.Data("other_shift", shift) * conditional_variances
    return conditional_means + pt.sqrt(conditional_variances) * pm.Flat("other_z", dims="other")


def _subtract_crossed_effects(
    equations: NormalEquations, crossed_effects: Any, shift: Any, response_squares: Any
) -> tuple[Any, Any]:
    """Return `shift` and `response_squares` for the response minus the `crossed_effects`' part.

    These three are symbolic, and `shift` covers the eliminated unknowns of `equations`.
    """
    entries = sparse.coo_array(equations.gram[:, equations.layout.eliminated_count :])
    rows = pm.Data("row", entries.row.astype(int))
    columns = pm.Data("col", entries.col.astype(int))
    full_shift = pm.Data("whole_shift", equations.shift)
    eliminated_count = shift.shape[0]  # symbolic, so that the graph does not depend on its value
    # The Gram matrix's columns for the crossed effects, times those effects.
    product = pt.zeros_like(full_shift)[rows].inc(
        pm.Data("entries", entries.data) * crossed_effects[columns]
    )
    return (
        shift - product[:eliminated_count],
        response_squares + pt.dot(crossed_effects, (product - 2 * full_shift)[eliminated_count:]),
    )


def add_prior_log_determinant(design: Design, variances: PriorVariances, deviance: Any) -> Any:
    """Return `deviance` plus the log determinant of the prior covariance of all unknowns.

    `variances` holds the symbolic scales of ε and of the group terms of `design`.
    """
    deviance += pt.log(variances.epsilon).sum()
    groups = design.predictor.groups
    if groups and variances.groups:
        level_counts = np.array([len(factor.levels) for factor in groups.factors], float)
        term_level_counts = pm.Data("levels", level_counts[groups.factor_index_by_term])
        deviance += pt.sum(term_level_counts * variances.groups.log_determinant_terms)
    return deviance
