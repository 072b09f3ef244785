"""Tests that the output CSV files preserve codes and identifiers."""

import numpy as np
import pandas as pd
import pytest

from r2flow.utils.files import read_csv, serialize_csv
from tests.readers.helpers import write_file


@pytest.mark.parametrize("codes", [["007", "7", "1.10"], ["TRUE", "FALSE", "TRUE"], ["1e3"] * 3])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_read_csv_preserves_codes(tmp_path, codes, dtype):
    text = pd.Series(codes, dtype=dtype)
    numbers = [1.5, 2, -3]
    for expected in (
        pd.DataFrame({"group": text, "level": text, "leave_out": text, "mean": numbers}),
        pd.DataFrame({"row": [1, 2, 3], "=rows": text, "source": "reference", "mean": numbers}),
    ):
        content = serialize_csv(expected)
        assert b",=" not in content
        actual = read_csv(write_file(tmp_path, content))
        assert actual.to_dict("list") == expected.to_dict("list")
        assert serialize_csv(actual) == content


def test_serialize_csv_preserves_digits_of_float_identifiers():
    table = pd.DataFrame({"id": [1234567890123456.0, np.nan], "mean": [1 / 3, 2]})
    assert serialize_csv(table) == b"id,mean\n1234567890123456,0.3333333333\n,2\n"
