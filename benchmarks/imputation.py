"""Measure the slopes' bias and coverage when missingness depends on the outcome and a predictor.

Usage: python benchmarks/imputation.py [TABLES]
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.config.schema import ModelDataOptions, ReadOptions
from r2flow.evaluation.summaries import tabulate_coefficients
from r2flow.preprocessing.prepare import prepare_data
from r2flow.priors import parse_prior_spec
from r2flow.samplers.posterior import sample_posterior

TRUE_SLOPES = {"a": 0.8, "b": -0.6, "c": 0.5, "kind[yes]": 0.7}
SETTINGS = NutsSettings(chain_count=4, draw_count=250, tune_count=200, target_accept=0.8)
DEFAULT_TABLE_COUNT = 200


def simulate_incomplete_table(
    rng: np.random.Generator, row_count: int, family: str, interaction_slope: float = 0
) -> pd.DataFrame:
    """Simulate `row_count` rows of a Gaussian or Bernoulli `family` with `rng`.

    About 35% of `a`, 25% of `b` and 20% of `kind` are missing at random, and `c` is complete.
    `interaction_slope` is the coefficient of `a:c`.
    """
    # A common factor gives the three predictors a correlation of 0.5.
    a, b, c = rng.normal(size=(3, row_count)) * 0.5**0.5 + rng.normal(size=row_count) * 0.5**0.5
    is_yes = rng.random(row_count) < special.expit(c)
    eta = np.dot(list(TRUE_SLOPES.values()), [a, b, c, is_yes]) + interaction_slope * a * c
    if family == "gaussian":
        y = eta + rng.normal(size=row_count)
    else:
        y = (rng.logistic(size=row_count) < eta).astype(float)
    frame = pd.DataFrame({"y": y, "a": a, "b": b, "c": c, "kind": np.where(is_yes, "yes", "no")})

    standardized_y = (y - y.mean()) / y.std()
    missing_log_odds = {
        "a": -0.9 + 1.2 * standardized_y + 0.7 * standardized_y * c,
        "b": -1.3 + 0.7 * standardized_y - 0.7 * c,
        "kind": -1.6 + standardized_y,
    }
    for name, log_odds in missing_log_odds.items():
        frame[name] = frame[name].mask(rng.random(row_count) < special.expit(log_odds))
    return frame


def estimate_slopes(frame: pd.DataFrame, formula: str, incomplete: str, seed: int) -> pd.DataFrame:
    """Fit `formula` to `frame` with `seed`, and return the table of coefficients by term.

    `incomplete` is the config's option: "impute" or "drop".
    """
    data_options = ModelDataOptions(data="table", formula=formula, incomplete=incomplete)
    design = prepare_data([data_options], ReadOptions(), {"table": frame}, seed=seed)[0].design
    prior = parse_prior_spec("wide_normal").build_prior(design)
    draws = sample_posterior(design, prior, SETTINGS, np.random.default_rng(seed)).draws
    return tabulate_coefficients(design, draws).set_index("term")


def run_simulation(
    family: str, table_count: int, interaction_slope: float = 0, row_count: int = 500
) -> pd.DataFrame:
    """Return by method and slope the bias, its standard error, and the 95% interval's coverage.

    Each of `table_count` tables is simulated with `family`, `interaction_slope` and `row_count`.
    """
    true_slopes = pd.Series(TRUE_SLOPES)
    formula = "y ~ ."
    if interaction_slope:
        true_slopes["a:c"] = interaction_slope
        formula += " + a:c"

    results = []
    for seed in range(table_count):
        rng = np.random.default_rng(seed)
        frame = simulate_incomplete_table(rng, row_count, family, interaction_slope)
        for method in ("impute", "drop"):
            estimates = estimate_slopes(frame, formula, method, seed).loc[true_slopes.index]
            is_covered = (estimates["lower"] < true_slopes) & (true_slopes < estimates["upper"])
            errors = estimates["median"] - true_slopes
            results.append(pd.DataFrame({"method": method, "error": errors, "covered": is_covered}))
    by_slope = pd.concat(results).rename_axis("term").groupby(["method", "term"], sort=False)
    return by_slope.agg(bias=("error", "mean"), se=("error", "sem"), coverage=("covered", "mean"))


def main() -> None:
    """Print the results for a Gaussian outcome, a binary one, and one with an interaction."""
    table_count = int(sys.argv[1]) if sys.argv[1:] else DEFAULT_TABLE_COUNT
    for family, interaction_slope in (("gaussian", 0), ("bernoulli", 0), ("gaussian", 0.5)):
        print(f"{family} with a:c" if interaction_slope else family)
        print(run_simulation(family, table_count, interaction_slope).round(3))


if __name__ == "__main__":
    main()
