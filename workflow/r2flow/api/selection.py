"""`select`, the validated selection for a fitted Bambi model, and its result `Selection`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from pydantic import ValidationError

from r2flow.config.schema import SelectionOptions
from r2flow.integrations.bambi_groups import build_clusters
from r2flow.integrations.bambi_model import (
    add_baseline_intercept,
    build_design,
    get_fitted_rows,
    get_linear_parameter,
    read_draws,
)
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.psis import get_max_pareto_k
from r2flow.selection.result import SelectionResult, select_terms
from r2flow.utils.errors import InputError
from r2flow.utils.parallel import get_worker_count
from r2flow.utils.process_state import lock_process_state

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Selection(SelectionResult):
    """The result of a projection predictive selection. `select` and `analyse` create it.

    Attributes
    ----------
    table : pandas.DataFrame
        The cross-validated elpd and R² of each submodel size, with the columns of selection.csv.
    frequencies : pandas.DataFrame or None
        For each `term` and `size`, the share of folds (`frequency`) and of posterior draws
        (`probability`) whose search has added the term by that size. It is None for a study whose
        only method is kulprit.
    path : list of str
        The terms in the order in which the search on all rows adds them.
    size : int
        The number of terms in the selected model, including forced ones.
    terms : list of str
        The selected terms: the first `size` of `path`.
    sufficient : bool
        Whether `size` meets the selection rule. If no size does, `size` is the largest one tried.
    coefficients : pandas.DataFrame
        The selected model's projected posterior, summarized as in coefficients.csv.
    projected : xarray.DataTree
        The draws of that posterior, for ArviZ.
    validation : object or None
        Each fold's search path, and each row's left-out elpd and prediction by size. It is None for
        a study whose only method is kulprit.
    pareto_k : numpy.ndarray
        The Pareto k diagnostic of each row, of shape (row_count,); empty without `validation`.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import r2flow
    >>> rng = np.random.default_rng(1)
    >>> frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=["dose", "age", "weight"])
    >>> frame["y"] = 2 * frame["dose"] + rng.normal(size=60)
    >>> selection = r2flow.analyse(frame, "y ~ .", models=["wide_normal"]).selection
    >>> selection.size, selection.terms, selection.sufficient
    (1, ['dose'], True)
    >>> selection.coefficients["term"].tolist()
    ['Intercept', 'dose', 'sigma']
    """

    @classmethod
    def from_result(cls, result: SelectionResult) -> Self:
        """Wrap the internal `result` in the public class.

        Parameters
        ----------
        result : SelectionResult
            The output of a search. Its tables are shared, not copied.

        Returns
        -------
        Selection
            A selection with the same fields.
        """
        return cls(
            table=result.table,
            frequencies=result.frequencies,
            path=result.path,
            size=result.size,
            coefficients=result.coefficients,
            projected=result.projected,
            validation=result.validation,
        )

    # The annotation is quoted, because `inspect.signature` would otherwise resolve `Figure`.
    def figures(self) -> "dict[str, Figure]":  # noqa: UP037
        """Plot the selection.

        Returns
        -------
        dict of str to matplotlib.figure.Figure
            New figures, which are not registered with pyplot:

            - "performance": the elpd and LOO-R² of each size.
            - "frequencies": the probability that each term is added by each size; omitted if
              `frequencies` is None or empty.
            - "forest": the selected model's slopes; omitted if it has none.

        Examples
        --------
        >>> import numpy as np
        >>> import pandas as pd
        >>> import r2flow
        >>> rng = np.random.default_rng(1)
        >>> frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=["dose", "age", "weight"])
        >>> frame["y"] = 2 * frame["dose"] + rng.normal(size=60)
        >>> figures = r2flow.analyse(frame, "y ~ .", models=["wide_normal"]).selection.figures()
        >>> list(figures)
        ['performance', 'frequencies', 'forest']
        >>> figures["performance"].savefig("performance.svg")
        """
        from r2flow.plotting.selection import plot_selection  # Matplotlib is slow to import

        with lock_process_state():
            return plot_selection(self.table, self.frequencies, self.coefficients)


def select(
    model: Any,
    idata: Any,
    max_terms: int | None = None,
    force: Sequence[str] = (),
    *,
    smoothing: float | None = None,
    retain: float | None = None,
    size: int | None = None,
    leave_out: str | None = None,
) -> Selection:
    """Select terms of a fitted Bambi model by projection predictive forward search.

    The search [1]_ is repeated in every leave-one-out fold, so the performance of each size allows
    for the search. The folds use Pareto-smoothed importance sampling; `model` is never refitted.
    Unless `retain` or `size` is given, the selected size is the smallest whose elpd is within one
    standard error of the reference model's.

    Parameters
    ----------
    model : bambi.Model
        The reference model, of a family that r2flow supports.
    idata : xarray.DataTree
        Its posterior, from ``model.fit()`` or from ``pymc.sample`` on ``model.backend.model``. Only
        the draws of the model's parameters are read.
    max_terms : int, optional
        The largest size to try; by default 20, or the number of terms if that is smaller.
    force : sequence of str, default ()
        The terms that every submodel has. A term also forces its lower-order terms.
    smoothing : float, optional
        The smoothing of the performance curve, from 0 (projpred's estimate) to 1; by default 0.6.
    retain : float, optional
        Select the smallest size that retains this share, above 0 and up to 1, of the reference
        model's gain in elpd.
    size : int, optional
        Select this size. It cannot be combined with `retain`.
    leave_out : str, optional
        "rows", or the name of a column whose rows are left out together if they share a value. The
        default is the first grouping factor, or "rows" if there is none.

    Returns
    -------
    Selection
        The performance of each size, the selected terms and their projected posterior.

    Raises
    ------
    InputError
        If an argument is out of range or names no term or column, or if `model` has an unsupported
        feature: another family, a Gaussian process, a formula for σ, or a censored or weighted
        response.

    Warns
    -----
    UserWarning
        If Pareto k is too high for some rows, or if no size up to `max_terms` meets the rule.

    See Also
    --------
    analyse : Fit the reference model too, and refit it where Pareto k is too high.

    References
    ----------
    .. [1] Piironen, Paasiniemi and Vehtari (2020), Electronic Journal of Statistics 14, 2155.

    Examples
    --------
    >>> import bambi as bmb
    >>> import numpy as np
    >>> import pandas as pd
    >>> import r2flow
    >>> rng = np.random.default_rng(1)
    >>> frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=["dose", "age", "weight"])
    >>> frame["y"] = 2 * frame["dose"] + rng.normal(size=60)
    >>> model = bmb.Model("y ~ dose + age + weight", frame)
    >>> idata = model.fit(draws=500, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
    >>> r2flow.select(model, idata).terms
    ['dose']
    """
    design, draws = _import_bambi_fit(model, idata, leave_out)
    options = _validate_options(
        {
            "max_terms": max_terms,
            "force": force,
            "smoothing": smoothing,
            "retain": retain,
            "size": size,
        }
    )
    with lock_process_state():
        result = select_terms(
            design,
            draws,
            max_terms=options.max_terms,
            force=options.force,
            smoothing=options.smoothing,
            retain=options.retain,
            size=options.size,
            worker_count=get_worker_count(),
        )
    for message in _list_warnings(result, design.row_count, len(draws)):
        warnings.warn(message, stacklevel=2)
    return Selection.from_result(result)


def _import_bambi_fit(model: Any, idata: Any, leave_out: str | None) -> tuple[Design, Draws]:
    """Convert `model` and its posterior `idata`, with the clusters that `leave_out` defines."""
    design = build_design(model)
    draws = read_draws(model, idata, design)
    # The thresholds of an ordinal model act as its intercept.
    has_intercept = get_linear_parameter(model).intercept_term or design.family.levels
    if not has_intercept:
        design, draws = add_baseline_intercept(design, draws)
    clusters = build_clusters(design.predictor.groups, get_fitted_rows(model), leave_out)
    design = design.with_clusters(clusters)
    if design.splitter.clusters:
        design = design.with_clusters_held_out()
    return design, draws


def _validate_options(arguments: Mapping[str, Any]) -> SelectionOptions:
    """Validate the `arguments` of `select` as config keys, reporting only the first error."""
    try:
        return SelectionOptions.model_validate(arguments)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = map(str, first_error["loc"])
        raise InputError(" ".join([*location, first_error["msg"]])) from None


def _list_warnings(result: SelectionResult, row_count: int, draw_count: int) -> list[str]:
    """List the warnings about `result`, a search on `row_count` rows and `draw_count` draws."""
    messages = []
    max_pareto_k = get_max_pareto_k(draw_count)
    high_pareto_k_count = int((result.pareto_k > max_pareto_k).sum())
    if high_pareto_k_count:
        messages.append(
            f"Pareto k is above {max_pareto_k:.2g} for {high_pareto_k_count} of {row_count} rows "
            f"(at most {result.pareto_k.max():.2f}), so the elpd estimates may be optimistic. "
            "The r2flow pipeline repairs this by refitting."
        )
    if not result.sufficient:
        messages.append(
            f"No size up to {len(result.path)} is good enough, so the largest is selected. "
            "Raise max_terms."
        )
    return messages
