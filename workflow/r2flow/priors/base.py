"""The base classes of prior specs, which hold a prior's config keys and build it for a design.

All priors are on the coefficients of the design matrix. The default of an omitted key comes from
the data.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import PositiveFloat

from r2flow.families.scale_prior import ScalePrior
from r2flow.model.row_parameters import get_slopes_name
from r2flow.priors.groups import GroupPrior
from r2flow.priors.prior import AUXILIARY_SLOPE_SD, SMOOTH_SD_DF, Prior, Shrinkage
from r2flow.priors.unshrunk import compute_confounding_directions
from r2flow.records.notes.family import FamilyRule
from r2flow.utils.arrays import Array
from r2flow.utils.options import KindShorthand, Options

if TYPE_CHECKING:
    from r2flow.model.design import Design

# The sd of a weakly informative prior, in units of the outcome's prior scale: rstanarm's default.
WIDE_SD_MULTIPLIER = 2.5


@dataclass(frozen=True)
class SlopePrior:
    """The part of a `Prior` that depends on its kind: the prior of the slopes.

    Attributes
    ----------
    formulas
        The lines that describe it in reports.
    covariance_factor
        One sd for all slopes, or a matrix of shape `(slope_count, slope_count)`.
    mean
        One mean for all slopes, or an array of shape `(slope_count,)`.
    scales_with_sigma
        Whether `covariance_factor` is in units of σ.
    shrinkage
        The random variances of a shrinkage prior, or None for a normal prior.
    """

    formulas: list[str]
    covariance_factor: Array | float = 1.0
    mean: Array | float = 0.0
    scales_with_sigma: bool = False
    shrinkage: Shrinkage | None = None


@dataclass(frozen=True)
class CoefficientPrior:
    """The arrays of the same names in `Prior`, while they are filled in place.

    Index 0 is the intercept.
    """

    mean: Array
    covariance_factor: Array
    scales_with_sigma: Array


class PriorSpec(Options, ABC):
    """A prior as the config specifies it. The fields are config keys."""

    color: ClassVar[str]  # in figures; from Okabe and Ito's color-blind-safe palette
    citation: ClassVar[str] = ""  # for the report's references
    reference_priority: ClassVar[int] = 0  # the highest in a study is its default reference model
    has_random_scales: ClassVar[bool] = False  # whether it is a shrinkage prior
    exempts_unshrunk_terms: ClassVar[bool] = False  # whether `unshrunk` terms get a wide prior
    is_internal: ClassVar[bool] = False  # whether it occurs only in stored fits, not in a config

    kind: str

    @property
    def gaussian_default_reason(self) -> FamilyRule | None:
        """The reason to default to the Gaussian family, if a key is in the outcome's units."""
        return None

    @abstractmethod
    def resolve_defaults(self, design: Design) -> CommonSpec:
        """Return a spec that includes every value that another library chooses for `design`."""

    def build_prior(self, design: Design) -> Prior:
        """Build the prior of all parameters of `design`."""
        return self.resolve_defaults(design).build_prior(design)


class InterceptSpec(Options):
    """The normal prior of the intercept. An omitted `mean` or `sd` comes from the data."""

    mean: float | None = None
    sd: PositiveFloat | None = None


