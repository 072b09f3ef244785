"""Contrasts stay inside the observed range of every term, tested on known functions."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import r2flow
from r2flow.model.draws import Draws
from tests.evaluation.helpers import compute_model_effects, get_summary_text
from tests.support import prepare_source

RNG = np.random.default_rng(1)
FRAME = pd.DataFrame(
    {
        "share": RNG.uniform(0.01, 0.99, 200),
        "wide": RNG.uniform(1, 6, 200),
        "count": np.arange(200) % 4,
        "group": np.repeat(["a", "b"], 100),
        "y": RNG.poisson(3, 200),
    }
)


def compute_effects_of_eta(frame, terms, eta, family="gaussian", **options):
    """Compute the effects of the coefficients of `terms` that fit `eta` by least squares."""
    prepared = prepare_source(frame, f"y ~ {terms}", family=family, **options)
    coefficients = np.linalg.lstsq(
        prepared.design.predictor.matrix, eta - prepared.design.predictor.offset
    )[0]
    table = compute_model_effects(prepared, Draws(coefficients[None]))
    return table.set_index(["predictor", "measure"]).sort_index()


def compute_step_ends(values, step):
    """Compute the ends of a centered `step` that is shifted into the range of `values`."""
    lower = (values - step / 2).clip(values.min(), values.max() - step)
    return lower, lower + step


@pytest.mark.parametrize("terms", ["poly(share, 3)", "bs(share, df=5)", "share + square + cube"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_curve_with_a_narrow_range_uses_a_smaller_step(terms, family):
    def compute_eta(x):
        return 3 * x**2 - 2 * x**3

    derived_columns = {"square": "share^2", "cube": "share^3"}
    eta = compute_eta(FRAME["share"])
    table = compute_effects_of_eta(FRAME, terms, eta, family, derive=derived_columns)
    lower_eta, upper_eta = map(compute_eta, compute_step_ends(FRAME["share"], 0.1))
    if family == "poisson":
        expected = (np.exp(upper_eta) - np.exp(lower_eta)).mean()
    else:
        expected = (upper_eta - lower_eta).mean()
    assert table["step"]["share", "difference"] == 0.1
    assert table["median"]["share", "difference"] == pytest.approx(expected)


def test_effect_of_a_smooth_is_the_average_slope_of_its_curve():
    def compute_eta(x):
        return special.expit(12 * (x - 0.5))

    table = compute_effects_of_eta(FRAME, "s(share)", compute_eta(FRAME["share"]))
    lower_eta, upper_eta = map(compute_eta, compute_step_ends(FRAME["share"], 0.1))
    expected = (upper_eta - lower_eta).mean()
    assert table["median"]["share", "difference"] == pytest.approx(expected, rel=0.01)


def test_logarithm_is_not_evaluated_below_the_observed_minimum():
    table = compute_effects_of_eta(FRAME, "log(wide)", np.log(FRAME["wide"]))
    lower, upper = compute_step_ends(FRAME["wide"], 1)
    assert table["median"]["wide", "difference"] == pytest.approx(np.log(upper / lower).mean())


def test_integer_at_its_maximum_uses_the_preceding_step():
    eta = np.array([0.0, 1, 5, 6])[FRAME["count"]]
    table = compute_effects_of_eta(FRAME, "poly(count, 3)", eta)
    assert table["median"]["count", "difference"] == pytest.approx(np.mean([1, 4, 1, 1]))


@pytest.mark.parametrize("name", ["share", "wide", "count"])
def test_linear_effect_equals_the_coefficient(name):
    eta = 0.3 * FRAME[name]
    difference = compute_effects_of_eta(FRAME, name, eta).loc[name, "difference"]
    assert difference["median"] == pytest.approx(0.3)
    assert difference["step"] == pytest.approx(1)

    ratio = compute_effects_of_eta(FRAME, name, eta, "poisson").loc[name, "ratio"]
    assert ratio["step"] <= np.ptp(FRAME[name])
    assert np.log(ratio["median"]) / ratio["step"] == pytest.approx(0.3)


def test_derived_column_stays_in_its_range_when_its_inputs_are_collinear():
    frame = FRAME.assign(before=100 * FRAME["wide"], after=100 * FRAME["wide"] + FRAME["share"])
    gain = frame["share"]
    after = frame["after"]
    table = compute_effects_of_eta(
        frame, "poly(gain, 3)", gain**3, derive={"gain": "after - before"}
    )
    is_inside = gain.between(gain.min() + 0.05, gain.max() - 0.05)
    is_inside &= after.between(after.min() + 0.05, after.max() - 0.05)
    expected = ((gain + 0.05) ** 3 - (gain - 0.05) ** 3)[is_inside].mean()
    assert table["step"]["after", "difference"] == 0.1
    assert table["median"]["after", "difference"] == pytest.approx(expected, rel=0.02)


def test_levels_with_separate_curves_are_compared_in_their_common_range():
    is_b = FRAME["group"] == "b"
    x = FRAME["wide"] + np.where(is_b, 3, 0)
    table = compute_effects_of_eta(FRAME.assign(x=x), "poly(x, 2) * group", (x**2).where(is_b, 0))
    is_in_common_range = x.between(x[is_b].min(), x[~is_b].max())
    expected = np.square(x[is_in_common_range]).mean()
    assert table["median"]["group", "difference"] == pytest.approx(expected)


def test_levels_without_a_common_range_are_reported_as_not_estimable():
    x = FRAME["wide"] + np.where(FRAME["group"] == "b", 10, 0)
    frame = FRAME.assign(x=x, y=FRAME["share"])
    analysis = r2flow.analyse(
        frame, "y ~ poly(x, 2) * group", models=["wide_normal"], selection=False
    )
    effects = analysis.effects.set_index("predictor")
    assert list(effects["median"].isna()[["x", "group"]]) == [False, True]
    assert effects["warning"]["group"].endswith("outside the observed range")
    assert "observed range, for group, b against a." in get_summary_text(analysis)
