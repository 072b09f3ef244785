"""The public functions open a fit that was stored in any format version."""

import pandas as pd
import pytest

import r2flow
from tests.support import ROOT


@pytest.mark.parametrize(
    ("directory_name", "model_name", "variable_name", "log_likelihood_shape"),
    [
        ("format_1", "horseshoe", "local_scale", (2, 100, 30)),
        ("format_2", "r2d2", "phi", (2, 100, 30)),
        ("format_2_groups_and_gaps", "r2d2", "group_effects", (20, 24, 30)),
        ("format_3", "r2d2", "group_effects", (20, 24, 30)),
        ("format_4", "default", "sigma_slopes", (2, 100, 30)),
    ],
)
def test_load_fit_and_pymc_model_open_each_format(
    directory_name, model_name, variable_name, log_likelihood_shape
):
    directory = ROOT / "tests/stored" / directory_name
    fit_path = directory / f"fits/{model_name}.nc"
    tree = r2flow.load_fit(fit_path)
    expected = pd.read_csv(directory / "coefficients.csv").query("kind == 'slope'")
    actual_means = tree["posterior"]["beta"].mean(("chain", "draw"))
    assert list(actual_means["term"]) == list(expected["term"])
    assert list(actual_means) == pytest.approx(list(expected["mean"]))
    assert tree["log_likelihood"]["y"].shape == log_likelihood_shape
    assert variable_name in r2flow.pymc_model(fit_path).named_vars
