"""Benchmark multilevel fits: minimum ESS per second against Bambi, and time by number of groups.

Usage: python benchmarks/groups.py [scaling]. With `scaling`, the comparison with Bambi is skipped.
"""

import logging
import sys
import time

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
from measure import SHARED_DIRECTORY
from simulated import simulate_grouped_table
from tables import REAL_STUDIES
from threadpoolctl import threadpool_limits

from r2flow.config.schema import ModelDataOptions, ReadOptions, SamplerOptions
from r2flow.fitting.fit_model import fit_model
from r2flow.fitting.retry import sample_until_converged
from r2flow.model.design import Design
from r2flow.preprocessing.prepare import prepare_data
from r2flow.priors import parse_prior_spec

GROUP_COUNTS = (20, 200, 2000, 20_000)  # the first fit includes the compilation


def build_design(frame: pd.DataFrame, formula: str) -> Design:
    """Encode `frame` by `formula`."""
    data_options = ModelDataOptions(data="table", formula=formula)
    return prepare_data([data_options], ReadOptions(), {"table": frame})[0].design


def measure_bambi_ess_rate(frame: pd.DataFrame, formula: str) -> float:
    """Return Bambi's minimum ESS per second for `formula` on `frame`, after a warm-up run."""
    options = {"chains": 4, "cores": 2, "random_seed": 1, "progressbar": False}
    bmb.Model(formula, frame).fit(draws=30, tune=30, **options)
    idata = bmb.Model(formula, frame).fit(**options)
    ess_by_variable = az.ess(idata, var_names="~1|school")
    min_ess = min(float(ess.min()) for ess in ess_by_variable.values())
    return min_ess / idata["posterior"].attrs["sampling_time"]


def measure_r2flow_ess_rate(design: Design) -> float:
    """Return r2flow's minimum ESS per second on `design` under Bambi's priors."""
    prior = parse_prior_spec("default").build_prior(design)
    rng = np.random.default_rng(1)
    with threadpool_limits(1):
        result = sample_until_converged(design, prior, SamplerOptions(), rng, worker_count=2)
    return result.convergence.min_ess_bulk / result.posterior.seconds


def compare_with_bambi() -> None:
    """Print both libraries' minimum ESS per second on `exam.csv`, on two cores, tuning included."""
    frame = pd.read_csv(SHARED_DIRECTORY / "tables/exam.csv")
    formula = REAL_STUDIES["exam"]["formula"]
    bambi_rate = measure_bambi_ess_rate(frame, formula)
    design = build_design(frame, formula)
    measure_r2flow_ess_rate(design)  # a warm-up run
    r2flow_rate = measure_r2flow_ess_rate(design)
    print(
        f"exam, minimum ESS/s: r2flow {r2flow_rate:.0f}; Bambi {bambi_rate:.0f}; "
        f"{r2flow_rate / bambi_rate:.0f}×"
    )


def measure_scaling() -> None:
    """Print the time of one Gaussian fit for each of `GROUP_COUNTS`, with ten rows per group."""
    for group_count in GROUP_COUNTS:
        frame = simulate_grouped_table(group_count=group_count, group_size=10)
        design = build_design(frame, "y ~ x1 + x2 + w + (1 | g)")
        start_time = time.perf_counter()
        with threadpool_limits(1):
            fit = fit_model(
                design, parse_prior_spec("wide_normal"), SamplerOptions(), 1, worker_count=2
            )
        total_seconds = time.perf_counter() - start_time
        refit_count = sum(len(view.refits) for view in fit.validation_views.values())
        print(
            f"{group_count:,} groups: {fit.metadata.sampling_seconds:.1f} s to sample; "
            f"with both LOOs and {refit_count} refits {total_seconds:.1f} s"
        )


def main() -> None:
    """Run the benchmarks that the command line selects."""
    logging.disable(logging.WARNING)
    if "scaling" not in sys.argv:
        compare_with_bambi()
    measure_scaling()


if __name__ == "__main__":
    main()
