"""Multiple imputation of a design, for the full-data fit and again for each refit."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.encoding.encoder import Encoder
from r2flow.imputation.sampler import ImputationSampler
from r2flow.model.design import Design
from r2flow.model.missing_values import MissingValues, choose_ridge_penalty
from r2flow.utils.arrays import Array

log = logging.getLogger(__name__)

IMPUTATION_COUNT = 20
REFIT_IMPUTATION_COUNT = 5
MAX_SUMMARY_VALUES = 2000  # of one column in one imputation

# The autocorrelation between sweeps is about the share of missing values. It is estimated as the
# largest share in any column, times a safety factor.
AUTOCORRELATION_SAFETY_FACTOR = 1.3
MAX_SWEEP_AUTOCORRELATION = 0.9
AUTOCORRELATION_EPSILON = 1e-9  # keeps the logarithm finite
# The number of sweeps between imputations aims at this autocorrelation, within the two bounds.
TARGET_AUTOCORRELATION = 0.15
MIN_THINNING_INTERVAL = 2
MAX_THINNING_INTERVAL = 10

MIN_WARMUP_SWEEPS = 20
WARMUP_INTERVALS = 5  # the length of the warm-up in thinning intervals
REFIT_WARMUP_SWEEPS = 8  # fewer suffice, as a refit starts from an imputation of the full data


@dataclass(frozen=True)
class IncompleteTable:
    """The source columns of a design in the rows that it uses, and their missing values.

    Attributes
    ----------
    frame
        The columns, with an imputation in place of each missing value.
    is_missing
        The mask of the missing values, for the incomplete columns only.
    """

    frame: pd.DataFrame
    is_missing: pd.DataFrame

    def mask_imputed_values(self) -> pd.DataFrame:
        """Return a copy of `frame` in which the imputed values are missing."""
        is_missing = self.is_missing.reindex(columns=self.frame.columns, fill_value=False)
        return self.frame.mask(is_missing)


class ImputationResult(NamedTuple):
    """The result of `impute_design`.

    Attributes
    ----------
    design
        The design, with all imputations in `missing_values` and the first in `matrix`.
    table
        The source columns with the first imputation.
    imputed_values
        For each incomplete column, a subsample of the imputed values of all imputations.
    """

    design: Design
    table: IncompleteTable
    imputed_values: dict[str, pd.Series]


def impute_design(
    design: Design, encoder: Encoder, table: IncompleteTable, rng: np.random.Generator
) -> ImputationResult:
    """Draw `IMPUTATION_COUNT` imputations of the missing values of `table` with `rng`.

    `design` is the encoding of `table.frame` by `encoder`, and is the chain's initial state.
    """
    is_missing = _find_missing_cells(design, encoder, table)
    frame = table.frame.copy()
    matrix = np.array(design.predictor.matrix, order="C")
    cell_values = np.empty((IMPUTATION_COUNT, is_missing.sum()), np.float32)
    mean_gram = np.zeros((matrix.shape[1], matrix.shape[1]))
    r_factors = []
    subsamples = defaultdict(list)

    warmup_count = max(MIN_WARMUP_SWEEPS, WARMUP_INTERVALS * _choose_thinning_interval(table))
    sampler = ImputationSampler(design, encoder, table.frame, table.is_missing, rng)
    for index in _run_chain(sampler, table, warmup_count, IMPUTATION_COUNT):
        imputed_cells = sampler.design.predictor.matrix[is_missing]
        matrix[is_missing] = imputed_cells
        cell_values[index] = imputed_cells
        r_factors.append(design.replace_predictor(matrix=matrix).r_factor)
        mean_gram += matrix.T @ matrix / IMPUTATION_COUNT
        for name in table.is_missing:
            predictor = sampler.predictors[name]
            stride = 1 + len(predictor.missing_rows) // MAX_SUMMARY_VALUES
            subsample = predictor.values[predictor.missing_rows[::stride]]
            subsamples[name].append(predictor.to_series(subsample))
            if index == 0:
                frame[name] = predictor.to_series(predictor.values.copy())

    missing_values = MissingValues(
        is_missing=is_missing,
        gram=mean_gram,
        ridge=choose_ridge_penalty(matrix[:, 1:]),
        imputed_values=cell_values,
        r_factors=np.array(r_factors),
    )
    matrix[is_missing] = cell_values[0]
    return ImputationResult(
        design=design.replace_predictor(
            matrix=matrix,
            missing_values=missing_values if is_missing.any() else None,
        ),
        table=replace(table, frame=frame),
        imputed_values={name: pd.concat(parts) for name, parts in subsamples.items()},
    )


def impute_for_refit(
    design: Design,
    encoder: Encoder,
    table: IncompleteTable,
    held_out_rows: Array,
    tempering_power: float,
    rng: np.random.Generator,
) -> Design:
    """Return `design.temper_rows(held_out_rows, tempering_power)` with new imputations.

    The outcomes at the indices `held_out_rows` inform these imputations only with the likelihood
    power `tempering_power`, and not at all if that is 0. `encoder` and `table` are those of the
    full `design`, and `rng` drives the chain.
    """
    kept_rows = np.arange(design.row_count)
    if not tempering_power:
        kept_rows = np.delete(kept_rows, held_out_rows)
    refit_design = design.temper_rows(held_out_rows, tempering_power)
    full_missing_values = design.predictor.missing_values
    if full_missing_values is None:
        return refit_design
    is_missing = full_missing_values.is_missing[kept_rows]
    if not is_missing.any():
        return refit_design

    # `drop_rows` discards the clusters, but the covariate model uses them.
    clusters = design.splitter.clusters
    if clusters:
        clusters = clusters._replace(codes=clusters.codes[kept_rows])
    refit_table = _select_rows(table, kept_rows)
    sampler = ImputationSampler(
        refit_design.with_clusters(clusters),
        encoder,
        refit_table.frame,
        refit_table.is_missing,
        rng,
    )
    cell_values = [
        sampler.design.predictor.matrix[is_missing]
        for _ in _run_chain(sampler, refit_table, REFIT_WARMUP_SWEEPS, REFIT_IMPUTATION_COUNT)
    ]
    missing_values = MissingValues(
        is_missing=is_missing,
        gram=full_missing_values.gram,
        ridge=full_missing_values.ridge,
        imputed_values=np.array(cell_values),
    )
    return refit_design.replace_predictor(missing_values=missing_values)


def _find_missing_cells(design: Design, encoder: Encoder, table: IncompleteTable) -> Array:
    """Return a mask of the design matrix cells that depend on a missing value of `table`."""
    incomplete_rows = np.flatnonzero(table.is_missing.any(axis=1))
    incomplete_frame = table.mask_imputed_values().iloc[incomplete_rows]
    is_missing = np.zeros(design.predictor.matrix.shape, bool)
    is_missing[incomplete_rows] = encoder.find_missing_cells(incomplete_frame, design)
    return is_missing


def _select_rows(table: IncompleteTable, rows: Array) -> IncompleteTable:
    """Return the row indices `rows` of `table`.

    A column with no observed value in `rows` cannot be imputed again, so it is treated as complete
    and keeps its current imputation.
    """
    frame = table.frame.iloc[rows].reset_index(drop=True)
    is_missing = table.is_missing.iloc[rows].reset_index(drop=True)
    return IncompleteTable(frame, is_missing.loc[:, ~is_missing.all()])


def _choose_thinning_interval(table: IncompleteTable) -> int:
    """Return the number of sweeps between two imputations of `table`."""
    max_missing_share = table.is_missing.mean().max()
    autocorrelation = (
        min(AUTOCORRELATION_SAFETY_FACTOR * max_missing_share, MAX_SWEEP_AUTOCORRELATION)
        + AUTOCORRELATION_EPSILON
    )
    sweep_count = np.ceil(np.log(TARGET_AUTOCORRELATION) / np.log(autocorrelation))
    return int(np.clip(sweep_count, MIN_THINNING_INTERVAL, MAX_THINNING_INTERVAL))


def _run_chain(
    sampler: ImputationSampler, table: IncompleteTable, warmup_count: int, imputation_count: int
) -> Iterator[int]:
    """Advance `sampler` on `table`, and yield an index whenever its state is the next imputation.

    The first `warmup_count` sweeps are discarded, and `imputation_count` indices are yielded.
    """
    thinning_interval = _choose_thinning_interval(table)
    for sweep in range(1, warmup_count + 1):
        sampler.run_sweep()
        if sweep == warmup_count // 2:
            sampler.covariate_model.tune_ridge()
    for index in range(imputation_count):
        for _ in range(thinning_interval):
            sampler.run_sweep()
        log.info("imputation %d of %d", index + 1, imputation_count)
        yield index
