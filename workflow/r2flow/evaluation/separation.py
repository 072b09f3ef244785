"""Separation: directions of the coefficients along which the likelihood never decreases.

Only the prior bounds a coefficient or a ratio that changes along such a direction. A family
expresses its rows as sign constraints on the direction, and nonnegative least squares finds the
constraints that can hold strictly.

References
----------
Albert and Anderson (1984). On the existence of maximum likelihood estimates in logistic regression
models.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from r2flow.families.base import SignConstraints
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.linalg import compute_blockwise_r_factor
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches
from r2flow.utils.limits import MAX_DENSE_COLUMNS

CHANGE_TOLERANCE = 1e-6  # for a change along a unit direction of the standardized columns
RANK_TOLERANCE = 1e-9  # for a singular value, relative to the largest
SAMPLED_CONSTRAINT_COUNT = 2000  # a sample of this size usually rules out separation
MAX_NNLS_ITERATIONS_PER_ROW = 100
# With fewer events or rows for each column, noise separates the outcome by chance (Cover 1965). The
# first limit applies under a shrinkage prior, and the second otherwise.
MIN_EVENTS_PER_COLUMN = 3
MIN_ROWS_PER_COLUMN = 2


@dataclass(frozen=True)
class SeparatedRows:
    """The indices of `rows` whose outcome is predicted perfectly, and of the `terms` that do so."""

    terms: list[int]
    rows: Array


@dataclass(frozen=True)
class Separation:
    """The directions in which only the prior bounds a model's coefficients.

    Attributes
    ----------
    directions : Array of shape (direction_count, column_count)
        Coefficient vectors in the data's units, with the intercept first.
    column_sds : Array of shape (column_count,)
        The standard deviations of the design's columns.
    causes
        The terms that separate rows, with those rows.
    is_complete
        Whether all rows are separated. Every direction is then unbounded, and none is listed.
    """

    directions: Array
    column_sds: Array
    causes: Sequence[SeparatedRows] = ()
    is_complete: bool = False

    def find_unbounded_contrasts(self, columns: Sequence[int], contrasts: Array) -> Array:
        """Return whether only the prior bounds each row of `contrasts` times the coefficients.

        `contrasts` has the shape `(contrast_count, len(columns))`, for the design's `columns` in
        the data's units.
        """
        standardized_norms = np.abs(contrasts) @ (1 / self.column_sds[columns])
        if self.is_complete:
            return standardized_norms > 0
        changes = contrasts @ self.directions[:, columns].T
        return (np.abs(changes) > CHANGE_TOLERANCE * standardized_norms[:, None]).any(axis=1)

    def find_unbounded_columns(self) -> Array:
        """Return whether only the prior bounds each coefficient, with the intercept first."""
        is_changed = np.abs(self.directions) * self.column_sds > CHANGE_TOLERANCE
        return self.is_complete | is_changed.any(axis=0)


class _SearchResult(NamedTuple):
    """The separation that one set of terms achieves.

    Attributes
    ----------
    is_strict : Array of shape (constraint_count,)
        Whether each constraint can hold strictly while all others hold.
    directions : Array of shape (direction_count, column_count)
        Coefficients of the design matrix that span the separating directions. Each is repeated with
        every threshold as its intercept.
    """

    is_strict: Array
    directions: Array


def find_separation(design: Design, draws: Draws, is_shrunk: bool) -> Separation | None:
    """Find the separation by each term and by all terms together (Albert and Anderson 1984).

    Group effects and the penalized columns of smooths have an estimated scale, so they are not
    searched.

    Parameters
    ----------
    design
        The model's design.
    draws
        The posterior draws. If there are so many columns that all terms together would separate
        the outcome by chance, that counts only if the posterior mean separates all rows.
    is_shrunk
        Whether the prior is a shrinkage prior, which lowers that limit on the columns.

    Returns
    -------
    Separation or None
        None if the likelihood bounds every coefficient.
    """
    constraints = design.family.get_sign_constraints(design.response.values)
    if constraints is None or not design.predictor.slope_count:
        return None
    causes, result = _search_design(design, constraints, is_shrunk)

    is_complete = bool(result.is_strict.all())
    if not is_complete and _is_separated_by_posterior_mean(design, draws, constraints):
        is_complete = True
        all_terms = list(range(len(design.predictor.terms)))
        causes = [SeparatedRows(all_terms, np.arange(design.row_count))]
    scaling = design.predictor.scaling
    if is_complete:
        no_directions = np.empty((0, design.predictor.slope_count + 1))
        return Separation(no_directions, scaling.sds, causes, is_complete=True)
    if not causes:
        return None
    return Separation(scaling.to_data_units(result.directions), scaling.sds, causes)


def _search_design(
    design: Design, constraints: SignConstraints, is_shrunk: bool
) -> tuple[list[SeparatedRows], _SearchResult]:
    """Search each term of `design` with its lower-order terms, and then all terms together.

    Return one cause for each search that makes further `constraints` strict, and the union of the
    searches' results. Lower-order terms come first, so the simplest term is named as the cause.
    """
    causes = []
    directions = []
    is_separated = np.zeros(len(constraints.rows), bool)
    terms = design.predictor.terms
    term_sets = [[*term.lower_order_terms, index] for index, term in enumerate(terms)]
    for term_set in sorted(term_sets, key=len):
        result = _search_terms(design, constraints, term_set, omits_imputed_rows=True)
        if (result.is_strict & ~is_separated).any():
            rows = np.unique(constraints.rows[result.is_strict])
            causes.append(SeparatedRows([term_set[-1]], rows))
        is_separated |= result.is_strict
        directions.append(result.directions)

    if _should_search_jointly(design, constraints, is_shrunk):
        all_terms = range(len(terms))
        result = _search_terms(design, constraints, all_terms, omits_imputed_rows=False)
        is_newly_separated = result.is_strict & ~is_separated
        if is_newly_separated.any():
            rows = np.unique(constraints.rows[is_newly_separated])
            causes.append(SeparatedRows(_list_changed_terms(design, result.directions), rows))
        is_separated |= result.is_strict
        directions.append(result.directions)
    return causes, _SearchResult(is_separated, np.vstack(directions))


def _should_search_jointly(design: Design, constraints: SignConstraints, is_shrunk: bool) -> bool:
    """Return whether `design` has several terms, and too few columns to separate by chance."""
    if is_shrunk:
        event_count = min(np.sum(constraints.signs >= 0), np.sum(constraints.signs <= 0))
        max_column_count = float(event_count) / MIN_EVENTS_PER_COLUMN
    else:
        max_column_count = design.response.weighted_row_count / MIN_ROWS_PER_COLUMN
    term_count = len(design.predictor.terms)
    column_count = len(_list_unpenalized_columns(design, range(term_count)))
    return term_count > 1 and column_count <= min(MAX_DENSE_COLUMNS, max_column_count)


def _list_unpenalized_columns(design: Design, term_indices: Sequence[int]) -> list[int]:
    """List the columns of the terms at `term_indices`, except a smooth's penalized columns."""
    columns: list[int] = []
    for term_index in term_indices:
        term = design.predictor.terms[term_index]
        unpenalized_count = len(term.column_indices) - term.penalized_column_count
        columns += term.column_indices[:unpenalized_count]
    return columns


