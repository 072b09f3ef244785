"""Simulated training and test designs, for the benchmarks of variable selection."""

from dataclasses import replace

import numpy as np

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.config.schema import SimulationOptions
from r2flow.cross_validation.folds import compute_log_likelihood
from r2flow.families import get_family
from r2flow.families.response import Response
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.model.scaling import ColumnScaling
from r2flow.model.terms import Term
from r2flow.numerics.linalg import standardize_columns
from r2flow.numerics.psis import compute_log_sum_exp
from r2flow.priors import parse_prior_spec
from r2flow.readers.simulation import simulate_table
from r2flow.samplers.posterior import sample_posterior

TEST_ROW_COUNT = 20_000
TEST_DRAW_COUNT = 200  # the draws that predict the test rows
SETTINGS = NutsSettings(chain_count=2, draw_count=1000, tune_count=200, target_accept=0.8)


def simulate_train_test_designs(
    *,
    row_count: int,
    predictor_count: int,
    effects: dict[str, float],
    correlation: float,
    family_name: str,
    seed: int,
) -> tuple[Design, Design]:
    """Simulate a training design of `row_count` rows, and a test design of `TEST_ROW_COUNT` rows.

    Both are standardised by the training rows. `predictor_count`, `effects`, `correlation` and
    `seed` go to `SimulationOptions`, and `family_name` selects the outcome's family.
    """
    options = SimulationOptions(
        rows=row_count + TEST_ROW_COUNT,
        predictors=predictor_count,
        correlation=correlation,
        effects=effects,
        seed=seed,
    )
    family = get_family(family_name)
    values = simulate_table(options, family).to_numpy()
    matrix = np.column_stack([np.ones(len(values)), values[:, :-1]])
    y = values[:, -1]
    column_means, column_sds = standardize_columns(matrix[:row_count])  # in place

    terms = [Term(f"x{index}", [index]) for index in range(1, predictor_count + 1)]
    train_predictor = LinearPredictor(
        matrix=matrix[:row_count],
        offset=np.zeros(row_count),
        column_names=["Intercept", *(term.name for term in terms)],
        terms=terms,
        scaling=ColumnScaling(column_means, column_sds),
    )
    test_predictor = replace(
        train_predictor,
        matrix=(matrix[row_count:] - column_means) / column_sds,
        offset=np.zeros(TEST_ROW_COUNT),
    )
    train = Design.from_predictor(family, Response("y", y[:row_count]), train_predictor)
    test = Design.from_predictor(family, Response("y", y[row_count:]), test_predictor)
    return train, test


def sample_reference_model(design: Design, prior_kind: str, seed: int) -> Draws:
    """Sample the posterior of `design` under the prior `prior_kind`, with `seed`."""
    prior = parse_prior_spec(prior_kind).build_prior(design)
    return sample_posterior(design, prior, SETTINGS, np.random.default_rng(seed)).draws


def compute_mean_elpd(design: Design, draws: Draws) -> float:
    """Compute the log predictive density per row of the test `design` under `draws`."""
    log_likelihood = compute_log_likelihood(design, draws.thin_to(TEST_DRAW_COUNT), slice(None))
    return float(compute_log_sum_exp(log_likelihood).mean() - np.log(log_likelihood.shape[1]))
