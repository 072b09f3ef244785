"""The semantics of expressions in `derive`, `where`, `offset` and formulas."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from r2flow.config.schema import ReadOptions
from r2flow.formula.variables import Variables
from r2flow.readers.table import open_table
from r2flow.utils.errors import InputError
from tests.support import (
    build_design,
    compute_raw_matrix,
    prepare_source,
    simulate_frame,
    summarize_data,
)

ROW_COUNT = 60
FRAME = simulate_frame(ROW_COUNT, 3, levels=3).assign(
    age=np.arange(10.0, 70),
    site=[1, 2, 3] * 20,
    excluded=[True, False, False, False] * 15,
    dose=["low", "mid", "high"] * 20,
    partial=[np.nan, 1, 5] * 20,
)
OPTIONS = {"categorical": ["site"], "levels": {"dose": ["low", "mid", "high"]}}
VARIABLES = Variables(open_table([FRAME], ReadOptions(**OPTIONS)), ReadOptions(**OPTIONS))


def evaluate_expression(text):
    """Return the value of the expression `text` on `FRAME`."""
    return VARIABLES.evaluate(VARIABLES.parse_expression(text))


def build_arithmetic_strategy(operands):
    """Return a strategy for operations on `operands`, unparenthesized to exercise precedence."""
    operators = st.sampled_from(["+", "-", "*", "/", "^", "**"])
    functions = st.sampled_from(["", "abs", "exp", "log", "sin"])
    return st.one_of(
        st.tuples(operands, operators, operands).map(" ".join),
        st.builds("{}({})".format, functions, operands),
        st.builds("maximum({}, {})".format, operands, operands),
        operands.map("-{}".format),
    )


def build_logical_strategy(operands):
    """Return a strategy for logical operations on the conditions `operands`."""
    operators = st.sampled_from(["and", "or", "&", "|", "and not"])
    return st.tuples(operands, operators, operands).map(" ".join)


NUMBERS = st.recursive(
    st.sampled_from(["x1", "x2", "age", "2", "0.5"]), build_arithmetic_strategy, max_leaves=6
)
COMPARISONS = st.tuples(NUMBERS, st.sampled_from(["<", ">=", "!="]), NUMBERS).map(" ".join)
CHAINED_COMPARISONS = st.tuples(COMPARISONS, NUMBERS).map(" <= ".join)
CONDITIONS = st.recursive(COMPARISONS | CHAINED_COMPARISONS, build_logical_strategy, max_leaves=3)


@settings(max_examples=300)
@given(NUMBERS | CONDITIONS | st.builds("({}) * ({})".format, CONDITIONS, NUMBERS))
def test_evaluate_matches_numpy(text):
    python_text = text.replace("^", "**").replace("&", "and").replace("|", "or")
    python_text = re.sub(r"\b(2|0\.5)\b", r"float64(\1)", python_text)
    actual = evaluate_expression(text).data
    for row in range(0, ROW_COUNT, 7):
        row_values = {name: np.float64(FRAME[name][row]) for name in ("x1", "x2", "age")}
        try:
            with np.errstate(all="ignore", invalid="raise"):
                expected = eval(python_text, vars(np).copy(), row_values)
        except FloatingPointError:
            continue  # test_undefined_value_raises_input_error covers undefined values
        assert actual[row] == pytest.approx(float(expected), rel=1e-9)


@pytest.mark.parametrize(
    ("condition", "expected_row_count"),
    [
        ("20 < age < 40", 19),
        ("age > 20 & age < 40", 19),
        ("age <= 20 | age >= 40", 41),
        ("not age > 20 or age >= 40", 41),
        ("site != 2", 40),
        ("site != '2'", 40),
        ("site > 1", 40),
        ("one_of(site, 1, 3)", 40),
        ("one_of(group, 'a', 'c')", 40),
        ("excluded != True", 45),
        ("excluded == FALSE", 45),
        ("!excluded", 45),
        ("excluded + (site == 1) >= 1", 30),
        ("dose >= 'mid'", 40),
        ("'mid' < dose", 20),
        ("log(age - 20) > 0", 48),
        ("present(partial) and partial > 2", 20),
    ],
)
def test_where_keeps_matching_rows(condition, expected_row_count):
    summary = summarize_data(FRAME, "y ~ x1", where=[condition], **OPTIONS)
    assert summary.rows.filtered_count == ROW_COUNT - expected_row_count
    assert summary.rows.dropped_count == 0


def test_expression_has_same_value_in_every_context():
    text = "-x1^2 + 2^x2^2 * (20 < age < 40)"
    expected = -(FRAME["x1"] ** 2) + 2 ** (FRAME["x2"] ** 2) * FRAME["age"].between(21, 39)
    design = build_design(FRAME, f"{text} + y ~ u + I({text})", derive={"u": text}, offset=text)
    for actual in (
        *compute_raw_matrix(design).T[1:],
        design.predictor.offset,
        design.response.values - FRAME["y"],
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("partial > 2", [np.nan, 0, 1]),
        ("partial != 1", [np.nan, 0, 1]),
        ("not partial > 2", [np.nan, 1, 0]),
        ("one_of(partial, 1)", [np.nan, 1, 0]),
        ("partial ^ 0", [np.nan, 1, 1]),
        ("partial > 2 or age < 11", [1, 0, 1]),
        ("partial > 2 and age < 11", [np.nan, 0, 0]),
        ("row_mean(partial, age) + partial", [np.nan, 7, 13.5]),
        ("row_median(partial, age, 0)", [5, 1, 5]),
    ],
)
def test_missing_value_propagates_unless_result_is_determined(text, expected):
    actual = evaluate_expression(text)
    np.testing.assert_array_equal(actual.data[:3], expected)
    np.testing.assert_array_equal(actual.is_missing[:3], np.isnan(expected))


@pytest.mark.parametrize(
    "text", ["log(age - 20) > 0", "1 / sqrt(age - 20)", "row_mean(x1, log(age - 20))"]
)
def test_undefined_value_raises_input_error(text):
    with pytest.raises(InputError, match="'u' in row 2 is infinite or undefined"):
        prepare_source(FRAME, "y ~ u", derive={"u": text})


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("log(age, 10)", "Wrong arguments in 'log(age, 10)'"),
        ("minimum(age)", "The signature is minimum(a, b)"),
        ("maximum(age, x1, x2)", "Wrong arguments in 'maximum(age, x1, x2)'"),
        ("one_of(site)", "Wrong arguments in 'one_of(site)'"),
        ("scale(age, state=1)", "Wrong arguments"),
        ("site == 4", "site has no level '4'"),
        ("one_of(dose, 'low', 'hihg')", "dose has no level 'hihg'. Did you mean 'high'?"),
        ("dose == low", "A level goes in quotes"),
        ("age == 'old'", "'old' is text, but it is compared with numbers"),
        ("group > 'a'", "list them under `levels`"),
        ("group + 1", "group is a category, not a number"),
        ("age & excluded", "age is not a condition"),
        ("site = 2", "Write == to compare"),
        ("1:3", "':' has a meaning only among the terms"),
        ("__import__('os')", "There is no function '__import__'"),
        ("age.to_csv('f')", "There is no function 'age.to_csv'"),
        ("log(age).real", "unexpected '.'"),
    ],
)
def test_invalid_expression_error_names_cause(text, expected_message):
    with pytest.raises(InputError) as error:
        evaluate_expression(text)
    assert expected_message in str(error.value)
