"""Simulated tables that several preprocessing tests share."""

import numpy as np
import pandas as pd

COHORT_ROW_COUNT = 80


def simulate_cohort(rng):
    """Simulate with `rng` a binary treatment `x`, an exposure `time`, and four kinds of outcome."""
    exposure = rng.uniform(500, 5000, COHORT_ROW_COUNT).round()
    treatment = np.arange(COHORT_ROW_COUNT) % 2
    return pd.DataFrame(
        {
            "x": treatment,
            "time": exposure,
            "log_time": np.log(exposure),
            "cases": rng.poisson(0.05 * exposure * 0.75**treatment),
            "cost": exposure * rng.lognormal(size=COHORT_ROW_COUNT),
            "score": rng.normal(size=COHORT_ROW_COUNT),
            "event": rng.integers(0, 2, COHORT_ROW_COUNT),
        }
    )


def build_wide_table(row_count, predictor_count=20):
    """Return `row_count` rows of `predictor_count` predictors and `y`, all independent normal."""
    values = np.random.default_rng(3).normal(size=(row_count, predictor_count + 1)).round(3)
    predictor_names = [f"x{index}" for index in range(predictor_count)]
    return pd.DataFrame(values, columns=[*predictor_names, "y"])
