"""The inclusion probability of each term, against the searches of single posterior draws."""

import numpy as np
import pandas as pd
import pytest

from r2flow.selection.glm_projector import GlmProjector
from r2flow.selection.iterative_search import find_exact_paths
from r2flow.selection.projector import SearchTargets
from r2flow.selection.result import select_terms
from tests.support import build_design, draw_approximate_posterior, fit_design, simulate_frame

GROUPED_FORMULA = "y ~ . + (1 | g)"


def test_gaussian_probability_matches_search_of_each_draw():
    frame = simulate_frame(200, 3, effects={"x1": 0.5, "x2": 0.45}, correlation=0)
    fit = fit_design(build_design(frame), "wide_normal")
    frequencies = select_terms(fit.design, fit.draws).frequencies
    first_step = frequencies.query("size == 1").set_index("term")
    eta = fit.design.predictor.compute_eta(slice(None), fit.draws.thin_to(1000))
    first_terms = np.abs(fit.design.predictor.matrix[:, 1:].T @ eta).argmax(axis=0)
    assert first_step["probability"]["x1"] == np.mean(first_terms == 0)
    assert first_step["probability"].max() < first_step["frequency"].max()


def test_bernoulli_probability_matches_exact_search_of_each_draw():
    effects = {"x1": 3.0, "x2": -2.8, "x3": 0.7, "x4": 0.6}
    design = build_design(simulate_frame(200, 6, "bernoulli", effects=effects))
    draws = draw_approximate_posterior(design, 200)
    projector = GlmProjector(design, draws)
    exact_paths = find_exact_paths(projector, SearchTargets(projector.summaries), (), 4)
    for row in select_terms(design, draws, 4).frequencies.itertuples():
        term_index = int(row.term.removeprefix("x")) - 1
        expected = (exact_paths[:, : row.size] == term_index).any(axis=1).mean()
        assert row.probability == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("separating_count", "formula"), [(2, "y ~ ."), (4, "y ~ ."), (2, GROUPED_FORMULA)]
)
def test_probability_near_separation_is_one_for_separating_terms(separating_count, formula):
    rng = np.random.default_rng(1)
    names = [f"x{index + 1}" for index in range(6)]
    separating_names = names[-separating_count:]
    frame = pd.DataFrame(rng.normal(size=(300, 6)), columns=names)
    frame["y"] = frame[separating_names].sum(axis=1) + 0.03 * rng.logistic(size=300) > 0
    if formula == GROUPED_FORMULA:
        frame["g"] = np.arange(300) % 15
    design = build_design(frame, formula)
    # Least squares weights the rows at the decision boundary. There the sum of the separating terms
    # is near zero, although each of them varies.
    draws = draw_approximate_posterior(design, 100)
    draws.coefficients[:] = rng.normal(0, 0.7, draws.coefficients.shape)
    draws.coefficients[:, -separating_count:] += rng.normal(25, 3, (100, 1))
    selection = select_terms(design, draws, separating_count)
    assert set(selection.path) == set(separating_names)
    last_step = selection.frequencies.query("size == @separating_count").set_index("term")
    assert last_step.loc[selection.path, ["probability", "frequency"]].min(axis=None) == 1
