"""Comparison of the candidate terms at one step of a forward search."""

import numpy as np

from r2flow.utils.arrays import Array

# Gains or losses that differ by less than this are equal up to rounding, as for duplicate columns.
TIE_TOLERANCE = 1e-9


def find_best_candidates(gains: Array) -> Array:
    """Return the index of the largest gain in each row of `gains`.

    `gains` has shape `(target_count, candidate_count)`. Of the gains that are within the relative
    `TIE_TOLERANCE` of the largest, the first is chosen.
    """
    largest = gains.max(axis=1, keepdims=True)
    return np.argmax(gains >= largest - TIE_TOLERANCE * np.abs(largest), axis=1)


def normalize_losses(losses: Array) -> Array:
    """Shift each row of `losses`, `(target_count, candidate_count)`, to a minimum of -1.

    A loss has an arbitrary constant per target. After the shift, the relative tolerance of
    `find_best_candidates` does not depend on that constant.
    """
    return losses - losses.min(axis=1, keepdims=True) - 1


def find_ambiguous_candidates(lower_bounds: Array, upper_bounds: Array) -> Array:
    """Mark the candidates that may have the smallest loss, for targets with several of them.

    The bounds on the losses and the Boolean result have shape `(target_count, candidate_count)`.
    """
    may_be_best = lower_bounds <= upper_bounds.min(axis=1, keepdims=True)
    return may_be_best & (may_be_best.sum(axis=1, keepdims=True) > 1)
