"""Tests that long identifiers keep all their digits, and are rejected if they were rounded."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from r2flow.config.schema import ModelDataOptions, ReadOptions
from r2flow.preprocessing.prepare import prepare_data
from r2flow.records.notes.columns import ExcludedColumn, ExclusionReason
from r2flow.utils.errors import InputError
from tests.readers.helpers import open_source
from tests.support import prepare_source

RESPONSE = np.random.default_rng(1).normal(size=90)
EXACT_IN_FLOAT64 = 1234567890123400
INEXACT_IN_FLOAT64 = 912345678901234500


def prepare_typed_source(source, formula):
    """Prepare `source` with `formula`. Unlike `prepare_source`, keep a data frame's dtypes."""
    if not isinstance(source, pd.DataFrame):
        return prepare_source(source, formula)
    data_options = ModelDataOptions(data="frame", formula=formula)
    return prepare_data([data_options], ReadOptions(), {"frame": source})[0]


def create_source(frame, directory, source_format):
    """Return `frame` if `source_format` is "frame", or else its new file in `directory`."""
    path = directory / f"t.{source_format}"
    match source_format:
        case "frame":
            return frame
        case "parquet":
            frame.to_parquet(path)
        case "csv":
            frame.to_csv(path, index=False)
        case "dta":
            frame.to_stata(path, write_index=False)
        case "sav":
            pyreadstat.write_sav(frame, path)
    return path


@pytest.mark.parametrize("formula", ["y ~ (1 | id)", "y ~ ."])
@pytest.mark.parametrize(
    ("source_format", "dtype", "first_id"),
    [
        ("frame", "float64", EXACT_IN_FLOAT64),
        ("parquet", "float64", EXACT_IN_FLOAT64),
        ("dta", "float64", EXACT_IN_FLOAT64),
        ("sav", "float64", EXACT_IN_FLOAT64),
        ("parquet", "Int64", EXACT_IN_FLOAT64),
        ("csv", "Int64", EXACT_IN_FLOAT64),
        ("frame", "Int64", INEXACT_IN_FLOAT64),
        ("parquet", "Int64", INEXACT_IN_FLOAT64),
        ("csv", "Int64", INEXACT_IN_FLOAT64),
        ("frame", object, INEXACT_IN_FLOAT64),
        ("frame", "int64[pyarrow]", INEXACT_IN_FLOAT64),
        ("frame", "category", INEXACT_IN_FLOAT64),
        ("parquet", "UInt64", 2**63 + 1),
    ],
)
def test_long_identifiers_with_null_remain_distinct(
    tmp_path, source_format, dtype, first_id, formula
):
    expected_codes = [index // 3 for index in range(89)]
    identifiers = pd.Series([first_id + code for code in expected_codes] + [None], dtype=object)
    frame = pd.DataFrame({"y": RESPONSE, "id": identifiers.astype(dtype)})
    source = create_source(frame, tmp_path, source_format)

    prepared = prepare_typed_source(source, formula)
    groups = prepared.design.predictor.groups
    assert list(groups.factors[0].levels) == [str(first_id + code) for code in range(30)]
    assert groups.level_codes[:, 0].tolist() == expected_codes

    new_rows = prepared.encoder.transform(open_source(source), prepared.design)
    assert new_rows.groups.level_codes[:, 0].tolist() == [*expected_codes, -1]


def test_new_identifier_that_rounds_to_training_identifier_is_unseen():
    frame = pd.DataFrame({"y": RESPONSE, "g": [2**60, 2**61, 2**62] * 30})
    prepared = prepare_typed_source(frame, "y ~ (1 | g)")
    new_table = open_source(pd.DataFrame({"g": [2**61, 2**61 + 1]}))
    new_rows = prepared.encoder.transform(new_table, prepared.design)
    assert new_rows.groups.level_codes[:, 0].tolist() == [1, -1]


def test_long_distinct_identifiers_are_excluded_from_dot():
    frame = pd.DataFrame({"y": RESPONSE, "id": 2**60 + np.arange(90)})
    expected_note = ExcludedColumn(column="id", reason=ExclusionReason.IDENTIFIER)
    assert prepare_typed_source(frame, "y ~ .").summary.notes == (expected_note,)


@pytest.mark.parametrize(
    ("dtype", "first_id"), [("float64", 2**53), ("float64", 10**17), ("float32", 2**24)]
)
def test_rounded_float_identifiers_are_rejected(dtype, first_id):
    frame = pd.DataFrame({"y": RESPONSE, "g": (first_id + np.arange(90) // 3).astype(dtype)})
    with pytest.raises(InputError, match=f"has more digits than {dtype} holds"):
        prepare_typed_source(frame, "y ~ (1 | g)")
