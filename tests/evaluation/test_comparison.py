"""Which models are compared, and under which validation scheme."""

from simulated import simulate_grouped_table

import r2flow
from tests.evaluation.helpers import get_r2_means
from tests.support import build_grouped_design, simulate_frame


def test_continuous_and_discrete_families_are_not_compared():
    families = ["bernoulli", "gaussian"]
    models = [{"name": family, "family": family, "prior": "g"} for family in families]
    frame = simulate_frame(90, 2, "bernoulli")
    analysis = r2flow.analyse(frame, "y ~ .", models=models, selection=False)
    assert list(analysis.comparison["compared_with"]) == families


def test_leave_out_sets_the_comparison_without_a_group_term():
    frame = simulate_grouped_table(group_sd=2)
    formula = "y ~ x1 + poly(w, 4) + poly(v, 4)"
    by_rows = r2flow.analyse(frame, formula, leave_out="rows", models=["wide_normal"])
    by_clusters = r2flow.analyse(frame, formula, leave_out="g", models=["wide_normal"])
    r2_means = get_r2_means(by_clusters)
    assert r2_means["loo_group"] < r2_means["loo"] - 0.2
    assert by_clusters.comparison["elpd_loo"][0] < by_rows.comparison["elpd_loo"][0] - 20
    assert by_clusters.comparison["se"][0] > 2 * by_rows.comparison["se"][0]
    assert set(by_clusters.performance["data"]) == {"loo", "loo_group"}


def test_validation_scheme_of_a_grouped_design_follows_leave_out():
    design = build_grouped_design(leave_out="rows")
    assert design.splitter.validation_scheme == "loo"
    assert design.with_clusters(None).splitter.validation_scheme == "loo"
    assert build_grouped_design().splitter.validation_scheme == "loo_group"
