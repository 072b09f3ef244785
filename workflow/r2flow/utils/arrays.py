"""Type aliases for arrays."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

Array = np.ndarray

# Arrays by parameter name, each with the draws along its first axis.
Parameters = Mapping[str, np.ndarray]

# An immutable empty mapping, which is safe as a default argument.
NO_PARAMETERS: Parameters = MappingProxyType({})


def check_shape(name: str, array: Array | None, shape: tuple[int, ...]) -> None:
    """Raise `ValueError` if `array`, the argument `name`, is given and lacks this `shape`."""
    if array is not None and array.shape != shape:
        raise ValueError(f"`{name}` has the shape {array.shape}, but must have {shape}.")
