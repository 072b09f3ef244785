"""Time `r2flow.analyse` against four fits by Bambi with its defaults.

r2flow fits four priors with LOO and validated selection. Bambi has no joint priors, so its time is
four times that of one fit with its LOO. Both have a warm compile cache and two cores.

Usage: python benchmarks/against_bambi.py [CASE ...], where a case is KIND:ROWS, as in gaussian:500.
"""

import logging
import sys
from typing import NamedTuple

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
from measure import time_call
from tables import Case, simulate_case_table

import r2flow

KINDS = ("gaussian", "bernoulli", "negativebinomial", "groups")
DEFAULT_ROW_COUNTS = (500, 15_000)
PREDICTOR_COUNT = 20
GROUP_SIZE = 25
PRIOR_COUNT = 4  # the number of priors that `r2flow.analyse` fits by default


class Problem(NamedTuple):
    """A table, and the formula and the family to fit to it."""

    frame: pd.DataFrame
    formula: str
    family: str


def simulate_problem(kind: str, row_count: int) -> Problem:
    """Simulate `row_count` rows of the family `kind`, or Gaussian rows in groups for "groups"."""
    family = "gaussian" if kind == "groups" else kind
    frame = simulate_case_table(Case(row_count, PREDICTOR_COUNT, family))
    formula = f"y ~ {' + '.join(frame.columns.drop('y'))}"
    if kind != "groups":
        return Problem(frame, formula, family)
    group_codes = np.arange(row_count) // GROUP_SIZE
    group_effects = np.random.default_rng(1).normal(0, 0.5, row_count)[group_codes]
    grouped_frame = frame.assign(y=frame["y"] + group_effects, g=group_codes)
    return Problem(grouped_frame, f"{formula} + (1 | g)", family)


def fit_with_bambi(problem: Problem, **sampler_options: int) -> None:
    """Fit `problem` with Bambi and compute its LOO. `sampler_options` go to `Model.fit`."""
    model = bmb.Model(problem.formula, problem.frame, family=problem.family)
    idata = model.fit(chains=4, cores=2, random_seed=1, progressbar=False, **sampler_options)
    model.compute_log_likelihood(idata)
    az.loo(idata)


def compare_run_times(kind: str, row_count: int) -> str:
    """Time both libraries on `row_count` rows of `kind`, and return the line to print."""
    problem = simulate_problem(kind, row_count)
    # Two small runs fill the compile caches.
    r2flow.analyse(problem.frame[:500], problem.formula, family=problem.family, selection=False)
    fit_with_bambi(problem, draws=30, tune=30)

    r2flow_seconds = time_call(
        lambda: r2flow.analyse(problem.frame, problem.formula, family=problem.family)
    )
    bambi_seconds = PRIOR_COUNT * time_call(lambda: fit_with_bambi(problem))
    return (
        f"{kind}, {row_count:,} rows: {r2flow_seconds:.1f} s; Bambi {bambi_seconds:.0f} s; "
        f"{bambi_seconds / r2flow_seconds:.1f}×"
    )


def main() -> None:
    """Run the cases on the command line, by default all kinds at both sizes."""
    logging.disable(logging.WARNING)
    default_cases = [f"{kind}:{row_count}" for row_count in DEFAULT_ROW_COUNTS for kind in KINDS]
    for case in sys.argv[1:] or default_cases:
        kind, row_count = case.split(":")
        print(compare_run_times(kind, int(row_count)), flush=True)


if __name__ == "__main__":
    main()