def _list_changed_terms(design: Design, directions: Array) -> list[int]:
    """List the indices of the terms with a coefficient that changes along any of `directions`."""
    predictor = design.predictor
    standardized_directions = predictor.scaling.to_standardized_scale(directions)
    is_changed = (np.abs(standardized_directions) > CHANGE_TOLERANCE).any(axis=0)
    return [
        index for index, term in enumerate(predictor.terms) if is_changed[term.column_indices].any()
    ]


def _is_separated_by_posterior_mean(
    design: Design, draws: Draws, constraints: SignConstraints
) -> bool:
    """Return whether the mean slopes of `draws` meet all `constraints` strictly."""
    if not constraints.signs.all():
        return False
    eta = (design.predictor.matrix @ draws.point_estimate.coefficients[0])[constraints.rows]
    for threshold in np.unique(constraints.thresholds):
        signs = np.where(constraints.thresholds == threshold, constraints.signs, 0)
        if eta[signs > 0].min(initial=np.inf) <= eta[signs < 0].max(initial=-np.inf):
            return False
    return True


class _ConstraintMatrix:
    """The matrix that maps a direction to the change of η in each constraint.

    Its columns are one indicator for each threshold, followed by some columns of the design. The
    methods take indices of constraints, and build the matrix's rows in batches.
    """

    def __init__(self, design: Design, constraints: SignConstraints, columns: list[int]) -> None:
        """Represent `constraints` on the thresholds and on `columns` of `design`."""
        self.design = design
        self.constraints = constraints
        self.columns = columns
        self.threshold_count = constraints.thresholds.max() + 1

    def build_rows(self, indices: Array) -> Array:
        """Build the rows of the constraints at `indices`."""
        indicators = np.eye(self.threshold_count)[self.constraints.thresholds[indices]]
        rows = self.constraints.rows[indices]
        predictors = self.design.predictor.matrix[np.ix_(rows, self.columns)]
        return np.hstack([indicators, predictors])

    def compute_null_space(self, indices: Array) -> Array:
        """Compute orthonormal columns that span the directions with no change at `indices`."""
        if not len(indices):
            return np.eye(self.threshold_count + len(self.columns))
        r_factor = compute_blockwise_r_factor(
            lambda batch: self.build_rows(indices[batch]), len(indices)
        )
        return linalg.null_space(r_factor, RANK_TOLERANCE)

    def project_rows(self, indices: Array, basis: Array) -> Array:
        """Multiply the rows at `indices` by `basis`, whose columns are directions."""
        batches = iter_batches(len(indices), len(basis))
        return np.vstack([self.build_rows(indices[batch]) @ basis for batch in batches])

    def to_design_directions(self, basis: Array) -> Array:
        """Convert the columns of `basis` into the `directions` of a `_SearchResult`."""
        column_count = self.design.predictor.slope_count + 1
        directions = np.zeros((self.threshold_count, basis.shape[1], column_count))
        directions[..., 0] = basis[: self.threshold_count]
        directions[..., self.columns] = basis[self.threshold_count :].T
        return directions.reshape(-1, column_count)


