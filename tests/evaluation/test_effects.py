"""Average marginal effects and effect curves against direct computations."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import r2flow
from r2flow.evaluation.effects import EFFECT_COLUMNS
from r2flow.model.draws import Draws
from tests.evaluation.helpers import compute_model_effects
from tests.support import fit_design, prepare_source, simulate_frame

FRAME = simulate_frame(150, 4, "bernoulli", levels=3).assign(
    x3=lambda frame: np.exp(frame["x3"]),
    visits=np.arange(150) % 7,
    code=[2, 5, 9] * 50,
    male=[0, 1] * 75,
)
FORMULA = "y ~ x1 * group + square + x2 + log(x3) + visits:male + visits + male + T(code, 5)"
CENTERED_STEP = "an increase of 1, centred on each row's value"
FORWARD_STEP = "an increase of 1 from each row's value"


def compute_indexed_effects(prepared, draws):
    """Compute the median and interval of each effect, by predictor, contrast and measure."""
    table = compute_model_effects(prepared, draws)
    return table[EFFECT_COLUMNS].set_index(["predictor", "contrast", "measure"])


def compute_eta_by_hand(frame, coefficients_by_column):
    """Compute η of `FORMULA` for `frame`, with the shape `(row_count, draw_count)`."""
    columns = {name: frame[name] for name in ("x1", "x2", "visits", "male")}
    columns["Intercept"] = np.ones(len(frame))
    columns["square"] = frame["x2"] ** 2
    columns["log(x3)"] = np.log(frame["x3"])
    columns["visits:male"] = frame["visits"] * frame["male"]
    for code in (2, 9):
        columns[f"T(code, 5)[{code}]"] = frame["code"] == code
    for level in ("b", "c"):
        is_level = frame["group"] == level
        columns[f"group[{level}]"] = is_level
        columns[f"x1:group[{level}]"] = frame["x1"].where(is_level, 0)
    return sum(np.outer(columns[name], values) for name, values in coefficients_by_column.items())


def compute_unit_step(name, start_offset):
    """Compute the upper and the lower end of a step of 1 in the column `name`, within its range."""
    values = FRAME[name]
    lower = (values + start_offset).clip(values.min(), values.max() - 1)
    return lower + 1, lower


def test_effects_match_a_direct_average_over_rows():
    prepared = prepare_source(FRAME, FORMULA, derive={"square": "x2^2"})
    design = prepared.design
    draws = fit_design(design, "scaled_normal", draws=100).draws.thin_to(300)
    coefficients = design.predictor.scaling.to_data_units(draws.coefficients)
    coefficients_by_column = dict(zip(design.predictor.column_names, coefficients.T, strict=True))
    values_by_contrast = {
        ("x1", CENTERED_STEP): compute_unit_step("x1", -0.5),
        ("x2", CENTERED_STEP): compute_unit_step("x2", -0.5),
        ("x3", CENTERED_STEP): compute_unit_step("x3", -0.5),
        ("visits", FORWARD_STEP): compute_unit_step("visits", 0),
        ("male", "1 against 0"): (1, 0),
        ("group", "b against a"): ("b", "a"),
        ("group", "c against a"): ("c", "a"),
        ("code", "2 against 5"): (2, 5),
        ("code", "9 against 5"): (9, 5),
    }

    actual = compute_indexed_effects(prepared, draws)
    assert len(actual) == 2 * len(values_by_contrast)
    for (name, contrast), (comparison, reference) in values_by_contrast.items():
        upper_eta = compute_eta_by_hand(FRAME.assign(**{name: comparison}), coefficients_by_column)
        lower_eta = compute_eta_by_hand(FRAME.assign(**{name: reference}), coefficients_by_column)
        expected_draws = {
            "difference": (special.expit(upper_eta) - special.expit(lower_eta)).mean(axis=0),
            "odds_ratio": np.exp((upper_eta - lower_eta).mean(axis=0)),
        }
        for measure, values in expected_draws.items():
            expected = np.quantile(values, [0.5, 0.025, 0.975])
            np.testing.assert_allclose(actual.loc[name, contrast, measure], expected)


@pytest.mark.parametrize(
    ("terms", "equivalent_terms"),
    [
        ("x1 * x2", "scale(x1) * z"),
        ("x1 + I(x1^2)", "poly(scale(x1), 2)"),
        ("poly(x1, 3)", "bs(x1, df=3)"),
    ],
)
def test_effects_are_invariant_to_the_basis_of_a_model(terms, equivalent_terms):
    frame = simulate_frame(100, 2, "poisson")

    def compute_least_squares_effects(model_terms):
        """Compute the effects of three multiples of a least-squares fit of `model_terms`."""
        prepared = prepare_source(
            frame, f"y ~ {model_terms}", family="poisson", derive={"z": "scale(x2)"}
        )
        coefficients = np.linalg.lstsq(prepared.design.predictor.matrix, np.log1p(frame["y"]))[0]
        return compute_indexed_effects(prepared, Draws(np.outer([0.9, 1, 1.1], coefficients)))

    expected = compute_least_squares_effects(terms)
    actual = compute_least_squares_effects(equivalent_terms)
    assert set(expected.index.get_level_values("measure")) == {"difference", "ratio"}
    pd.testing.assert_frame_equal(expected, actual)


def test_effect_curve_is_the_average_prediction_at_each_value():
    frame = simulate_frame(120, 3, levels=3)
    analysis = r2flow.analyse(frame, "y ~ x1 * group + I(x1^2) + x2", models=["g"], selection=False)
    curves = analysis._results.tables["curves"].dropna(subset="median")
    for point in curves.query("predictor != 'x2'").iloc[::4].itertuples():
        value = point.level if point.predictor == "group" else point.x
        expected = analysis.predict(frame.assign(**{point.predictor: value}))["mean"].mean()
        assert point.median == pytest.approx(expected, abs=(point.upper - point.lower) / 15)
