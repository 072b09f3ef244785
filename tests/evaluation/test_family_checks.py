"""The checks that propose another family."""

import numpy as np
import pytest

import r2flow
from tests.support import simulate_frame


@pytest.mark.parametrize(
    ("true_family", "fitted_family"),
    [("negativebinomial", "poisson"), ("lognormal", "gaussian"), ("t", "gaussian")],
)
def test_failed_check_proposes_a_family_with_higher_elpd(true_family, fitted_family):
    frame = simulate_frame(500, 2, true_family)
    if true_family == "t":
        frame.loc[::20, "y"] += np.resize([12, -12], 25)
    models = [
        {"name": name, "family": name, "prior": "wide_normal"}
        for name in (fitted_family, true_family)
    ]
    analysis = r2flow.analyse(frame, "y ~ .", models=models, selection=False)
    assert f"add the line `family: {true_family}`" in " ".join(repr(analysis).split())
    assert analysis.diagnostics["warning"][1] == ""
    comparison = analysis.comparison.iloc[0]
    assert comparison["compared_with"] == true_family
    assert comparison["elpd_diff"] < -3 * comparison["diff_se"]
