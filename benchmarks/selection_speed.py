"""Time validated selection against kulprit, on one thread and from draws in memory.

Usage: OMP_NUM_THREADS=1 python benchmarks/selection_speed.py
It needs results/student_math/fits/r2d2.nc.
"""

import tempfile
from pathlib import Path

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from measure import REPOSITORY_DIRECTORY, time_call
from tables import Case, simulate_case_table

import r2flow
from r2flow.config.schema import ModelDataOptions, ReadOptions, SamplerOptions
from r2flow.fitting.result import SAMPLE_DIMS
from r2flow.fitting.retry import sample_until_converged
from r2flow.integrations.kulprit_search import run_kulprit_search
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.preprocessing.prepare import prepare_data
from r2flow.priors import parse_prior_spec
from r2flow.storage.fits import load_fit

MAX_TERMS = 10
DRAW_COUNTS = (8000, 4000, 400)
SIMULATED_CASES = {
    "Bernoulli 1,000 × 30": Case(1000, 30, "bernoulli"),
    "probit 1,000 × 30": Case(1000, 30, "bernoulli", study_options={"link": "probit"}),
    "Poisson 1,000 × 30": Case(1000, 30, "poisson"),
    "Gaussian 20,000 × 80": Case(20_000, 80),
}


def time_selection(design: Design, draws: Draws, max_terms: int = MAX_TERMS) -> float:
    """Return the seconds that `r2flow.select` takes for `max_terms` terms.

    The reference model, `design` with its `draws`, is first converted to Bambi's format.
    """
    predictor_names = design.predictor.column_names[1:]
    frame = pd.DataFrame(design.predictor.matrix[:, 1:], columns=predictor_names).assign(
        y=design.response.values
    )
    formula = f"y ~ {' + '.join(predictor_names)}"
    model = bmb.Model(formula, frame, design.family.name, link=design.family.link.name)

    variables = dict(zip(design.predictor.column_names, draws.coefficients.T, strict=True))
    variables |= draws.select_parameters(design.family.parameter_names).parameters
    posterior = xr.Dataset(
        {name: (SAMPLE_DIMS, values[None]) for name, values in variables.items()}
    )
    idata = xr.DataTree.from_dict({"posterior": posterior})
    select = r2flow.select  # the first access imports its modules, which must not be timed
    return time_call(lambda: select(model, idata, max_terms=max_terms))


def fit_simulated_case(case: Case) -> tuple[Design, Draws]:
    """Simulate the table of `case`, and return its design and its draws under R2D2."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        simulate_case_table(case).to_csv(path, index=False)
        data_options = ModelDataOptions(
            data=str(path), formula="y ~ .", family=case.family, **case.study_options
        )
        design = prepare_data([data_options], ReadOptions())[0].design
    prior = parse_prior_spec("r2d2").build_prior(design)
    result = sample_until_converged(design, prior, SamplerOptions(), np.random.default_rng(1))
    return design, result.posterior.draws


def compare_with_kulprit() -> None:
    """Print the times of kulprit's search and of validated selection on `student_math`."""
    fit = load_fit(REPOSITORY_DIRECTORY / "results/student_math/fits/r2d2.nc")
    seconds_by_draw_count = {
        draw_count: time_selection(fit.design, fit.draws.thin_to(draw_count))
        for draw_count in DRAW_COUNTS
    }
    kulprit_seconds = time_call(
        lambda: run_kulprit_search(fit, MAX_TERMS, np.random.default_rng(1))
    )
    print(f"kulprit, not validated: {kulprit_seconds:.1f} s")
    for draw_count, seconds in seconds_by_draw_count.items():
        speedup = kulprit_seconds / seconds
        print(f"student math, 407 folds, {draw_count} draws: {seconds:.3f} s ({speedup:.0f}×)")


def main() -> None:
    """Print the comparison with kulprit, and the times on simulated tables."""
    compare_with_kulprit()
    design, draws = fit_simulated_case(Case(100, 10, "bernoulli"))
    print(f"Bernoulli 100 × 10, to 5 terms: {time_selection(design, draws, max_terms=5):.2f} s")
    for name, case in SIMULATED_CASES.items():
        design, draws = fit_simulated_case(case)
        print(f"{name}, all folds: {time_selection(design, draws):.1f} s")


if __name__ == "__main__":
    main()
