"""The base of the families in which an outcome, or its transform, is η plus noise of scale σ."""

import numpy as np

from r2flow.families.base import NOISE_SCALE, Family, InitialValues, OutcomeScales
from r2flow.families.links import IDENTITY
from r2flow.families.response import Response, Support
from r2flow.families.scale_prior import ScalePrior
from r2flow.utils.arrays import Array


class LocationScaleFamily(Family):
    """A family in which `transform_response(y)` is η plus σ times standardized noise."""

    support = Support.REAL
    supported_links = (IDENTITY,)
    parameter_names: tuple[str, ...] = (NOISE_SCALE,)

    def compute_outcome_scales(self, response: Response, offset: Array) -> OutcomeScales:
        sd = float((self.transform_response(response.values) - offset).std(ddof=1))
        return OutcomeScales(outcome_sd=sd, pseudo_sigma=sd, prior_scale=sd)

    def compute_null_intercept(self, response: Response, offset: Array) -> float:
        return float(np.mean(self.transform_response(response.values) - offset))

    def compute_initial_values(self, response: Response, offset: Array) -> InitialValues:
        sigma = self.compute_outcome_scales(response, offset).outcome_sd
        return InitialValues(self.compute_null_intercept(response, offset), {NOISE_SCALE: sigma})

    def get_parameter_priors(
        self, scales: OutcomeScales, sigma_prior: ScalePrior
    ) -> dict[str, ScalePrior]:
        scale = sigma_prior.scale or scales.prior_scale
        return {NOISE_SCALE: sigma_prior.model_copy(update={"scale": scale})}
