"""The entry point of the validated selection, and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from r2flow.cross_validation.folds import Refit
from r2flow.evaluation.summaries import tabulate_coefficients
from r2flow.fitting.result import to_posterior_dataset
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.term_lookup import find_term_indices
from r2flow.selection.curve import is_size_uncertain, suggest_size, tabulate_performance
from r2flow.selection.frequencies import tabulate_frequencies
from r2flow.selection.full_search import search_all_rows
from r2flow.selection.projector import Projector
from r2flow.selection.projectors import build_projector, count_projected_draws
from r2flow.selection.search import Validation, validate_search
from r2flow.selection.smoothing import DEFAULT_SMOOTHING, validate_with_smoothing
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError

DEFAULT_MAX_TERMS = 20
SEARCHED_DRAW_COUNT = 1000  # posterior draws whose own searches give the terms' probabilities
FINAL_PROJECTION_BUDGET = 20_000_000  # draws × rows, for an iterative projection on all rows


@dataclass(frozen=True)
class SelectionResult:
    """The result of a projection predictive selection.

    Attributes
    ----------
    table : pandas.DataFrame
        The performance of each submodel size, with the columns of selection.csv.
    frequencies : pandas.DataFrame or None
        For each `term` and `size`, the fraction of the folds (`frequency`) and of the posterior
        draws (`probability`) whose search has included the term by that size. None for a study
        whose only method is kulprit.
    path : list of str
        The names of the searched terms, in their order of entry on all rows.
    size : int
        The number of terms in the selected submodel.
    terms : list of str
        The names of those terms.
    sufficient : bool
        Whether the selected size meets the selection rule. If no size does, the largest is
        selected.
    coefficients : pandas.DataFrame
        A summary of the selected submodel's projected posterior, in the units of the data.
    projected : xarray.DataTree
        The draws of that posterior, in the group `posterior`, for ArviZ.
    validation : Validation or None
        The cross-validation by row: the folds' `paths`, the pointwise `elpd` and predictive `mean`
        of each size, and `pareto_k`. By size, it also has the `optimism` and the `search_sd` that
        `table` accounts for. None for a study whose only method is kulprit.
    pareto_k : numpy.ndarray
        The Pareto k of each row's importance weights. Empty if `validation` is None.
    """

    table: pd.DataFrame
    frequencies: pd.DataFrame | None
    path: list[str]
    size: int
    coefficients: pd.DataFrame
    projected: xr.DataTree
    validation: Validation | None

    @property
    def terms(self) -> list[str]:
        """The names of the selected terms, in their order of entry."""
        return self.path[: self.size]

    @property
    def sufficient(self) -> bool:
        """Whether the selected size meets the rule; if no size does, the largest is selected."""
        return bool(self.table.loc[self.table["selected"], "sufficient"].iloc[0])

    @property
    def pareto_k(self) -> Array:
        """The Pareto k of each row, or an empty array if there is no `validation`."""
        return self.validation.pareto_k if self.validation else np.empty(0)


def get_search_size(design: Design, max_terms: int | None, forced_count: int = 0) -> int:
    """Return the number of terms of `design` at which the search stops.

    By default `max_terms` is `DEFAULT_MAX_TERMS`, or `forced_count` if that is larger. Raises
    `InputError` if it is below `forced_count`.
    """
    if max_terms is None:
        max_terms = max(DEFAULT_MAX_TERMS, forced_count)
    if max_terms < forced_count:
        raise InputError(f"`max_terms` is {max_terms}, but {forced_count} terms are forced.")
    return min(len(design.predictor.terms), max_terms)


def build_final_projector(design: Design, draws: Draws) -> Projector:
    """Return the projector of `draws` on all rows of `design`, with more draws than a fold gets."""
    draw_count = count_projected_draws(design, FINAL_PROJECTION_BUDGET)
    return build_projector(design, draws.thin_to(draw_count))


def select_terms(
    design: Design,
    draws: Draws,
    max_terms: int | None = None,
    force: Sequence[str] = (),
    refits: Sequence[Refit] = (),
    loo: Mapping[str, Array] | None = None,
    *,
    smoothing: float | None = None,
    retain: float | None = None,
    size: int | None = None,
    worker_count: int = 1,
) -> SelectionResult:
    """Select terms by a cross-validated forward search, and project the posterior onto them.

    This is the method of Piironen, Paasiniemi and Vehtari (2020).

    Parameters
    ----------
    design, draws
        The design and the posterior draws of the reference.
    max_terms
        The largest size to search; by default `DEFAULT_MAX_TERMS`, or all terms if they are fewer.
    force
        The names of the terms that every submodel has.
    refits
        The reference's refits, for the rows that importance sampling cannot leave out.
    loo
        The result of `compute_pointwise_loo` for `draws`, whose Pareto fits are then reused.
    smoothing
        The scale of the shifts that smooth the performance curve; by default `DEFAULT_SMOOTHING`.
        With 0, the search is repeated in every fold, as in projpred.
    retain
        Select the smallest size that retains this fraction of the reference's gain in elpd.
    size
        Select this size, which takes precedence over `retain` and `max_terms`. Without either rule,
        the smallest size within one standard error of the reference is selected.
    worker_count
        The number of threads that score the sizes.

    Raises
    ------
    InputError
        If `force` names an unknown term, `size` or `max_terms` is out of range, or the family has
        no projection.
    """
    forced_terms = find_term_indices(design.predictor.terms, force)
    forced_count = len(forced_terms)
    if smoothing is None:
        smoothing = DEFAULT_SMOOTHING
    if size is not None and not forced_count <= size <= len(design.predictor.terms):
        raise InputError(
            f"`size` is {size}; it must be from {forced_count} to {len(design.predictor.terms)}."
        )
    max_size = max(get_search_size(design, max_terms, forced_count), size or 0)
    projector = build_final_projector(design, draws)
    searched_draws = draws.thin_to(SEARCHED_DRAW_COUNT)
    path, search = search_all_rows(projector, searched_draws, forced_terms, max_size)
    path_names = [design.predictor.terms[term].name for term in path]

    def needs_refinement(validation: Validation) -> bool:
        """Return whether the default rule applies, and `validation` leaves its size uncertain."""
        if retain is not None or size is not None:
            return False
        return is_size_uncertain(tabulate_performance(design, validation, path_names, forced_count))

    if smoothing and max_size > forced_count:
        validation = validate_with_smoothing(
            design,
            draws,
            refits,
            loo,
            search=search,
            forced_terms=forced_terms,
            path=path,
            smoothing=smoothing,
            needs_refinement=needs_refinement,
            worker_count=worker_count,
        )
    else:
        validation = validate_search(
            design,
            draws,
            refits,
            forced_terms,
            max_size,
            loo,
            worker_count=worker_count,
            corrections=search.corrections,
        )
    performance = tabulate_performance(design, validation, path_names, forced_count)
    table = suggest_size(performance, retain, size, accepts_small_loss=smoothing > 0)
    draw_paths = search.find_paths(searched_draws.coefficients, forced_terms, max_size)
    frequencies = tabulate_frequencies(design, path, validation.paths, draw_paths)
    selection = build_selection(projector, path, table)
    return replace(selection, frequencies=frequencies, validation=validation)


def build_selection(projector: Projector, path: list[int], table: pd.DataFrame) -> SelectionResult:
    """Project the draws of `projector` onto the submodel of `path` that `table` marks as selected.

    `path` holds term indices. The result has no `frequencies` and no `validation`.
    """
    design = projector.design
    size = int(table.loc[table["selected"], "size"].iloc[0])
    submodel = design.select_terms(path[:size])
    projected_draws = projector.project(tuple(path[:size]))
    posterior = to_posterior_dataset(submodel, projected_draws, 1)
    return SelectionResult(
        table=table,
        frequencies=None,
        path=[design.predictor.terms[term].name for term in path],
        size=size,
        coefficients=tabulate_coefficients(submodel, projected_draws),
        projected=xr.DataTree.from_dict({"posterior": posterior}),
        validation=None,
    )
