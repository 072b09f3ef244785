"""The cross-validated search, against brute force and under changes that must not affect it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from r2flow.cross_validation.folds import Refit
from r2flow.cross_validation.scores import compute_pointwise_loo
from r2flow.model.design import Design
from r2flow.model.splitter import Clusters, LeaveOneOut
from r2flow.selection.search import validate_search
from tests.selection.brute_force import validate_by_brute_force
from tests.selection.helpers import MIXED_FORMULA
from tests.support import build_design, build_draws, build_family_design, simulate_frame


class ValidationSetup(NamedTuple):
    """The design and the refits of a validation scheme, and the held-out set of each row."""

    design: Design
    refits: list[Refit]
    set_codes: np.ndarray


def apply_scheme(design: Design, draws, scheme):
    """Adapt `design` to the validation `scheme`; K-fold refits use subsets of `draws`."""
    rows = np.arange(design.row_count)
    if scheme == "duplicates":
        first_rows = np.where(rows % 5 == 1, rows - 1, rows)
        duplicated_design = replace(
            design,
            response=design.response.select_rows(first_rows),
            predictor=design.predictor.select_rows(first_rows),
            splitter=LeaveOneOut(design.row_count, first_duplicates=first_rows),
        )
        return ValidationSetup(duplicated_design, [], first_rows)
    if scheme == "clusters":
        codes = np.sqrt(3 * rows).astype(int)  # clusters of unequal sizes
        clustered_design = design.with_clusters(Clusters("site", codes, is_validation_unit=True))
        return ValidationSetup(clustered_design.with_clusters_held_out(), [], codes)
    if scheme == "k-fold":
        refits = [Refit(rows[rows % 3 == fold], draws[fold::2]) for fold in range(3)]
        return ValidationSetup(design, refits, rows % 3)
    return ValidationSetup(design, [], rows)


@pytest.mark.parametrize("scheme", ["rows", "duplicates", "clusters", "k-fold"])
@settings(max_examples=8)
@given(
    seed=st.integers(0, 10**6),
    row_count=st.integers(24, 40),
    forced_terms=st.sampled_from([(), (3,)]),
    size=st.integers(1, 4),
)
def test_validate_search_matches_brute_force_for_gaussian(
    scheme, seed, row_count, forced_terms, size
):
    design = build_design(simulate_frame(row_count, 5, seed=seed, levels=3), MIXED_FORMULA)
    draws = build_draws(design, seed, 40)
    design, refits, set_codes = apply_scheme(design, draws, scheme)
    actual = validate_search(design, draws, refits, forced_terms, size)
    expected_paths, expected_elpd = validate_by_brute_force(
        design, draws, refits, set_codes, forced_terms, size
    )
    np.testing.assert_array_equal(actual.paths, expected_paths)
    # The update of σ is skipped if it would change the total elpd by less than 1e-4.
    np.testing.assert_allclose(actual.elpd[-2], expected_elpd, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "link", "scheme"),
    [
        ("bernoulli", None, "rows"),
        ("bernoulli", "probit", "clusters"),
        ("poisson", None, "clusters"),
        ("poisson", None, "k-fold"),
        ("binomial", None, "rows"),
        ("negativebinomial", None, "clusters"),
        ("cumulative", None, "rows"),
        ("t", None, "k-fold"),
    ],
)
def test_validate_search_matches_brute_force_for_iterative_families(family, link, scheme):
    design = build_family_design(family, link, "y ~ x1 + x2 + x3 + x4 + offset(x5 / 3)", 30, 5)
    draws = build_draws(design, 1, 12)
    # Nearly tied slopes make the folds' paths differ.
    draws.coefficients[:, 1:] += [0.5, -0.48, 0.45, 0.4] - draws.coefficients[:, 1:].mean(axis=0)
    design, refits, set_codes = apply_scheme(design, draws, scheme)
    actual = validate_search(design, draws, refits, (), 2)
    expected_paths, expected_elpd = validate_by_brute_force(design, draws, refits, set_codes, (), 2)
    np.testing.assert_array_equal(actual.paths, expected_paths)
    assert len(np.unique(expected_paths, axis=0)) > 1
    assert actual.elpd[-2].sum() == pytest.approx(expected_elpd.sum(), abs=0.2)


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_validate_search_does_not_depend_on_fold_size(family, monkeypatch):
    design = build_design(simulate_frame(200, 8, family))
    draws = build_draws(design, 1, 400)
    expected = validate_search(design, draws, (), (), 5)
    monkeypatch.setattr("r2flow.selection.search.MAX_FOLD_CELLS", 400 * 30)
    actual = validate_search(design, draws, (), (), 5)
    np.testing.assert_array_equal(actual.paths, expected.paths)
    np.testing.assert_allclose(actual.elpd, expected.elpd, atol=1e-9)


def test_validate_search_is_unchanged_by_reusing_pareto_fits():
    design = build_design(simulate_frame(60, 4))
    draws = build_draws(design, 1, 400)
    expected = validate_search(design, draws, (), (), 3)
    actual = validate_search(design, draws, (), (), 3, compute_pointwise_loo(design, draws))
    np.testing.assert_array_equal(actual.elpd, expected.elpd)
