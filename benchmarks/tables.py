"""Time whole studies of many shapes, families and file formats through Snakemake.

Usage: python benchmarks/tables.py [CASE ...]. By default, all simulated cases but the slow ones.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from measure import (
    SHARED_DIRECTORY,
    build_cache_environment,
    build_snakemake_command,
    measure_command,
)
from simulated import simulate_family_table

from r2flow.config.schema import SimulationOptions

TRUE_EFFECTS = {"x1": 0.8, "x2": -0.6, "x3": 0.5, "x4": -0.3, "x5": 0.15}
CONFIG_FILE_NAME = "study.yaml"


class Case(NamedTuple):
    """A simulated table, the format of its file, and the additional config keys of its study."""

    row_count: int
    predictor_count: int
    family: str = "gaussian"
    suffix: str = "csv"
    study_options: dict[str, Any] = {}
    is_slow: bool = False
    missing_share: float = 0  # of the predictors' cells


SIMULATED_CASES = {
    "small": Case(500, 20),
    "10k": Case(10_000, 50),
    "100k": Case(100_000, 50, is_slow=True),
    "1m": Case(1_000_000, 50, is_slow=True),
    "bernoulli_20k": Case(20_000, 30, "bernoulli", is_slow=True),
    "gaussian_20k": Case(20_000, 30, is_slow=True),
    "counts_20k": Case(20_000, 30, "negativebinomial", is_slow=True),
    "ratings_20k": Case(20_000, 30, "cumulative", is_slow=True),
    "counts_wide": Case(2500, 350, "negativebinomial", is_slow=True),
    "wide": Case(200, 2000, study_options={"models": ["r2d2"]}, is_slow=True),
    "bernoulli_xlsx": Case(800, 15, "bernoulli", "xlsx"),
    "probit_stata": Case(2000, 12, "bernoulli", "dta", {"link": "probit"}),
    "poisson_parquet": Case(5000, 25, "poisson", "parquet"),
    "square": Case(400, 300, is_slow=True),
    "small_gaps": Case(500, 20, missing_share=0.1),
    "10k_gaps": Case(10_000, 50, missing_share=0.1),
    "bernoulli_2k": Case(2000, 20, "bernoulli"),
    "bernoulli_2k_gaps": Case(2000, 20, "bernoulli", missing_share=0.1),
}
# The config keys of the studies on real tables, by the table's name in the shared directory.
REAL_STUDIES: dict[str, dict[str, Any]] = {
    "ovarian": {"formula": "y ~ .", "models": ["horseshoe"]},
    "ames_train": {"formula": "log(Sale_Price) ~ ."},
    "exam": {
        "formula": "normexam ~ standLRT + sex + schgend + schavg + vr + intake + (1 | school)"
    },
    "contraception": {
        "formula": "use ~ age + I(age^2) + urban + livch + (1 | district)",
        "categorical": "livch",
    },
    "insteval": {
        "formula": "y ~ service + (1 | s) + (1 | d)",
        "models": ["wide_normal"],
        "selection": False,
    },
}


def simulate_case_table(case: Case) -> pd.DataFrame:
    """Simulate the table of `case`. Any missing values are missing completely at random."""
    options = SimulationOptions(
        rows=case.row_count, predictors=case.predictor_count, correlation=0.4, effects=TRUE_EFFECTS
    )
    frame = simulate_family_table(options, case.family, case.study_options.get("link")).round(6)
    if not case.missing_share:
        return frame
    is_missing = np.random.default_rng(1).random(frame.shape) < case.missing_share
    return frame.mask(is_missing & (frame.columns != "y"))


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` to `path`, in the format that its suffix names."""
    match path.suffix:
        case ".csv":
            frame.to_csv(path, index=False)
        case ".xlsx":
            frame.to_excel(path, index=False)
        case ".parquet":
            frame.to_parquet(path, index=False)
        case ".dta":
            frame.to_stata(path, write_index=False)
        case suffix:
            raise ValueError(f"`path` has the unsupported suffix '{suffix}'.")


def write_study(name: str, directory: Path) -> None:
    """Write the config of the case `name` to `directory`, with its table if that is simulated."""
    if name in REAL_STUDIES:
        study = {"data": str(SHARED_DIRECTORY / f"tables/{name}.csv"), **REAL_STUDIES[name]}
    else:
        case = SIMULATED_CASES[name]
        path = directory / f"table.{case.suffix}"
        write_table(simulate_case_table(case), path)
        study = {"data": path.name, "formula": "y ~ .", "family": case.family} | case.study_options
    (directory / CONFIG_FILE_NAME).write_text(json.dumps({"studies": [{"name": name, **study}]}))


def run_case(name: str, directory: Path) -> None:
    """Run the case `name` in `directory`, and print its time, memory and convergence.

    The case "small" runs twice, first with an empty compile cache.
    """
    write_study(name, directory)
    command = build_snakemake_command("--configfile", CONFIG_FILE_NAME)
    if name == "small":
        environment = build_cache_environment(directory)
        cold_usage = measure_command(command, directory, environment)
        print(f"small, cold cache: {cold_usage.seconds:.1f} s")
        usage = measure_command([*command, "--forceall"], directory, environment)
    else:
        usage = measure_command(command, directory)

    diagnostics = pd.read_csv(directory / "results" / name / "diagnostics.csv")
    print(
        f"{name}: {usage.seconds:.1f} s, {usage.peak_gigabytes:.2f} GB, "
        f"converged {diagnostics['converged'].all()}, "
        f"LOO by {'/'.join(diagnostics['loo_method'].unique())}"
    )
    for log_path in sorted(directory.glob(f"logs/{name}/*.log")):
        print("   ", log_path.read_text().splitlines()[-1])


def main() -> None:
    """Run each case on the command line in a temporary directory."""
    default_names = [name for name, case in SIMULATED_CASES.items() if not case.is_slow]
    for name in sys.argv[1:] or default_names:
        with tempfile.TemporaryDirectory() as directory:
            run_case(name, Path(directory))


if __name__ == "__main__":
    main()
