"""Simulated tables that several test modules of the encoding share."""

import numpy as np
from simulated import simulate_grouped_table

from tests.support import simulate_frame

# The outcome y, the numeric x1 to x3, the categorical `group`, the positive w and the integer
# `code` with three values.
MIXED_FRAME = simulate_frame(60, 4, levels=3).assign(
    w=lambda frame: np.exp(frame["x3"]), code=[1, 2, 10] * 20
)
# The grouping factors g, h and `top`, the categorical `kind`, and x1 with a mean far from zero.
GROUPED_FRAME = simulate_grouped_table().assign(
    kind=lambda frame: np.array(list("abc"))[frame["h"] % 3], x1=lambda frame: frame["x1"] + 5
)
