"""A normal prior on the slopes in the data's units."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveFloat

from r2flow.model.term_lookup import find_name
from r2flow.priors.base import CoefficientPrior, CommonSpec, SlopePrior
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError, suggest_name

if TYPE_CHECKING:
    from r2flow.model.design import Design


class Normal(CommonSpec):
    """Independent normal priors on the coefficients of the raw columns.

    Attributes
    ----------
    mean
        One mean for all slopes, or means by column name, with 0 for an omitted column.
    sd
        One sd for all slopes, or an sd for every column by name.
    centre
        Whether the intercept's prior applies at the predictors' means instead of at zero.
    """

    color = "#CC79A7"

    kind: Literal["normal"]
    mean: float | dict[str, float] = 0.0
    sd: PositiveFloat | dict[str, PositiveFloat]
    centre: bool = True

    def build_slope_prior(self, design: Design) -> SlopePrior:
        """Convert `mean` and `sd` from the data's units to the scaled columns of `design`."""
        predictor = design.predictor
        column_names = predictor.column_names[1:]
        means = _expand_to_columns(self.mean, column_names, default=0.0)
        sds = _expand_to_columns(self.sd, column_names, default=np.nan)
        unspecified_indices = np.flatnonzero(np.isnan(sds))
        if unspecified_indices.size:
            raise InputError(f"The prior gives no sd for '{column_names[unspecified_indices[0]]}'.")

        if predictor.slope_count > 1 and np.ptp(means) == np.ptp(sds) == 0:
            formulas = [_format_slope_formula("βⱼ", means[0], sds[0])]
        else:
            formulas = [
                _format_slope_formula(f"β[{name}]", mean, sd)
                for name, mean, sd in zip(column_names, means, sds, strict=True)
            ]
        return SlopePrior(
            formulas=formulas,
            covariance_factor=predictor.scaling.convert_unit_slopes(np.diag(sds)).T,
            mean=predictor.scaling.convert_unit_slopes(means),
        )

    def set_intercept_prior(self, design: Design, coefficients: CoefficientPrior) -> str:
        """Fill in the intercept of `coefficients`; without `centre`, its prior is at x = 0."""
        predictor = design.predictor
        if self.centre:
            return super().set_intercept_prior(design, coefficients)
        distribution = self._set_normal_intercept(design, coefficients)
        # The intercept of the centered columns is that at zero plus the slopes times the means.
        standardized_means = predictor.scaling.means / predictor.scaling.sds
        mean = coefficients.mean
        factor = coefficients.covariance_factor
        mean[0] += standardized_means @ predictor.scaling.to_standardized_scale(mean)
        factor[0] += predictor.scaling.to_standardized_scale(factor.T) @ standardized_means
        return f"α ~ {distribution} at predictors of zero"


def _expand_to_columns(
    values: float | dict[str, float], column_names: list[str], default: float
) -> Array:
    """Return one of `values` for each of `column_names`, and `default` where a dict omits one."""
    if not isinstance(values, dict):
        return np.full(len(column_names), values, dtype=float)
    expanded = np.full(len(column_names), default)
    for name, value in values.items():
        index = find_name(name, column_names)
        if index is None:
            raise InputError(
                f"The prior names '{name}', not a coefficient.{suggest_name(name, column_names)}"
            )
        expanded[index] = value
    return expanded


def _format_slope_formula(symbol: str, mean: float, sd: float) -> str:
    """Describe the normal prior with `mean` and `sd` of the slope `symbol`."""
    return f"{symbol} ~ Normal({mean:.4g}, {sd:.4g}) per unit"
