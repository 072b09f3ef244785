"""A prior that has been built for one design, and its scale parameters in PyMC."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from r2flow.families.scale_prior import ScalePrior, add_scalar_data
from r2flow.model.draws import GROUP_COVARIANCE, GROUP_EFFECTS
from r2flow.priors.groups import GroupPrior, GroupScales
from r2flow.utils.arrays import Array

if TYPE_CHECKING:
    from r2flow.model.design import Design

SMOOTH_SD_DF = 3  # the degrees of freedom of the half-Student-t prior on a smooth's sd, as in brms
# Of a slope of log σ: one sd of a predictor seldom changes σ more than sevenfold.
AUXILIARY_SLOPE_SD = 1.0


class PriorVariances(NamedTuple):
    """The scale parameters of a `Prior`, as PyTensor variables.

    Attributes
    ----------
    sigma
        The residual sd, or the constant pseudo-σ of a family that has none.
    epsilon
        The variance of each entry of ε; shape `(column_count,)`.
    slopes
        Under shrinkage, the same without the intercept's entry; None otherwise.
    groups
        The covariance of the group effects, if the design has group terms.
    """

    sigma: Any
    epsilon: Any
    slopes: Any
    groups: GroupScales | None = None


@dataclass(frozen=True)
class Shrinkage:
    """The random variances of a shrinkage prior, one per local scale.

    The last two attributes change no distribution. They only reparameterize the specialized
    samplers' coordinates.

    Attributes
    ----------
    build_variances
        Given σ, adds the hyperparameters to the current PyMC model and returns the variances, of
        shape `(local_scale_count,)`.
    hyperparameters
        The names of the PyMC variables that a fit stores.
    nonlinear_transforms
        By variable, the coefficients (a, b) of log(value) = x + a·x·√(1 + x²) + b·x², which make
        the prior of the coordinate x nearly normal.
    log_sigma_couplings
        By variable, the multiple of log σ by which its coordinate is sheared. The data determine
        the product of σ and a global scale far better than either, so the sampler moves that.
    """

    build_variances: Callable[[Any], Any]
    hyperparameters: tuple[str, ...]
    nonlinear_transforms: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    log_sigma_couplings: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Prior:
    """The prior of all parameters of one design.

    The coefficients are `mean + covariance_factor @ ε`, where the entries of ε are independent and
    normal with mean 0. Under `shrinkage`, the slopes' entries have its variances. Otherwise an
    entry has sd σ where `scales_with_sigma` is true and sd 1 elsewhere, times the unknown sd of its
    smooth if it has one.

    The prior's `column_count` columns are the design's, followed by one per confounding direction.

    Attributes
    ----------
    mean
        Shape `(column_count,)`.
    covariance_factor
        Shape `(column_count, column_count)`; not necessarily triangular.
    scales_with_sigma
        A mask of shape `(column_count,)`.
    parameter_priors
        The priors of the family's parameters, by name.
    pseudo_sigma
        The constant that replaces σ if the family has no such parameter.
    outcome_sd
        The outcome's sd on the link scale, over all rows, since a refit's outcome may be constant.
    shrinkage
        The random variances of a shrinkage prior, or None.
    local_scale_indices
        The local scale of each slope, or −1 if it is unshrunk; shape `(column_count - 1,)`.
    formulas
        The lines that describe the prior in reports.
    unshrunk_sd
        The prior sd of an unshrunk slope.
    confounding_directions
        The additional columns, as linear combinations of the design's columns; shape
        `(design_column_count, direction_count)`.
    smooth_indices
        The smooth whose sd each column takes, or −1; shape `(column_count,)`. Under a shrinkage
        prior all are −1, because the smooths have local scales.
    group_prior
        The prior of the group effects, or None.
    auxiliary_slope_counts
        The number of slopes of each auxiliary predictor, by their name in the draws. Each slope is
        normal with the sd `AUXILIARY_SLOPE_SD`.
    """

    mean: Array
    covariance_factor: Array
    scales_with_sigma: Array
    parameter_priors: dict[str, ScalePrior]
    pseudo_sigma: float
    outcome_sd: float
    shrinkage: Shrinkage | None
    local_scale_indices: Array
    formulas: list[str]
    unshrunk_sd: float
    confounding_directions: Array
    smooth_indices: Array
    group_prior: GroupPrior | None
    auxiliary_slope_counts: Mapping[str, int]

    @property
    def coefficient_map(self) -> Array:
        """The map from the prior's coefficients to the design's.

        Its shape is `(design_column_count, column_count)`.
        """
        return np.hstack([np.eye(len(self.confounding_directions)), self.confounding_directions])

    @property
    def is_proper(self) -> bool:
        """Whether the prior has a finite integral, so that it can be sampled."""
        return all(prior.is_proper for prior in self.parameter_priors.values())

    @property
    def parameter_names(self) -> list[str]:
        """The names of the parameters that posterior draws hold beside the coefficients."""
        names = [*self.parameter_priors, *self.auxiliary_slope_counts]
        if self.shrinkage:
            names += self.shrinkage.hyperparameters
        if self.group_prior:
            names += [GROUP_COVARIANCE, GROUP_EFFECTS]
        return names

    @property
    def is_multilevel(self) -> bool:
        """Whether there are group effects, or smooths whose scales are not local scales."""
        return bool(self.group_prior or self.smooth_indices.max() >= 0)

    @property
    def local_scale_count(self) -> int:
        """The number of local scales, including those of group terms under R2D2."""
        slope_scale_count = len(set(self.local_scale_indices) - {-1})
        return slope_scale_count + self._group_scale_count

    @property
    def _group_scale_count(self) -> int:
        """The number of local scales that belong to group terms; they are the last ones."""
        if self.group_prior and self.group_prior.sd_scale is None:
            return len(self.group_prior.groups.term_names)
        return 0

    def to_design_coefficients(self, coefficients: Array) -> Array:
        """Convert `coefficients`, of shape `(..., column_count)`, to those of the design."""
        if not self.confounding_directions.size:
            return coefficients
        return coefficients @ self.coefficient_map.T

    def extend_design(self, design: Design) -> Design:
        """Return `design` with an unnamed column appended for each confounding direction."""
        if not self.confounding_directions.size:
            return design
        matrix = design.predictor.matrix
        extended_matrix = np.hstack([matrix, matrix @ self.confounding_directions])
        return replace(design, predictor=design.predictor.with_columns(extended_matrix))

    def add_scales(self) -> PriorVariances:
        """Add the family's parameters and all unknown scales to the current PyMC model."""
        import pymc as pm

        sigma = self._add_family_parameters()
        local_variances = None
        slope_variances = None
        if self.shrinkage:
            model = pm.modelcontext(None)
            if "scale" not in model.coords:
                model.add_coord("scale", range(self.local_scale_count))
            local_variances = self.shrinkage.build_variances(sigma)
            slope_variances = self._build_slope_variances(local_variances)
            epsilon_variances = pm.math.concatenate([[1.0], slope_variances])
        else:
            epsilon_variances = self._build_normal_variances(sigma)

        group_scales = None
        if self.group_prior:
            group_variances = None
            if local_variances is not None and self._group_scale_count:
                group_indices = pm.Data("shares", np.arange(-self._group_scale_count, 0))
                group_variances = local_variances[group_indices]
            group_scales = self.group_prior.add_to_model(group_variances)
        return PriorVariances(sigma, epsilon_variances, slope_variances, group_scales)

    def _add_family_parameters(self) -> Any:
        """Add the family's parameters to the current PyMC model, and return σ or the pseudo-σ."""
        parameters = {
            name: prior.add_to_model(name) for name, prior in self.parameter_priors.items()
        }
        if "sigma" in parameters:
            return parameters["sigma"]
        return add_scalar_data("pseudo_sigma", self.pseudo_sigma)

    def _build_slope_variances(self, local_variances: Any) -> Any:
        """Return each slope's variance: an entry of `local_variances`, or the unshrunk variance."""
        import pymc as pm

        variances = local_variances
        if -1 in self.local_scale_indices:
            # The index −1 selects this appended entry.
            unshrunk_variance = add_scalar_data("spared", self.unshrunk_sd**2)
            variances = pm.math.concatenate([local_variances, unshrunk_variance[None]])
        return variances[pm.Data("scale_of", self.local_scale_indices)]

    def _build_normal_variances(self, sigma: Any) -> Any:
        """Return the variances of ε without shrinkage, given `sigma`, and add the smooths' sds."""
        import pymc as pm

        scales_with_sigma = pm.Data("with_sigma", self.scales_with_sigma.astype(int))
        variances = pm.math.switch(scales_with_sigma, sigma**2, 1.0)
        smooth_count = self.smooth_indices.max() + 1
        if smooth_count == 0:
            return variances
        pm.modelcontext(None).add_coord("smooth", range(smooth_count))
        smooth_sds = pm.HalfStudentT("wiggle", nu=SMOOTH_SD_DF, sigma=1, dims="smooth")
        # The index −1 selects the appended 1.
        multipliers = pm.math.concatenate([smooth_sds**2, [1.0]])
        return variances * multipliers[pm.Data("smooth_of", self.smooth_indices)]
