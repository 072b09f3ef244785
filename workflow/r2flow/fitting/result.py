"""The result of a fit, and its conversion to and from ArviZ's datasets."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from r2flow.cross_validation.folds import Refit
from r2flow.model.design import Design
from r2flow.model.draws import GROUP_EFFECTS, Draws
from r2flow.model.row_parameters import (
    compute_auxiliary_coefficients,
    get_coefficients_name,
    get_slopes_name,
)
from r2flow.priors import parse_prior_spec
from r2flow.priors.base import CommonSpec
from r2flow.records.fit_metadata import FitMetadata
from r2flow.records.methods import ValidationScheme
from r2flow.utils.arrays import Array

SAMPLE_DIMS = ("chain", "draw")
# The DataTree group that holds the refits of each scheme.
REFIT_GROUP_NAMES = {ValidationScheme.ROWS: "refits", ValidationScheme.CLUSTERS: "refits_group"}


class CrossValidation(NamedTuple):
    """The left-out scores under one validation scheme, and the refits that they needed.

    Attributes
    ----------
    loo
        The results of `compute_pointwise_loo` by name, each of shape `(row_count,)`.
    refits
        The refits for the rows or clusters where PSIS is unreliable.
    """

    loo: dict[str, Array]
    refits: list[Refit]


@dataclass(frozen=True)
class FitResult:
    """A fitted and cross-validated model.

    Attributes
    ----------
    design
        The data to which the model was fitted.
    draws
        The posterior draws, concatenated in chain order.
    sample_stats
        The sampler's statistics by name, each of shape `(chain_count, chain_length)`.
    prior_draws
        Prior draws of R² and of the family's parameters, by name; empty if the prior is improper.
    loo, refits
        The fields of the `CrossValidation` that leaves out rows.
    metadata
        The prior, the sampling method, the diagnostics and the failed checks.
    cluster_validation
        The cross-validation that leaves out clusters, or None if `design` has none.
    """

    design: Design
    draws: Draws
    sample_stats: dict[str, Array]
    prior_draws: dict[str, Array]
    loo: dict[str, Array]
    refits: list[Refit]
    metadata: FitMetadata
    cluster_validation: CrossValidation | None = None

    @cached_property
    def validation_views(self) -> dict[ValidationScheme, FitResult]:
        """The fit under each available scheme, with that scheme's `design`, `loo` and `refits`."""
        if self.cluster_validation is None:
            return {ValidationScheme.ROWS: self}
        loo, refits = self.cluster_validation
        cluster_view = replace(
            self,
            design=self.design.with_clusters_held_out(),
            loo=loo,
            refits=refits,
            cluster_validation=None,
        )
        return {ValidationScheme.ROWS: self, ValidationScheme.CLUSTERS: cluster_view}

    @property
    def validation_view(self) -> FitResult:
        """The fit under the scheme that model comparison and selection use."""
        return self.validation_views[self.design.splitter.validation_scheme]

    @property
    def chain_count(self) -> int:
        """The number of chains, which is one for each imputation if values are missing."""
        return len(self.sample_stats["diverging"])

    @property
    def prior_spec(self) -> CommonSpec:
        """The specification of the prior, with its defaults resolved for the design."""
        return parse_prior_spec(self.metadata.prior_options).resolve_defaults(self.design)

    def to_datatree_groups(self) -> dict[str, xr.Dataset]:
        """Return the dataset of each DataTree group that docs/outputs.md describes, by name."""
        design = self.design
        observed = design.family.to_observed_values(design.response.values, design.add_trials({}))
        datasets = {
            "posterior": to_posterior_dataset(design, self.draws, self.chain_count),
            "sample_stats": _build_dataset(SAMPLE_DIMS, self.sample_stats),
            "observed_data": _build_dataset(("row",), {"y": observed}),
        }
        if self.prior_draws:
            single_chain = {name: values[None] for name, values in self.prior_draws.items()}
            datasets["prior"] = _build_dataset(SAMPLE_DIMS, single_chain)
        for scheme, view in self.validation_views.items():
            datasets[scheme.value] = _build_dataset(("row",), view.loo)
            if view.refits:
                datasets[REFIT_GROUP_NAMES[scheme]] = _build_refits_dataset(design, view.refits)
        return datasets

    @classmethod
    def from_datatree(cls, design: Design, tree: xr.DataTree, metadata: FitMetadata) -> Self:
        """Restore the fit of `design` with `metadata`, from the groups in `tree`.

        This is the inverse of `to_datatree_groups`.
        """
        row_validation = _read_cross_validation(design, tree, ValidationScheme.ROWS)
        cluster_validation = None
        if design.splitter.clusters:
            cluster_validation = _read_cross_validation(design, tree, ValidationScheme.CLUSTERS)
        return cls(
            design=design,
            draws=from_posterior_dataset(design, tree["posterior"].to_dataset()),
            sample_stats=_read_group(tree, "sample_stats"),
            prior_draws={name: values[0] for name, values in _read_group(tree, "prior").items()},
            loo=row_validation.loo,
            refits=row_validation.refits,
            metadata=metadata,
            cluster_validation=cluster_validation,
        )


def _build_dataset(dims: tuple[str, ...], arrays: dict[str, Array]) -> xr.Dataset:
    """Return a dataset of `arrays`, which all have the dimensions `dims`."""
    return xr.Dataset({name: (dims, values) for name, values in arrays.items()})


def _read_group(tree: xr.DataTree, group_name: str) -> dict[str, Array]:
    """Return the arrays of the group `group_name` in `tree` by name, or none if it is absent."""
    if group_name not in tree:
        return {}
    return {str(name): variable.to_numpy() for name, variable in tree[group_name].items()}


