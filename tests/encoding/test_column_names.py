"""The names of columns and terms, from a table's header to the output files."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from r2flow.model.term_lookup import find_term_indices
from r2flow.utils.files import read_csv, serialize_csv
from tests.encoding.frames import MIXED_FRAME
from tests.support import build_design, compute_raw_matrix

# Letters, numbers, punctuation and symbols.
HEADER_CHARACTERS = st.characters(categories=["L", "N", "P", "S"], exclude_characters="`")
# Spreadsheets evaluate a cell that starts with one of the first four.
SPREADSHEET_CHARACTERS = "=+-@' aé1,\""


@given(st.text(HEADER_CHARACTERS, min_size=1, max_size=8))
def test_arbitrary_header_is_usable_as_column_name(suffix):
    name = f"h{suffix}"
    frame = MIXED_FRAME[["y", "x1", "x2"]].rename(columns={"x1": name})
    for formula in ("y ~ .", f"y ~ `{name}` + x2"):
        design = build_design(frame, formula)
        np.testing.assert_allclose(compute_raw_matrix(design)[:, 1], MIXED_FRAME["x1"])


def test_python_keywords_are_usable_as_column_names():
    frame = MIXED_FRAME.rename(
        columns={"w": "yield", "x1": "class", "x2": "Sepal.Length", "x3": "order"}
    )
    design = build_design(frame, "y ~ log(yield) + class + sepal.length + order")
    assert design.predictor.column_names[1:] == ["log(yield)", "class", "Sepal.Length", "order"]


def test_term_names_preserve_source_text():
    formula = "y ~ I((x1 + x2) * x3) + I(x1 + x2 * x3) + I(x1^2) + I( x1 ** 2 )"
    design = build_design(MIXED_FRAME, formula)
    assert design.predictor.column_names[1:] == ["I((x1 + x2) * x3)", "I(x1 + x2 * x3)", "I(x1^2)"]
    x1, x2, x3 = MIXED_FRAME[["x1", "x2", "x3"]].to_numpy().T
    expected = [(x1 + x2) * x3, x1 + x2 * x3, x1**2]
    np.testing.assert_allclose(compute_raw_matrix(design).T[1:], expected)
    assert find_term_indices(design.predictor.terms, ["I(x1 ** 2)"]) == [2]


@given(st.lists(st.text(SPREADSHEET_CHARACTERS, min_size=1, max_size=4), min_size=1, max_size=5))
def test_term_names_are_escaped_for_spreadsheets_and_round_trip(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    path.write_bytes(serialize_csv(pd.DataFrame({"term": names, "mean": -1.5})))
    escaped = pd.read_csv(path, dtype={"term": str})
    assert not escaped["term"].str.match("[=+@-]").any()
    assert (escaped["mean"] == -1.5).all()
    assert list(read_csv(path)["term"]) == names
