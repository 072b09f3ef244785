"""Penalized smooths in formulas and on new rows."""

import numpy as np
import pandas as pd
import pytest

from r2flow.config.schema import ReadOptions
from r2flow.readers.table import open_table
from r2flow.records.notes.predictions import Extrapolation
from r2flow.utils.errors import InputError
from tests.encoding.frames import GROUPED_FRAME
from tests.support import build_design, prepare_source


@pytest.mark.parametrize(
    ("formula", "expected_message"),
    [
        ("y ~ s(x1):kind", "cannot be part of an interaction"),
        ("y ~ s(x1, k=2)", "from 3 to"),
        ("y ~ s(kind)", "category"),
    ],
)
def test_invalid_smooth_raises_input_error(formula, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_design(GROUPED_FRAME, formula)


def test_smooth_reuses_training_basis_and_extrapolates_linearly():
    prepared = prepare_source(GROUPED_FRAME, "y ~ s(x1)")
    design = prepared.design

    def encode_rows(x):
        table = open_table([pd.DataFrame({"x1": x})], ReadOptions())
        return prepared.encoder.transform(table, design)

    training_rows = encode_rows(GROUPED_FRAME["x1"][:3])
    np.testing.assert_allclose(training_rows.matrix, design.predictor.matrix[:3], atol=1e-9)

    extrapolated_rows = encode_rows([20.0, 21.0, 22.0])
    np.testing.assert_allclose(np.diff(extrapolated_rows.matrix, n=2, axis=0), 0, atol=1e-9)
    _, notes_by_row = extrapolated_rows.collect_notes([0])
    assert isinstance(notes_by_row[0][0], Extrapolation)

    penalized_columns = design.predictor.matrix[:, 2:]
    assert penalized_columns.var(axis=0, ddof=1).sum() == pytest.approx(1)
