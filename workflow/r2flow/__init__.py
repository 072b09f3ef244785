"""Bayesian R², shrinkage priors and validated projection predictive selection.

`analyse` runs a whole study on a DataFrame, and `select` selects terms of a fitted Bambi model.
`load_fit` and `pymc_model` open a fit that the pipeline stored, for ArviZ and for PyMC.
"""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from r2flow.api.analysis import analyse
    from r2flow.api.analysis_result import Analysis
    from r2flow.api.pymc_export import pymc_model
    from r2flow.api.selection import Selection, select
    from r2flow.api.stored_fits import load_fit
    from r2flow.utils.errors import InputError

__version__ = "0.1.0"
__all__ = ["Analysis", "InputError", "Selection", "analyse", "load_fit", "pymc_model", "select"]

_PACKAGE_DIRECTORY = Path(__file__).parent
_BUNDLED_PROJECT = _PACKAGE_DIRECTORY / "project"
# The directory of the Snakefile, its rules and the case studies. An installed wheel bundles them;
# in a checkout they are at the top level.
PROJECT = _BUNDLED_PROJECT if _BUNDLED_PROJECT.is_dir() else _PACKAGE_DIRECTORY.parents[1]

# The public names are imported on first use, so that the command line and the Snakefile start
# without loading the numerical libraries.
_MODULES_BY_PUBLIC_NAME = {
    "Analysis": "r2flow.api.analysis_result",
    "InputError": "r2flow.utils.errors",
    "Selection": "r2flow.api.selection",
    "analyse": "r2flow.api.analysis",
    "load_fit": "r2flow.api.stored_fits",
    "pymc_model": "r2flow.api.pymc_export",
    "select": "r2flow.api.selection",
}


def __dir__() -> list[str]:
    """List the package's attributes, including the public names that are not yet imported."""
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    """Import the module that defines the public `name`, and return that object."""
    if name not in _MODULES_BY_PUBLIC_NAME:
        raise AttributeError(f"module 'r2flow' has no attribute '{name}'")
    module_name = _MODULES_BY_PUBLIC_NAME[name]
    if module_name not in sys.modules:
        from r2flow.utils.process_state import lock_process_state

        # Two threads that enter a library's circular imports at once can get partially
        # initialized modules.
        with lock_process_state():
            import_module(module_name)
    return getattr(import_module(module_name), name)
