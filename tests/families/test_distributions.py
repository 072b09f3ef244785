"""Each family's distribution, against SciPy and PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from simulated import TRUE_PARAMETERS, get_simulation_family

from r2flow.families import FAMILIES

TRIAL_COUNT = 6
PARAMETERS = {
    name: np.array(float(value))
    for name, value in (TRUE_PARAMETERS | {"sigma": 0.7, "trials": TRIAL_COUNT}).items()
}
each_family = pytest.mark.parametrize(
    ("name", "link"), [(family.name, family.link.name) for family in FAMILIES]
)


def build_scipy_distribution(name, link, eta):
    """Return the distribution of y, or of a binomial's successes, and some values of it."""
    inverse_link = (stats.norm if link == "probit" else stats.logistic).cdf
    if name == "cumulative":
        probabilities = np.diff(inverse_link(np.array([-np.inf, -1, 0, 1.5, np.inf]) - eta))
        return stats.rv_discrete(values=([1, 2, 3, 4], probabilities)), [1, 2, 3, 4]
    return {
        "gaussian": (stats.norm(eta, 0.7), [-1, 0.3]),
        "t": (stats.t(4, eta, 0.7), [-9, 0.3]),
        "lognormal": (stats.lognorm(0.7, scale=np.exp(eta)), [0.2, 3]),
        "gamma": (stats.gamma(2, scale=np.exp(eta) / 2), [0.2, 3]),
        "bernoulli": (stats.bernoulli(inverse_link(eta)), [0, 1]),
        "binomial": (stats.binom(TRIAL_COUNT, inverse_link(eta)), [0, 2, 6]),
        "poisson": (stats.poisson(np.exp(eta)), [0, 1, 7]),
        "negativebinomial": (stats.nbinom(2, 2 / (2 + np.exp(eta))), [0, 1, 7]),
    }[name]


def get_parameters(family):
    """Return `PARAMETERS`, with the trials only if `family` takes them."""
    return {
        name: value for name, value in PARAMETERS.items() if name != "trials" or family.takes_trials
    }


@each_family
@settings(max_examples=8)
@given(eta=st.floats(-3, 3))
def test_density_cdf_and_moments_match_scipy(name, link, eta):
    family = get_simulation_family(name, link)
    expected, values = build_scipy_distribution(name, link, eta)
    trials = TRIAL_COUNT if family.takes_trials else 1
    y = np.array(values) / trials
    etas = np.full(len(values), eta)
    compute_log_density = expected.logpmf if family.is_discrete else expected.logpdf
    np.testing.assert_allclose(
        family.compute_log_density(y, etas, PARAMETERS), compute_log_density(values), atol=1e-8
    )
    np.testing.assert_allclose(
        family.compute_cdf(y, etas, PARAMETERS), expected.cdf(values), atol=1e-10
    )
    np.testing.assert_allclose(family.compute_mean(etas, PARAMETERS), expected.mean() / trials)
    np.testing.assert_allclose(
        family.compute_variance(etas, PARAMETERS), expected.var() / trials**2
    )


@each_family
def test_simulated_outcomes_have_the_mean_and_the_information(name, link):
    family = get_simulation_family(name, link)
    parameters = get_parameters(family)
    eta = np.full(100_000, 0.4)
    y = family.simulate_response(np.random.default_rng(1), eta, parameters)
    standard_error = y.std() / np.sqrt(len(y))
    assert abs(y.mean() - family.compute_mean(eta, parameters)[0]) < 4 * standard_error

    step = 1e-5
    upper = family.compute_log_density(y, eta + step, parameters)
    lower = family.compute_log_density(y, eta - step, parameters)
    score_variance = np.var((upper - lower) / (2 * step))
    assert score_variance == pytest.approx(family.compute_information(eta, parameters)[0], rel=0.03)


@each_family
def test_pymc_graphs_match_the_log_density(name, link):
    family = get_simulation_family(name, link)
    parameters = get_parameters(family)
    y = family.simulate_response(np.random.default_rng(1), np.full(8, 0.4), parameters)
    etas = np.linspace(-2, 2, 16).reshape(2, 8)
    observed = pt.as_tensor(family.to_observed_values(y, parameters))
    symbolic_eta = pt.dvector()

    def evaluate_graph(graph):
        return np.array([graph.eval({symbolic_eta: eta}, mode="FAST_COMPILE") for eta in etas])

    distribution, arguments = family.get_pymc_distribution(symbolic_eta, parameters)
    normalized = evaluate_graph(pm.logp(distribution.dist(**arguments), observed))
    unnormalized = evaluate_graph(
        family.build_unnormalized_log_likelihood(observed, symbolic_eta, parameters)
    )
    expected = family.compute_log_density(y, etas, parameters)
    np.testing.assert_allclose(normalized, expected, atol=1e-6)
    np.testing.assert_allclose(np.diff(unnormalized, axis=0), np.diff(expected, axis=0), atol=1e-6)


@pytest.mark.parametrize("name", ["gamma", "negativebinomial"])
def test_unnormalized_log_likelihood_omits_no_term_in_alpha(name):
    family = get_simulation_family(name)
    y = np.array([1.0, 2.0, 7.0])
    eta = np.array([-1.0, 0.5, 2.0])
    alphas = np.array([[0.3], [2.0], [500.0]])
    parameters = {"alpha": pt.as_tensor(alphas)}
    graph = family.build_unnormalized_log_likelihood(pt.as_tensor(y), eta, parameters)
    normalizer = family.build_log_normalizer(y, parameters)
    if normalizer is not None:
        graph += normalizer
    actual = graph.eval(mode="FAST_COMPILE")
    expected = family.compute_log_density(y, eta, {"alpha": alphas})
    np.testing.assert_allclose(np.diff(actual, axis=0), np.diff(expected, axis=0), atol=1e-9)
