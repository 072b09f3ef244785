"""Leaving out whole clusters, against closed forms and refits."""

import numpy as np
import pytest
from scipy import stats

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.cross_validation.cluster_likelihood import ClusterLikelihood
from r2flow.model.design import Design
from r2flow.samplers.posterior import sample_posterior
from tests.support import (
    build_grouped_design,
    build_prior,
    draw_approximate_posterior,
    fit_design,
    mark_exhaustive,
)


def compute_marginal_normal_density(design: Design, draw, rows):
    """Compute the joint log density of `rows` at one `draw`, over their cluster's new effects."""
    groups = design.predictor.groups
    effect_matrix = (groups.matrix - design.known_groups.matrix)[rows].toarray()
    effect_covariance = groups.expand_to_effects(groups.get_covariance(draw)[0])
    covariance = effect_matrix @ effect_covariance @ effect_matrix.T
    covariance += draw.parameters["sigma"] ** 2 * np.eye(len(rows))
    mean = design.build_predictive(rows, draw).eta[:, 0]
    return stats.multivariate_normal(mean, covariance).logpdf(design.response.values[rows])


@pytest.mark.parametrize(
    ("group_terms", "leave_out"),
    [("(x1 | g) + (1 | h)", None), ("(x1 | top/g)", None), ("(1 | g)", "top"), ("(1 | top)", "g")],
)
def test_gaussian_cluster_likelihood_is_multivariate_normal(group_terms, leave_out):
    design = build_grouped_design(group_terms, leave_out=leave_out).with_clusters_held_out()
    draws = draw_approximate_posterior(design, 3)
    likelihood = ClusterLikelihood(design, draws)
    batch = next(likelihood.iter_cluster_batches(np.arange(design.row_count)))
    for cluster_index in range(4):
        rows = batch.rows[batch.cluster_indices == cluster_index]
        for draw_index in range(3):
            expected = compute_marginal_normal_density(design, draws[[draw_index]], rows)
            is_match = np.isclose(batch.log_likelihood[cluster_index], expected, atol=1e-6)
            assert list(np.flatnonzero(is_match)) == [draw_index]


@pytest.mark.parametrize("family", ["gaussian", mark_exhaustive("bernoulli")])
def test_loo_group_matches_a_refit_without_each_cluster(family):
    cluster_count = 16
    design = build_grouped_design(
        family=family, fixed="x1 + w", group_count=cluster_count, group_size=10
    )
    fit = fit_design(design, "wide_normal")
    prior = build_prior(design, "wide_normal")
    settings = NutsSettings(1, 4000, 200, 0.9)
    rng = np.random.default_rng(1)

    expected_elpd = np.empty(design.row_count)
    expected_mean = np.empty(design.row_count)
    for cluster_code in range(cluster_count):
        rows = np.flatnonzero(design.splitter.clusters.codes == cluster_code)
        # A level without rows draws its effect from the prior, which integrates that effect out.
        draws = sample_posterior(design.drop_rows(rows), prior, settings, rng).draws
        eta, parameters = design.compute_likelihood_inputs(rows, draws)
        log_density = design.family.compute_log_density(
            design.response.values[rows, None], eta, parameters
        )
        expected_elpd[rows] = np.log(np.exp(log_density).mean(axis=1))
        expected_mean[rows] = design.family.compute_mean(eta, parameters).mean(axis=1)

    actual = fit.validation_views["loo_group"].loo
    np.testing.assert_allclose(actual["elpd"], expected_elpd, atol=0.08)
    assert actual["elpd"].sum() == pytest.approx(expected_elpd.sum(), abs=0.7)
    np.testing.assert_allclose(actual["mean"], expected_mean, atol=0.05)
    assert fit.loo["elpd"].sum() > actual["elpd"].sum() + 1.5
