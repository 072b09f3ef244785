"""Benchmark each sampler, and each variant of one, against its alternatives on a suitable table.

Usage: python benchmarks/samplers.py [NAME ...]. With names, only those variants' cases run.

The measure is the minimum bulk ESS per CPU second of one chain, with tuning and pilot fits but
without compilation. A gain is its ratio to that of the best alternative. Any divergences are shown
beside it, because one makes a real fit start again. A variant that gains less than about 1.2× on
every table does not repay its code. The PyMC sampler has no case, because it stays as the only one
that supports every model.
"""

import logging
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from measure import SHARED_DIRECTORY
from simulated import simulate_family_table, simulate_grouped_table
from threadpoolctl import threadpool_limits

from r2flow.config.schema import ModelDataOptions, ReadOptions, SimulationOptions
from r2flow.families.gaussian import Gaussian
from r2flow.fitting.convergence import compute_convergence
from r2flow.model.design import Design
from r2flow.preprocessing.prepare import prepare_data
from r2flow.priors import Prior, parse_prior_spec
from r2flow.samplers import pymc_sampler
from r2flow.samplers.base import Sampler
from r2flow.samplers.exact import ExactSampler
from r2flow.samplers.importance_resampled import ImportanceResampledSampler
from r2flow.samplers.marginalized import Factorization, MarginalizedSampler
from r2flow.samplers.multilevel import MultilevelSampler
from r2flow.samplers.observation_space import ObservationSpaceSampler
from r2flow.samplers.posterior import sample_posterior
from r2flow.samplers.preconditioned import PreconditionedSampler, Preconditioner
from r2flow.samplers.registry import DIRECT_SAMPLERS

DRAW_COUNT = 1000
MAX_TUNE_COUNT = 400
COMPILATION_ITERATION_COUNT = 20  # of the draws and of the tuning, in the run that compiles
TRUE_EFFECTS = {"x1": 0.8, "x2": -0.5, "x3": 0.3}
GROUP_FORMULA = "y ~ x1 + x2 + w + (1 | g)"


class RowwiseGaussian(Gaussian):
    """The Gaussian family without the capability that lets a sampler marginalize."""

    has_normal_errors = False


class Variant(NamedTuple):
    """A sampler, and whether it sees a Gaussian family as `RowwiseGaussian`."""

    sampler: Sampler
    uses_rowwise_gaussian: bool = False


VARIANTS = {
    "exact": Variant(ExactSampler()),
    "marginalized-coefficients": Variant(MarginalizedSampler(Factorization.COEFFICIENT_SPACE)),
    "marginalized-observations": Variant(MarginalizedSampler(Factorization.OBSERVATION_SPACE)),
    "observation-space": Variant(ObservationSpaceSampler()),
    "laplace": Variant(PreconditionedSampler(Preconditioner.LAPLACE)),
    "cholesky": Variant(PreconditionedSampler(Preconditioner.CHOLESKY)),
    "diagonal": Variant(PreconditionedSampler(Preconditioner.DIAGONAL)),
    "multilevel-marginalized": Variant(MultilevelSampler()),
    "multilevel-preconditioned": Variant(MultilevelSampler(), uses_rowwise_gaussian=True),
    "importance-resampled": Variant(ImportanceResampledSampler(DIRECT_SAMPLERS)),
    "pymc": Variant(pymc_sampler.PymcSampler()),
}


@dataclass(frozen=True)
class Case:
    """A simulated table in the regime of the variant `name`, and the variants that compete there.

    `alternatives` omits those that are certain to be slower than one that it lists.
    """

    name: str
    alternatives: Sequence[str]
    family: str
    prior_kind: str
    row_count: int
    predictor_count: int = 3
    correlation: float = 0.5
    group_count: int = 0

    @property
    def description(self) -> str:
        """The table's family and shape, and the prior."""
        shape = f"{self.row_count:,} × {self.predictor_count}"
        if self.group_count:
            shape += f", {self.group_count} groups"
        return f"{self.family}, {self.prior_kind}, {shape}"

    def build_design(self) -> Design:
        """Simulate and encode the table."""
        if self.group_count:
            group_size = self.row_count // self.group_count
            frame = simulate_grouped_table(self.family, self.group_count, group_size)
            return self._encode(frame, GROUP_FORMULA)
        options = SimulationOptions(
            rows=self.row_count,
            predictors=self.predictor_count,
            correlation=self.correlation,
            effects=TRUE_EFFECTS,
        )
        return self._encode(simulate_family_table(options, self.family), "y ~ .")

    def _encode(self, frame: pd.DataFrame, formula: str) -> Design:
        """Encode `frame` by `formula`."""
        data_options = ModelDataOptions(data="table", formula=formula, family=self.family)
        return prepare_data([data_options], ReadOptions(), {"table": frame})[0].design


@dataclass(frozen=True)
class RealCase:
    """Like `Case`, for the model `formula` of the table `table_name` in the shared directory."""

    name: str
    alternatives: Sequence[str]
    prior_kind: str
    table_name: str
    formula: str

    @property
    def description(self) -> str:
        """The table and the prior."""
        return f"{self.table_name}, {self.prior_kind}"

    def build_design(self) -> Design:
        """Read and encode the table."""
        path = SHARED_DIRECTORY / f"tables/{self.table_name}.csv"
        data_options = ModelDataOptions(data=str(path), formula=self.formula)
        return prepare_data([data_options], ReadOptions())[0].design


