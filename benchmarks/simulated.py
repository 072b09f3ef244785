"""Simulated tables of every family, for benchmarks and tests."""

import numpy as np
import pandas as pd

from r2flow.config.schema import SimulationOptions
from r2flow.families import Family, get_family
from r2flow.readers.simulation import simulate_table

TRUE_PARAMETERS = {"alpha": 2.0, "nu": 4.0, "gap_2": 1.0, "gap_3": 1.5}
ORDINAL_STATE = {"levels": list("1234"), "scores": [1, 2, 3, 4], "anchor": 1}
MAX_TRIALS = 9
CROSSED_LEVEL_COUNT = 7


def get_simulation_family(name: str, link: str | None = None) -> Family:
    """Return the family `name` with `link`. The cumulative family has four levels."""
    return get_family(name, link, ORDINAL_STATE if name == "cumulative" else None)


def get_response_formula(family_name: str) -> str:
    """Return the left side of the formula for a simulated table of the family `family_name`."""
    return "p(y, trials)" if family_name == "binomial" else "y"


def simulate_family_table(
    options: SimulationOptions, family_name: str, link: str | None = None
) -> pd.DataFrame:
    """Simulate the table that `options` describes, with an outcome of `family_name` and `link`.

    A binomial table has its successes in `y`, and unequal numbers of `trials`.
    """
    family = get_simulation_family(family_name, link)
    if not family.takes_trials:
        return simulate_table(options, family, **_build_true_parameters())
    trials = _build_trials(options.rows)
    frame = simulate_table(options, family, trials=trials)
    return frame.assign(y=np.rint(frame["y"] * trials), trials=trials)


def simulate_grouped_table(
    family_name: str = "gaussian",
    group_count: int = 20,
    group_size: int = 8,
    group_sd: float = 0.7,
    seed: int = 1,
) -> pd.DataFrame:
    """Simulate a multilevel table with an outcome of the family `family_name`.

    The groups `g` have unequal sizes, are nested in pairs within `top`, and are crossed with `h`.
    `x1` and the group-level `w` have effects, and `x2` and the group-level `v` have none.

    Parameters
    ----------
    group_count, group_size
        The number of groups, and their mean number of rows.
    group_sd
        The standard deviation of the groups' intercepts.
    seed
        The seed of all draws.
    """
    rng = np.random.default_rng(seed)
    row_count = group_count * group_size
    additional_codes = rng.integers(group_count, size=row_count - group_count)
    group_codes = np.sort(np.append(np.arange(group_count), additional_codes))
    x1, x2 = rng.normal(size=(2, row_count))
    w, v, standardized_intercepts = rng.normal(size=(3, group_count))[:, group_codes]

    family = get_simulation_family(family_name)
    trials = _build_trials(row_count)
    parameters = _build_true_parameters() | {"sigma": np.array(1.0), "trials": trials}
    eta = 0.7 * x1 + 0.8 * w + group_sd * standardized_intercepts
    y = family.simulate_response(rng, eta, parameters)
    frame = pd.DataFrame(
        {
            "y": y,
            "x1": x1,
            "x2": x2,
            "w": w,
            "v": v,
            "g": group_codes,
            "top": group_codes // 2,
            "h": np.arange(row_count) % CROSSED_LEVEL_COUNT,
        }
    )
    return frame.assign(y=np.rint(y * trials), trials=trials) if family.takes_trials else frame


def _build_true_parameters() -> dict[str, np.ndarray]:
    """Return `TRUE_PARAMETERS` as arrays."""
    return {name: np.array(value) for name, value in TRUE_PARAMETERS.items()}


def _build_trials(row_count: int) -> np.ndarray:
    """Return numbers of trials for `row_count` rows, which cycle from 1 to `MAX_TRIALS`."""
    return 1 + np.arange(row_count) % MAX_TRIALS