def _build_refits_dataset(design: Design, refits: list[Refit]) -> xr.Dataset:
    """Stack the `refits` of `design`, which have equal draw counts, along the dimension "refit"."""
    rows = np.arange(design.row_count)
    variables = {
        "held_out": (("refit", "row"), [np.isin(rows, refit.held_out_rows) for refit in refits]),
        "power": (("refit",), [refit.inverse_temperature for refit in refits]),
        "standardised": (
            ("refit", "draw", "column"),
            [refit.draws.coefficients for refit in refits],
        ),
    }
    for name in design.auxiliary_parameter_names:
        values = [refit.draws.parameters[name] for refit in refits]
        is_vector = values[0].ndim > 1
        dims = ("refit", "draw", f"{name}_dim") if is_vector else ("refit", "draw")
        variables[name] = (dims, values)
    return xr.Dataset(variables)


def _read_cross_validation(
    design: Design, tree: xr.DataTree, scheme: ValidationScheme
) -> CrossValidation:
    """Read the scores and any refits of `design` under `scheme` from `tree`."""
    arrays = _read_group(tree, REFIT_GROUP_NAMES[scheme])
    refits = []
    for index, coefficients in enumerate(arrays.get("standardised", ())):
        parameters = {name: arrays[name][index] for name in design.auxiliary_parameter_names}
        refit = Refit(
            held_out_rows=np.flatnonzero(arrays["held_out"][index]),
            draws=Draws(coefficients, parameters),
            inverse_temperature=arrays["power"][index],
        )
        refits.append(refit)
    return CrossValidation(_read_group(tree, scheme), refits)


def to_posterior_dataset(design: Design, draws: Draws, chain_count: int) -> xr.Dataset:
    """Convert the `draws` of `design`, in `chain_count` chains, to a dataset in the data's units.

    Column names become coordinate labels and never variable names, so any name is valid.
    """
    sample_shape = (chain_count, len(draws) // chain_count)
    coefficients = design.predictor.scaling.to_data_units(draws.coefficients).reshape(
        *sample_shape, -1
    )
    parameters = {
        name: values.reshape(*sample_shape, *values.shape[1:])
        for name, values in draws.parameters.items()
    }
    user_parameters = design.family.to_user_scale(coefficients[..., 0], parameters)

    variables = {}
    if "Intercept" in user_parameters:
        variables["Intercept"] = (SAMPLE_DIMS, user_parameters.pop("Intercept"))
    coords = {"chain": np.arange(sample_shape[0]), "draw": np.arange(sample_shape[1])}
    dataset = xr.Dataset(variables, coords, attrs={"sample_dims": list(SAMPLE_DIMS)})
    if design.predictor.slope_count:
        _add_vector(
            dataset, "beta", coefficients[..., 1:], "term", design.predictor.column_names[1:]
        )

    for name, values in (user_parameters | parameters).items():
        if isinstance(values, dict):  # by label, such as the thresholds of an ordinal family
            stacked = np.stack(list(values.values()), axis=-1)
            _add_vector(dataset, name, stacked, f"{name}_dim", values.keys())
        elif name in design.auxiliary_parameter_names and name not in user_parameters:
            continue  # stored under another name, on the user's scale
        elif values.ndim > len(SAMPLE_DIMS):  # a hyperparameter for each local scale
            _add_vector(
                dataset, name, values, "scale", design.predictor.scale_names[: values.shape[2]]
            )
        else:
            dataset[name] = (SAMPLE_DIMS, values)

    for name, predictor in design.auxiliary_predictors.items():
        values = compute_auxiliary_coefficients(design.family, name, predictor, draws.parameters)
        variable = get_coefficients_name(name)
        values = values.reshape(*sample_shape, -1)
        _add_vector(dataset, variable, values, f"{variable}_dim", predictor.column_names)

    if groups := design.predictor.groups:
        group_variables = groups.compute_user_scales(draws)
        group_variables[GROUP_EFFECTS] = groups.compute_user_effects(draws)
        for name, (labels, values) in group_variables.items():
            _add_vector(dataset, name, values.reshape(*sample_shape, -1), f"{name}_dim", labels)
    return dataset


def _add_vector(
    dataset: xr.Dataset, name: str, values: Array, dim: str, labels: Iterable[str]
) -> None:
    """Add `values` to `dataset` as `name`, with `labels` on its last dimension `dim`.

    `values` has shape `(chain_count, chain_length, label_count)`.
    """
    dataset[name] = ((*SAMPLE_DIMS, dim), values)
    dataset.coords[dim] = np.array(list(labels), dtype=object)


def from_posterior_dataset(design: Design, dataset: xr.Dataset) -> Draws:
    """Convert `dataset` to draws of `design`, which is the inverse of `to_posterior_dataset`."""
    parameters = {
        str(name): variable.to_numpy().reshape(-1, *variable.shape[2:])
        for name, variable in dataset.items()
    }
    # Both `from_user_scale` methods remove the entries that they convert.
    if design.predictor.groups:
        parameters |= design.predictor.groups.from_user_scale(parameters)
    for name, predictor in design.auxiliary_predictors.items():
        values = predictor.scaling.from_data_units(parameters.pop(get_coefficients_name(name)))
        parameters[get_slopes_name(name)] = values[:, 1:]
    intercept = design.family.from_user_scale(parameters)
    slopes = parameters.pop("beta", np.empty((len(intercept), 0)))
    coefficients = np.column_stack([intercept, slopes])
    return Draws(design.predictor.scaling.from_data_units(coefficients), parameters)
