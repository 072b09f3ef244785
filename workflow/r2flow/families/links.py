"""Link functions, which map a parameter of a family to the scale of its linear predictor η.

A `build_*` method returns a PyTensor graph. It imports PyTensor itself, because the config reads
this module at the start of every run.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy import special

from r2flow.numerics.float32 import match_precision
from r2flow.utils.arrays import Array

MAX_LOG_MEAN = 40.0  # a draw from a wide prior can overflow, and e^40 exceeds any observed mean
MAX_FLOAT32_EXPONENT = 80  # e^80 is finite in single precision
MAX_HALF_EXPONENT = 300  # the product of two factors of e^300 is finite in double precision
MAX_NORMAL_DEVIATE = 37.0  # the normal density there is just above `MIN_PROBABILITY`
MIN_PROBABILITY = 1e-300  # keeps logarithms and quotients finite


class Link(ABC):
    """A monotonic function g, with η = g(parameter). All methods work elementwise."""

    name: ClassVar[str]  # as in Bambi, in the config and in stored designs

    @abstractmethod
    def apply(self, parameter: Any) -> Array:
        """Compute η for the value `parameter`."""

    @abstractmethod
    def invert(self, eta: Array) -> Array:
        """Compute the parameter for `eta`. The result is finite for any `eta`."""

    @abstractmethod
    def compute_derivative(self, eta: Array) -> Array:
        """Compute the derivative of `invert` at `eta`."""

    @abstractmethod
    def build_inverse(self, eta: Any) -> Any:
        """Build the graph of `invert`."""


class IdentityLink(Link):
    """η is the parameter itself."""

    name = "identity"

    def apply(self, parameter: Any) -> Array:
        return parameter

    def invert(self, eta: Array) -> Array:
        return eta

    def compute_derivative(self, eta: Array) -> Array:
        return np.ones_like(eta)

    def build_inverse(self, eta: Any) -> Any:
        return eta


class LogLink(Link):
    """η is the logarithm of a positive parameter."""

    name = "log"

    def apply(self, parameter: Any) -> Array:
        return np.log(parameter)

    def invert(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, MAX_LOG_MEAN))

    def compute_derivative(self, eta: Array) -> Array:
        return self.invert(eta)

    def build_inverse(self, eta: Any) -> Any:
        return eta.exp()


class ProbabilityLink(Link):
    """A link whose inverse is the distribution function F of a symmetric latent noise.

    An event occurs if η + noise > 0. The likelihood of an event depends on F so closely that each
    link supplies a numerically stable form of it.
    """

    latent_sd: ClassVar[float]  # of the noise

    @abstractmethod
    def compute_cross_entropy(self, probability: Array, eta: Array) -> Array:
        """Compute minus the expected log likelihood of an event that has this `probability`."""

    @abstractmethod
    def compute_gradient(self, probability: Array, eta: Array) -> Array:
        """Compute minus the derivative of `compute_cross_entropy` with respect to `eta`."""

    @abstractmethod
    def compute_information(self, eta: Array) -> Array:
        """Compute the Fisher information of one trial about `eta`."""

    @abstractmethod
    def compute_interval_probability(self, upper: Array, lower: Array) -> Array:
        """Compute F(`upper`) − F(`lower`), accurately far in either tail."""

    @abstractmethod
    def get_pymc_arguments(self, eta: Any) -> dict[str, Any]:
        """Return the keyword that gives PyMC's Bernoulli and binomial their probability."""

    @abstractmethod
    def build_log_likelihood(self, successes: Any, eta: Any, trials: Any = None) -> Any:
        """Build the log likelihood of `successes` in `trials`, or in one, up to a constant."""

    @abstractmethod
    def build_log_interval_probability(self, upper: Any, lower: Any) -> Any:
        """Build the logarithm of `compute_interval_probability`, up to a constant."""


