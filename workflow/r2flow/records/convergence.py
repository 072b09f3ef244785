"""The convergence diagnostics of one run of a sampler, and the rule that they must meet."""

from dataclasses import dataclass

import numpy as np

MAX_R_HAT = 1.01  # recommended by Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021)


@dataclass(frozen=True)
class Convergence:
    """The divergence count, and the worst R-hat and bulk ESS over the monitored quantities."""

    divergences: int
    max_r_hat: float
    min_ess_bulk: float

    def is_converged(self, min_ess: float) -> bool:
        """Return whether there is no divergence, and R-hat and the ESS are within their limits."""
        return not self.divergences and self.max_r_hat <= MAX_R_HAT and self.min_ess_bulk >= min_ess

    def compute_shortfall(self, min_ess: float) -> float:
        """Estimate the factor by which the chains must grow to meet `min_ess` and `MAX_R_HAT`."""
        ratios = [min_ess / self.min_ess_bulk, (self.max_r_hat - 1) / (MAX_R_HAT - 1)]
        return float(np.nan_to_num(np.max(ratios), nan=np.inf))

    def get_sort_key(self, min_ess: float) -> tuple[float, int]:
        """Return a key that sorts better runs first: by shortfall, and then by divergences."""
        return max(self.compute_shortfall(min_ess), 1), self.divergences
