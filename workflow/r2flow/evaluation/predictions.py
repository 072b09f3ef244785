"""Posterior predictions for new rows, with their intervals."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.encoding.encoded_rows import EncodedRows
from r2flow.evaluation.summaries import INTERVAL_PROBABILITY
from r2flow.families import Family
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.linear_predictor import ALL, LinearPredictor
from r2flow.model.missing_values import MissingValues, choose_ridge_penalty
from r2flow.model.row_parameters import compute_row_parameters
from r2flow.utils.arrays import Array, Parameters
from r2flow.utils.batches import iter_batches
from r2flow.utils.errors import InputError

# The expected outcome, the interval of a new outcome, and the interval of the expected outcome.
PREDICTION_COLUMNS = ["mean", "lower", "upper", "mean_lower", "mean_upper"]


class _NewRows(NamedTuple):
    """The linear predictors and the trials of new rows, which have no outcome."""

    predictor: LinearPredictor
    auxiliary_predictors: Mapping[str, LinearPredictor]
    trials: Array | None

    def compute_parameters(self, family: Family, rows: Array, draws: Draws) -> Parameters:
        """Compute the auxiliary parameters of `family` and the trials of `rows` under `draws`."""
        return compute_row_parameters(
            family, self.auxiliary_predictors, self.trials, rows, draws.parameters
        )


def tabulate_predictions(
    design: Design, sources: dict[str, tuple[list[int], Draws]], new_rows: EncodedRows, seed: int
) -> pd.DataFrame:
    """Predict `new_rows` from each model in `sources`.

    Parameters
    ----------
    design
        The training design of the reference model.
    sources
        By name, each model's term indices in `design` and its draws. A model is skipped if
        `new_rows` lacks a column that it needs.
    new_rows
        The rows to predict, encoded like those of `design`.
    seed
        The seed of the simulated outcomes that give the predictive intervals.

    Returns
    -------
    DataFrame
        One row for each new row and model, with the `row` number from 1, the `source`,
        `PREDICTION_COLUMNS`, for an ordinal outcome each level's probability `p[<level>]`, and a
        tuple of `RowNote` in `note`. The numbers are NaN for a row that cannot be predicted.

    Raises
    ------
    InputError
        If every model is skipped.
    """
    missing_values = _build_missing_values(design, new_rows)
    tables = []
    skip_reasons = []
    for source, (term_indices, draws) in sources.items():
        absent_terms = [index for index in term_indices if index in new_rows.errors_by_term]
        if absent_terms:
            message = new_rows.errors_by_term[absent_terms[0]]
            skip_reasons.append(f"{message} The {source} model needs it.")
            continue

        columns = design.predictor.get_term_columns(term_indices)
        predictor = replace(
            LinearPredictor.from_matrix(new_rows.matrix[:, columns], new_rows.offset),
            groups=new_rows.groups,
            missing_values=missing_values.select_columns(columns) if missing_values else None,
        )
        is_unpredictable, notes = new_rows.collect_notes(term_indices)
        table = _predict_rows(
            design,
            _NewRows(predictor, new_rows.auxiliary_predictors, new_rows.trials),
            draws,
            np.flatnonzero(~is_unpredictable),
            seed,
        )
        table.insert(0, "source", source)
        table.insert(0, "row", table.index + 1)
        tables.append(table.assign(note=pd.Series(notes, index=table.index, dtype=object)))
    if not tables:
        raise InputError(skip_reasons[-1])
    return pd.concat(tables).sort_values("row", kind="stable")


def _build_missing_values(design: Design, new_rows: EncodedRows) -> MissingValues | None:
    """Build the regression of the missing values in `new_rows` on the training `design`, if any."""
    predictor = design.predictor
    is_missing = np.isnan(new_rows.matrix)
    if not is_missing.any():
        return None
    if predictor.missing_values:
        return MissingValues(
            is_missing, predictor.missing_values.gram, predictor.missing_values.ridge
        )
    gram = predictor.matrix.T @ predictor.matrix
    return MissingValues(is_missing, gram, choose_ridge_penalty(predictor.matrix[:, 1:]))


def _predict_rows(
    design: Design, new_rows: _NewRows, draws: Draws, rows: Array, seed: int
) -> pd.DataFrame:
    """Tabulate the predictions of `draws` for each of `new_rows`, with NaN outside `rows`.

    `design` has the training rows. The columns are `PREDICTION_COLUMNS` and the probabilities
    of an ordinal outcome's levels.
    """
    family = design.family
    predictor = new_rows.predictor
    columns = [*PREDICTION_COLUMNS, *(f"p[{level}]" for level in family.levels)]
    predictions = np.full((predictor.row_count, len(columns)), np.nan)
    for batch in iter_batches(len(rows), len(draws)):
        batch_rows = rows[batch]
        predictive = design.to_predictive(
            predictor.predict_eta(batch_rows, draws, ALL, predictor.groups),
            new_rows.compute_parameters(family, batch_rows, draws),
        )
        eta = predictive.eta + predictive.eta_shift
        outcomes = _simulate_outcomes(family, new_rows, draws, batch_rows, eta, seed)
        # The shape is (level_count, row_count, draw_count).
        level_probabilities = predictive.average_over_eta(family.compute_level_probabilities)
        predictions[batch_rows] = np.column_stack(
            [
                predictive.compute_mean().mean(axis=1),
                _compute_central_intervals(outcomes),
                _compute_central_intervals(family.compute_mean(eta, predictive.parameters)),
                *level_probabilities.mean(axis=2),
            ]
        )
    return pd.DataFrame(predictions, columns=columns)


def _simulate_outcomes(
    family: Family, new_rows: _NewRows, draws: Draws, rows: Array, eta: Array, seed: int
) -> Array:
    """Simulate an outcome for each entry of `eta`, of shape `(len(rows), draw_count)`.

    Every row starts from the same `seed`, so that its interval depends on no other row. A binomial
    row without a number of trials gets NaN.
    """
    rng = np.random.default_rng(seed)
    initial_state = rng.bit_generator.state
    outcomes = np.full_like(eta, np.nan)
    for index, row in enumerate(rows):
        if new_rows.trials is None or np.isfinite(new_rows.trials[row]):
            rng.bit_generator.state = initial_state
            parameters = new_rows.compute_parameters(family, np.array([row]), draws)
            outcomes[index] = family.simulate_response(rng, eta[index, None], parameters)
    return outcomes


def _compute_central_intervals(values: Array) -> Array:
    """Compute the central interval of each row of `values`, with the shape `(row_count, 2)`.

    The ends are order statistics, because sorting is several times as fast as `np.quantile`.
    """
    tail_count = int(values.shape[1] * (1 - INTERVAL_PROBABILITY) / 2)
    return np.sort(values, axis=1)[:, [tail_count, -1 - tail_count]]
