"""Separation against linear programs, and how the results report it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from simulated import get_response_formula

import r2flow
from r2flow.evaluation.separation import Separation, find_separation
from r2flow.evaluation.separation_records import record_partial_separation
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.reporting.check_text import format_failure
from tests.evaluation.helpers import compute_model_effects, get_summary_text
from tests.support import prepare_source

FAMILY_NAMES = ["bernoulli", "binomial", "poisson", "negativebinomial", "cumulative"]
TRIAL_COUNT = 3
MAX_OUTCOMES = {"bernoulli": 1, "binomial": TRIAL_COUNT}


class Detection(NamedTuple):
    """A table's separation, and the labels of the contrasts that it leaves unbounded."""

    prepared: PreparedData
    separation: Separation | None
    unbounded_contrasts: set[str]

    def format_message(self):
        """Format the sentence that reports a partial separation."""
        return format_failure(record_partial_separation(self.prepared, self.separation))


def simulate_discrete_frame(family, row_count=120, seed=1):
    """Simulate an outcome that depends on x alone, and not on `level` or `flag`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    y = rng.binomial(1 if family == "bernoulli" else TRIAL_COUNT, special.expit(0.7 * x))
    level = rng.choice(["a", "b", "c"], row_count)
    flag = rng.integers(2, size=row_count)
    return pd.DataFrame({"x": x, "level": level, "flag": flag, "y": y, "trials": TRIAL_COUNT})


def detect_separation(frame, terms, family, is_shrunk=False):
    """Detect the separation of `terms` in `frame`, and assert that only its ratios are NaN."""
    prepared = prepare_source(frame, f"{get_response_formula(family)} ~ {terms}", family=family)
    design = prepared.design
    parameters = dict.fromkeys(design.family.parameter_names, np.ones(1))
    draws = Draws(np.zeros((1, design.predictor.slope_count + 1)), parameters)
    separation = find_separation(design, draws, is_shrunk)

    effects = compute_model_effects(prepared, draws, separation)
    is_separated_ratio = effects["is_separated"] & (effects["measure"] != "difference")
    assert effects["median"].isna().equals(is_separated_ratio)
    return Detection(prepared, separation, set(effects["contrast"][effects["is_separated"]]))


def find_unbounded_slopes_by_linear_programs(design: Design, y, family):
    """Return whether each slope can change along a direction that lowers no row's likelihood."""
    predictors = design.predictor.scaling.invert_column_transform(design.predictor.matrix)[:, 1:]
    # Each threshold of the outcome has an intercept. Every constraint reads `row @ direction <= 0`.
    thresholds = np.unique(y)[:-1] if family == "cumulative" else [0]
    constraint_blocks = []
    for index, threshold in enumerate(thresholds):
        indicators = np.tile(np.eye(len(thresholds))[index], (len(y), 1))
        matrix = np.hstack([indicators, predictors])
        if family == "cumulative":
            is_bounded_above = y <= threshold
        else:
            is_bounded_above = y < MAX_OUTCOMES.get(family, np.inf)
        constraint_blocks += [matrix[is_bounded_above], -matrix[y > threshold]]
    constraints = np.vstack(constraint_blocks)

    def can_decrease(objective):
        """Return whether a feasible direction makes `objective` negative."""
        result = optimize.linprog(
            objective, constraints, np.zeros(len(constraints)), bounds=(-1, 1)
        )
        return result.fun < -1e-6

    slope_axes = np.eye(constraints.shape[1])[len(thresholds) :]
    return [can_decrease(axis) or can_decrease(-axis) for axis in slope_axes]


@pytest.mark.parametrize("family", ["bernoulli", "binomial", "poisson", "cumulative"])
def test_unbounded_slopes_match_linear_programs(family):
    separated_count = 0
    for seed in range(10):
        frame = simulate_discrete_frame(family, 20, seed)
        if family != "bernoulli":
            is_kept = np.random.default_rng(seed + 100).random(20) < 0.45
            frame.loc[~is_kept, "y"] = 0
        if family == "cumulative" and frame["y"].nunique() < 3:
            continue
        detection = detect_separation(frame, "x + level * flag", family)
        design = detection.prepared.design
        actual = np.zeros(design.predictor.slope_count, bool)
        if detection.separation:
            actual = detection.separation.find_unbounded_columns()[1:]
        expected = find_unbounded_slopes_by_linear_programs(design, frame["y"], family)
        assert list(actual) == expected, seed
        if any(expected):
            separated_count += 1
    assert separated_count >= 3


