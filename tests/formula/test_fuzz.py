"""Arbitrary text in a formula or an expression gives a valid design or an `InputError`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from r2flow.config.schema import ReadOptions
from r2flow.readers.table import open_table
from r2flow.utils.errors import InputError
from tests.support import prepare_source, simulate_frame

FRAME = simulate_frame(30, 3, levels=3).assign(
    flag=[True, False] * 15,
    partial=[np.nan, 1, 0] * 10,
    one=1,
    word="same",
    empty=np.nan,
    site=np.repeat(list("abcde"), 6),
)
LEAVES = st.sampled_from([*FRAME, ".", "0", "1", "2", "3", "1e400", "'a'", "True", "Sum", "`x1`"])
# In both lists, a repeated entry is drawn more often.
INFIXES = st.sampled_from(
    ["+", "+", "-", "*", ":", "/", "^", "==", "<", "&", "|", ",", "=", "~", ")"]
)
PREFIXES = st.sampled_from(
    [
        "",
        "I",
        "I",
        "log",
        "C",
        "T",
        "S",
        "Sum",
        "scale",
        "poly",
        "bs",
        "offset",
        "one_of",
        "present",
        "row_mean",
        "minimum",
        "-",
        "not ",
    ]
)


def build_compound_strategy(operands):
    """Return a strategy for infix operations and calls on `operands`, valid or not."""
    operations = st.tuples(operands, INFIXES, operands).map(" ".join)
    argument_lists = st.lists(operands, max_size=3).map(", ".join)
    return operations | st.builds("{}({})".format, PREFIXES, argument_lists)


TEXTS = st.recursive(LEAVES, build_compound_strategy, max_leaves=5)


@pytest.fixture(scope="module")
def csv_path(tmp_path_factory):
    """The path of a CSV file that holds `FRAME`."""
    path = tmp_path_factory.mktemp("fuzz") / "table.csv"
    FRAME.to_csv(path, index=False)
    return path


@settings(max_examples=1000)
@given(TEXTS | st.text(max_size=6), st.integers(0, 9))
def test_arbitrary_text_gives_finite_design_or_input_error(csv_path, text, context_index):
    contexts = [
        (f"y ~ {text}", {}),
        (f"y ~ x1 * ({text})", {}),
        (f"{text} ~ x1", {}),
        ("y ~ x1 + u", {"derive": {"u": text}}),
        ("y ~ x1", {"where": [text]}),
        ("y ~ x1", {"offset": text}),
        (f"y ~ x1 + ({text} | site)", {}),
        (f"y ~ x1 + (1 | {text})", {}),
        (f"p({text}, 3) ~ x1", {}),
        (f"p(flag, {text}) ~ x1", {}),
    ]
    formula, options = contexts[context_index]
    try:
        prepared = prepare_source(csv_path, formula, **options)
    except InputError:
        return
    design = prepared.design
    assert np.isfinite(design.predictor.matrix).all()
    assert np.isfinite(design.response.values + design.predictor.offset).all()

    encoded_rows = prepared.encoder.transform(open_table([csv_path], ReadOptions()), design)
    is_unpredictable, _ = encoded_rows.collect_notes(list(range(len(design.predictor.terms))))
    assert (~is_unpredictable).sum() >= design.row_count
