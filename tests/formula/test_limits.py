"""Oversized formulas and fits raise `InputError` before they exhaust the memory."""

import subprocess
import sys

import numpy as np
import pytest

from r2flow.utils.errors import InputError
from tests.support import build_design, build_environment, fit_design, simulate_frame

# Takes a CSV file and formulas, and prints each formula's predictor count or error.
RESOURCE_LIMITED_SCRIPT = """
import resource
import sys

resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))

from r2flow.config.schema import ModelDataOptions, ReadOptions
from r2flow.preprocessing.prepare import prepare_data

for formula in sys.argv[2:]:
    try:
        options = ModelDataOptions(data=sys.argv[1], formula=formula)
        print(prepare_data([options], ReadOptions())[0].design.predictor.slope_count)
    except ValueError as error:
        print(type(error).__name__, error)
"""
EXPECTED_OUTPUT_BY_FORMULA = {
    "y ~ (.)**5": "too many columns; the limit is 5,000",
    "y ~ .*.*.*.*.": "too many columns; the limit is 5,000",
    "y ~ (x1 + x2 + x3)^1000000000": "7",
    "y ~ poly(x1, 100000)": "`degree` must be an integer from 1 to 30, not 100000",
    "y ~ bs(x1, 100000)": "`df` must be an integer from 3 to 500, not 100000",
    "y ~ bs(x1, 400):bs(x2, 400)": "has 160,000 columns; the limit is 5,000",
    "y ~ g": "'g' has 600 levels; the limit is 500",
    "y ~ h:k": "crosses 2 categories into 159,600 cells",
    "y ~ I(9^9^9^9 * x1)": "is infinite or undefined",
    f"y ~ {'(' * 3000}x1{')' * 3000}": "nested more than 40 levels deep",
    f"y ~ {' + '.join(['x1'] * 10_000)}": "1",
}


def test_oversized_formulas_stay_within_memory_limit(tmp_path):
    row_indices = np.arange(1200)
    frame = simulate_frame(1200, 30)
    for name, level_count in {"g": 600, "h": 400, "k": 399}.items():
        frame[name] = [f"l{code}" for code in row_indices % level_count]
    path = tmp_path / "table.csv"
    frame.to_csv(path, index=False)

    command = [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT, path, *EXPECTED_OUTPUT_BY_FORMULA]
    lines = subprocess.check_output(command, text=True, env=build_environment()).splitlines()
    for actual, expected in zip(lines, EXPECTED_OUTPUT_BY_FORMULA.values(), strict=True):
        assert actual == expected or (actual.startswith("InputError") and expected in actual)


def test_fit_rejects_too_many_draws_for_column_count():
    design = build_design(simulate_frame(20, 500))
    with pytest.raises(InputError, match="Ask for fewer draws"):
        fit_design(design, "wide_normal", draws=60_000)
