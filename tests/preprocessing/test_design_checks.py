"""A model that cannot be estimated is rejected with the cause before any fit."""

import numpy as np
import pandas as pd
import pytest

import r2flow
from r2flow.utils.errors import InputError
from tests.preprocessing.helpers import build_wide_table, simulate_cohort
from tests.support import build_design

COHORT = simulate_cohort(np.random.default_rng(1))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("event ~ x", {}),
        ("p(cases, time) ~ x", {}),
        ("cases ~ x", {"family": "poisson"}),
        ("cases ~ x + offset(log(time))", {}),
    ],
)
def test_sigma_prior_without_sigma_is_rejected_before_fit(monkeypatch, formula, options):
    monkeypatch.setattr("r2flow.stages.fit.fit_model", None)
    models = ["wide_normal", {"prior": {"kind": "r2d2", "sigma": "exponential"}}]
    with pytest.raises(InputError, match=r"model 'r2d2' has a prior for `sigma`, but .* no σ"):
        r2flow.analyse(COHORT, formula, models=models, **options)


@pytest.mark.parametrize("successes_per_pair", [0, 1, 2])
def test_constant_binomial_proportion_is_rejected(successes_per_pair):
    pair_counts = 1 + np.arange(len(COHORT)) % 5
    frame = COHORT.assign(k=successes_per_pair * pair_counts, n=2 * pair_counts)
    with pytest.raises(InputError, match=f"constant, at a share of {successes_per_pair / 2:g} "):
        build_design(frame, "p(k, n) ~ score")


def build_panel(times, group_count=40):
    """Return a table in which each of `group_count` groups has one row for each of `times`."""
    row_count = group_count * len(times)
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"g": np.arange(row_count) // len(times), "t": list(times) * group_count})
    return frame.assign(y=rng.normal(size=row_count), event=rng.integers(0, 2, row_count), one=1)


@pytest.mark.parametrize(
    ("times", "formula"),
    [
        ((0, 1), "y ~ (t | g)"),
        ((0, 1), "event ~ (t | g)"),
        ((0, 1), "p(event, one) ~ (t | g)"),
        ((-1, 1), "y ~ (t || g)"),
        ((0, 1, 2), "y ~ (t + I(t^2) | g)"),
        ("abc", "y ~ (0 + t | g)"),
        ("abc", "y ~ (1 | g) + (0 + t || g)"),
    ],
)
def test_group_slopes_confounded_with_residuals_are_rejected(times, formula):
    with pytest.raises(InputError, match="cannot be told from the noise"):
        build_design(build_panel(times), formula)


@pytest.mark.parametrize(
    ("times", "formula", "family"),
    [
        ((0, 1, 2), "y ~ (t | g)", None),
        ((0, 1, 1), "y ~ (t | g)", None),
        ((0, 1), "y ~ (t || g)", None),
        ((0, 1), "event ~ (t | g)", "poisson"),
    ],
)
def test_identified_group_slopes_are_accepted(times, formula, family):
    assert (
        build_design(build_panel(times), formula, family=family).predictor.groups.effect_count == 80
    )


def test_outcome_that_is_exact_function_of_predictors_is_rejected():
    frame = build_wide_table(15, 3)
    collinear_columns = {f"z{index}": frame["x0"] + index * frame["x1"] for index in range(1, 20)}
    with pytest.raises(InputError, match="is an exact function"):
        build_design(frame.assign(**collinear_columns, y=frame["x0"] - frame["x2"]))
    with pytest.raises(InputError, match="is an exact function"):
        build_design(pd.DataFrame({"g": list("abc") * 10, "y": [1.5, 2.5, 4.0] * 10}), "y ~ g")