@pytest.mark.parametrize("family", FAMILY_NAMES)
@pytest.mark.parametrize(
    ("row_query", "cell_label", "expected"),
    [
        ("level == 'a'", "level = 'a'", {"b against a", "c against a"}),
        ("level == 'c'", "level = 'c'", {"c against a"}),
        ("flag == 0", "flag = 0", {"1 against 0"}),
    ],
)
def test_level_with_only_the_lowest_outcome_is_named(family, row_query, cell_label, expected):
    frame = simulate_discrete_frame(family)
    assert detect_separation(frame, "x + level + flag", family).separation is None
    frame.loc[frame.eval(row_query), "y"] = 0
    detection = detect_separation(frame, "x + level + flag", family, is_shrunk=True)
    assert detection.unbounded_contrasts == expected
    assert f"in the rows with {cell_label}. " in detection.format_message()


@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_cell_with_only_the_highest_outcome_separates_except_for_counts(family):
    frame = simulate_discrete_frame(family)
    frame.loc[frame.eval("level == 'b' and flag == 1"), "y"] = frame["y"].max()
    detection = detect_separation(frame, "x + level * flag", family)
    if family in ("poisson", "negativebinomial"):
        assert detection.separation is None
    else:
        assert detection.unbounded_contrasts == {"b against a", "1 against 0"}
        assert "level = 'b' and flag = 1" in detection.format_message()


def test_rare_level_leaves_the_ratio_of_an_interacting_predictor_estimable():
    frame = simulate_discrete_frame("bernoulli", 6000)
    frame.loc[[1, 2, 5], "level"] = "rare"
    frame.loc[[1, 2, 5], "y"] = 0
    detection = detect_separation(frame, "x * level", "bernoulli")
    assert detection.unbounded_contrasts == {"rare against a"}


def test_separated_level_is_detected_despite_imputed_rows():
    frame = simulate_discrete_frame("poisson")
    frame.loc[frame["level"] == "c", "y"] = 0
    frame.loc[frame.index[frame["y"] > 0][:20], "level"] = None
    assert detect_separation(frame, "x + level", "poisson").unbounded_contrasts == {"c against a"}


def test_chance_separation_by_many_columns_is_ignored_under_a_shrinkage_prior():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(60, 28))).add_prefix("x").assign(y=np.arange(60) < 10)
    assert detect_separation(frame, ".", "bernoulli").separation.is_complete
    assert detect_separation(frame, ".", "bernoulli", is_shrunk=True).separation is None


def test_partial_separation_marks_only_the_affected_estimates(tmp_path):
    frame = simulate_discrete_frame("poisson")
    frame.loc[frame["level"] == "a", "y"] = 0
    analysis = r2flow.analyse(
        frame,
        "y ~ x + level",
        family="poisson",
        models=["wide_normal"],
        selection=False,
        figures={"general": False},
    )
    ratios = analysis.effects.query("measure == 'ratio'")
    assert list(ratios["warning"]) == ["", "separation", "separation"]
    assert list(ratios[["median", "lower", "upper"]].isna().sum(axis=1)) == [0, 3, 3]
    assert list(analysis.coefficients["warning"]) == ["separation", "", "separation", "separation"]
    assert tuple(analysis.diagnostics.loc[0, ["separated", "warning"]]) == (True, "separation")

    summary = get_summary_text(analysis)
    assert "y is always 0 in the rows with level = 'a'" in summary
    assert "x, an increase of 1: rate ratio" in summary
    assert "against a: rate ratio" not in summary
    assert "In doubt" not in summary
    assert "found no fault" not in summary
    assert analysis.report(tmp_path / "report.html").read_text().count(">not estimable<") == 2


def test_smallest_indomethacin_site_is_the_only_unbounded_contrast(shared):
    frame = pd.read_csv(shared / "tables/indomethacin.csv").rename(columns={"outcome": "y"})
    terms = (
        "rx + site + age + risk + gender + sod + pep + recpanc + psphinc + precut"
        " + difcan + paninj + pdstent + train"
    )
    detection = detect_separation(frame, terms, "bernoulli", is_shrunk=True)
    site_sizes = frame["site"].value_counts()
    baseline = min(site_sizes.index)
    assert detection.unbounded_contrasts == {f"{site_sizes.idxmin()} against {baseline}"}