CASES = (
    Case("exact", ["laplace"], "gaussian", "wide_normal", 200, 20),
    Case(
        "marginalized-coefficients",
        ["marginalized-observations", "cholesky", "diagonal"],
        "gaussian",
        "horseshoe",
        100,
        40,
    ),
    RealCase(
        "marginalized-coefficients", ["cholesky", "diagonal"], "horseshoe", "pollution", "mort ~ ."
    ),
    RealCase(
        "marginalized-coefficients", ["cholesky", "diagonal"], "r2d2", "student-mat", "G3 ~ ."
    ),
    Case(
        "marginalized-observations",
        ["marginalized-coefficients", "diagonal"],
        "gaussian",
        "horseshoe",
        40,
        200,
    ),
    Case("observation-space", ["diagonal"], "bernoulli", "horseshoe", 54, 1536),
    RealCase("observation-space", ["diagonal"], "horseshoe", "ovarian", "y ~ ."),
    Case("laplace", ["pymc"], "bernoulli", "wide_normal", 60, 25),
    Case("cholesky", ["diagonal"], "poisson", "horseshoe", 60, 25, correlation=0.9),
    Case("diagonal", ["marginalized-coefficients"], "gaussian", "horseshoe", 2000, 200),
    Case(
        "multilevel-marginalized",
        ["multilevel-preconditioned"],
        "gaussian",
        "wide_normal",
        2000,
        group_count=200,
    ),
    Case("multilevel-preconditioned", ["pymc"], "bernoulli", "wide_normal", 1000, group_count=100),
    Case("importance-resampled", ["cholesky", "diagonal"], "bernoulli", "horseshoe", 5000, 20),
)


class FirstMessageClock(logging.Handler):
    """Records the process time of the first log message, which PyMC's first iteration sends."""

    start_time: float | None = None

    def emit(self, record: logging.LogRecord) -> None:
        """Record the time of `record` if it is the first."""
        if self.start_time is None:
            self.start_time = time.process_time()


class Measurement(NamedTuple):
    """The minimum bulk ESS per CPU second of one chain, and its number of divergences."""

    ess_rate: float
    divergence_count: int

    def __str__(self) -> str:
        """Format the rate, followed by any divergences."""
        suffix = f" ({self.divergence_count} divergent)" if self.divergence_count else ""
        return f"{self.ess_rate:,.1f}{suffix}"


def measure_variant(variant: Variant, design: Design, prior: Prior) -> Measurement:
    """Measure one chain of `variant` for `design` under `prior`."""
    sampler = variant.sampler
    if variant.uses_rowwise_gaussian and design.has_least_squares_likelihood:
        design = replace(design, family=RowwiseGaussian(design.family.link))
    defaults = sampler.get_default_settings(design, prior)
    tune_count = min(defaults.tune_count, MAX_TUNE_COUNT)
    settings = replace(
        defaults, chain_count=1, draw_count=DRAW_COUNT, tune_count=tune_count, thin=1
    )
    if not settings.uses_pymc_sampler:  # which would compile again in the measured run
        short_settings = replace(
            settings, draw_count=COMPILATION_ITERATION_COUNT, tune_count=COMPILATION_ITERATION_COUNT
        )
        sample_posterior(design, prior, short_settings, np.random.default_rng(0), sampler=sampler)

    pymc_clock = FirstMessageClock()
    pymc_sampler.log.addHandler(pymc_clock)
    start_time = time.process_time()
    posterior = sample_posterior(design, prior, settings, np.random.default_rng(1), sampler=sampler)
    seconds = time.process_time() - (pymc_clock.start_time or start_time)
    pymc_sampler.log.removeHandler(pymc_clock)
    convergence = compute_convergence(design, posterior.draws, posterior.sample_stats["diverging"])
    return Measurement(convergence.min_ess_bulk / seconds, convergence.divergences)


def run_case(case: Case | RealCase) -> None:
    """Measure the variants of `case`, and print its row of the Markdown table."""
    design = case.build_design()
    prior = parse_prior_spec(case.prior_kind).build_prior(design)
    measurement = measure_variant(VARIANTS[case.name], design, prior)
    others = {name: measure_variant(VARIANTS[name], design, prior) for name in case.alternatives}
    alternatives = "; ".join(f"{name} {other}" for name, other in others.items())
    gain = measurement.ess_rate / max(other.ess_rate for other in others.values())
    cells = [case.name, case.description, str(measurement), alternatives, f"{gain:.1f}×"]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Run the cases of the variants that the command line names, or all of them."""
    names = sys.argv[1:] or list(VARIANTS)
    if unknown_names := set(names) - set(VARIANTS):
        sys.exit(f"Unknown variants {sorted(unknown_names)}; the variants are {list(VARIANTS)}.")
    pymc_sampler.log.setLevel(logging.INFO)
    pymc_sampler.log.propagate = False
    print("| Sampler | Table | ESS per CPU second | Alternatives | Gain |")
    print("|---|---|---|---|---|")
    with threadpool_limits(1):
        for case in CASES:
            if case.name in names:
                run_case(case)
    print(f"\nThe run took {time.process_time():.0f} CPU seconds, including compilation.")


if __name__ == "__main__":
    main()
