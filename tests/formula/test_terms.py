"""The expressions that each position in a formula accepts."""

import numpy as np
import pytest

from r2flow.formula.terms import Formula
from r2flow.utils.errors import InputError
from tests.support import build_design, simulate_frame

FRAME = simulate_frame(60, 2).assign(
    flag=[True, False] * 30, site=np.repeat(list("abcdef"), 10), k=np.arange(60) % 4, n=5
)


@pytest.mark.parametrize(
    ("effects", "expected_intercept", "expected_slopes"),
    [
        ("!flag", True, ["!flag"]),
        ("not flag", True, ["not flag"]),
        ("!x > 0", True, ["!x > 0"]),
        ("0 + (!flag)", False, ["(!flag)"]),
        ("+x", True, ["x"]),
        ("-0", True, []),
        ("-1 + x", False, ["x"]),
    ],
)
def test_group_effects_accept_unary_operators(effects, expected_intercept, expected_slopes):
    (group,) = Formula.from_text(f"y ~ ({effects} | site)", resolve_name=str).groups
    assert group.has_intercept == expected_intercept
    assert [factor.label for (factor,) in group.slopes] == expected_slopes


def test_negated_group_slope_equals_derived_column():
    actual = build_design(FRAME, "y ~ x1 + (!flag | site)")
    expected = build_design(FRAME, "y ~ x1 + (u | site)", derive={"u": "!flag"})
    np.testing.assert_array_equal(actual.predictor.groups.values, expected.predictor.groups.values)


@pytest.mark.parametrize("grouping", ["!flag", "-site", "site - site", "poly(x1, 2)"])
def test_grouping_without_column_key_is_rejected(grouping):
    with pytest.raises(InputError, match="as a group term"):
        build_design(FRAME, f"y ~ x1 + (1 | {grouping})")


@pytest.mark.parametrize("basis", ["poly(x1, 2)", "poly(x1)", "bs(x1, 4)", "I(s(x1))"])
def test_basis_is_rejected_outside_terms(basis):
    models = [
        (f"{basis} ~ x2", {}),
        (f"{basis} ~ .", {}),
        (f"p({basis}, n) ~ x2", {}),
        (f"p(k, {basis}) ~ x2", {}),
        (f"cbind({basis}, k) ~ x2", {}),
        (f"y ~ x2 + offset({basis})", {}),
        ("y ~ x2", {"offset": basis}),
        ("y ~ x2", {"where": [basis]}),
        ("y ~ u", {"derive": {"u": basis}}),
        ("u ~ x2", {"derive": {"u": basis}}),
    ]
    for formula, options in models:
        with pytest.raises(InputError, match="has several columns, so it can only be a term"):
            build_design(FRAME, formula, **options)


def test_boolean_successes_count_as_one_and_zero():
    actual = build_design(FRAME, "p(flag, n) ~ x1")
    expected = build_design(FRAME.astype({"flag": int}), "p(flag, n) ~ x1")
    np.testing.assert_array_equal(actual.response.values, expected.response.values)


@pytest.mark.parametrize("outcome", ["p(trials=n, successes=k)", "cbind(failures=k, n)"])
def test_swapped_keywords_of_a_binomial_outcome_are_rejected(outcome):
    with pytest.raises(InputError, match="Wrong arguments"):
        build_design(FRAME, f"{outcome} ~ x1")
