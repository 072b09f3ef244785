"""What each hand-written log likelihood gains over the one derived from the PyMC distribution.

    python benchmarks/log_likelihood.py [FAMILY ...]

For each family that overrides `build_unnormalized_log_likelihood`, both forms are compiled as the
samplers compile them. `ratio` is the derived form's CPU time for a gradient, divided by that of the
override. `error` is the largest error of the log likelihood or of its gradient, for rows up to that
|η|. It is infinite if either is not finite.

The lines below the table give the same ratio for `build_log_normalizer`, against evaluating it in
every row, and for `compute_gradient`, against a central difference of `compute_cross_entropy`.
"""

import sys
import time
import timeit
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from simulated import MAX_TRIALS, TRUE_PARAMETERS, get_simulation_family

from r2flow.compilation.log_density import compile_log_density
from r2flow.compilation.parameterization import Parameterization
from r2flow.compilation.pytensor_flags import configure_pytensor
from r2flow.families import FAMILIES, Family
from r2flow.families.base import TRIALS
from r2flow.families.divergence import GlmFamily
from r2flow.families.response import Response
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.records.methods import SamplerName
from r2flow.samplers.likelihood import add_matrix_product, add_rowwise_likelihood
from r2flow.utils.arrays import Array, Parameters

ROW_COUNTS = (200, 10_000)
COLUMN_COUNT = 4  # so few that the matrix product hides little of the likelihood's cost
COEFFICIENT = 0.5
ROWS_PER_TIMING = 200_000
TIMING_COUNT = 15
ETA_LIMITS = (10, 35)  # the NumPy log densities, which are the reference, are exact up to 37
TAIL_ROW_COUNT = 200
DIFFERENCE_STEP = 1e-5


def build_derived_family(family: Family) -> Family:
    """Return a copy of `family` whose graphs are the defaults of the base class."""
    derived = copy(family)
    derived.build_unnormalized_log_likelihood = partial(
        Family.build_unnormalized_log_likelihood, derived
    )
    derived.build_log_normalizer = partial(Family.build_log_normalizer, derived)
    return derived


def build_rowwise_family(family: Family) -> Family:
    """Return a copy of `family` that evaluates its log normalizer in every row."""

    def build_log_likelihood(y: Any, eta: Any, parameters: Mapping[str, Any]) -> Any:
        """Build the sum of both graphs of `family`."""
        log_likelihood = family.build_unnormalized_log_likelihood(y, eta, parameters)
        return log_likelihood + family.build_log_normalizer(y, parameters)

    rowwise = build_derived_family(family)
    rowwise.build_unnormalized_log_likelihood = build_log_likelihood
    return rowwise


def has_override(family: Family) -> bool:
    """Return whether `family` writes its log likelihood graph by hand."""
    default = Family.build_unnormalized_log_likelihood
    return type(family).build_unnormalized_log_likelihood is not default


def build_parameters(family: Family, row_count: int) -> Parameters:
    """Return the true parameters of `family`, and any trials of `row_count` rows."""
    parameters = {name: np.array(TRUE_PARAMETERS[name]) for name in family.parameter_names}
    if family.takes_trials:
        parameters[TRIALS] = np.full(row_count, float(MAX_TRIALS))
    return parameters


@configure_pytensor()
def compile_likelihood(family: Family, matrix: Array, y: Array) -> Callable:
    """Return a function from a `build_position` to the log likelihood of `y` and its gradient."""
    column_count = matrix.shape[1]
    parameters = build_parameters(family, len(y))
    predictor = LinearPredictor.from_matrix(matrix, np.zeros(len(y)))
    design = Design.from_predictor(family, Response("y", y, parameters.get(TRIALS)), predictor)
    with pm.Model(coords={"column": range(column_count)}) as model:
        for name in family.parameter_names:
            pm.HalfFlat(name)
        beta = pm.Flat("beta", dims="column")
        add_rowwise_likelihood(design, add_matrix_product(matrix, beta))
    parameterization = Parameterization(
        sampler_name=next(iter(SamplerName)),
        model=model,
        output=beta,
        output_size=column_count,
        convert_output=lambda output, rng: Draws(output),
    )
    return compile_log_density(parameterization).evaluate


def build_position(family: Family, coefficients: Array) -> Array:
    """Return the logarithms of the true parameters of `family`, followed by `coefficients`."""
    log_parameters = np.log([TRUE_PARAMETERS[name] for name in family.parameter_names])
    return np.append(log_parameters, coefficients)


def time_functions(functions: list[Callable], row_count: int) -> Array:
    """Return the CPU seconds of a call of each of `functions`, which process `row_count` rows."""
    timers = [timeit.Timer(function, timer=time.process_time) for function in functions]
    call_count = ROWS_PER_TIMING // row_count
    # The functions alternate, so that a change in the machine's load affects all of them.
    timings = [[timer.timeit(call_count) for timer in timers] for _ in range(TIMING_COUNT)]
    return np.min(timings, axis=0) / call_count


