"""The base of the families of counts."""

import numpy as np
from scipy import special

from r2flow.families.base import Family, OutcomeScales, SignConstraints
from r2flow.families.links import LOG
from r2flow.families.response import Response, Support
from r2flow.utils.arrays import Array

MIN_TOTAL_COUNT = 0.5  # keeps the intercept finite in a refit whose counts are all zero


class CountFamily(Family):
    """A family of non-negative integers whose mean is exp(η)."""

    support = Support.COUNT
    supported_links = (LOG,)

    def compute_outcome_scales(self, response: Response, offset: Array) -> OutcomeScales:
        """Take the coefficient of variation, which is the sd of log y by the delta method."""
        sd = float(response.values.std(ddof=1) / response.values.mean())
        return OutcomeScales(outcome_sd=sd, pseudo_sigma=sd, prior_scale=1.0)

    def compute_null_intercept(self, response: Response, offset: Array) -> float:
        total_count = max(response.values.sum(), MIN_TOTAL_COUNT)
        return float(np.log(total_count) - special.logsumexp(offset))

    def get_sign_constraints(self, y: Array) -> SignConstraints:
        """Let η decrease where the count is zero, and fix it elsewhere."""
        return SignConstraints.from_signs(np.where(y == 0, -1, 0))
