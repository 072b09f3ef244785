"""The family that an outcome gets by default, and the outcomes that a family refuses."""

import numpy as np
import pandas as pd
import pytest

import r2flow
from r2flow.records.notes.family import FamilyRule
from r2flow.utils.errors import InputError
from tests.support import build_design, simulate_frame, summarize_data

TEXT_RATINGS = simulate_frame(60, 2).assign(y=np.resize(["poor", "good", "best"], 60))
COUNTS = simulate_frame(200, 2, "negativebinomial")


@pytest.mark.parametrize(
    ("file_name", "formula", "expected"),
    [
        ("tables/roaches.csv", "y ~ treatment", "negativebinomial"),
        ("tables/doctor_visits.csv", "visits ~ school", "negativebinomial"),
        ("tables/student-mat.csv", "absences ~ age", "negativebinomial"),
        ("tables/student-mat.csv", "G3 ~ age", "gaussian"),
        ("tables/student-mat.csv", "age ~ G3", "gaussian"),
        ("tables/ames_train.csv", "Sale_Price ~ Year_Built", "gaussian"),
        ("tables/bitterness.csv", "rating ~ temp", "gaussian"),
        ("tables/cbpp.csv", "p(incidence, size) ~ period", "binomial"),
        ("data/earnings.csv", "earn ~ height", "gaussian"),
    ],
)
def test_default_family_of_real_outcomes(shared, file_name, formula, expected):
    assert build_design(shared / file_name, formula).family.name == expected


def test_text_outcome_is_ordinal_only_with_an_order():
    order = ["poor", "fair", "good", "best"]
    with pytest.raises(InputError, match="levels"):
        build_design(TEXT_RATINGS)
    assert build_design(TEXT_RATINGS, levels={"y": order}).family.levels == order
    summary = summarize_data(TEXT_RATINGS, levels={"y": order})
    assert summary.family_reason is FamilyRule.ORDINAL_OUTCOME

    frame = TEXT_RATINGS.assign(y=pd.Categorical(TEXT_RATINGS["y"], order, ordered=True))
    analysis = r2flow.analyse(frame, "y ~ .", models=["wide_normal"], selection=False)
    probabilities = analysis.predict(frame).filter(like="p[")
    assert list(probabilities) == [f"p[{level}]" for level in order]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert 0 < probabilities["p[fair]"].mean() < 0.04  # no row has this level


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "negativebinomial"),
        ({"statistics": ["br2"]}, "gaussian"),
        ({"models": [{"prior": {"kind": "wide_normal", "sigma": "exponential"}}]}, "gaussian"),
        ({"models": [{"prior": {"kind": "normal", "sd": 2}}]}, "gaussian"),
    ],
)
def test_options_that_imply_a_gaussian_keep_it_for_counts(options, expected):
    analysis = r2flow.analyse(COUNTS, "y ~ .", selection=False, **{"models": ["g"]} | options)
    assert analysis.diagnostics["family"].item() == expected
    assert f"The family is {expected}, because" in " ".join(repr(analysis).split())


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [
        ("negativebinomial", -1, "is not a count"),
        ("poisson", 1.5, "is not a count"),
        ("binomial", 99, "more successes than"),
        ("lognormal", 0, "is not positive"),
        ("gamma", 0, "is not positive"),
    ],
)
def test_value_outside_the_support_is_refused_with_its_row(family, value, message):
    frame = simulate_frame(30, 2, family)
    frame.loc[10, "y"] = value
    with pytest.raises(InputError, match=f"row 12.*{message}"):
        build_design(frame, "p(y, trials) ~ ." if family == "binomial" else "y ~ .", family=family)


def test_rating_absent_from_levels_is_refused_with_its_row():
    with pytest.raises(InputError, match="row 4"):
        build_design(TEXT_RATINGS, levels={"y": ["poor", "fair", "good"]})


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("weighted(y, x2) ~ x1", {}, "Weights are not supported"),
        ("y ~ x1", {"weights": "x2"}, "Weights are not supported"),
        ("censored(y, x2) ~ x1", {}, "Censored outcomes are not supported"),
        ("y ~ x1", {"selection": {"methods": "kulprit"}}, "not support the negativebinomial"),
    ],
)
def test_unsupported_feature_is_refused_by_name(formula, options, message):
    with pytest.raises(InputError, match=message):
        r2flow.analyse(COUNTS, formula, models=["g"], **options)
