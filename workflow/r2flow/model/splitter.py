"""The sets of rows that cross-validation leaves out together."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from r2flow.records.methods import ValidationScheme
from r2flow.utils.arrays import Array, check_shape


class Clusters(NamedTuple):
    """A grouping of the rows, such as by patient, for which new groups are to be predicted.

    `codes` has each row's cluster, from 0. If `is_validation_unit`, the comparison of models and
    the selection leave out clusters, and otherwise rows.
    """

    name: str
    codes: Array
    is_validation_unit: bool


@dataclass(frozen=True)
class Splitter(ABC):
    """A partition of `row_count` rows into the test sets of cross-validation.

    `clusters` is the grouping that the rows are known to have, whether or not it is left out.
    """

    row_count: int
    clusters: Clusters | None = None

    def __post_init__(self) -> None:
        """Raise `ValueError` unless the codes have one entry for each row."""
        if self.clusters:
            check_shape("clusters.codes", self.clusters.codes, (self.row_count,))

    @property
    @abstractmethod
    def set_codes(self) -> Array:
        """A code for each row, shared by the rows of one test set."""

    @property
    def held_out_cluster_codes(self) -> Array | None:
        """Each row's cluster if whole clusters are left out, so that their effects are unknown."""
        return None

    @property
    def duplicate_codes(self) -> Array | None:
        """For each row the index of its first duplicate, if rows are left out with those."""
        return None

    @property
    def validation_scheme(self) -> ValidationScheme:
        """The scheme by which models are compared and terms are selected."""
        if self.clusters and self.clusters.is_validation_unit:
            return ValidationScheme.CLUSTERS
        return ValidationScheme.ROWS


@dataclass(frozen=True)
class LeaveOneOut(Splitter):
    """Each row is a test set, together with its duplicates.

    `first_duplicates` has for each row the index of the first row that equals it, or is None if
    there are no duplicates.
    """

    first_duplicates: Array | None = None

    def __post_init__(self) -> None:
        """Raise `ValueError` unless the codes have one entry for each row."""
        super().__post_init__()
        check_shape("first_duplicates", self.first_duplicates, (self.row_count,))

    @property
    def set_codes(self) -> Array:
        if self.first_duplicates is None:
            return np.arange(self.row_count)
        return self.first_duplicates

    @property
    def duplicate_codes(self) -> Array | None:
        return self.first_duplicates


@dataclass(frozen=True)
class LeaveOneClusterOut(Splitter):
    """Each of `clusters` is a test set."""

    def __post_init__(self) -> None:
        """Raise `ValueError` without clusters, or unless they have one code for each row."""
        if self.clusters is None:
            raise ValueError("`clusters` is None, so there are no clusters to leave out.")
        super().__post_init__()

    @property
    def set_codes(self) -> Array:
        assert self.clusters
        return self.clusters.codes

    @property
    def held_out_cluster_codes(self) -> Array:
        return self.set_codes
