"""The grouping factors whose levels a left-out prediction has already seen."""

from collections.abc import Callable

from r2flow.model.design import Design
from r2flow.model.groups import is_nested
from r2flow.reporting.formatting import join_words
from r2flow.utils.arrays import Array


def list_factors_known_for_new_rows(design: Design) -> list[str]:
    """List the innermost factors of `design` whose level stays known when one row is left out."""
    codes_by_factor = _get_level_codes(design)
    if design.splitter.clusters:
        codes_by_factor.setdefault(design.splitter.clusters.name, design.splitter.clusters.codes)
    return _list_innermost(codes_by_factor)


def list_factors_known_for_new_clusters(design: Design) -> list[str]:
    """List the innermost factors of `design` whose levels stay known without one cluster."""
    assert design.splitter.clusters
    cluster_codes = design.splitter.clusters.codes
    codes_by_factor = {
        name: codes
        for name, codes in _get_level_codes(design).items()
        if not is_nested(codes, cluster_codes)
    }
    return _list_innermost(codes_by_factor)


def format_known_factors(factors: list[str], get_label: Callable[[str], str]) -> str:
    """Name a known level of each of `factors`; return an empty string if there is none."""
    return join_words(f"a known {get_label(name)}" for name in factors) if factors else ""


def _get_level_codes(design: Design) -> dict[str, Array]:
    """Return the level codes, of shape (row_count,), of each grouping factor of `design`."""
    predictor = design.predictor
    if predictor.groups is None:
        return {}
    names = [factor.name for factor in predictor.groups.factors]
    return dict(zip(names, predictor.groups.level_codes.T, strict=True))


def _list_innermost(codes_by_factor: dict[str, Array]) -> list[str]:
    """List the factors of `codes_by_factor` in which no other is nested, in their given order.

    A factor with one level for each row is omitted, since its level is never known.
    """
    innermost: list[str] = []
    finest_first = sorted(codes_by_factor, key=lambda name: -codes_by_factor[name].max())
    for name in finest_first:
        codes = codes_by_factor[name]
        has_repeated_level = codes.max() + 1 < len(codes)
        has_inner_factor = any(is_nested(codes_by_factor[inner], codes) for inner in innermost)
        if has_repeated_level and not has_inner_factor:
            innermost.append(name)
    return [name for name in codes_by_factor if name in innermost]
