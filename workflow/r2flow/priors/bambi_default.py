"""Bambi's default priors, read from a Bambi model of the design's raw columns."""

import warnings
from itertools import batched
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import ConfigDict, Field

from r2flow.families.scale_prior import ScalePrior
from r2flow.priors.base import CommonSpec, InterceptSpec, PriorSpec, SlopePrior
from r2flow.priors.groups import GroupPrior

if TYPE_CHECKING:
    from r2flow.model.design import Design

# Bambi's parser recurses once per summand, so a long sum is parenthesized in batches of this size.
TERMS_PER_BATCH = 70
INTERCEPT_TERM = "1"
GROUP_COLUMN = "g"


class BambiDefault(PriorSpec):
    """The priors that Bambi chooses for the same columns and family."""

    color = "#000000"

    kind: Literal["default"]

    def resolve_defaults(self, design: Design) -> CommonSpec:
        """Query Bambi for its priors on `design`, without the smooths' penalized columns."""
        return _query_bambi_priors(design.drop_penalized_columns())


class ResolvedBambiDefault(CommonSpec):
    """The values that `BambiDefault` has on one design. Fits store the fields by their aliases.

    Attributes
    ----------
    sd
        The prior sd of each slope, in the data's units.
    unscaled_columns
        The indices of the design's columns whose sd Bambi does not scale to the data.
    parameter_priors
        The priors of the family's parameters, by name.
    group_sd
        The scale of the half-normal prior on each group term's sd, in the data's units.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)
    is_internal = True

    kind: Literal["bambi"]
    sd: list[float]
    unscaled_columns: Annotated[list[int], Field(alias="unscaled")]
    parameter_priors: Annotated[dict[str, ScalePrior], Field(alias="own")] = {}
    group_sd: list[float] = []

    def build_group_prior(self, design: Design) -> GroupPrior:
        """Build Bambi's prior of independent group effects for `design`."""
        assert design.predictor.groups
        return GroupPrior(
            design.predictor.groups, sd_scale=np.array(self.group_sd), in_data_units=True
        )

    def build_parameter_priors(self, design: Design) -> dict[str, ScalePrior]:
        """Build the priors of the family of `design`, with Bambi's where it has one."""
        return super().build_parameter_priors(design) | self.parameter_priors

    def build_slope_prior(self, design: Design) -> SlopePrior:
        """Convert Bambi's sds to a prior on the slopes of `design`.

        An sd that Bambi scales to the data applies to the design's scaled column. An unscaled one
        applies to the raw column.
        """
        predictor = design.predictor
        sds = np.array(self.sd)
        unscaled_slopes = np.array(self.unscaled_columns, dtype=int) - 1
        standardized_sds = sds * predictor.scaling.sds[1:]
        covariance_factor = np.diag(standardized_sds)
        unscaled_rows = np.diag(sds)[unscaled_slopes]
        covariance_factor[:, unscaled_slopes] = predictor.scaling.convert_unit_slopes(
            unscaled_rows
        ).T

        formulas = []
        scaled_sds = np.delete(standardized_sds, unscaled_slopes)
        if scaled_sds.size:  # they are equal on the standardized scale, so one line describes all
            formulas.append(f"βⱼ ~ Normal(0, {scaled_sds[0]:.4g})")
        for index in self.unscaled_columns:
            formulas.append(f"β[{predictor.column_names[index]}] ~ Normal(0, 1) per unit")
        return SlopePrior(formulas, covariance_factor)


class _PredictorData(NamedTuple):
    """A design's raw predictor columns for Bambi.

    Attributes
    ----------
    columns
        Each column by a placeholder name, in the design's order.
    dummy_indices
        The indices in the design of the treatment-coded columns, which are categorical here.
    """

    columns: dict[str, Any]
    dummy_indices: list[int]


class _GroupData(NamedTuple):
    """A design's group terms for Bambi.

    Attributes
    ----------
    columns
        A placeholder grouping factor, and each group term's raw column by a placeholder name.
    term_names
        The placeholder name of each group term, or "1" for an intercept.
    """

    columns: dict[str, Any]
    term_names: list[str]


