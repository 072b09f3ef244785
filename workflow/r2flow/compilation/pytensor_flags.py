"""Context managers that configure PyTensor and the interpreter while graphs are compiled."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytensor

from r2flow.compilation.cache import skip_c_linker, verify_cache_entries

UNCOMPILED_MODE = "FAST_COMPILE"  # for graphs that run once, on whole arrays


@contextmanager
def configure_pytensor() -> Iterator[None]:
    """Build graphs in double precision, whatever the user's `floatX`, and verify cached code.

    This decorates each function that builds or compiles a graph for r2flow's own use.
    """
    double_precision = pytensor.config.change_flags(floatX="float64", warn_float64="ignore")
    with double_precision, verify_cache_entries(), skip_c_linker():
        yield


def disable_fast_math() -> Any:
    """Return a context manager in which PyTensor compiles without Numba's `fastmath`.

    With `fastmath`, newly compiled code and cached code round differently, so that the same seed
    would give different draws.
    """
    return pytensor.config.change_flags(numba__fastmath=False)


@contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector in this context.

    Compilation allocates millions of live objects, which each collection would scan to no effect.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
