"""Measure how well the validated and the unvalidated search estimate their own performance.

Each replicate fits R2D2 to 100 rows of 5 true and 45 noise columns, and scores the path on 20,000
new rows.

Usage: python benchmarks/selection_bias.py [REPLICATES]
"""

import sys

import numpy as np
import pandas as pd
from holdout import compute_mean_elpd, sample_reference_model, simulate_train_test_designs
from tables import TRUE_EFFECTS

from r2flow.cross_validation.folds import compute_log_likelihood
from r2flow.cross_validation.scores import compute_pointwise_loo, sum_with_standard_error
from r2flow.model.term_lookup import find_term_indices
from r2flow.numerics.psis import compute_log_sum_exp, compute_psis_weights
from r2flow.selection.result import build_final_projector, select_terms

ROW_COUNT = 100
PREDICTOR_COUNT = 50
MAX_SIZE = 10
DEFAULT_REPLICATE_COUNT = 40


def run_replicate(seed: int) -> pd.DataFrame:
    """Return the estimated and the test elpd of each submodel size, on the table of `seed`.

    Every elpd is for `ROW_COUNT` rows. The Boolean columns mark the sizes that each method accepts.
    """
    train, test = simulate_train_test_designs(
        row_count=ROW_COUNT,
        predictor_count=PREDICTOR_COUNT,
        effects=TRUE_EFFECTS,
        correlation=0.4,
        family_name="gaussian",
        seed=seed,
    )
    draws = sample_reference_model(train, "r2d2", seed)
    selection = select_terms(train, draws, MAX_SIZE, smoothing=0)
    path = find_term_indices(train.predictor.terms, selection.path)
    projector = build_final_projector(train, draws)
    log_weights = compute_psis_weights(compute_log_likelihood(train, draws, slice(None)))[0]
    reference_elpd = compute_pointwise_loo(train, draws)["elpd"]

    records = []
    for size in range(MAX_SIZE + 1):
        terms = path[:size]
        projected_draws = projector.project(tuple(terms))
        # The unvalidated estimate has the same weights, but scores every row on the full-data path.
        log_likelihood = compute_log_likelihood(
            train.select_terms(terms), projected_draws, slice(None)
        )
        unvalidated_elpd = compute_log_sum_exp(log_weights + log_likelihood)
        difference, standard_error = sum_with_standard_error(unvalidated_elpd - reference_elpd)
        records.append(
            {
                "seed": seed,
                "size": size,
                "test": ROW_COUNT * compute_mean_elpd(test.select_terms(terms), projected_draws),
                "validated": selection.table["elpd"][size],
                "unvalidated": unvalidated_elpd.sum(),
                "validated_accepts": size == selection.size,
                "unvalidated_accepts": difference + standard_error >= 0,
            }
        )
    return pd.DataFrame(records).assign(reference=ROW_COUNT * compute_mean_elpd(test, draws))


def summarize_errors(results: pd.DataFrame) -> pd.DataFrame:
    """Return the bias and RMSE of both elpd estimates by size, over the replicates `results`."""
    estimation_errors = results[["validated", "unvalidated"]].sub(results["test"], axis=0)
    return estimation_errors.groupby(results["size"]).agg(
        [("bias", "mean"), ("rmse", lambda values: np.sqrt(np.mean(values**2)))]
    )


def main() -> None:
    """Print the estimates' errors, and each method's test elpd at its selected size."""
    replicate_count = int(sys.argv[1]) if sys.argv[1:] else DEFAULT_REPLICATE_COUNT
    results = pd.concat([run_replicate(seed) for seed in range(replicate_count)], ignore_index=True)
    print(summarize_errors(results).round(1).to_string())
    for method in ("validated", "unvalidated"):
        selected = results[results[f"{method}_accepts"]].groupby("seed").first()
        loss = selected["reference"] - selected["test"]
        print(
            f"{method}: a size in {len(selected)} replicates, mean {selected['size'].mean():.1f}; "
            f"test elpd {loss.mean():.1f} ± {loss.sem():.1f} below the reference's"
        )


if __name__ == "__main__":
    main()