def _query_bambi_priors(design: Design) -> ResolvedBambiDefault:
    """Build a Bambi model of `design`, and return its default priors."""
    predictors = _build_predictor_data(design)
    groups = _build_group_data(design)
    model = _build_bambi_model(design, predictors, groups)
    linear_predictor = model.parameters[model.family.likelihood.parent]

    slope_priors = [linear_predictor.common_terms[name].prior for name in predictors.columns]
    sds = [_get_prior_sd(prior) for prior in slope_priors]
    group_sd_priors = [
        linear_predictor.group_specific_terms[f"{name}|{GROUP_COLUMN}"].prior.args["sigma"]
        for name in groups.term_names
    ]
    intercept = InterceptSpec()
    if linear_predictor.intercept_term:
        arguments = linear_predictor.intercept_term.prior.args
        intercept = InterceptSpec(mean=float(arguments["mu"]), sd=float(arguments["sigma"]))
    return ResolvedBambiDefault(
        kind="bambi",
        intercept=intercept,
        sd=sds,
        unscaled_columns=[index for index in predictors.dummy_indices if sds[index - 1] == 1],
        parameter_priors={
            name: _convert_scale_prior(model.parameters[name].prior)
            for name in design.family.parameter_names
            if name in model.parameters
        },
        group_sd=[_get_prior_sd(prior) for prior in group_sd_priors],
    )


def _build_predictor_data(design: Design) -> _PredictorData:
    """Recover the raw predictor columns of `design`."""
    predictor = design.predictor
    import pandas as pd

    raw = (
        predictor.scaling.invert_column_transform(predictor.matrix) * predictor.scaling.sds
        + predictor.scaling.means
    )
    columns = {f"x{index}": raw[:, index] for index in range(1, predictor.slope_count + 1)}
    # Under some families Bambi does not scale the prior of a categorical predictor, so it must be
    # told which are. The thresholds lie between the codes −1, 0 and 1, which have rounding errors.
    dummy_indices = [
        index
        for term in predictor.terms
        for index in term.column_indices
        if term.is_categorical and raw[:, index].min() > -0.5
    ]
    dummies = {f"x{index}": pd.Categorical(raw[:, index] > 0.5) for index in dummy_indices}
    return _PredictorData(columns | dummies, dummy_indices)


def _build_group_data(design: Design) -> _GroupData:
    """Recover the raw columns of the group terms of `design`; the result is empty without any."""
    predictor = design.predictor
    import pandas as pd

    if not predictor.groups:
        return _GroupData(columns={}, term_names=[])
    # The prior of a group term depends on its column but not on the levels, so two levels suffice.
    columns: dict[str, Any] = {GROUP_COLUMN: pd.Categorical(np.arange(design.row_count) % 2)}
    term_names = []
    raw = predictor.groups.values @ np.linalg.inv(predictor.groups.data_unit_transform)
    for index, values in enumerate(raw.T):
        name = f"z{index}"
        columns[name] = values
        term_names.append(INTERCEPT_TERM if np.ptp(values) == 0 else name)
    return _GroupData(columns, term_names)


def _build_bambi_model(design: Design, predictors: _PredictorData, groups: _GroupData) -> Any:
    """Return a Bambi model of the outcome and family of `design` on `predictors` and `groups`."""
    import bambi as bmb
    import pandas as pd

    batches = batched(predictors.columns, TERMS_PER_BATCH, strict=False)
    summands = [f"({' + '.join(batch)})" for batch in batches]
    for name in dict.fromkeys(groups.term_names):
        effects = name if name == INTERCEPT_TERM else f"0 + {name}"
        summands.append(f"({effects} | {GROUP_COLUMN})")

    family = design.family
    response = "p(y, trials)" if family.takes_trials else "y"
    outcome: Any = family.to_observed_values(design.response.values, design.add_trials({}))
    if family.levels:
        outcome = pd.Categorical(outcome, ordered=True)
    outcome_columns = design.add_trials({"y": outcome})
    # Bambi warns that an ordinal model has no intercept.
    with warnings.catch_warnings(action="ignore"):
        return bmb.Model(
            f"{response} ~ {' + '.join(summands) or INTERCEPT_TERM}",
            pd.DataFrame({**predictors.columns, **groups.columns, **outcome_columns}),
            family=family.name,
            link=family.link.name,
        )


def _get_prior_sd(prior: Any) -> float:
    """Return the argument `sigma` of Bambi's normal or half-normal `prior` of one parameter."""
    return float(np.squeeze(prior.args["sigma"]))


def _convert_scale_prior(prior: Any) -> ScalePrior:
    """Convert Bambi's `prior` of a positive parameter of the family.

    `df` is 1 for the kinds that ignore it, which is the value that stored fits have.
    """
    arguments = {name: float(value) for name, value in prior.args.items()}
    match prior.name:
        case "HalfNormal":
            return ScalePrior(kind="half_normal", scale=arguments["sigma"], df=1)
        case "HalfStudentT":
            return ScalePrior(kind="half_student_t", scale=arguments["sigma"], df=arguments["nu"])
        case "HalfCauchy":
            return ScalePrior(kind="half_student_t", scale=arguments["beta"], df=1)
        case "Gamma":
            return ScalePrior(kind="gamma", shape=arguments["alpha"], rate=arguments["beta"], df=1)
    raise NotImplementedError(f"Bambi's default prior {prior.name} has no `ScalePrior` kind.")
