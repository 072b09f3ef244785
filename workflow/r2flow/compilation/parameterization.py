"""A PyMC model in the coordinates that NUTS explores, with the map back to posterior draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from r2flow.model.draws import Draws
from r2flow.records.methods import SamplerName
from r2flow.utils.arrays import Array

# The names of the two `pm.Data` variables that the compiled log density treats specially.
NOISE_DATA_NAME = "innovation"
INITIAL_LOG_SIGMA_DATA_NAME = "log_sigma_start"

OutputConverter = Callable[[Array, np.random.Generator], Draws]


@dataclass(frozen=True)
class Parameterization:
    """A posterior as a PyMC model whose geometry suits NUTS.

    Every array enters `model` as data, so that one compilation serves all designs and refits.

    Attributes
    ----------
    sampler_name
        The sampler that this parameterization implements.
    model
        The model. Its free variables are scalars, or vectors with a named dimension.
    output
        A symbolic vector that is evaluated at each kept draw. It may use the data variable
        `NOISE_DATA_NAME`, which holds new standard normal values for each draw. Between draws the
        first of these values is zero, so that a kernel can skip the work for the output.
    output_size
        The length of `output`.
    convert_output
        Maps the values of `output`, of shape `(draw_count, output_size)`, and a random generator
        to draws of the coefficients and of any group effects.
    parameter_names
        The variables of `model` that the draws also hold.
    initial_values
        The center of the initial points of each named free variable, on the unconstrained scale.
        The default is 0.
    nonlinear_transforms
        For each named free variable, (a, b) such that its unconstrained value is
        x + a·x·√(1 + x²) + b·x², where x is the sampler's coordinate.
    log_sigma_couplings
        For each named free variable, the multiple of log σ − `INITIAL_LOG_SIGMA_DATA_NAME` that is
        subtracted from its unconstrained value. σ must be the model's first scalar free variable.
    """

    sampler_name: SamplerName
    model: pm.Model
    output: Any
    output_size: int
    convert_output: OutputConverter
    parameter_names: list[str] = field(default_factory=list)
    initial_values: dict[str, float] = field(default_factory=dict)
    nonlinear_transforms: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    log_sigma_couplings: Mapping[str, float] = field(default_factory=dict)

    @property
    def record_size(self) -> int:
        """The length of a draw's record: `output`, followed by the named parameters."""
        return self.output_size + sum(map(self._get_variable_size, self.parameter_names))

    def build_record(self) -> Any:
        """Return the symbolic vector, of length `record_size`, that is stored for each draw."""
        parameters = [pt.atleast_1d(self.model[name]) for name in self.parameter_names]
        return pt.concatenate([self.output, *parameters])

    def to_draws(self, records: Array, rng: np.random.Generator) -> Draws:
        """Convert `records`, of shape `(draw_count, record_size)`, to draws, using `rng`."""
        parameters = {}
        start = self.output_size
        for name in self.parameter_names:
            stop = start + self._get_variable_size(name)
            values = records[:, start:stop] if self.model[name].ndim else records[:, start]
            parameters[name] = values.copy()
            start = stop
        converted = self.convert_output(records[:, : self.output_size], rng)
        return Draws(converted.coefficients, {**parameters, **converted.parameters})

    def _get_variable_size(self, name: str) -> int:
        """Return the length of the model's variable `name`, which is 1 for a scalar."""
        dims = self.model.named_vars_to_dims.get(name)
        return len(self.model.coords[dims[0]]) if dims else 1