def _search_terms(
    design: Design,
    constraints: SignConstraints,
    term_indices: Sequence[int],
    omits_imputed_rows: bool,
) -> _SearchResult:
    """Find the `constraints` that the terms at `term_indices` can meet strictly.

    With `omits_imputed_rows`, the rows with a missing value in these terms are ignored.
    """
    columns = _list_unpenalized_columns(design, term_indices)
    indices = np.arange(len(constraints.rows))
    if omits_imputed_rows and design.predictor.missing_values:
        is_imputed = design.predictor.missing_values.is_missing[:, columns].any(axis=1)
        indices = indices[~is_imputed[constraints.rows]]

    matrix = _ConstraintMatrix(design, constraints, columns)
    is_strict = _find_strict_constraints(matrix, indices)
    if not is_strict.any():
        return _SearchResult(is_strict, np.empty((0, design.predictor.slope_count + 1)))

    basis = matrix.compute_null_space(indices[~is_strict[indices]])
    # Collinear columns give directions that change no row at all, which are no separation.
    strict_changes = matrix.project_rows(np.flatnonzero(is_strict), basis)
    basis = basis @ linalg.orth(strict_changes.T, RANK_TOLERANCE)
    return _SearchResult(is_strict, matrix.to_design_directions(basis))


def _find_strict_constraints(matrix: _ConstraintMatrix, indices: Array) -> Array:
    """Return whether each constraint of `matrix` can hold strictly while those at `indices` hold.

    A long table is first searched on a sample. A constraint that cannot be strict within the
    sample is an equality for the whole table, which usually leaves no direction to search.
    """
    signs = matrix.constraints.signs.copy()
    is_strict = np.zeros(len(signs), bool)
    sample_stride = 1 + len(indices) // SAMPLED_CONSTRAINT_COUNT
    strides = [sample_stride, 1] if sample_stride > 1 else [1]
    for stride in strides:
        sample = indices[::stride]
        basis = matrix.compute_null_space(sample[signs[sample] == 0])
        if not basis.size:
            break
        inequalities = sample[signs[sample] != 0]
        if not len(inequalities):
            continue
        signed_rows = signs[inequalities, None] * matrix.project_rows(inequalities, basis)
        can_be_strict = _find_strict_inequalities(signed_rows)
        signs[inequalities[~can_be_strict]] = 0
        if stride == 1:
            is_strict[inequalities] = can_be_strict
    return is_strict


def _find_strict_inequalities(matrix: Array) -> Array:
    """Return which entries of `matrix @ d` are positive for some d that makes none negative.

    The shortest combination of the rows with weights of at least 1 is such a d, or zero if there
    is none. The search is repeated on the rows that this d leaves at zero.
    """
    row_norms = np.linalg.norm(matrix, axis=1)
    remaining = np.flatnonzero(row_norms > CHANGE_TOLERANCE)
    is_strict = np.zeros(len(matrix), bool)
    while len(remaining):
        unit_rows = matrix[remaining] / row_norms[remaining, None]
        excess_weights, _ = optimize.nnls(
            unit_rows.T,
            -unit_rows.sum(axis=0),
            maxiter=MAX_NNLS_ITERATIONS_PER_ROW * len(unit_rows),
        )
        direction = (1 + excess_weights) @ unit_rows
        direction_norm = np.linalg.norm(direction)
        is_positive = unit_rows @ direction > CHANGE_TOLERANCE * direction_norm
        if direction_norm < CHANGE_TOLERANCE * np.sqrt(len(unit_rows)) or not is_positive.any():
            break
        is_strict[remaining[is_positive]] = True
        remaining = remaining[~is_positive]
    return is_strict
