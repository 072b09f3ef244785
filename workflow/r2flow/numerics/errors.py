"""The exceptions that signal a numerical failure, after which another sampler may succeed."""

import numpy as np

from r2flow.utils.arrays import Array

NUMERICAL_ERRORS = (ArithmeticError, np.linalg.LinAlgError)


def check_finite(values: Array, description: str) -> None:
    """Raise `FloatingPointError`, naming `description`, if `values` has a NaN or an infinity.

    SciPy raises `ValueError` for such input, which is not one of `NUMERICAL_ERRORS`.
    """
    if not np.isfinite(values).all():
        raise FloatingPointError(f"{description} has values that are not finite")
