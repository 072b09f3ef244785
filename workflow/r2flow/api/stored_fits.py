"""`load_fit`, which opens a stored fit for ArviZ."""

import xarray as xr

from r2flow.evaluation.pointwise import add_pointwise_groups
from r2flow.storage.fits import load_fit_with_tree
from r2flow.utils.files import PathLike
from r2flow.utils.process_state import lock_process_state


def load_fit(path: PathLike, seed: int = 0) -> xr.DataTree:
    """Load a stored fit, and compute the pointwise arrays that ArviZ needs.

    The file holds no array with a value for each draw and row, so those are computed from the
    study's stored design.

    Parameters
    ----------
    path : str or path-like
        A fit that the pipeline wrote, ``results/<study>/fits/<model>.nc``. The study's directory
        ``designs`` must still be next to ``fits``.
    seed : int, default 0
        The seed of the posterior predictive draws.

    Returns
    -------
    xarray.DataTree
        The stored groups, which docs/outputs.md lists, with the groups ``log_likelihood`` and
        ``posterior_predictive`` and the expected values ``mu`` in ``posterior``.

    Raises
    ------
    InputError
        If the file or its design is missing, damaged or not written by the pipeline.

    See Also
    --------
    pymc_model : Build the PyMC model of the same file.

    Examples
    --------
    After the pipeline has fitted the model ``r2d2`` of the study ``study``:

    >>> import r2flow
    >>> fit = r2flow.load_fit("results/study/fits/r2d2.nc")
    >>> fit["posterior"]["beta"].dims
    ('chain', 'draw', 'term')
    >>> fit["log_likelihood"]["y"].dims
    ('chain', 'draw', 'row')
    """
    with lock_process_state():
        fit, tree = load_fit_with_tree(path)
        return add_pointwise_groups(fit, tree, seed)
