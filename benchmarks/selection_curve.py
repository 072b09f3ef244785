"""Compare the smoothed and the unsmoothed validated curve with the true elpd difference.

Usage: python benchmarks/selection_curve.py [TABLES [FIRST_SEED]]
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from holdout import (
    TEST_DRAW_COUNT,
    compute_mean_elpd,
    sample_reference_model,
    simulate_train_test_designs,
)
from threadpoolctl import threadpool_limits

from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.term_lookup import find_term_indices
from r2flow.selection.result import build_final_projector, select_terms
from r2flow.selection.smoothing import DEFAULT_SMOOTHING
from r2flow.utils.parallel import run_in_processes

MAX_SIZE = 10
ERROR_COLUMNS = [f"error {size}" for size in range(1, MAX_SIZE + 1)]
DEFAULT_TABLE_COUNT = 50
DEFAULT_FIRST_SEED = 100
WORKER_COUNT = 2


class Scenario(NamedTuple):
    """A simulation scenario: the table's shape and true model, and the prior that is fitted."""

    row_count: int
    predictor_count: int
    effects: list[float]  # the slopes of the first predictors; the others are 0
    correlation: float
    family: str = "gaussian"
    prior: str = "horseshoe"


DENSE_SLOPES = 0.9 ** np.arange(30)

SCENARIOS = {
    "decaying": Scenario(400, 26, list(0.35 * 0.8 ** np.arange(26)), 0.1),
    "five effects": Scenario(100, 50, [0.8, -0.6, 0.5, -0.3, 0.15], 0.4),
    "collinear": Scenario(150, 30, [0.5, 0.4, 0.3, 0.3, 0.2, 0.2], 0.8),
    "eight equal": Scenario(300, 20, [0.2] * 8, 0.0),
    "noise": Scenario(80, 40, [], 0.0),
    "binary, decaying": Scenario(400, 20, list(0.8 * 0.8 ** np.arange(20)), 0.1, "bernoulli"),
    "binary, five effects": Scenario(200, 20, [1.2, -0.9, 0.7, -0.5, 0.3], 0.3, "bernoulli"),
    # The linear predictor's variance is 9 times the residual variance, so R² is 0.9.
    "dense": Scenario(
        100, 30, list(3 * DENSE_SLOPES / np.linalg.norm(DENSE_SLOPES)), 0.0, prior="r2d2"
    ),
    # Each column is √0.5 · (f + noise), and the slopes are those of E[f | x].
    "latent factor": Scenario(100, 50, [np.sqrt(0.5) / 25.5] * 50, 0.5, prior="r2d2"),
}


def simulate_designs(scenario: Scenario, seed: int) -> tuple[Design, Design]:
    """Simulate the training design and the test design of `scenario` with `seed`."""
    return simulate_train_test_designs(
        row_count=scenario.row_count,
        predictor_count=scenario.predictor_count,
        effects={f"x{number}": effect for number, effect in enumerate(scenario.effects, start=1)},
        correlation=scenario.correlation,
        family_name=scenario.family,
        seed=seed,
    )


def compute_true_differences(
    train: Design, test: Design, draws: Draws, path: list[int]
) -> np.ndarray:
    """Compute the elpd difference on `test` between each submodel on `path` and the reference.

    `draws` are the reference model's on `train`. The result has an entry for each size from 0, and
    is scaled to the number of training rows.
    """
    reference_draws = draws.thin_to(TEST_DRAW_COUNT)
    projector = build_final_projector(train, reference_draws)
    submodel_elpds = [
        compute_mean_elpd(test.select_terms(path[:size]), projector.project(tuple(path[:size])))
        for size in range(len(path) + 1)
    ]
    return train.row_count * (np.array(submodel_elpds) - compute_mean_elpd(test, reference_draws))


def iter_estimator_errors(scenario: Scenario, seed: int) -> Iterator[dict[str, float]]:
    """Yield the errors of the unsmoothed and the smoothed curve on one table of `scenario`.

    `seed` selects the table. The errors are those of the sizes from 1.
    """
    train, test = simulate_designs(scenario, seed)
    draws = sample_reference_model(train, scenario.prior, seed)
    true_differences = None
    for smoothing in (0, DEFAULT_SMOOTHING):
        selection = select_terms(train, draws, MAX_SIZE, smoothing=smoothing)
        if true_differences is None:  # the full-data path does not depend on the smoothing
            true_differences = compute_true_differences(
                train, test, draws, find_term_indices(train.predictor.terms, selection.path)
            )
        estimates, standard_errors = selection.table[["elpd_diff", "diff_se"]].to_numpy().T
        errors = (estimates - true_differences)[1:]
        yield {
            "smoothing": smoothing,
            "mse": np.mean(errors**2),
            "bias": errors.mean(),
            "worst dip": np.max(np.maximum.accumulate(estimates) - estimates),
            "within 2 se": np.mean(np.abs(errors) <= 2 * standard_errors[1:]),
            "true loss": -true_differences[selection.size],
            "size": selection.size,
            "size 0": selection.size == 0,
            **dict(zip(ERROR_COLUMNS, errors, strict=True)),
        }


def summarize_scenario(scenario: Scenario, seeds: range) -> pd.DataFrame:
    """Average the errors of each estimator over the tables of `scenario` with the `seeds`.

    "worst bias" is the bias of the size where it is largest, and "its se" is its standard error.
    """
    records = [record for seed in seeds for record in iter_estimator_errors(scenario, seed)]
    by_estimator = pd.DataFrame(records).groupby("smoothing")
    means = by_estimator.mean()
    biases = means[ERROR_COLUMNS].to_numpy()
    standard_errors = by_estimator[ERROR_COLUMNS].sem().to_numpy()
    estimator_indices = np.arange(len(means))
    worst_size_indices = np.abs(biases).argmax(axis=1)

    result = means.drop(columns=[*ERROR_COLUMNS, "mse"])
    result.insert(0, "rmse", np.sqrt(means["mse"]))
    result["worst bias"] = biases[estimator_indices, worst_size_indices]
    result["its se"] = standard_errors[estimator_indices, worst_size_indices]
    return result


def main() -> None:
    """Print the summary of every scenario."""
    table_count = int(sys.argv[1]) if sys.argv[1:] else DEFAULT_TABLE_COUNT
    first_seed = int(sys.argv[2]) if sys.argv[2:] else DEFAULT_FIRST_SEED
    seeds = range(first_seed, first_seed + table_count)
    tasks = [partial(summarize_scenario, scenario, seeds) for scenario in SCENARIOS.values()]
    with threadpool_limits(1):
        print(pd.concat(run_in_processes(tasks, WORKER_COUNT), keys=SCENARIOS).round(2).to_string())


if __name__ == "__main__":
    main()