class CommonSpec(PriorSpec):
    """A spec with the keys `intercept` and `sigma`. A subclass defines `build_slope_prior`."""

    intercept: InterceptSpec = InterceptSpec()
    sigma: Annotated[ScalePrior, KindShorthand] = ScalePrior()

    @property
    def gaussian_default_reason(self) -> FamilyRule | None:
        """The reason to default to the Gaussian family, if `sigma`, `intercept` or `sd` is set."""
        if "sigma" in self.model_fields_set:
            return FamilyRule.SIGMA_PRIOR
        if self.model_fields_set & {"intercept", "sd"}:
            return FamilyRule.PRIOR_IN_DATA_UNITS
        return None

    def resolve_defaults(self, design: Design) -> CommonSpec:
        """Return this spec, which needs no other library for `design`."""
        return self

    @abstractmethod
    def build_slope_prior(self, design: Design) -> SlopePrior:
        """Build the prior of the coefficients of all columns of `design` except the intercept."""

    def get_pseudo_sigma(self, design: Design) -> float:
        """Return the constant that replaces σ if the family of `design` has no such parameter."""
        return design.outcome_scales.pseudo_sigma

    def build_parameter_priors(self, design: Design) -> dict[str, ScalePrior]:
        """Build the priors of the parameters of the family of `design`, by name."""
        return design.family.get_parameter_priors(design.outcome_scales, self.sigma)

    def build_group_prior(self, design: Design) -> GroupPrior:
        """Build the prior of the group effects of `design`, which must have group terms."""
        predictor = design.predictor
        assert predictor.groups
        if design.family.has_noise_scale:
            scale = design.outcome_scales.prior_scale
        else:
            scale = compute_wide_sd(design)
        return GroupPrior(
            predictor.groups, sd_scale=np.full(len(predictor.groups.term_names), scale)
        )

    def set_intercept_prior(self, design: Design, coefficients: CoefficientPrior) -> str:
        """Fill in the intercept's entries of `coefficients` for `design`, and return its formula.

        The slopes' entries are already filled in.
        """
        distribution = self._set_normal_intercept(design, coefficients)
        return f"α ~ {distribution} at the predictor means"

    def _set_normal_intercept(self, design: Design, coefficients: CoefficientPrior) -> str:
        """Write the intercept's mean and sd for `design` to `coefficients`; return `Normal(…)`."""
        mean = self.intercept.mean
        if mean is None:
            mean = design.compute_null_intercept()
        sd = self.intercept.sd or compute_wide_sd(design)
        coefficients.mean[0] = mean
        coefficients.covariance_factor[0, 0] = sd
        return f"Normal({mean:.4g}, {sd:.4g})"

    def build_prior(self, design: Design) -> Prior:
        """Build the prior of all parameters of `design` from the parts that subclasses define."""
        unshrunk_columns = design.predictor.unshrunk_columns if self.exempts_unshrunk_terms else []
        group_prior = self.build_group_prior(design) if design.predictor.groups else None
        # A shrinkage prior has a local scale for each smooth. Under any other prior, the penalized
        # columns are no slopes: each smooth gets an sd with a half-Student-t prior.
        smooth_columns = {} if self.has_random_scales else design.predictor.smooth_columns
        slope_design = design if self.has_random_scales else design.drop_penalized_columns()

        has_shrunk_slopes = slope_design.predictor.slope_count > len(unshrunk_columns)
        has_shrunk_groups = group_prior is not None and group_prior.sd_scale is None
        if has_shrunk_slopes or has_shrunk_groups:
            slope_prior = self.build_slope_prior(slope_design)
        else:
            slope_prior = SlopePrior(formulas=[])

        if 0 < len(unshrunk_columns) < design.predictor.slope_count:
            directions = compute_confounding_directions(design)
        else:
            directions = np.empty((design.predictor.slope_count + 1, 0))
        design_column_count, direction_count = directions.shape
        column_count = design_column_count + direction_count
        smooth_indices = np.full(column_count, -1)
        for smooth_index, columns in enumerate(smooth_columns.values()):
            smooth_indices[columns] = smooth_index
        wide_columns = [*unshrunk_columns, *range(design_column_count, column_count)]
        coefficients = _build_coefficient_prior(design, slope_prior, smooth_indices, wide_columns)
        intercept_formula = self.set_intercept_prior(design, coefficients)
        parameter_priors = self.build_parameter_priors(design)
        pseudo_sigma = self.get_pseudo_sigma(design)

        formulas = list(slope_prior.formulas)
        if unshrunk_columns:
            formulas.append(_format_unshrunk_formula(design, has_directions=direction_count > 0))
        formulas.append(intercept_formula)
        formulas += [_format_smooth_formula(design, name) for name in smooth_columns]
        if group_prior:
            formulas += group_prior.formulas
        formulas += [prior.format_formula(name) for name, prior in parameter_priors.items()]
        formulas += [
            _format_auxiliary_formula(design, name) for name in design.auxiliary_predictors
        ]
        uses_sigma = slope_prior.scales_with_sigma or slope_prior.shrinkage
        if uses_sigma and "sigma" not in parameter_priors:
            formulas.append(f"σ = {pseudo_sigma:.4g}, as the family has no σ of its own")

        scale_indices, _ = design.predictor.local_scales
        return Prior(
            mean=coefficients.mean,
            covariance_factor=coefficients.covariance_factor,
            scales_with_sigma=coefficients.scales_with_sigma,
            parameter_priors=parameter_priors,
            pseudo_sigma=pseudo_sigma,
            outcome_sd=design.outcome_scales.outcome_sd,
            shrinkage=slope_prior.shrinkage,
            local_scale_indices=np.pad(scale_indices, (0, direction_count), constant_values=-1),
            formulas=formulas,
            unshrunk_sd=compute_wide_sd(design),
            confounding_directions=directions,
            smooth_indices=smooth_indices,
            group_prior=group_prior,
            auxiliary_slope_counts={
                get_slopes_name(name): predictor.slope_count
                for name, predictor in design.auxiliary_predictors.items()
            },
        )


