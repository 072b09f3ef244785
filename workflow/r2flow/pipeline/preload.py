"""The modules that the fork server imports once, so that each job starts with them loaded."""

import atexit
import gc
import os
from importlib import import_module

PRELOADED_MODULES = (
    "snakemake.cli",  # multiprocessing imports the main program again in every job
    "r2flow.pipeline.steps.prepare",
    "r2flow.pipeline.steps.fit",
    "r2flow.pipeline.steps.figures",
    "h5netcdf",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_svg",
)
# Allocations between collections. Compiling a graph creates many objects and little garbage.
GC_THRESHOLD = 50_000

gc.disable()  # imports create many objects and no garbage
for module_name in PRELOADED_MODULES:
    import_module(module_name)
import_module("r2flow.compilation.cfunc_cache").load_compiler()
gc.freeze()
gc.enable()
gc.set_threshold(GC_THRESHOLD)
atexit.register(os._exit, 0)  # the server has no state to save, so it skips finalization
