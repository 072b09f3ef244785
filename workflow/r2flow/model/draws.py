"""Draws from a posterior or a prior."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from r2flow.utils.arrays import Array, Parameters

GROUP_EFFECTS = "group_effects"  # (draw_count, effect_count), in the order of `GroupTerms`
GROUP_COVARIANCE = "group_covariance"  # (draw_count, term_count²), a flattened matrix


@dataclass(frozen=True)
class Draws:
    """Draws of a model's unknowns, along the first axis of each array.

    Attributes
    ----------
    coefficients
        Shape `(draw_count, column_count)`. The coefficients of the design matrix.
    parameters
        The parameters of the family, of the group terms and of the prior, by name.
    """

    coefficients: Array
    parameters: Parameters = field(default_factory=dict)

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate `parts`, keeping the parameters that the first one has."""
        parameters = {
            name: np.concatenate([part.parameters[name] for part in parts])
            for name in parts[0].parameters
        }
        return cls(np.vstack([part.coefficients for part in parts]), parameters)

    def __len__(self) -> int:
        """Return the number of draws."""
        return len(self.coefficients)

    def __getitem__(self, indices: Array | slice) -> Self:
        """Return the draws at `indices`."""
        parameters = {name: values[indices] for name, values in self.parameters.items()}
        return type(self)(self.coefficients[indices], parameters)

    def thin_to(self, count: int) -> Self:
        """Return `count` evenly spaced draws, or this object if it has no more than that."""
        return self if count >= len(self) else self[np.arange(count) * len(self) // count]

    def select_parameters(self, names: Iterable[str]) -> Self:
        """Return the draws with only the parameters `names`."""
        return type(self)(self.coefficients, {name: self.parameters[name] for name in names})

    def compute_weighted_means(self, weights: Array) -> Self:
        """Compute one mean of the draws for each row of `weights`, `(mean_count, draw_count)`."""
        parameters = {name: weights @ values for name, values in self.parameters.items()}
        return type(self)(weights @ self.coefficients, parameters)

    @cached_property
    def point_estimate(self) -> Self:
        """One draw that has the means, but the medians of scalar parameters, which are skewed."""
        parameters = {
            name: (values.mean(axis=0) if values.ndim > 1 else np.median(values))[None]
            for name, values in self.parameters.items()
        }
        return type(self)(self.coefficients.mean(axis=0)[None], parameters)

    @cached_property
    def transposed_group_effects(self) -> Array:
        """The group effects as a contiguous `(effect_count, draw_count)`, for sparse products."""
        return np.ascontiguousarray(self.parameters[GROUP_EFFECTS].T)