def compute_wide_sd(design: Design) -> float:
    """Return the sd of a weakly informative normal prior on a coefficient of `design`."""
    return WIDE_SD_MULTIPLIER * design.outcome_scales.prior_scale


def _build_coefficient_prior(
    design: Design, slope_prior: SlopePrior, smooth_indices: Array, wide_columns: list[int]
) -> CoefficientPrior:
    """Build the prior of the coefficients, with zeros in the intercept's entries.

    Parameters
    ----------
    design
        The source of the outcome's scale.
    slope_prior
        The prior of the columns that are neither the intercept nor penalized by a smooth.
    smooth_indices
        As in `Prior`; shape `(column_count,)`.
    wide_columns
        The unshrunk columns and those of the confounding directions. They get the wide sd here
        unless `slope_prior` has random variances, which then include it.
    """
    column_count = len(smooth_indices)
    mean = np.zeros(column_count)
    covariance_factor = np.zeros((column_count, column_count))
    scales_with_sigma = np.zeros(column_count, bool)

    penalized_columns = np.flatnonzero(smooth_indices >= 0)
    covariance_factor[penalized_columns, penalized_columns] = design.outcome_scales.prior_scale

    slope_columns = np.flatnonzero(smooth_indices < 0)[1:]
    mean[slope_columns] = slope_prior.mean
    scales_with_sigma[slope_columns] = slope_prior.scales_with_sigma
    if np.ndim(slope_prior.covariance_factor) == 2:
        covariance_factor[np.ix_(slope_columns, slope_columns)] = slope_prior.covariance_factor
    else:
        covariance_factor[slope_columns, slope_columns] = slope_prior.covariance_factor

    if not slope_prior.shrinkage:
        covariance_factor[wide_columns, wide_columns] = compute_wide_sd(design)
    return CoefficientPrior(mean, covariance_factor, scales_with_sigma)


def _format_unshrunk_formula(design: Design, has_directions: bool) -> str:
    """Describe the prior of the unshrunk terms of `design`.

    `has_directions` is whether there are confounding directions, which get the same prior.
    """
    names = ", ".join(term.name for term in design.predictor.terms if term.is_unshrunk)
    formula = f"βⱼ ~ Normal(0, {compute_wide_sd(design):.4g}), unshrunk, for {names}"
    if has_directions:
        formula += ", and for the other columns' best prediction of each"
    return formula


def _format_auxiliary_formula(design: Design, name: str) -> str:
    """Describe the linear predictor of the parameter `name` in `design`, and its slopes' prior."""
    symbol = name.replace("sigma", "σ")
    term_names = ", ".join(term.name for term in design.auxiliary_predictors[name].terms)
    return (
        f"log {symbol}ᵢ = log {symbol} + Σ γⱼzᵢⱼ, with γⱼ ~ Normal(0, {AUXILIARY_SLOPE_SD:g}), "
        f"for the standardised columns z of {term_names or 'no term'}"
    )


def _format_smooth_formula(design: Design, name: str) -> str:
    """Describe the prior of the sd of the smooth `name` in `design`."""
    distribution = f"HalfStudentT({SMOOTH_SD_DF}, {design.outcome_scales.prior_scale:.4g})"
    return f"The sd of {name} around its straight line ~ {distribution}"
