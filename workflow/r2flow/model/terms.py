"""A term of a linear predictor."""

from collections.abc import Sequence
from typing import NamedTuple


class Term(NamedTuple):
    """One term of a formula, as columns of a linear predictor's matrix.

    Attributes
    ----------
    name
        The term as results show it.
    column_indices
        Its columns in the matrix.
    lower_order_terms
        The indices of the terms that marginality requires before it, and of theirs.
    is_categorical
        Whether all its factors are categorical.
    has_shared_scale
        Whether a shrinkage prior gives all its columns one local scale.
    balanced_variance
        The total variance of its columns if all cells were equally large. None means 1 for each.
    is_unshrunk
        Whether it is exempt from shrinkage.
    penalized_column_count
        For a smooth, the number of its last columns that share an estimated scale.
    """

    name: str
    column_indices: Sequence[int]
    lower_order_terms: Sequence[int] = ()
    is_categorical: bool = False
    has_shared_scale: bool = False
    balanced_variance: float | None = None
    is_unshrunk: bool = False
    penalized_column_count: int = 0

    @property
    def unpenalized_columns(self) -> Sequence[int]:
        """Its columns without the penalized ones. For a smooth, that is the linear part."""
        return self.column_indices[: len(self.column_indices) - self.penalized_column_count]

    @property
    def penalized_columns(self) -> Sequence[int]:
        """The columns of a smooth's nonlinear part."""
        return self.column_indices[len(self.column_indices) - self.penalized_column_count :]
