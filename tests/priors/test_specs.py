"""The stored keys and the reported formulas of prior specs."""

import json

import pytest

from r2flow.priors import parse_prior_spec
from tests.support import build_design, build_prior, simulate_frame


def test_resolved_bambi_default_round_trips_stored_keys():
    scale_prior = {"kind": "half_student_t", "scale": 1.5, "df": 4.0, "shape": 0.001, "rate": 0.001}
    stored_options = {
        "kind": "bambi",
        "intercept": {"mean": 0.5, "sd": 3.0},
        "sigma": scale_prior,
        "sd": [2.5, 1.0],
        "unscaled": [2],
        "own": {"sigma": scale_prior},
        "group_sd": [4.0],
    }
    actual = parse_prior_spec(stored_options).model_dump()
    assert json.dumps(actual) == json.dumps(stored_options)


@pytest.mark.parametrize(
    ("is_centered", "expected"),
    [
        (True, "α ~ Normal(3, 2) at the predictor means"),
        (False, "α ~ Normal(3, 2) at predictors of zero"),
    ],
)
def test_normal_intercept_formula_names_reference_point(is_centered, expected):
    design = build_design(simulate_frame(20, 2))
    options = {
        "kind": "normal",
        "mean": 1,
        "sd": 1,
        "centre": is_centered,
        "intercept": {"mean": 3, "sd": 2},
    }
    assert expected in build_prior(design, options).formulas
