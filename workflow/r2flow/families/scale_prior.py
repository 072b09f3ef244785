"""The prior of a positive parameter of a family, such as σ."""

from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from r2flow.utils.options import Options

FORMULA_TEMPLATES = {
    "half_normal": "{name} ~ HalfNormal({scale:.4g})",
    "half_student_t": "{name} ~ HalfStudentT({df:g}, {scale:.4g})",
    "exponential": "{name} ~ Exponential(mean {scale:.4g})",
    "gamma_precision": "1/{name}² ~ Gamma({shape:g}, {rate:g})",
    "gamma": "{name} ~ Gamma({shape:g}, {rate:g})",
    "inverse_gamma": "{name} ~ InverseGamma({shape:g}, {scale:.4g})",
    "flat": "p({name}) ∝ 1",
}


def add_scalar_data(name: str, value: float) -> Any:
    """Add `value` to the current PyMC model as data, so that one compiled graph serves any."""
    import pymc as pm

    return pm.Data(name, np.float64(value))


class ScalePrior(Options):
    """A distribution on the positive numbers, as the config key `sigma` specifies one.

    Each `kind` uses only the parameters that its entry in `FORMULA_TEMPLATES` shows. A `scale` of
    None is replaced by the family's default.
    """

    kind: Literal[
        "half_normal",
        "half_student_t",
        "exponential",
        "gamma",
        "inverse_gamma",
        "gamma_precision",
        "flat",
    ] = "half_normal"
    scale: PositiveFloat | None = None
    df: PositiveFloat = 4
    shape: PositiveFloat = 0.001
    rate: PositiveFloat = 0.001

    @property
    def is_proper(self) -> bool:
        """Whether the density has a finite integral, so that it can be drawn from."""
        return self.kind != "flat"

    @property
    def is_on_precision(self) -> bool:
        """Whether the distribution is that of the parameter's inverse square."""
        return self.kind == "gamma_precision"

    def format_formula(self, name: str) -> str:
        """Return the prior of the parameter `name` in mathematical notation."""
        return FORMULA_TEMPLATES[self.kind].format(
            name=name.replace("sigma", "σ"),
            scale=self.scale,
            df=self.df,
            shape=self.shape,
            rate=self.rate,
        )

    def add_to_model(self, name: str) -> Any:
        """Add the variable `name` with this prior to the current PyMC model, and return it."""
        import pymc as pm

        if not self.is_proper:
            return pm.HalfFlat(name)
        if self.is_on_precision:
            shape = add_scalar_data("shape", self.shape)
            rate = add_scalar_data("rate", self.rate)
            return pm.Deterministic(name, pm.Gamma("precision", shape, rate) ** -0.5)
        if self.kind == "gamma":
            return pm.Gamma(name, self.shape, self.rate)
        scale = add_scalar_data(f"{name}_scale", self.scale or 1)
        if self.kind == "exponential":
            return pm.Exponential(name, scale=scale)
        if self.kind == "inverse_gamma":
            return pm.InverseGamma(name, self.shape, scale)
        if self.kind == "half_student_t":
            return pm.HalfStudentT(name, nu=self.df, sigma=scale)
        return pm.HalfNormal(name, scale)
