"""The grouping factors that a left-out prediction takes as known."""

import pytest
from simulated import simulate_grouped_table

from r2flow.reporting.grouping import (
    list_factors_known_for_new_clusters,
    list_factors_known_for_new_rows,
)
from tests.support import build_design


@pytest.mark.parametrize(
    ("terms", "leave_out", "expected_for_rows", "expected_for_clusters"),
    [
        ("(1 | top/g)", None, ["top:g"], []),
        ("(1 | g) + (1 | top)", None, ["g"], ["top"]),
        ("(1 | g) + (1 | h)", None, ["g", "h"], ["h"]),
        ("(1 | g)", "top", ["g"], []),
        ("(1 | h)", "g", ["h", "g"], ["h"]),
        ("x2", "g", ["g"], []),
    ],
)
def test_known_factors_are_innermost(terms, leave_out, expected_for_rows, expected_for_clusters):
    design = build_design(simulate_grouped_table(), f"y ~ x1 + {terms}", leave_out=leave_out)
    assert list_factors_known_for_new_rows(design) == expected_for_rows
    assert list_factors_known_for_new_clusters(design) == expected_for_clusters
