"""Tables and options that several imputation tests share."""

import numpy as np
from imputation import simulate_incomplete_table

MODELS = ["wide_normal"]
INCOMPLETE_FRAME = simulate_incomplete_table(np.random.default_rng(1), 300, "gaussian")


def mask_at_random(frame, column_names, missing_share=0.2, seed=1):
    """Return `frame` with `missing_share` of each of `column_names` missing, chosen by `seed`."""
    rng = np.random.default_rng(seed)
    masked_frame = frame.copy()
    for name in column_names:
        masked_frame[name] = frame[name].mask(rng.random(len(frame)) < missing_share)
    return masked_frame
