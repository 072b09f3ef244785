"""The rule that suggests a size from a performance table."""

import pandas as pd
import pytest

from r2flow.selection.curve import suggest_size


@pytest.mark.parametrize(
    ("gain", "standard_error", "lenient_size"), [(3, 2, 0), (3, 1, 1), (5, 3, 1)]
)
def test_suggest_size_selects_null_model_if_gain_is_small_and_uncertain(
    gain, standard_error, lenient_size
):
    table = pd.DataFrame(
        {"size": [0, 1], "elpd_diff": [-gain, 0.0], "diff_se": [standard_error, 0.1]}
    )
    for accepts_small_loss, expected_size in ((True, lenient_size), (False, 1)):
        actual = suggest_size(table, None, None, accepts_small_loss)
        assert list(actual["size"][actual["selected"]]) == [expected_size]


@pytest.mark.parametrize(("last_se", "expected_size"), [(1.2, 2), (1.6, 3)])
def test_suggest_size_accepts_small_loss_only_if_no_size_is_within_one_se(last_se, expected_size):
    table = pd.DataFrame(
        {"size": range(4), "elpd_diff": [-40, -5, -3.5, -1.5], "diff_se": [8, 3, 2.5, last_se]}
    )
    selected = suggest_size(table, None, None, accepts_small_loss=True).query("selected")
    assert selected["size"].item() == expected_size
    assert selected["sufficient"].item()
