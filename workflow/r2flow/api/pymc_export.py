"""`pymc_model`, in a module of its own so that `load_fit` does not import PyMC."""

import pymc as pm

from r2flow.samplers.pymc_model import build_pymc_model
from r2flow.storage.fits import load_fit
from r2flow.utils.errors import InputError
from r2flow.utils.files import PathLike
from r2flow.utils.process_state import lock_process_state


def pymc_model(path: PathLike, imputation: int = 0) -> pm.Model:
    """Build the PyMC model of a stored fit, with its prior and the ordinary likelihood.

    Parameters
    ----------
    path : str or path-like
        A fit that the pipeline wrote, ``results/<study>/fits/<model>.nc``. The study's directory
        ``designs`` must still be next to ``fits``.
    imputation : int, default 0
        The index of the imputed table to condition on; a negative index counts from the last. It
        is ignored if no missing value was imputed.

    Returns
    -------
    pymc.Model
        A model for ``pymc.sample`` or any other PyMC function. Its observed variable is ``y``.

    Raises
    ------
    InputError
        If the file or its design is missing, damaged or not written by the pipeline, or if
        `imputation` is out of range.

    See Also
    --------
    load_fit : Load the posterior draws of the same file.

    Examples
    --------
    After the pipeline has fitted the model ``r2d2`` of the study ``study``:

    >>> import r2flow
    >>> model = r2flow.pymc_model("results/study/fits/r2d2.nc")
    >>> [variable.name for variable in model.observed_RVs]
    ['y']
    """
    with lock_process_state():
        fit = load_fit(path)
        design = fit.design
        if design.predictor.missing_values:
            imputation_count = design.predictor.missing_values.imputation_count
            if imputation not in range(-imputation_count, imputation_count):
                raise InputError(
                    f"`imputation` is {imputation!r}; it must be from 0 to {imputation_count - 1}."
                )
            design = design.get_imputed_data(int(imputation))
        return build_pymc_model(design, fit.prior_spec.build_prior(fit.design))
