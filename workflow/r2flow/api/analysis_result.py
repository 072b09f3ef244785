"""`Analysis`, the result of `analyse`."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd
import xarray as xr

from r2flow.api.call_context import lock_and_report_progress
from r2flow.api.selection import Selection
from r2flow.evaluation.pointwise import add_pointwise_groups
from r2flow.fitting.result import FitResult
from r2flow.reporting.pages import render_study_page, render_summary_html, render_summary_text
from r2flow.stages.predict import predict_new_rows
from r2flow.study.results import StudyResults
from r2flow.utils import files
from r2flow.utils.process_state import lock_process_state


class Analysis:
    """The tables, fits and selection of one study. `analyse` creates it.

    Each table has the columns of the pipeline's CSV file of the same name, which docs/outputs.md
    lists. Intervals are central 95% intervals, and the column `warning` names the checks that a
    model failed. In a terminal or a notebook, the object displays a summary of the findings.

    Parameters
    ----------
    results : StudyResults
        The outputs of all stages.
    selection : Selection or None
        The study's selection, if it has one.
    workers : int, default 1
        The number of cores on which `report` draws its figures.

    Attributes
    ----------
    r2 : pandas.DataFrame
        One row for each model and definition of R², such as "bayes" and "loo".
    coefficients : pandas.DataFrame
        One row for each model and parameter, in the data's units.
    effects : pandas.DataFrame
        The average marginal effects: one row for each model, predictor, contrast and measure.
    performance : pandas.DataFrame
        The metrics of the reference and the selected model on left-out and on new rows.
    hyperparameters : pandas.DataFrame
        One row for each model and parameter of its prior.
    diagnostics : pandas.DataFrame
        One row for each model, with its convergence diagnostics and its largest Pareto k.
    comparison : pandas.DataFrame
        One row for each model, with its elpd and the difference from the best comparable model.
    groups : pandas.DataFrame or None
        One row for each model, level and group term; None if no formula has a group term.
    predictions : pandas.DataFrame or None
        The predictions for the key `predict`; None if that key was not given.
    selection : Selection or None
        The reference model's selection; None if it was turned off.
    fits : mapping of str to xarray.DataTree
        Each model's fit by its name, in the form that `load_fit` returns. A tree is computed on
        each access, so keep a reference to one that is used repeatedly.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import r2flow
    >>> rng = np.random.default_rng(1)
    >>> frame = pd.DataFrame({"dose": np.linspace(0, 4, 40)})
    >>> frame["y"] = 2 * frame["dose"] + rng.normal(size=40)
    >>> analysis = r2flow.analyse(frame, "y ~ dose", models=["wide_normal"], selection=False)
    >>> analysis.coefficients.set_index("term")["mean"].round().to_dict()
    {'Intercept': 0.0, 'dose': 2.0, 'sigma': 1.0}
    >>> analysis.fits["wide_normal"]["log_likelihood"]["y"].dims
    ('chain', 'draw', 'row')
    """

    def __init__(
        self, results: StudyResults, selection: Selection | None, workers: int = 1
    ) -> None:
        """Copy the tables of `results` that the report uses, so that edits do not change it."""
        self._results = results
        self._worker_count = workers
        tables = results.tables
        self.r2 = tables["r2"].copy()
        self.coefficients = tables["coefficients"].copy()
        self.effects = tables["effects"].copy()
        self.performance = tables["performance"].copy()
        self.hyperparameters = tables["hyperparameters"].copy()
        self.diagnostics = tables["diagnostics"].copy()
        self.comparison = tables["comparison"].copy()
        self.predictions = tables.get("predictions")
        self.groups = tables.get("groups")
        self.selection = selection
        self.fits: Mapping[str, xr.DataTree] = _LazyDataTrees(results.fits)

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Predict the outcome of new rows from the reference model and the selected model.

        Parameters
        ----------
        frame : pandas.DataFrame
            The new rows, with the predictors' columns as in the training data. The outcome is not
            needed. A model is omitted if `frame` lacks one of its columns.

        Returns
        -------
        pandas.DataFrame
            One row for each new `row` (numbered from 1) and `source` ("reference" or "selected"),
            with the columns of predictions.csv. `mean` is the expected outcome, `lower` and `upper`
            bound a new observation, and `mean_lower` and `mean_upper` bound its expected value.
            `note` says why a row is blank or less reliable.

        Raises
        ------
        InputError
            If no model has all its columns in `frame`, or a column cannot be read as it was in the
            training data.

        Examples
        --------
        >>> import numpy as np
        >>> import pandas as pd
        >>> import r2flow
        >>> rng = np.random.default_rng(1)
        >>> frame = pd.DataFrame({"dose": np.linspace(0, 4, 40)})
        >>> frame["y"] = 2 * frame["dose"] + rng.normal(size=40)
        >>> analysis = r2flow.analyse(frame, "y ~ dose", models=["wide_normal"], selection=False)
        >>> predictions = analysis.predict(pd.DataFrame({"dose": [1.0, 3.0]}))
        >>> predictions[["row", "source", "mean", "lower", "upper"]].round()
           row     source  mean  lower  upper
        0    1  reference   2.0    0.0    4.0
        1    2  reference   6.0    4.0    8.0
        """
        with lock_and_report_progress(self._results.name):
            return predict_new_rows(self._results, frame)["predictions"]

    def report(self, path: files.PathLike = "report.html") -> Path:
        """Write the study's report as one HTML file, with its figures and tables embedded.

        Parameters
        ----------
        path : str or path-like, default "report.html"
            The file to write. An existing file is replaced atomically.

        Returns
        -------
        pathlib.Path
            `path`, as a `Path`.

        Raises
        ------
        InputError
            If an option under the key `figures` does not apply to its model, such as a `pair` that
            names no coefficient.
        OSError
            If `path` cannot be written.

        Examples
        --------
        >>> import numpy as np
        >>> import pandas as pd
        >>> import r2flow
        >>> rng = np.random.default_rng(1)
        >>> frame = pd.DataFrame({"dose": np.linspace(0, 4, 40)})
        >>> frame["y"] = 2 * frame["dose"] + rng.normal(size=40)
        >>> analysis = r2flow.analyse(
        ...     frame,
        ...     "y ~ dose",
        ...     models=["wide_normal"],
        ...     selection=False,
        ...     figures={"general": False},  # only the histogram of Bayesian R²
        ... )
        >>> analysis.report("dose.html").is_file()
        True
        """
        from r2flow.plotting.study import render_study_figures  # Matplotlib is slow to import

        with lock_process_state():
            figures = render_study_figures(
                self._results, include_png=False, workers=self._worker_count
            )
            page = render_study_page(
                self._results, [(figure.name, figure.caption, figure.svg) for figure in figures]
            )
            files.write_atomically(Path(path), page)
        return Path(path)

    def __repr__(self) -> str:
        """Return the summary of the findings as plain text."""
        return render_summary_text(self._results)

    def _repr_html_(self) -> str:
        """Return the summary of the findings as HTML, which a notebook displays."""
        return render_summary_html(self._results)


class _LazyDataTrees(Mapping[str, xr.DataTree]):
    """Fits as ArviZ DataTrees, by model.

    A tree holds arrays of shape (chain_count, draw_count, row_count), so it is built only on access
    and is not cached.
    """

    def __init__(self, fits: Mapping[str, FitResult]) -> None:
        """Wrap `fits`, which are keyed by model."""
        self._fits = fits

    def __getitem__(self, model: str) -> xr.DataTree:
        """Build the tree of `model`, including its pointwise groups."""
        fit = self._fits[model]
        with lock_process_state():
            return add_pointwise_groups(fit, xr.DataTree.from_dict(fit.to_datatree_groups()))

    def __iter__(self) -> Iterator[str]:
        """Iterate over the models' names."""
        return iter(self._fits)

    def __len__(self) -> int:
        """Return the number of models."""
        return len(self._fits)

    def __repr__(self) -> str:
        """Name the models without building their trees."""
        return f"<the fits of {', '.join(self)}>"
