"""Conversion of a fitted Bambi model to a `Design` and its `Draws`.

Bambi's objects are annotated as `Any`, so that this module does not import Bambi.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from formulae import model_description

from r2flow.cross_validation.folds import compute_log_likelihood
from r2flow.families import Family, get_family
from r2flow.families.response import Response
from r2flow.integrations.bambi_groups import build_group_terms, read_group_draws
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.model.scaling import ColumnScaling
from r2flow.model.terms import Term
from r2flow.numerics.linalg import standardize_columns
from r2flow.preprocessing.outcome import Outcome
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError
from r2flow.utils.limits import check_size

# A larger difference in mean log likelihood decides between two interpretations of the intercept.
DECISIVE_LOG_LIKELIHOOD_DIFFERENCE = 5
COMPARED_DRAW_COUNT = 50  # draws over which that mean is taken


class _EncodedResponse(NamedTuple):
    """The family of a model, with its response `y` and its `trials` as `Design` stores them."""

    family: Family
    y: Array
    trials: Array | None


def get_linear_parameter(model: Any) -> Any:
    """Return the parameter of the Bambi `model` that its main formula describes, such as `mu`."""
    return model.parameters[model.family.likelihood.parent]


def get_fitted_rows(model: Any) -> pd.DataFrame:
    """Return the data of the Bambi `model` without the rows that `dropna=True` removed."""
    variable_names = model_description(model.formula.main).var_names
    return model.data.dropna(subset=[name for name in model.data if name in variable_names])


def build_design(model: Any) -> Design:
    """Convert the Bambi `model` to a design with standardized columns.

    The design has an intercept column even if `model` has none; see `add_baseline_intercept`.
    Raises `InputError` if the model is too large, or has an unsupported family or feature.
    """
    linear_parameter = get_linear_parameter(model)
    link = model.family.link[model.family.likelihood.parent]
    family = get_family(model.family.name, link.name)
    _check_supported_features(model)
    response = _encode_response(model, family)
    row_count = len(response.y)

    bambi_terms = list(linear_parameter.common_terms.values())
    column_names = ["Intercept"]
    terms = []
    for bambi_term in bambi_terms:
        labels = bambi_term.term.labels
        column_indices = range(len(column_names), len(column_names) + len(labels))
        lower_order_terms = _find_lower_order_terms(bambi_term, bambi_terms)
        terms.append(Term(bambi_term.name, column_indices, lower_order_terms))
        column_names += labels
    check_size(row_count, len(column_names) - 1, "The model")

    matrix = np.ones((row_count, len(column_names)), order="F")
    for bambi_term, term in zip(bambi_terms, terms, strict=True):
        matrix[:, term.column_indices] = np.reshape(bambi_term.data, (row_count, -1))
    column_means, column_sds = standardize_columns(matrix)
    offset = np.zeros(row_count)
    for offset_term in linear_parameter.offset_terms.values():
        offset = offset + np.ravel(offset_term.data)
    predictor = LinearPredictor(
        matrix=matrix,
        offset=offset,
        column_names=column_names,
        terms=terms,
        scaling=ColumnScaling(column_means, column_sds),
        groups=build_group_terms(linear_parameter, row_count),
    )
    return Design.from_predictor(
        response.family, Response(model.response_term.name, response.y, response.trials), predictor
    )


def _check_supported_features(model: Any) -> None:
    """Raise `InputError` if the Bambi `model` has a feature that a design cannot represent."""
    response = model.response_term
    has_modified_response = (
        response.is_censored
        or response.is_truncated
        or response.is_constrained
        or response.is_weighted
    )
    modified_responses = [response.name] if has_modified_response else []
    names_by_feature = {
        "Gaussian process terms": list(get_linear_parameter(model).hsgp_terms),
        "Formulas for other parameters": list(model.formula.additionals_lhs),
        "Censored, truncated or weighted responses": modified_responses,
    }
    for feature, names in names_by_feature.items():
        if names:
            raise InputError(f"{feature} are not supported: {', '.join(names)}.")


def _encode_response(model: Any, family: Family) -> _EncodedResponse:
    """Encode the response of the Bambi `model`; an ordinal `family` is fitted to its levels."""
    response = model.response_term
    values = np.asarray(response.data, dtype=float).squeeze()
    if family.takes_trials:
        successes = values[:, 0]
        trials = values[:, 1]
        return _EncodedResponse(family, successes / trials, trials)
    if "threshold" in model.parameters:
        levels = pd.Categorical.from_codes(values.astype(int), list(response.levels), ordered=True)
        outcome = Outcome(pd.Series(levels, name=response.name), None, has_declared_order=True)
        ordinal_family = family.with_levels(*outcome.ordinal_coding)
        return _EncodedResponse(ordinal_family, outcome.encode_values(ordinal_family).values, None)
    return _EncodedResponse(family, values, None)


def _find_lower_order_terms(bambi_term: Any, bambi_terms: list[Any]) -> list[int]:
    """Return the indices of the `bambi_terms` that are lower-order terms of `bambi_term`.

    Their components are a proper subset of its components, so only an interaction has any.
    """
    components = _get_component_names(bambi_term)
    if len(components) <= 1:
        return []
    return [
        index for index, other in enumerate(bambi_terms) if _get_component_names(other) < components
    ]


def _get_component_names(bambi_term: Any) -> set[str]:
    """Return the names of the variables or calls whose product is `bambi_term`."""
    return {component.name for component in bambi_term.term.components}


def read_draws(model: Any, idata: Any, design: Design) -> Draws:
    """Read the posterior of the Bambi `model` from `idata`, on the scale of its `design`.

    The chains are concatenated. The intercept may be that at predictor values of zero, as
    `Model.fit` returns it, or that at the predictors' means, as Bambi samples it. Raises
    `InputError` if a variable is absent, or if the coefficients do not match `design`.
    """
    posterior = idata["posterior"]
    draw_count = posterior.sizes["chain"] * posterior.sizes["draw"]
    linear_parameter = get_linear_parameter(model)
    intercept = np.zeros((draw_count, 1))
    if linear_parameter.intercept_term:
        intercept = _read_term_draws(posterior, linear_parameter.intercept_term)
    slopes = [_read_term_draws(posterior, term) for term in linear_parameter.common_terms.values()]
    coefficients = np.hstack([intercept, *slopes])
    if (
        coefficients.shape[1] != design.predictor.slope_count + 1
        or not np.isfinite(coefficients).all()
    ):
        raise InputError("The posterior does not hold finite draws of this model's coefficients.")

    variables = {"Intercept": coefficients[:, 0]}
    for name, parameter in model.parameters.items():
        if parameter is linear_parameter:
            continue
        if isinstance(parameter.prior, int | float):
            values = np.full((draw_count, 1), float(parameter.prior))
        else:
            values = _read_term_draws(posterior, parameter)
        variables[name] = values[:, 0] if name in design.family.parameter_names else values
    # This also adds the family's internal parameters to `variables`, such as threshold increments.
    coefficients[:, 0] = design.family.from_user_scale(variables)
    parameters = {name: variables[name] for name in design.family.parameter_names}
    if design.predictor.groups:
        parameters |= read_group_draws(linear_parameter, partial(_get_variable, posterior))

    uncentered = Draws(design.predictor.scaling.from_data_units(coefficients), parameters)
    if not (linear_parameter.intercept_term and model.center_predictors):
        return uncentered
    centered = Draws(np.column_stack([intercept, uncentered.coefficients[:, 1:]]), parameters)
    if _is_intercept_centered(posterior.attrs, design, uncentered, centered):
        return centered
    return uncentered


def _get_variable(posterior: Any, name: str) -> xr.DataArray:
    """Return the variable `name` of `posterior`, with the dimensions chain and draw first."""
    if name not in posterior:
        raise InputError(f"The posterior has no draws of '{name}'.")
    return posterior[name].transpose("chain", "draw", ...)


def _read_term_draws(posterior: Any, term: Any) -> Array:
    """Return the draws of Bambi's `term` or parameter in `posterior`, `(draw_count, column_count)`.

    If the variable is labeled with the term's levels, the columns follow the order of those.
    """
    variable = _get_variable(posterior, term.alias or term.name)
    levels = getattr(term, "levels", None)  # Bambi's parameters lack this attribute
    if variable.ndim == 3 and levels:
        labels = [str(label) for label in variable[variable.dims[2]].to_numpy()]
        if sorted(labels) == sorted(levels):
            variable = variable[..., [labels.index(level) for level in levels]]
    draw_count = variable.sizes["chain"] * variable.sizes["draw"]
    return variable.to_numpy().reshape(draw_count, -1).astype(float)


def _is_intercept_centered(
    attributes: Mapping[str, Any], design: Design, uncentered: Draws, centered: Draws
) -> bool:
    """Return whether a posterior's intercept is that at the means of the predictors.

    Bambi samples the intercept there, and only `Model.fit` moves it to predictor values of zero.
    `uncentered` and `centered` are the draws on `design` under the two interpretations. Samplers
    and Bambi both identify themselves in the posterior's `attributes`. But attributes get lost and
    copied, so they decide only if both interpretations fit the response about equally well.
    """

    def compute_mean_log_likelihood(draws: Draws) -> float:
        """Return the log likelihood of all rows, averaged over a subset of `draws`."""
        thinned = draws.thin_to(COMPARED_DRAW_COUNT)
        return compute_log_likelihood(design, thinned, slice(None)).sum() / len(thinned)

    with np.errstate(all="ignore"):
        difference = compute_mean_log_likelihood(centered) - compute_mean_log_likelihood(uncentered)
    if abs(difference) > DECISIVE_LOG_LIKELIHOOD_DIFFERENCE:
        return bool(difference > 0)
    return "inference_library" in attributes and "modeling_interface" not in attributes


def add_baseline_intercept(design: Design, draws: Draws) -> tuple[Design, Draws]:
    """Reparameterize a cell-means model such as `0 + g` with an intercept, as submodels need one.

    The first level of that term becomes the baseline: its column leaves `design`, and its
    coefficient in `draws` becomes the intercept. Raises `InputError` if there is no such term.
    """
    predictor = design.predictor
    cell_columns = _find_cell_means_term(design).column_indices
    baseline_column = cell_columns[0]
    coefficients = predictor.scaling.to_data_units(draws.coefficients)
    coefficients[:, 0] += coefficients[:, baseline_column]
    coefficients[:, cell_columns] -= coefficients[:, [baseline_column]]

    kept_columns = [
        column for column in range(predictor.slope_count + 1) if column != baseline_column
    ]
    new_indices = {column: index for index, column in enumerate(kept_columns)}
    terms = []
    for term in predictor.terms:
        columns = [new_indices[column] for column in term.column_indices if column in new_indices]
        terms.append(term._replace(column_indices=columns))
    kept_scaling = predictor.scaling.select_columns(kept_columns)
    design = design.replace_predictor(
        matrix=predictor.matrix[:, kept_columns],
        scaling=kept_scaling,
        column_names=[predictor.column_names[column] for column in kept_columns],
        terms=terms,
    )
    kept_coefficients = kept_scaling.from_data_units(coefficients[:, kept_columns])
    return design, Draws(kept_coefficients, draws.parameters)


def _find_cell_means_term(design: Design) -> Term:
    """Return the first term of `design` with several raw columns that sum to 1 in every row."""
    scaling = design.predictor.scaling
    for term in design.predictor.terms:
        columns = term.column_indices
        raw_values = (
            design.predictor.matrix[:, columns] * scaling.sds[columns] + scaling.means[columns]
        )
        if len(columns) > 1 and np.allclose(raw_values.sum(axis=1), 1):
            return term
    raise InputError(
        "Models without an intercept are not supported, unless the levels of one term replace it, "
        "as in 0 + g."
    )