def time_gradients(family: Family, baseline: Family, row_count: int) -> Array:
    """Return the CPU seconds of the compiled gradients of `family` and of `baseline`."""
    rng = np.random.default_rng(1)
    matrix = rng.normal(size=(row_count, COLUMN_COUNT))
    coefficients = np.full(COLUMN_COUNT, COEFFICIENT)
    y = family.simulate_response(rng, matrix @ coefficients, build_parameters(family, row_count))
    position = build_position(family, coefficients)
    forms = (family, baseline)
    gradients = [partial(compile_likelihood(form, matrix, y), position) for form in forms]
    return time_functions(gradients, row_count)


def time_numpy_gradients(family: GlmFamily, row_count: int) -> Array:
    """Return the CPU seconds of `family.compute_gradient` and of a central difference."""
    eta = np.random.default_rng(1).normal(size=row_count)
    means = family.compute_mean(eta[::-1])

    def compute_difference() -> Array:
        """Derive the gradient from the cross-entropy."""
        lower = family.compute_cross_entropy(means, eta - DIFFERENCE_STEP)
        upper = family.compute_cross_entropy(means, eta + DIFFERENCE_STEP)
        return (lower - upper) / (2 * DIFFERENCE_STEP)

    gradients = [partial(family.compute_gradient, means, eta), compute_difference]
    return time_functions(gradients, row_count)


def compute_tail_errors(family: Family) -> list[float]:
    """Compute the largest error within each of `ETA_LIMITS`, for outcomes typical of η = 0.

    The log likelihood is taken relative to η = 0. An error is relative where the value exceeds 1.
    """
    parameters = build_parameters(family, TAIL_ROW_COUNT)
    zero_eta = np.zeros(TAIL_ROW_COUNT)
    y = family.simulate_response(np.random.default_rng(1), zero_eta, parameters)
    evaluate = compile_likelihood(family, np.eye(TAIL_ROW_COUNT), y)
    central_log_likelihood, _, _ = evaluate(build_position(family, zero_eta))
    compute_reference = partial(family.compute_log_density, y, parameters=parameters)

    errors = []
    for eta_limit in ETA_LIMITS:
        eta = np.linspace(-eta_limit, eta_limit, TAIL_ROW_COUNT)
        log_likelihood, gradient, _ = evaluate(build_position(family, eta))
        actual = np.append(gradient[-TAIL_ROW_COUNT:], log_likelihood - central_log_likelihood)
        upper = compute_reference(eta + DIFFERENCE_STEP)
        lower = compute_reference(eta - DIFFERENCE_STEP)
        expected_change = np.sum(compute_reference(eta) - compute_reference(zero_eta))
        expected = np.append((upper - lower) / (2 * DIFFERENCE_STEP), expected_change)
        error = np.max(np.abs(actual - expected) / np.abs(expected).clip(1))
        errors.append(np.inf if np.isnan(error) else error)
    return errors


def compare_forms(family: Family) -> dict[str, str]:
    """Return the row of the printed table for `family`."""
    row = {"family": family.name, "link": family.link.name}
    derived = build_derived_family(family)
    for row_count in ROW_COUNTS:
        override_seconds, derived_seconds = time_gradients(family, derived, row_count)
        row[f"µs, {row_count} rows"] = f"{override_seconds * 1e6:.0f}"
        row[f"ratio, {row_count} rows"] = f"{derived_seconds / override_seconds:.2f}"
    errors = zip(ETA_LIMITS, compute_tail_errors(family), compute_tail_errors(derived), strict=True)
    for eta_limit, override_error, derived_error in errors:
        row[f"error to {eta_limit} (derived)"] = f"{override_error:.0e} ({derived_error:.0e})"
    return row


def print_ratios(family: Family, method_name: str, time_forms: Callable[[int], Array]) -> None:
    """Print the second time of `time_forms` divided by the first, for each of `ROW_COUNTS`."""
    override_seconds, baseline_seconds = np.transpose([time_forms(count) for count in ROW_COUNTS])
    ratios = baseline_seconds / override_seconds
    print(f"{family.name} ({family.link.name}), {method_name}: {ratios.round(2)}")


def print_other_ratios(family: Family) -> None:
    """Print the ratios of the log normalizer and the NumPy gradient, if `family` has them."""
    if type(family).build_log_normalizer is not Family.build_log_normalizer:
        time_forms = partial(time_gradients, family, build_rowwise_family(family))
        print_ratios(family, "build_log_normalizer", time_forms)
    if isinstance(family, GlmFamily):
        print_ratios(family, "compute_gradient", partial(time_numpy_gradients, family))


def main(family_names: list[str]) -> None:
    """Print the comparison for `family_names`, or for all families if that is empty."""
    families = [
        get_simulation_family(family.name, family.link.name)
        for family in FAMILIES
        if has_override(family) and (not family_names or family.name in family_names)
    ]
    print(pd.DataFrame(map(compare_forms, families)).to_string(index=False))
    for family in families:
        print_other_ratios(family)


if __name__ == "__main__":
    main(sys.argv[1:])
