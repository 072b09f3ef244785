"""Time the default run against the baseline in `notebook_way.py`, with empty compile caches.

It also measures two small reruns, and the minimum ESS per second of the horseshoe and R2D2 fits of
`student_math`.

Usage: python benchmarks/whole_run.py [DATA_DIRECTORY]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import (
    REPOSITORY_DIRECTORY,
    SHARED_DIRECTORY,
    build_cache_environment,
    build_snakemake_command,
    measure_command,
)
from threadpoolctl import threadpool_limits

from r2flow.config.schema import SamplerOptions
from r2flow.fitting.retry import sample_until_converged
from r2flow.storage.fits import load_fit
from r2flow.utils.files import read_json

BASELINE_DRAW_COUNT = 4000  # in each of four chains


def measure_ess_rate(fit_path: Path, worker_count: int) -> float:
    """Sample the model at `fit_path` on `worker_count` cores, and return its minimum ESS/s.

    As for the baseline, the time includes tuning but not compilation.
    """
    fit = load_fit(fit_path)
    prior = fit.prior_spec.build_prior(fit.design)
    options = SamplerOptions(draws=BASELINE_DRAW_COUNT)
    rng = np.random.default_rng(1)
    with threadpool_limits(1):
        result = sample_until_converged(fit.design, prior, options, rng, worker_count)
    return result.convergence.min_ess_bulk / result.posterior.seconds


def time_default_run(data_directory: Path, directory: Path) -> float:
    """Run the default studies on `data_directory` in `directory`, and return the seconds.

    Also print the times of a rerun with nothing to do, and of one that redraws one study's figures.
    """
    command = build_snakemake_command("--config", f"mirrors={data_directory}")
    usage = measure_command(command, directory, build_cache_environment(directory))
    print(f"r2flow: {usage.seconds:.0f} s, {usage.peak_gigabytes:.1f} GB")
    print(f"nothing to do: {measure_command(command, directory).seconds:.1f} s")
    redraw_command = build_snakemake_command("--force", "figures/student_math/captions.json")
    print(f"student_math figures: {measure_command(redraw_command, directory).seconds:.1f} s")
    return usage.seconds


def time_baseline(data_directory: Path, directory: Path) -> float:
    """Run the baseline on `data_directory` in `directory`, and return the seconds."""
    command = [sys.executable, REPOSITORY_DIRECTORY / "benchmarks/notebook_way.py", data_directory]
    return measure_command(command, directory, build_cache_environment(directory)).seconds


def compare_ess_rates(r2flow_directory: Path, baseline_directory: Path) -> None:
    """Print the minimum ESS/s of the runs in `r2flow_directory` and `baseline_directory`."""
    baseline_results = read_json(baseline_directory / "notebook_way.json")["results"]
    for model_name in ("horseshoe", "r2d2"):
        baseline = baseline_results[model_name]
        baseline_rate = baseline["min_ess"] / baseline["sampling_seconds"]
        fit_path = r2flow_directory / f"results/student_math/fits/{model_name}.nc"
        one_core_rate = measure_ess_rate(fit_path, worker_count=1)
        two_core_rate = measure_ess_rate(fit_path, worker_count=2)
        print(
            f"{model_name}, minimum ESS/s: baseline {baseline_rate:.0f} on two cores; "
            f"r2flow {two_core_rate:.0f} on two ({two_core_rate / baseline_rate:.0f}×), "
            f"{one_core_rate:.0f} on one ({one_core_rate / baseline_rate:.0f}×)"
        )


def main() -> None:
    """Run r2flow and the baseline in a temporary directory, and print the comparison."""
    data_directory = Path(sys.argv[1] if sys.argv[1:] else SHARED_DIRECTORY / "data").absolute()
    with tempfile.TemporaryDirectory() as directory:
        r2flow_directory = Path(directory, "r2flow")
        baseline_directory = Path(directory, "baseline")
        r2flow_seconds = time_default_run(data_directory, r2flow_directory)
        baseline_seconds = time_baseline(data_directory, baseline_directory)
        ratio = baseline_seconds / r2flow_seconds
        print(f"baseline: {baseline_seconds:.0f} s, {ratio:.1f} times as long")
        compare_ess_rates(r2flow_directory, baseline_directory)


if __name__ == "__main__":
    main()
