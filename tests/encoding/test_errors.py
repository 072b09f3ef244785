"""The errors that an invalid formula or invalid data raise while a design is built."""

import numpy as np
import pandas as pd
import pytest

from r2flow.utils.errors import InputError
from tests.encoding.frames import MIXED_FRAME
from tests.support import build_design, fit_design, prepare_source


@pytest.mark.parametrize(
    ("formula", "options", "expected_message"),
    [
        ("y ~ x1 + grup", {}, "no column 'grup'. Did you mean 'group'?"),
        ("y ~ log(code - 1)", {}, "'log(code - 1)' in row 2 is infinite or undefined"),
        ("log(code - 1) ~ x1", {}, "'log(code - 1)' in row 2 is infinite or undefined"),
        ("y ~ z", {"derive": {"z": "log(code - 2)"}}, "'z' in row 2 is infinite or undefined"),
        ("y ~ z", {"derive": {"z": "z + 1"}}, "'z' has a circular definition"),
        ("I(code - 2) ~ x1", {"family": "poisson"}, "row 2: -1 is not a count"),
        ("group ~ x1", {}, "is one of 3 values of the outcome"),
        ("y ~ 0 + x1", {}, "removes the intercept"),
        ("y ~ x1 + y", {}, "is also among the predictors"),
        ("y ~ x1 - 1", {}, "removes the intercept"),
        ("y ~ x1 +", {}, "Cannot read 'y ~ x1 +': unexpected end of input"),
        ("y ~ x1 + x2) + x3", {}, "unexpected ')' at character 12, after 'y ~ x1 + x2'"),
        ("y ~ x1, x2", {}, "unexpected ',' at character 7"),
        ("y ~ x1 + x2 x3", {}, "unexpected 'x3' at character 13"),
        ("y ~ x1 ~ x2", {}, "unexpected '~' at character 8"),
        ("y ~ (x1 + x2", {}, "a parenthesis is never closed"),
        ("y ~ `x1 + x2", {}, "backtick is never closed"),
        ("y ~ x1 + x1^2", {}, "write I(x1^2)"),
        ("y ~ log(w)**2", {}, "write I(log(w)**2)"),
        ("y ~ x1 + x1:x1", {}, "write I(x1*x1)"),
        ("y ~ 2*x1", {}, "2 is not allowed as a term"),
        ("y ~ x1 - offset(w)", {}, "offset(w) is not allowed as a term"),
        ("y ~ poly(code, 3)", {}, "code has 3 distinct values, too few for 3 columns"),
        ("y ~ T(group, 'z')", {}, "group has no level 'z'"),
        ("y ~ x1", {"derive": {"x1": "x2"}}, "already has a column 'x1'"),
        ("y + x1", {}, "must have the form"),
        ("y ~ x1", {"where": ["x1 > 100"]}, "Only 0 of the 60 rows"),
        ("y ~ x1", {"link": "probit"}, "The probit link needs a family"),
        (
            "y ~ x1",
            {"link": "probit", "family": "gaussian"},
            "gaussian family with the probit link is not supported",
        ),
        ("z ~ x1 + x2 + x3", {"derive": {"z": "x1 - x2"}}, "is an exact function of"),
    ],
)
def test_invalid_model_error_names_cause(formula, options, expected_message):
    with pytest.raises(InputError) as error:
        prepare_source(MIXED_FRAME, formula, **options)
    assert expected_message in str(error.value)


@pytest.mark.parametrize(
    "formula", ["y ~ x1 + exec('1')", "y ~ np.load('f')", "y ~ I(x1.__class__)"]
)
def test_formula_cannot_execute_python(formula):
    with pytest.raises(InputError, match=r"no function|no column"):
        prepare_source(MIXED_FRAME, formula)


def test_infinite_value_error_names_row():
    frame = MIXED_FRAME.assign(x1=MIXED_FRAME["x1"].mask(MIXED_FRAME.index == 4, np.inf))
    with pytest.raises(InputError, match="'x1' in row 6 is infinite"):
        prepare_source(frame)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_exact_fit_is_rejected_and_near_exact_fit_accepted_at_any_scale(scale):
    x = np.append(1e6 * MIXED_FRAME["w"][1:], 7e9)
    with pytest.raises(InputError, match="is an exact function of 'x'"):
        prepare_source(pd.DataFrame({"x": x, "y": scale * 1.01 * x}), "y ~ x")

    noise = 1000 * MIXED_FRAME["x1"]
    design = build_design(pd.DataFrame({"x": x, "y": scale * (1.01 * x + noise)}))
    fit = fit_design(design, "wide_normal")
    assert fit.draws.parameters["sigma"].mean() == pytest.approx(scale * noise.std(), rel=0.05)
