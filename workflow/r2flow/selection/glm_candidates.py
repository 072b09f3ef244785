"""The losses of the candidate terms in a generalized linear model (GLM), for many targets.

The targets of all folds lie near their mean. So each candidate is solved once at that mean, and a
second-order expansion bounds its loss for every target. Newton's method then solves only the
candidates whose bounds leave the ranking ambiguous.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from r2flow.approximation.glm_newton import compute_hessians, fit_glms
from r2flow.selection.glm_objective import RIDGE, GlmObjective
from r2flow.selection.projector import CACHE_BYTES, SearchTargets
from r2flow.selection.ranking import TIE_TOLERANCE, find_ambiguous_candidates, normalize_losses
from r2flow.selection.submodels import TermIndices, TermLayout
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

EXPANSION_CACHE_BYTES = CACHE_BYTES / 3
MIN_REMAINING_INFORMATION = 1e-12  # floor of 1 − leverage, which keeps its reciprocal finite
# The error bound of Bach (2010) holds for the logit and the log link. For the probit link it is
# widened by this constant and this factor, both chosen empirically.
NONCANONICAL_BOUND_OFFSET = 0.25
NONCANONICAL_BOUND_FACTOR = 3


@dataclass(frozen=True)
class _LossExpansion:
    """The minimal losses of candidates of equal width, to second order in the target.

    `column_count` counts the columns of the submodel together with those of one candidate.

    Attributes
    ----------
    center : (summary_size,)
        The target around which the losses are expanded.
    coefficients : (candidate_count, column_count)
        The projection of `center`.
    losses : (candidate_count,)
        The loss at `coefficients`.
    linear_terms : (candidate_count, summary_size)
        Minus the derivative of the loss with respect to the target.
    gradient_maps : (candidate_count, column_count, summary_size)
        The linear map from a change in the target to minus the whitened gradient at `coefficients`.
    max_eta_changes : (candidate_count,)
        The largest change of η in any row, per unit of Newton decrement.
    whitening : (candidate_count, column_count, column_count)
        The inverse Cholesky factor of the Hessian.
    """

    center: Array
    coefficients: Array
    losses: Array
    linear_terms: Array
    gradient_maps: Array
    max_eta_changes: Array
    whitening: Array

    @classmethod
    def from_parts(cls, parts: list[Self]) -> Self:
        """Concatenate the candidates of `parts`, which must have the same center."""
        return cls(
            center=parts[0].center,
            coefficients=np.concatenate([part.coefficients for part in parts]),
            losses=np.concatenate([part.losses for part in parts]),
            linear_terms=np.concatenate([part.linear_terms for part in parts]),
            gradient_maps=np.concatenate([part.gradient_maps for part in parts]),
            max_eta_changes=np.concatenate([part.max_eta_changes for part in parts]),
            whitening=np.concatenate([part.whitening for part in parts]),
        )


class _CandidateGroup(NamedTuple):
    """Candidates of equal width, with the expansion of their losses.

    Attributes
    ----------
    positions : (candidate_count,)
        Their positions among all candidates.
    columns : (candidate_count, column_count)
        The column indices of the submodel, followed by those of each candidate.
    """

    positions: Array
    columns: Array
    expansion: _LossExpansion


class _LossBounds(NamedTuple):
    """Approximate losses and their bounds, each of shape `(target_count, candidate_count)`."""

    estimate: Array
    lower: Array
    upper: Array


class _HeldOutContribution(NamedTuple):
    """What each target's held-out rows contribute to an expansion on all rows.

    Attributes
    ----------
    losses : (target_count, candidate_count)
        Their loss.
    gradients : (candidate_count, column_count, target_count)
        Minus their whitened gradient.
    leverages : (target_count, candidate_count)
        The sum of their leverages.
    """

    losses: Array
    gradients: Array
    leverages: Array


class GlmCandidateScorer:
    """Implements `IterativeProjector.compute_losses` for a GLM."""

    def __init__(self, objective: GlmObjective) -> None:
        """Create a scorer for the reference that `objective` describes."""
        self.objective = objective
        self.design = objective.design
        self.family = objective.family
        self.term_layout = TermLayout(objective.design)
        # The key is the submodel and the candidates' width. The center of an entry is that of the
        # first targets that needed it; the bounds hold around any center.
        self._expansions: dict[tuple[TermIndices, int], _LossExpansion] = {}

    def compute_losses(
        self, terms: TermIndices, candidates: Array, targets: SearchTargets
    ) -> Array:
        """Return the loss for each of `targets` if one of `candidates` joins `terms`.

        The result has shape `(target_count, candidate_count)` and a minimum of -1 in each row.
        """
        losses, lower, upper = np.empty((3, len(targets), len(candidates)))
        center = targets.summaries.mean(axis=0)
        set_size = 1 if targets.held_out is None else targets.held_out.rows.shape[1]
        groups = [
            self._build_group(terms, positions, added_columns, center)
            for positions, added_columns in self.term_layout.iter_width_groups(candidates)
        ]
        for group in groups:
            for block in iter_batches(len(targets), group.columns.size * set_size):
                bounds = self._compute_bounds(group, targets[block])
                losses[block, group.positions] = bounds.estimate
                lower[block, group.positions] = bounds.lower
                upper[block, group.positions] = bounds.upper

        is_ambiguous = find_ambiguous_candidates(lower, upper) & (upper - lower > TIE_TOLERANCE)
        for group in groups:
            target_indices, member_indices = np.nonzero(is_ambiguous[:, group.positions])
            matrix_size = self.design.row_count * group.columns.shape[1]
            for block in iter_batches(len(target_indices), matrix_size):
                block_targets = target_indices[block]
                members = member_indices[block]
                losses[block_targets, group.positions[members]] = self._compute_exact_losses(
                    group.columns[members],
                    targets[block_targets],
                    group.expansion.coefficients[members],
                )
        return normalize_losses(losses)

    def _build_group(
        self, terms: TermIndices, positions: Array, added_columns: Array, center: Array
    ) -> _CandidateGroup:
        """Return the candidates at `positions` with a cached expansion, or one around `center`.

        `added_columns`, of shape `(candidate_count, width)`, holds the column indices that each
        candidate adds to the submodel `terms`.
        """
        candidate_count, width = added_columns.shape
        predictor = self.design.predictor
        shared_columns = np.tile(predictor.get_term_columns(terms), (candidate_count, 1))
        columns = np.hstack([shared_columns, added_columns])
        expansion = self._expansions.get((terms, width))
        if expansion is None:
            start = np.append(self.objective.get_mean_projection(terms), np.zeros(width))
            blocks = iter_batches(candidate_count, self.design.row_count * len(start))
            expansion = _LossExpansion.from_parts(
                [self._expand_losses(columns[block], center, start) for block in blocks]
            )
            if len(self._expansions) * expansion.gradient_maps.nbytes < EXPANSION_CACHE_BYTES:
                self._expansions[terms, width] = expansion
        return _CandidateGroup(positions, columns, expansion)

    def _gather_matrices(self, columns: Array) -> Array:
        """Return `(problem_count, row_count, column_count)` values for each row of `columns`."""
        return self.design.predictor.matrix.T[columns].swapaxes(1, 2)

    def _expand_losses(self, columns: Array, center: Array, start: Array) -> _LossExpansion:
        """Project the target `center` onto each row of `columns`, and expand the losses there.

        `columns` is `(candidate_count, column_count)`, and `start` holds the starting coefficients.
        """
        basis = self.objective.basis
        trials = self.objective.trials
        offset = self.design.predictor.offset
        matrices = self._gather_matrices(columns)
        means = np.broadcast_to(basis @ center, matrices.shape[:2])
        starts = np.tile(start, (len(matrices), 1))
        coefficients, losses = fit_glms(self.family, matrices, offset, means, starts, RIDGE, trials)

        eta = (matrices @ coefficients[..., None])[..., 0] + offset
        natural_parameter, natural_derivative = self.objective.compute_natural_parameter(eta)
        hessians = compute_hessians(self.family, matrices, eta, RIDGE, trials)
        whitening = np.linalg.inv(np.linalg.cholesky(hessians))
        whitened = whitening @ matrices.swapaxes(1, 2)
        max_eta_changes = np.sqrt(np.einsum("cmn,cmn->cn", whitened, whitened).max(axis=1))
        whitened *= natural_derivative[..., None, :]
        return _LossExpansion(
            center=center,
            coefficients=coefficients,
            losses=losses,
            linear_terms=natural_parameter @ basis,
            gradient_maps=whitened @ basis,
            max_eta_changes=max_eta_changes,
            whitening=whitening,
        )

    def _compute_bounds(self, group: _CandidateGroup, targets: SearchTargets) -> _LossBounds:
        """Approximate and bound the minimal loss of each candidate of `group` for `targets`."""
        expansion = group.expansion
        target_changes = targets.summaries - expansion.center
        # The losses and the gradients at the coefficients of the expansion.
        initial_losses = expansion.losses - target_changes @ expansion.linear_terms.T
        gradients = expansion.gradient_maps @ target_changes.T
        if targets.held_out is None:
            leverages = np.zeros_like(initial_losses)
        else:
            contribution = self._compute_held_out_contribution(group, targets)
            initial_losses -= contribution.losses
            gradients -= contribution.gradients
            leverages = contribution.leverages

        newton_gains = 0.5 * np.square(gradients).sum(axis=1).T
        # Without the held-out rows, the Hessian shrinks by at most their total leverage.
        inflation = 1 / np.maximum(1 - leverages, MIN_REMAINING_INFORMATION)
        # Bach (2010) bounds the relative error of the gain by the largest change of η.
        error_bounds = expansion.max_eta_changes * np.sqrt(2 * newton_gains) * inflation
        if not self.family.has_canonical_link:
            error_bounds = NONCANONICAL_BOUND_OFFSET + NONCANONICAL_BOUND_FACTOR * error_bounds
        largest_gains = newton_gains * inflation * (1 + error_bounds)
        smallest_gains = newton_gains * np.maximum(1 - error_bounds, 0)
        return _LossBounds(
            estimate=initial_losses - newton_gains,
            lower=np.where(error_bounds < 1, initial_losses - largest_gains, -np.inf),
            upper=initial_losses - smallest_gains,
        )

    def _compute_held_out_contribution(
        self, group: _CandidateGroup, targets: SearchTargets
    ) -> _HeldOutContribution:
        """Evaluate the held-out rows of `targets` at the coefficients of each of `group`."""
        assert targets.held_out is not None
        assert targets.held_out_means is not None
        family = self.family
        candidate_count, column_count = group.columns.shape
        target_count, set_size = targets.held_out.rows.shape
        rows = targets.held_out.rows.ravel()
        means = targets.held_out_means.ravel()
        row_weights = self.objective.trials[rows] * targets.held_out.mask.ravel()
        predictors = self.design.predictor.matrix[rows].T[group.columns]
        offset = self.design.predictor.offset[rows]
        eta = np.vecmat(group.expansion.coefficients, predictors) + offset
        whitened = group.expansion.whitening @ predictors

        def sum_by_target(row_values: Array) -> Array:
            """Sum `row_values`, `(candidate_count, len(rows))`, over each target's rows."""
            return row_values.reshape(candidate_count, target_count, set_size).sum(axis=2).T

        losses = sum_by_target(row_weights * family.compute_cross_entropy(means, eta))
        leverages = sum_by_target(
            row_weights * family.compute_information(eta) * np.square(whitened).sum(axis=1)
        )
        row_gradients = whitened * (row_weights * family.compute_gradient(means, eta))[:, None]
        gradients = row_gradients.reshape(candidate_count, column_count, target_count, set_size)
        return _HeldOutContribution(losses, gradients.sum(axis=3), leverages)

    def _compute_exact_losses(self, columns: Array, targets: SearchTargets, starts: Array) -> Array:
        """Return the minimal loss of each of `targets` on its row of `columns`, by Newton's method.

        `columns` and the starting coefficients `starts` are `(target_count, column_count)`.

        Under a canonical link a summary determines μ only up to a component that is orthogonal to
        all columns, so the held-out rows cannot get the weight 0. They are appended a second time
        instead, with their true μ and a negative weight.
        """
        matrices = self._gather_matrices(columns)
        means = targets.summaries @ self.objective.basis.T
        offset = self.design.predictor.offset
        trials = self.objective.trials
        if targets.held_out is not None:
            assert targets.held_out_means is not None
            rows = targets.held_out.rows
            held_out_matrices = np.take_along_axis(matrices, rows[..., None], axis=1)
            held_out_trials = -trials[rows] * targets.held_out.mask
            matrices = np.concatenate([matrices, held_out_matrices], axis=1)
            offset = np.hstack([np.broadcast_to(offset, means.shape), offset[rows]])
            trials = np.hstack([np.broadcast_to(trials, means.shape), held_out_trials])
            means = np.hstack([means, targets.held_out_means])
        _, losses = fit_glms(self.family, matrices, offset, means, starts, RIDGE, trials)
        return losses
