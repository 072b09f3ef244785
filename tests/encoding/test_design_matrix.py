"""The terms and columns that a formula gives, compared with Bambi and formulaic."""

import bambi as bmb
import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from r2flow.formula.terms import Formula
from r2flow.model.term_lookup import find_name
from r2flow.reporting.note_text import format_note
from r2flow.utils.errors import InputError
from tests.encoding.frames import MIXED_FRAME
from tests.support import (
    build_design,
    compute_raw_matrix,
    prepare_source,
    simulate_frame,
    summarize_data,
)


def simulate_crossed_frame():
    """Return 400 rows with numeric predictors and the crossed categorical columns g, h and k."""
    frame = simulate_frame(400, 3)
    for name, levels in {"g": ["a", "b", "c"], "h": ["lo", "up"], "k": ["p", "q", "r"]}.items():
        frame[name] = np.random.default_rng(len(levels) + ord(name)).choice(levels, len(frame))
    return frame


def build_operation_strategy(operands):
    """Return a strategy for parenthesized term operations on `operands`."""
    return st.builds("({} {} {})".format, operands, st.sampled_from("++-*:/"), operands)


CROSSED_FRAME = simulate_crossed_frame()
RIGHT_SIDES = st.recursive(
    st.sampled_from(["x1", "x2", "g", "h", "k"]), build_operation_strategy, max_leaves=5
)


def build_overparameterized_matrix(terms):
    """Return the intercept and the columns of `terms` in `CROSSED_FRAME`, omitting no level."""
    row_count = len(CROSSED_FRAME)
    intercept = np.ones((row_count, 1))
    blocks = [intercept]
    for term in terms:
        block = intercept
        for name in term:
            columns = pd.get_dummies(CROSSED_FRAME[[name]]).to_numpy(float)
            block = np.einsum("ni,nj->nij", block, columns).reshape(row_count, -1)
        blocks.append(block)
    return np.hstack(blocks)


@pytest.mark.parametrize(
    "predictors",
    [
        "x1 * group + log(w)",
        "C(code) + x1:x2",
        "poly(x1, 2) + scale(x2)",
        "bs(x1, df=4)",
        "group:x1",
        "S(group) + T(code, 2)",
        "C(group, Sum('a')) + C(code, Treatment(10)) + center(x1)",
        "bs(x1, 5, degree=2) + poly(x2, 2, raw=True) + np.log(w)",
    ],
)
def test_raw_matrix_matches_bambi(predictors):
    formula = f"y ~ {predictors}"
    design = build_design(MIXED_FRAME, formula)
    expected = bmb.Model(formula, MIXED_FRAME).parameters["mu"].design.common.as_dataframe()
    column_indices = [find_name(name, design.predictor.column_names) for name in expected]
    assert column_indices == list(range(design.predictor.slope_count + 1))
    np.testing.assert_allclose(compute_raw_matrix(design), expected, atol=1e-9)


@settings(max_examples=150)
@given(RIGHT_SIDES, st.sampled_from(["", " + (x1 + g + h)^2"]))
def test_terms_match_formulaic_and_have_full_rank_coding(right_side, suffix):
    predictors = right_side + suffix
    try:
        terms = Formula.from_text(f"y ~ {predictors}", str).expand_terms([])
        formulaic_terms = list(formulaic.Formula(predictors))[1:]
    except InputError, TypeError:  # a term is crossed with itself, or nested in no term
        assume(False)
    actual = {frozenset(factor.value for factor in term) for term in terms}
    expected = {frozenset(factor.expr for factor in term.factors) for term in formulaic_terms}
    assert actual == expected

    matrix = compute_raw_matrix(build_design(CROSSED_FRAME, f"y ~ {predictors}"))
    overparameterized = build_overparameterized_matrix(actual)
    for columns in (overparameterized, matrix, np.hstack([overparameterized, matrix])):
        assert np.linalg.matrix_rank(columns, tol=1e-8) == matrix.shape[1]


def test_nested_levels_with_unique_labels_give_full_rank():
    frame = CROSSED_FRAME.assign(room=CROSSED_FRAME["g"] + CROSSED_FRAME["k"])
    design = build_design(frame, "y ~ g/room")
    assert design.predictor.slope_count + 1 == np.linalg.matrix_rank(design.predictor.matrix) == 9


def test_dot_excludes_outcome_sources_offset_and_removed_terms():
    design = build_design(
        MIXED_FRAME,
        "z ~ . - x2 - group",
        derive={"z": "y + x1"},
        offset="log(w)",
        family="gaussian",
    )
    assert design.predictor.column_names == ["Intercept", "x3", "code"]
    np.testing.assert_allclose(design.predictor.offset, MIXED_FRAME["x3"])
    np.testing.assert_allclose(design.response.values, MIXED_FRAME["y"] + MIXED_FRAME["x1"])


def test_removing_interaction_keeps_main_effects():
    design = build_design(MIXED_FRAME[["y", "x1", "x2", "x3"]], "y ~ .^2 - x1:x2")
    assert design.predictor.column_names[1:] == ["x1", "x2", "x3", "x1:x3", "x2:x3"]
    assert [list(term.lower_order_terms) for term in design.predictor.terms] == [
        [],
        [],
        [],
        [0, 2],
        [1, 2],
    ]


def test_constant_and_duplicate_columns_get_notes_and_empty_levels_no_column():
    frame = MIXED_FRAME[["y", "x1", "group"]].assign(
        one=3.0, word="same", rescaled=MIXED_FRAME["x1"] * 2.54
    )
    prepared = prepare_source(frame, where=["group != 'a'"])
    assert prepared.design.predictor.column_names == ["Intercept", "x1", "group[c]", "rescaled"]
    notes = " ".join(map(format_note, prepared.summary.notes))
    assert "'one' is constant" in notes
    assert "'word' is constant" in notes
    assert "'rescaled' duplicates 'x1'" in notes


@pytest.mark.parametrize(
    ("formula", "expected_note"),
    [("y ~ x1 - x2", "'- x2' removes no term"), ("y ~ x1/w", "write I(x1/w)")],
)
def test_term_operator_that_resembles_arithmetic_gets_note(formula, expected_note):
    assert expected_note in format_note(summarize_data(MIXED_FRAME, formula).notes[0])


def test_levels_option_sets_baseline_and_event():
    frame = MIXED_FRAME.assign(y=["yes", "no", "no"] * 20)
    levels = {"group": ["c", "a", "b"], "y": ["yes", "no"], "positive": ["1", "0"]}
    prepared = prepare_source(
        frame, "y ~ group + positive", derive={"positive": "x1 > 0"}, levels=levels
    )
    assert prepared.design.predictor.column_names[1:] == ["group[a]", "group[b]", "positive[0]"]
    assert prepared.summary.event == "no"
