"""An offset on the log scale selects a family with a log link, or raises an error with advice."""

import numpy as np
import pytest

import r2flow
from r2flow.records.notes.model import LogOffsetOnIdentityLink
from r2flow.utils.errors import InputError
from tests.preprocessing.helpers import simulate_cohort
from tests.support import build_design, prepare_source, summarize_data

COHORT = simulate_cohort(np.random.default_rng(1))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("cases ~ x + offset(log(time))", {}),
        ("cases ~ x + offset(log(time) - log(1000))", {}),
        ("cases ~ x + offset(log_time)", {}),
        ("cases ~ x", {"offset": "np.log(time / 1000)"}),
        ("cases ~ x", {"offset": "b", "derive": {"a": "log(time)", "b": "a - 1"}}),
        ("cases ~ x", {"offset": "log(time)", "link": "log"}),
    ],
)
def test_log_offset_selects_count_family(formula, options):
    assert build_design(COHORT, formula, **options).family.name == "negativebinomial"


def test_log_offset_recovers_rate_ratio():
    formula = "cases ~ x + offset(log(time))"
    analysis = r2flow.analyse(COHORT, formula, models=["wide_normal"], selection=False)
    totals = COHORT.groupby("x").sum()
    rates = totals["cases"] / totals["time"]
    actual_ratio = analysis.effects.set_index("measure").loc["ratio", "median"]
    assert actual_ratio == pytest.approx(rates[1] / rates[0], rel=0.02)


@pytest.mark.parametrize(
    ("formula", "family", "expected_family"),
    [
        ("log(cost) ~ x + offset(log(time))", None, "gaussian"),
        ("log_time ~ x + offset(log(cost))", None, "gaussian"),
        ("cases ~ x + offset(time / 20)", None, "gaussian"),
        ("cost ~ x + offset(log(time))", "lognormal", "lognormal"),
        ("event ~ x + offset(log(time))", "bernoulli", "bernoulli"),
        ("event ~ x + offset(log(time / 1e4 / (1 - time / 1e4)))", None, "bernoulli"),
        ("p(cases, time) ~ x + offset(log(cost))", None, "binomial"),
    ],
)
def test_offset_on_outcome_scale_keeps_family(formula, family, expected_family):
    prepared = prepare_source(COHORT, formula, family=family)
    assert prepared.design.family.name == expected_family
    assert prepared.summary.notes == ()


@pytest.mark.parametrize(
    ("formula", "family", "expected_message"),
    [
        ("cost ~ x + offset(log(time))", None, "is not a count. Set `family: lognormal`"),
        ("event ~ x + offset(log(time))", None, "has two values. Set `family: poisson`"),
        ("cases ~ x + offset(log10(time))", None, "is not a natural logarithm"),
        ("cases ~ x + offset(log(time))", "gaussian", "would add it to 'cases' itself"),
        ("cost ~ x + offset(log(time))", "t", "would add it to 'cost' itself"),
    ],
)
def test_log_offset_without_log_link_is_rejected(formula, family, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_design(COHORT, formula, family=family)


def test_explicit_gaussian_with_log_offset_gets_note():
    (note,) = summarize_data(COHORT, "score ~ x + offset(log(time))", family="gaussian").notes
    assert note == LogOffsetOnIdentityLink(offset="offset(log(time))", response="score")
