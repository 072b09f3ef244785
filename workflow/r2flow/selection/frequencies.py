"""How often the searches of the folds and of the posterior draws include each term."""

import numpy as np
import pandas as pd

from r2flow.model.design import Design
from r2flow.utils.arrays import Array

FREQUENCY_TIE_WEIGHT = 1e-6  # so that the frequency only orders terms of equal probability


def tabulate_frequencies(
    design: Design, path: list[int], fold_paths: Array, draw_paths: Array
) -> pd.DataFrame:
    """Return the fraction of the searches that have included each term by each size.

    Parameters
    ----------
    design
        The design, which names the terms.
    path
        The full-data path. Its terms come first in the table, followed by those that only other
        searches include, in descending order of probability.
    fold_paths : (row_count, len(path))
        The paths of the folds, which give the column `frequency`.
    draw_paths : (draw_count, len(path))
        The paths of single posterior draws, which give the column `probability`.
    """
    frequencies = _compute_inclusion_rates(fold_paths, len(design.predictor.terms))
    probabilities = _compute_inclusion_rates(draw_paths, len(design.predictor.terms))
    totals = (probabilities + FREQUENCY_TIE_WEIGHT * frequencies).sum(axis=1)
    other_terms = [
        term for term in np.argsort(-totals, kind="stable") if totals[term] and term not in path
    ]
    term_order = [*path, *other_terms]
    names = np.array([design.predictor.terms[term].name for term in term_order], dtype=object)
    return pd.DataFrame(
        {
            "term": names.repeat(len(path)),
            "size": np.tile(np.arange(len(path)) + 1, len(term_order)),
            "frequency": frequencies[term_order].ravel(),
            "probability": probabilities[term_order].ravel(),
        }
    )


def _compute_inclusion_rates(paths: Array, term_count: int) -> Array:
    """Return the fraction of `paths` that have each term by each step, `(term_count, size)`."""
    path_count, size = paths.shape
    rates = np.zeros((term_count, size))
    for step in range(size):
        entry_counts = np.bincount(paths[:, step], minlength=term_count)
        rates[:, step:] += entry_counts[:, None] / path_count
    return rates
