"""The log density of a parameterization, with its gradient, as one function of a flat vector."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import graph_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.scalar import get_scalar_type

from r2flow.compilation.cfunc_cache import BoundCFunc, compile_cfunc
from r2flow.compilation.graph_key import compute_graph_key
from r2flow.compilation.parameterization import (
    INITIAL_LOG_SIGMA_DATA_NAME,
    NOISE_DATA_NAME,
    Parameterization,
)
from r2flow.compilation.pytensor_flags import disable_fast_math
from r2flow.utils.arrays import Array


@dataclass(frozen=True)
class CompiledLogDensity:
    """The compiled form of a `Parameterization`, bound to a copy of its data.

    Attributes
    ----------
    evaluate
        Maps a position, of shape `(dimension,)`, to the log density, its gradient and the record
        of a draw.
    initial_position
        The center of the chains' initial positions, of shape `(dimension,)`.
    standard_normal_noise
        The buffer of the data variable `NOISE_DATA_NAME`, or None if the model has none. Fill it
        in place before each call whose record is used.
    """

    evaluate: BoundCFunc
    initial_position: Array
    standard_normal_noise: Array | None


def compile_log_density(parameterization: Parameterization) -> CompiledLogDensity:
    """Compile `parameterization`, or load its code from the cache, and bind it to its data."""
    data_variables = _find_data_variables(parameterization)
    data = {
        name: np.array(variable.get_value(borrow=True), order="C")
        for name, variable in data_variables.items()
    }
    initial_position = _build_initial_position(parameterization, data)
    arrays = list(data.values())
    # Numba may ask for the function more than once during type inference.
    build_function = cache(partial(_build_numba_function, parameterization, data_variables))
    cfunc = compile_cfunc(compute_graph_key(parameterization, data), arrays, build_function)
    return CompiledLogDensity(
        evaluate=BoundCFunc(cfunc, arrays, len(initial_position), parameterization.record_size),
        initial_position=initial_position,
        standard_normal_noise=data.get(NOISE_DATA_NAME),
    )


def _find_data_variables(parameterization: Parameterization) -> dict[str, Any]:
    """Return the shared arrays and the dimension lengths of `parameterization`, by name."""
    model = parameterization.model
    inputs = graph_inputs([*model.potentials, *model.data_vars, parameterization.output])
    shared_arrays: dict[Any, Any] = {
        variable.name: variable
        for variable in inputs
        if isinstance(variable, SharedVariable) and isinstance(variable.type, pt.TensorType)
    }
    return shared_arrays | model.dim_lengths


def _list_free_variables(model: pm.Model) -> list[tuple[Any, tuple[str, ...]]]:
    """Return the free variables of `model` with their dimension names, in a position's order.

    Scalars come first, so that their indices in the position do not depend on the data.
    """
    variables = sorted(model.free_RVs, key=lambda variable: variable.ndim)
    return [(variable, model.named_vars_to_dims.get(variable.name, ())) for variable in variables]


def _build_initial_position(parameterization: Parameterization, data: dict[str, Array]) -> Array:
    """Flatten the initial values of `parameterization`, with the dimension lengths in `data`."""
    segments = []
    for variable, dims in _list_free_variables(parameterization.model):
        length = data[dims[0]] if dims else 1
        segments.append(np.full(length, parameterization.initial_values.get(variable.name, 0.0)))
    return np.concatenate(segments)


def _unpack_position(
    parameterization: Parameterization, position: Any
) -> tuple[dict[Any, Any], Any]:
    """Express the value variables of `parameterization` in terms of the symbolic `position`.

    Return the expression for each value variable, and the log Jacobian determinant of the map.
    Only the nonlinear transforms contribute to it, because a coupling to log σ preserves volume.
    """
    model = parameterization.model
    has_sigma = any(variable.name == "sigma" for variable in model.free_RVs)
    replacements = {}
    log_jacobian: Any = 0
    start: Any = 0
    for variable, dims in _list_free_variables(model):
        length = model.dim_lengths[dims[0]] if dims else 1
        x = position[start : start + length] if dims else position[start]
        if variable.name in parameterization.nonlinear_transforms:
            a, b = parameterization.nonlinear_transforms[variable.name]
            hypotenuse = pt.sqrt(1 + x**2)
            log_jacobian += pt.log(1 + a * (hypotenuse + x**2 / hypotenuse) + 2 * b * x).sum()
            x = x + a * x * hypotenuse + b * x**2
        if has_sigma and variable.name in parameterization.log_sigma_couplings:
            log_sigma_change = position[0] - model[INITIAL_LOG_SIGMA_DATA_NAME]
            x = x - parameterization.log_sigma_couplings[variable.name] * log_sigma_change
        replacements[model.rvs_to_values[variable]] = x
        start = start + length
    return replacements, log_jacobian


def _build_outputs(parameterization: Parameterization, position: Any) -> list[Any]:
    """Return the log density of `parameterization` at `position`, its gradient and the record."""
    model = parameterization.model
    replacements, log_jacobian = _unpack_position(parameterization, position)
    # One replacement for all, so that the costly subgraph that they share is evaluated once.
    *potentials, record = model.replace_rvs_by_values(
        [*model.potentials, parameterization.build_record()]
    )
    log_density = model.logp(model.free_RVs) + sum(potentials)
    log_density, record = graph_replace([log_density, record], replacements)
    log_density = log_jacobian + log_density
    return [log_density, pytensor.grad(log_density, position), record]


def _build_numba_function(
    parameterization: Parameterization, data_variables: dict[str, Any]
) -> Callable[..., Any]:
    """Rewrite the graph of `parameterization`, and return it as a Python function for Numba.

    The function takes the values of `data_variables` and then a position, and returns the log
    density, its gradient and the record. Scalars are passed as numbers, not as 0-d arrays.
    """
    position = pt.dvector("position")
    outputs = _build_outputs(parameterization, position)
    data_inputs = []
    replacements = {}
    for name, variable in data_variables.items():
        input_type = variable.type if variable.ndim else get_scalar_type(variable.dtype)
        data_input = input_type(name)
        data_inputs.append(data_input)
        replacements[variable] = pt.as_tensor(data_input)
    tensors: list[Any] = graph_replace(outputs, replacements, strict=False)
    outputs = [tensor if tensor.ndim else pt.scalar_from_tensor(tensor) for tensor in tensors]
    # `compile_cfunc` caches the whole function, so the single operations need no cache entries.
    with disable_fast_math(), pytensor.config.change_flags(numba__cache=False):
        function = pm.compile(
            [*data_inputs, position], outputs, mode="NUMBA", on_unused_input="ignore"
        )
    return function.vm.jit_fn.py_func
