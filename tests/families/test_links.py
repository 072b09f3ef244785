"""The forms of each link agree with each other."""

import numpy as np
import pytensor.tensor as pt
import pytest

from r2flow.families.links import IDENTITY, LOG, LOGIT, PROBIT

ETA = np.linspace(-4, 4, 17)
each_link = pytest.mark.parametrize("link", [IDENTITY, LOG, LOGIT, PROBIT], ids=lambda x: x.name)


@each_link
def test_apply_undoes_invert(link):
    np.testing.assert_allclose(link.apply(link.invert(ETA)), ETA, atol=1e-9)


@each_link
def test_derivative_matches_a_central_difference(link):
    step = 1e-6
    expected = (link.invert(ETA + step) - link.invert(ETA - step)) / (2 * step)
    np.testing.assert_allclose(link.compute_derivative(ETA), expected, rtol=1e-5)


@each_link
def test_graph_matches_invert(link):
    eta = pt.dvector()
    actual = (link.build_inverse(eta) + 0).eval({eta: ETA}, mode="FAST_COMPILE")
    np.testing.assert_allclose(actual, link.invert(ETA), rtol=1e-9)


@each_link
def test_inverse_is_finite_for_extreme_eta(link):
    assert np.isfinite(link.invert(np.array([-1e6, 1e6]))).all()
