"""Predictions of held-out rows by projections that leave those rows out.

All folds share a submodel's projection on all rows, and each deletes its rows from it by one Newton
step. Outside least squares, a fold whose held-out set or step is large is projected anew.
"""

import numpy as np

from r2flow.selection.deletion import PREDICTION_BATCH_CELLS, CaseDeletion, RowPredictions
from r2flow.selection.held_out import HeldOutSets
from r2flow.selection.iterative_deletion import IterativeDeletion, iter_exact_predictions
from r2flow.selection.least_squares_deletion import LeastSquaresDeletion
from r2flow.selection.least_squares_projector import LeastSquaresProjector
from r2flow.selection.projector import IterativeProjector, Projector
from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array

# Of the rows. An iterative projector projects a larger set anew, as under 10-fold validation.
MAX_SET_SHARE = 1 / 12


def iter_held_out_predictions(
    projector: Projector, partition: HeldOutSets, terms: TermIndices, rows: Array
) -> RowPredictions:
    """Yield blocks of `rows`, in any order, each with its predictions by the submodel `terms`.

    For each row, the draws of `projector` are projected without the row's set in `partition`.
    """
    set_indices = np.unique(partition.codes[rows])
    deletion: CaseDeletion
    if isinstance(projector, LeastSquaresProjector):
        deletion = LeastSquaresDeletion(projector, partition, terms)
    else:
        assert isinstance(projector, IterativeProjector)
        is_large = partition.sizes[set_indices] > MAX_SET_SHARE * projector.design.row_count
        for set_index in set_indices[is_large]:
            set_rows = rows[partition.codes[rows] == set_index]
            yield from iter_exact_predictions(projector, partition, terms, set_rows)
        if is_large.all():
            return
        set_indices = set_indices[~is_large]
        deletion = IterativeDeletion(projector, partition, terms)
    max_row_count = PREDICTION_BATCH_CELLS // len(projector.draws)
    for _, batch in partition.iter_batches(set_indices, max_row_count):
        yield from deletion.iter_predictions(batch, batch.mask & np.isin(batch.rows, rows))