class LogitLink(ProbabilityLink):
    """η is the log odds, and the latent noise is standard logistic."""

    name = "logit"
    latent_sd = np.pi / np.sqrt(3)

    def apply(self, parameter: Any) -> Array:
        return special.logit(parameter)

    def invert(self, eta: Array) -> Array:
        return 1 / (1 + np.exp(np.minimum(-eta, MAX_FLOAT32_EXPONENT)))

    def compute_derivative(self, eta: Array) -> Array:
        probability = self.invert(eta)
        return probability * (1 - probability)

    def build_inverse(self, eta: Any) -> Any:
        import pymc as pm

        return pm.math.invlogit(eta)

    def compute_cross_entropy(self, probability: Array, eta: Array) -> Array:
        return (
            np.maximum(eta, 0)
            + np.log(1 + np.exp(-np.abs(eta)))
            - match_precision(probability, eta) * eta
        )

    def compute_gradient(self, probability: Array, eta: Array) -> Array:
        return probability - self.invert(eta)

    def compute_information(self, eta: Array) -> Array:
        return self.compute_derivative(eta)

    def compute_interval_probability(self, upper: Array, lower: Array) -> Array:
        lower_odds = np.exp(np.minimum(lower, MAX_HALF_EXPONENT), dtype=float)
        inverse_upper_odds = np.exp(np.minimum(-upper, MAX_HALF_EXPONENT), dtype=float)
        probability = (1 - np.minimum(lower_odds * inverse_upper_odds, 1)) / (
            (1 + lower_odds) * (1 + inverse_upper_odds)
        )
        return np.maximum(probability, MIN_PROBABILITY)

    def get_pymc_arguments(self, eta: Any) -> dict[str, Any]:
        return {"logit_p": eta}

    def build_log_likelihood(self, successes: Any, eta: Any, trials: Any = None) -> Any:
        """Omit the binomial coefficient, which doubles the time of PyMC's binomial."""
        import pytensor.tensor as pt

        return successes * eta - (1 if trials is None else trials) * pt.softplus(eta)

    def build_log_interval_probability(self, upper: Any, lower: Any) -> Any:
        import pytensor.tensor as pt

        return pt.log1mexp(lower - upper) - pt.softplus(-upper) - pt.softplus(lower)


class ProbitLink(ProbabilityLink):
    """η is a normal quantile, and the latent noise is standard normal."""

    name = "probit"
    latent_sd = 1.0

    def apply(self, parameter: Any) -> Array:
        return special.ndtri(parameter)

    def invert(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def compute_derivative(self, eta: Array) -> Array:
        exponent = -0.5 * np.minimum(eta**2, MAX_NORMAL_DEVIATE**2)
        return np.exp(exponent, dtype=float) / np.sqrt(2 * np.pi)

    def build_inverse(self, eta: Any) -> Any:
        import pymc as pm

        return pm.math.invprobit(eta)

    def compute_cross_entropy(self, probability: Array, eta: Array) -> Array:
        event, no_event = _compute_normal_tails(eta)
        return -probability * np.log(event) - (1 - probability) * np.log(no_event)

    def compute_gradient(self, probability: Array, eta: Array) -> Array:
        event, no_event = _compute_normal_tails(eta)
        return self.compute_derivative(eta) * (probability / event - (1 - probability) / no_event)

    def compute_information(self, eta: Array) -> Array:
        event, no_event = _compute_normal_tails(eta)
        density = self.compute_derivative(eta)
        return (density / event) * (density / no_event)

    def compute_interval_probability(self, upper: Array, lower: Array) -> Array:
        # Reflect the interval into the lower tail, where F has no rounding error near 1.
        sign = np.where(upper + lower > 0, -1, 1)
        probability = sign * (self.invert(sign * upper) - self.invert(sign * lower))
        return np.maximum(probability, MIN_PROBABILITY)

    def get_pymc_arguments(self, eta: Any) -> dict[str, Any]:
        return {"p": self.build_inverse(eta)}

    def build_log_likelihood(self, successes: Any, eta: Any, trials: Any = None) -> Any:
        """Use erfc, because PyMC's Φ rounds to 0 or 1 before |η| reaches 10."""
        import pytensor.tensor as pt

        if trials is None:
            return pt.log(pt.erfc((1 - 2 * successes) * eta / np.sqrt(2)))
        log_success = self.build_log_likelihood(1, eta)
        log_failure = self.build_log_likelihood(0, eta)
        return successes * log_success + (trials - successes) * log_failure

    def build_log_interval_probability(self, upper: Any, lower: Any) -> Any:
        import pytensor.tensor as pt

        factor = pt.switch(upper + lower > 0, 1, -1) / np.sqrt(2)
        return pt.log(pt.abs(pt.erfc(factor * upper) - pt.erfc(factor * lower)))


def _compute_normal_tails(eta: Array) -> tuple[Array, Array]:
    """Compute Φ(`eta`) and Φ(−`eta`), each accurate however small it is."""
    smaller = np.maximum(special.ndtr(-np.abs(eta), dtype=float), MIN_PROBABILITY)
    return np.where(eta < 0, smaller, 1 - smaller), np.where(eta < 0, 1 - smaller, smaller)


IDENTITY = IdentityLink()
LOG = LogLink()
LOGIT = LogitLink()
PROBIT = ProbitLink()
