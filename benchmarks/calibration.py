"""Simulation-based calibration (Talts et al. 2018) of each prior's sampler.

Usage: python benchmarks/calibration.py [SIMULATIONS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats
from simulated import get_response_formula, simulate_family_table

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.config.schema import ModelDataOptions, ReadOptions, SimulationOptions
from r2flow.cross_validation.folds import compute_log_likelihood
from r2flow.model.design import Design
from r2flow.model.draws import GROUP_EFFECTS, Draws
from r2flow.preprocessing.prepare import prepare_data
from r2flow.priors import parse_prior_spec
from r2flow.samplers.posterior import sample_posterior
from r2flow.samplers.prior_draws import draw_prior
from r2flow.utils.arrays import Array

PRIOR_KINDS = ("default", "normal", "wide_normal", "scaled_normal", "horseshoe", "r2d2", "g")
WIDE_KINDS = ("default", "wide_normal", "g")  # under these, simulated counts reach billions
SETTINGS = NutsSettings(chain_count=1, draw_count=49, tune_count=150, target_accept=0.9, thin=4)
DEFAULT_SIMULATION_COUNT = 100
GROUP_COUNT = 6
MULTILEVEL_CASES = (
    ("gaussian", "r2d2", "+ (x1 | g)"),
    ("gaussian", "wide_normal", "+ s(x2) + (1 | g)"),
    ("bernoulli", "scaled_normal", "+ (1 | g)"),
    ("bernoulli", "r2d2", "+ (x1 | g)"),
)


def run_rank_test(
    kind: str,
    family: str,
    simulation_count: int,
    seed: int,
    true_kind: str | None = None,
    row_count: int = 30,
    extra_terms: str = "",
) -> float:
    """Return the smallest p-value for uniform ranks, Bonferroni-corrected over the test quantities.

    Parameters
    ----------
    kind, family
        The names of the prior and of the family that are fitted.
    simulation_count, seed
        The number of simulated outcomes, and the seed of all draws.
    true_kind
        The prior from which the true parameters are drawn, by default `kind`.
    row_count
        The number of rows of the table.
    extra_terms
        Terms to append to the formula, such as "+ (1 | g)".
    """
    rng = np.random.default_rng(seed)
    # The priors take their scales from the pilot design, and then stay fixed.
    pilot_design = _build_pilot_design(family, row_count, extra_terms)
    prior = _build_prior(kind, pilot_design)
    true_prior = _build_prior(true_kind or kind, pilot_design)

    true_draws = draw_prior(true_prior, simulation_count, rng)
    ranks = []
    for index in range(simulation_count):
        true_draw = true_draws[index : index + 1]
        eta, parameters = pilot_design.compute_likelihood_inputs(slice(None), true_draw)
        y = pilot_design.family.simulate_response(rng, eta, parameters)[:, 0]
        design = pilot_design.replace_response(values=y)
        draws = sample_posterior(design, prior, SETTINGS, rng).draws
        posterior_values = _compute_test_quantities(design, draws)
        ranks.append((posterior_values < _compute_test_quantities(design, true_draw)).sum(axis=0))

    uniform_ranks = (np.array(ranks) + rng.random(np.shape(ranks))) / (SETTINGS.draw_count + 1)
    folded_ranks = np.abs(2 * uniform_ranks - 1)  # these test the posterior's width
    p_values = stats.kstest(np.hstack([uniform_ranks, folded_ranks]), "uniform").pvalue
    return min(1.0, float(p_values.min() * len(p_values)))


def _build_pilot_design(family: str, row_count: int, extra_terms: str) -> Design:
    """Simulate `row_count` rows of `family`, and encode four predictors and `extra_terms`."""
    options = SimulationOptions(rows=row_count, predictors=4, correlation=0.5)
    frame = simulate_family_table(options, family)
    if extra_terms:
        frame["g"] = np.arange(row_count) % GROUP_COUNT
    formula = f"{get_response_formula(family)} ~ . {extra_terms}"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        frame.to_csv(path, index=False)
        data_options = ModelDataOptions(data=str(path), formula=formula, family=family)
        return prepare_data([data_options], ReadOptions())[0].design


def _build_prior(kind: str, design: Design):
    """Build the prior `kind` for `design`. The `normal` prior has no default sd, so it gets one."""
    spec = {"kind": kind, "sd": 0.5} if kind == "normal" else {"kind": kind}
    return parse_prior_spec(spec).build_prior(design)


def _compute_test_quantities(design: Design, draws: Draws) -> Array:
    """Return the parameters and the log likelihood on `design`, `(len(draws), quantity_count)`.

    The log likelihood detects a sampler that ignores the data.
    """
    quantities = [draws.coefficients]
    quantities += [draws.parameters[name] for name in design.family.parameter_names]
    if design.predictor.groups:
        quantities += [
            values for _, values in design.predictor.groups.compute_user_scales(draws).values()
        ]
        quantities.append(draws.parameters[GROUP_EFFECTS][:, 0])
    quantities.append(compute_log_likelihood(design, draws, slice(None)).sum(axis=0))
    return np.column_stack(quantities)


def main() -> None:
    """Print the p-value for each combination of a family, a prior and group terms."""
    simulation_count = int(sys.argv[1]) if sys.argv[1:] else DEFAULT_SIMULATION_COUNT
    for family in ("gaussian", "bernoulli", "poisson"):
        p_values = {
            kind: round(run_rank_test(kind, family, simulation_count, seed=1), 3)
            for kind in PRIOR_KINDS
            if family != "poisson" or kind not in WIDE_KINDS
        }
        print(family, p_values)
    for family in ("binomial", "negativebinomial", "cumulative", "t", "lognormal"):
        p_values = {
            kind: round(run_rank_test(kind, family, simulation_count, seed=1, row_count=80), 3)
            for kind in ("scaled_normal", "r2d2")
        }
        print(family, p_values)
    for family, kind, terms in MULTILEVEL_CASES:
        p_value = run_rank_test(
            kind, family, simulation_count, seed=1, row_count=60, extra_terms=terms
        )
        print(family, kind, terms, round(p_value, 3))


if __name__ == "__main__":
    main()
