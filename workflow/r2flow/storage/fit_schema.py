"""The attributes, groups and variables of a fit's netCDF file. Every name here is stored."""

from pathlib import Path

import numpy as np
import xarray as xr

from r2flow.model.design import Design
from r2flow.model.row_parameters import get_coefficients_name
from r2flow.storage.schema import Record, check_names

VERSION_ATTRIBUTE = "r2flow_format"
REQUIRED_GROUPS = ("posterior", "sample_stats", "observed_data", "loo")
OPTIONAL_GROUPS = ("prior", "refits")
LOO_VARIABLES = ("elpd", "mean", "pareto_k", "pareto_scale", "draws")
REFIT_VARIABLES = ("held_out", "power", "standardised")
NUTS_VARIABLES = ("energy", "n_steps", "step_size")


class FitAttributesRecord(Record):
    """The attributes of the root group."""

    r2flow_format: int
    design: str  # The design directory, relative to the fit's directory.
    design_checksum: str | int
    about: str


def check_fit_variables(tree: xr.DataTree, design: Design, path: Path) -> None:
    """Raise `InputError` if `tree`, read from `path`, has a missing or unknown group or variable.

    The groups `posterior` and `prior` may hold further variables, which the prior defines.
    """
    required_groups = list(REQUIRED_GROUPS)
    optional_groups = list(OPTIONAL_GROUPS)
    if design.splitter.clusters:
        required_groups.append("loo_group")
        optional_groups.append("refits_group")
    check_names(path, "group", list(tree.children), required_groups, optional_groups)

    refit_variables = (*REFIT_VARIABLES, *design.auxiliary_parameter_names)
    required_by_group = {
        "posterior": _list_posterior_variables(design),
        "sample_stats": ("diverging",),
        "observed_data": ("y",),
        "prior": ("bayes_r2",),
        "loo": LOO_VARIABLES,
        "loo_group": LOO_VARIABLES,
        "refits": refit_variables,
        "refits_group": refit_variables,
    }
    for group, node in tree.children.items():
        actual = [str(name) for name in node.data_vars]
        optional_by_group = {"posterior": actual, "prior": actual, "sample_stats": NUTS_VARIABLES}
        optional = optional_by_group.get(group, ())
        check_names(path, f"{group} variable", actual, required_by_group[group], optional)


def _list_posterior_variables(design: Design) -> tuple[str, ...]:
    """Return the names of the posterior variables that `design` has under any prior."""
    predictor = design.predictor
    placeholder = np.ones(1)
    parameters = dict.fromkeys(design.family.parameter_names, placeholder)
    names = list(design.family.to_user_scale(placeholder, parameters))
    if predictor.slope_count:
        names.append("beta")
    names += map(get_coefficients_name, design.auxiliary_predictors)
    if predictor.groups:
        names += ["group_sd", "group_effects"]
        if predictor.groups.correlated_pairs:
            names.append("group_cor")
    return tuple(names)
