"""Builders of the tables, designs, fits and pipeline runs that several test packages use."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from simulated import get_response_formula, simulate_family_table, simulate_grouped_table

from r2flow.approximation.laplace_gibbs import LaplaceGibbsSampler
from r2flow.config.schema import ModelDataOptions, ReadOptions, SamplerOptions, SimulationOptions
from r2flow.fitting.fit_model import fit_model
from r2flow.model.draws import Draws
from r2flow.preprocessing.prepare import prepare_data
from r2flow.priors import parse_prior_spec
from r2flow.storage.designs import serialize_design
from r2flow.storage.fits import serialize_fit
from r2flow.utils import files

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests/reference"
EXECUTABLE_DIRECTORY = Path(sys.executable).parent
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
CONFIG_NAME = "mine.yaml"
BURN_IN = 20  # iterations of the approximate Gibbs sampler
MAX_Z_SCORE = 4.5  # in Monte Carlo standard errors


def mark_exhaustive(*values):
    """Return a costly case of a test, which only `pytest -m exhaustive` runs."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def simulate_frame(rows=80, predictors=4, family="gaussian", link=None, seed=1, **options):
    """Simulate a table of y and x1, x2, …. `options` are further keys of `simulate`."""
    options = {"correlation": 0.3, "effects": {"x1": 0.8, "x2": -0.5}} | options
    simulation = SimulationOptions(rows=rows, predictors=predictors, seed=seed, **options)
    return simulate_family_table(simulation, family, link)


def prepare_source(source, formula="y ~ .", **options):
    """Return the design, encoder and summary of a file, or of a data frame saved as a CSV."""
    if isinstance(source, pd.DataFrame):
        path = Path(tempfile.mkdtemp(dir=TEMPORARY_DIRECTORY.name), "table.csv")
        source.to_csv(path, index=False)
        source = path
    read_options = {key: options.pop(key) for key in set(options) & set(ReadOptions.model_fields)}
    data_options = ModelDataOptions(data=str(source), formula=formula, **options)
    return prepare_data([data_options], ReadOptions(**read_options))[0]


def build_design(source, formula="y ~ .", **options):
    """Return the `Design` of a file or a data frame."""
    return prepare_source(source, formula, **options).design


def summarize_data(source, formula="y ~ .", **options):
    """Return the `DataSummary` of a file or a data frame."""
    return prepare_source(source, formula, **options).summary


def build_family_design(family, link=None, formula="y ~ .", rows=80, predictors=4, **options):
    """Return the design of a table that is simulated from `family`."""
    formula = formula.replace("y ~", f"{get_response_formula(family)} ~")
    frame = simulate_frame(rows, predictors, family, link, **options)
    return build_design(frame, formula, family=family, link=link)


def build_grouped_design(
    terms="(1 | g)", family="gaussian", fixed="x1 + x2 + w + v", leave_out=None, **options
):
    """Return the design with the group terms `terms`, for a simulated table with groups."""
    formula = f"{get_response_formula(family)} ~ {fixed} + {terms}"
    frame = simulate_grouped_table(family, **options)
    return build_design(frame, formula, family=family, leave_out=leave_out)


def draw_approximate_posterior(design, count=400):
    """Draw from near the posterior of `design`, without compiling anything."""
    sampler = LaplaceGibbsSampler(design, np.random.default_rng(1))
    chain = [sampler.draw_next(design) for _ in range(BURN_IN + count)]
    return Draws.from_parts(chain[BURN_IN:])


def build_draws(design, seed, count):
    """Return `count` random draws that belong to no posterior, for tests of algebra."""
    rng = np.random.default_rng(seed)
    column_count = design.predictor.slope_count + 1
    means = rng.normal(0, 0.3, column_count)
    coefficients = means + rng.normal(0, 0.12, (count, column_count))
    parameters = {
        name: (4 if name == "nu" else 1) * rng.uniform(1, 1.5, count)
        for name in design.family.parameter_names
    }
    return Draws(coefficients, parameters)


def read_classical_fit(shared, table, fitter):
    """Read R's estimates and standard errors, indexed by parameter."""
    fits = pd.read_csv(shared / "reference/classical_fits.csv")
    return fits[(fits["table"] == table) & (fits["fitter"] == fitter)].set_index("parameter")


def read_reference_fit(shared, table, model):
    """Read R's estimates and standard errors for a table of ../shared/outcomes, indexed by term."""
    fits = pd.read_csv(shared / "outcomes/reference_fits.csv").dropna(subset="se")
    return fits[(fits["table"] == table) & (fits["model"] == model)].set_index("term")


def compute_raw_matrix(design):
    """Compute the design matrix in the data's units."""
    scaling = design.predictor.scaling
    return scaling.invert_column_transform(design.predictor.matrix) * scaling.sds + scaling.means


def build_prior(design, keys):
    """Build the prior of `design` that the config value `keys` specifies."""
    return parse_prior_spec(keys).build_prior(design)


def fit_design(design, prior, seed=1, **sampler_options):
    """Fit `design` under the config value `prior`."""
    return fit_model(design, parse_prior_spec(prior), SamplerOptions(**sampler_options), seed)


def write_files(file_contents):
    """Write each pair of a path and its content."""
    for path, content in file_contents:
        files.write_atomically(path, content)


def save_fit(fit, directory):
    """Store `fit` and its design in `directory`, and return the path of the fit."""
    path = directory / "fit.nc"
    write_files(serialize_design(fit.design, directory))
    write_files(serialize_fit(fit, path, directory))
    return path


def assert_same_posterior(actual, expected):
    """Assert that two `(chain, draw, parameter)` arrays have the same means and sds."""
    actual = np.moveaxis(np.asarray(actual), 2, 0)
    expected = np.moveaxis(np.asarray(expected), 2, 0)
    for method, statistic in (("mean", np.mean), ("sd", np.std)):
        standard_error = np.hypot(
            array_stats.mcse(actual, method=method), array_stats.mcse(expected, method=method)
        )
        z = (statistic(actual, axis=(1, 2)) - statistic(expected, axis=(1, 2))) / standard_error
        assert np.abs(z).max() < MAX_Z_SCORE, f"{method}: {z.round(1)}"


def write_config(directory, *studies, **global_options):
    """Write the config file that `run_snakemake` reads in `directory`."""
    (directory / CONFIG_NAME).write_text(json.dumps({"studies": list(studies), **global_options}))


def build_environment(**variables):
    """Return the environment with this interpreter's programs first in PATH, and `variables`."""
    search_path = f"{EXECUTABLE_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": search_path} | variables


def build_snakemake_command(*arguments, root=ROOT, config=CONFIG_NAME, cores=2):
    """Return the command that runs the Snakefile in `root`, with `config` unless that is None."""
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(root / "Snakefile")]
    if config:
        command += ["--configfile", config]
    return [*command, "--cores", str(cores), *arguments]


def run_snakemake(directory, *arguments, check=True, env=None, **options):
    """Run Snakemake in `directory` and return its output. It must succeed only if `check`."""
    process = subprocess.run(
        build_snakemake_command(*arguments, **options),
        cwd=directory,
        env=env or build_environment(),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert (process.returncode == 0) == check, process.stdout[-4000:]
    return process.stdout


def read_result(directory, study, name):
    """Read the result table `name` of `study` from the run in `directory`."""
    return pd.read_csv(Path(directory, "results", study, f"{name}.csv"))
