"""A log density as machine code with a C signature, which nutpie calls without the GIL.

The code is cached on disk under a key for its graph, so that a later process neither rewrites nor
compiles the graph.
"""

import ctypes
import hashlib
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from typing import Any, NamedTuple

import numba
import numpy as np
import pytensor
from numba import types
from numba.core.registry import cpu_target
from numba.extending import overload
from pytensor.link.numba.cache import compile_numba_function_src

from r2flow.compilation.cache import lock_compile_cache
from r2flow.compilation.pytensor_flags import disable_garbage_collection
from r2flow.utils.arrays import Array

DOUBLE_POINTER = types.CPointer(types.double)
NUTPIE_SIGNATURE = types.int64(
    types.uint64, DOUBLE_POINTER, DOUBLE_POINTER, DOUBLE_POINTER, types.CPointer(types.voidptr)
)
CTYPES_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5)

# `pointers` holds the addresses of `sizes`, of the record buffer, and then of each data array.
# `sizes` holds the length of the record to write, which may be 0, and then each data array's shape.
# The return value is nutpie's status: 0 for success, 1 for an exception, 3 for a non-finite result.
FIRST_DATA_POINTER_INDEX = 2
CFUNC_NAME = "evaluate_log_density"
CFUNC_TEMPLATE = """
def {name}(dimension, position, gradient_out, log_density_out, pointers):
    sizes = carray(pointers[0], {size_count}, int64)
    arguments = ({data_arguments}carray(position, int64(dimension)))
    try:
        log_density, gradient, record = evaluate_graph(*arguments)
    except Exception:
        return 1
    log_density_out[0] = log_density
    finiteness_check = log_density
    for i in range(len(gradient)):
        gradient_out[i] = gradient[i]
        finiteness_check += 0 * gradient[i]
    if sizes[0]:
        record_out = carray(pointers[1], sizes[0], float64)
        for i in range(min(len(record), sizes[0])):
            record_out[i] = record[i]
    return 0 if isfinite(finiteness_check) else 3
"""
LOCK_PREFIX_LENGTH = 2  # hexadecimal digits of the cache key, so at most 256 lock files

_loaded_cfuncs: dict[str, Any] = {}  # by cache key


class Evaluation(NamedTuple):
    """The log density at one position, its gradient, and the record of a draw at that position."""

    log_density: float
    gradient: Array
    record: Array


def load_compiler() -> None:
    """Load PyTensor's Numba backend and Numba's CPU target, so that forked processes have them."""
    import_module("pytensor.link.numba.dispatch")
    cpu_target.target_context.refresh()


def compile_cfunc(graph_key: str, data: Sequence[Array], build_function: Callable[[], Any]) -> Any:
    """Return a Numba `cfunc` with `NUTPIE_SIGNATURE`, from memory, from disk or newly compiled.

    Parameters
    ----------
    graph_key
        A text that determines the function that `build_function` returns, including the source
        code of everything that this function calls.
    data
        The function's data arrays. Only their dtypes and numbers of dimensions are used.
    build_function
        Returns a function that Numba can compile, from the arrays of `data` and a position vector
        to the log density, its gradient and a record vector. It is called only on a cache miss.
    """
    source = _generate_source(data)
    key_parts = (graph_key, source, version("pymc"), version("pytensor"))
    cache_key = hashlib.sha256(repr(key_parts).encode()).hexdigest()
    if cache_key not in _loaded_cfuncs:
        namespace = _build_namespace(data, build_function)
        function = compile_numba_function_src(source, CFUNC_NAME, namespace, cache_key=cache_key)
        lock_name = f"r2flow-{cache_key[:LOCK_PREFIX_LENGTH]}"
        with lock_compile_cache(lock_name), disable_garbage_collection():
            to_cfunc = numba.cfunc(NUTPIE_SIGNATURE, cache=pytensor.config.numba__cache)
            _loaded_cfuncs[cache_key] = to_cfunc(function)
    return _loaded_cfuncs[cache_key]


def _generate_source(data: Sequence[Array]) -> str:
    """Fill `CFUNC_TEMPLATE` with the expressions that read each array of `data` from a pointer."""
    data_arguments = ""
    size_count = 1
    for pointer_index, values in enumerate(data, start=FIRST_DATA_POINTER_INDEX):
        pointer = f"pointers[{pointer_index}]"
        if values.ndim:
            shape = "".join(f"sizes[{size_count + axis}], " for axis in range(values.ndim))
            data_arguments += f"carray({pointer}, ({shape}), {values.dtype}), "
        else:
            data_arguments += f"carray({pointer}, (1,), {values.dtype})[0], "
        size_count += values.ndim
    return CFUNC_TEMPLATE.format(
        name=CFUNC_NAME, size_count=size_count, data_arguments=data_arguments
    )


def _build_namespace(data: Sequence[Array], build_function: Callable[[], Any]) -> dict[str, Any]:
    """Return the globals of the source for `data`, with `build_function` behind a lazy overload."""

    def evaluate_graph(*_: Any) -> None:
        """Declare the name that the overload below implements."""

    @overload(evaluate_graph, strict=False)
    def build_implementation(*_: Any) -> Any:
        """Build the graph's function during type inference, which a cache hit skips."""
        return build_function()

    return {
        **{str(values.dtype): values.dtype.type for values in data},
        "int64": np.int64,
        "float64": np.float64,
        "__name__": __name__,
        "evaluate_graph": evaluate_graph,
        "carray": numba.carray,
        "isfinite": np.isfinite,
    }


class BoundCFunc:
    """A function from `compile_cfunc`, bound to its data arrays.

    Parameters
    ----------
    cfunc
        The compiled function.
    data
        Its C-contiguous data arrays. They are not copied, so later changes to them take effect.
    dimension
        The length of a position vector.
    record_size
        The length of the function's record vector.

    Attributes
    ----------
    address
        The address of the machine code, which nutpie reads.
    pointers
        The function's last argument, which nutpie calls the user data.
    """

    def __init__(self, cfunc: Any, data: Sequence[Array], dimension: int, record_size: int) -> None:
        """Allocate the result buffers, and collect their addresses with those of `data`."""
        self.address = cfunc.address
        self._call = CTYPES_PROTOTYPE(self.address)
        self._data = data  # keeps the memory behind `pointers` alive
        self._record = np.empty(record_size)
        self._sizes = np.array([0, *(size for values in data for size in values.shape)])
        self._log_density = np.full(1, np.nan)
        self._gradient = np.full(dimension, np.nan)
        arrays = (self._sizes, self._record, *data)
        self.pointers = np.array([array.ctypes.data for array in arrays])
        # The attribute `ctypes` is slow, so these addresses are not looked up at each draw.
        self._pointers_address = self.pointers.ctypes.data
        self._log_density_address = self._log_density.ctypes.data
        self._gradient_address = self._gradient.ctypes.data

    def __call__(self, position: Array) -> Evaluation:
        """Evaluate the function at `position`; an exception gives a NaN density and gradient."""
        position = np.ascontiguousarray(position, float)
        self._log_density[:] = np.nan
        self._gradient[:] = np.nan
        record = self.compute_record(position.ctypes.data)
        return Evaluation(self._log_density[0], self._gradient.copy(), record)

    def compute_record(self, position_address: int) -> Array:
        """Return the record vector for the position that is stored at `position_address`."""
        self._sizes[0] = len(self._record)
        self._call(
            len(self._gradient),
            position_address,
            self._gradient_address,
            self._log_density_address,
            self._pointers_address,
        )
        self._sizes[0] = 0  # nutpie's own calls need no record
        return self._record.copy()
