"""Forward search under the exact divergence of an iterative projector."""

from collections.abc import Sequence

import numpy as np

from r2flow.selection.projector import IterativeProjector, SearchTargets
from r2flow.selection.ranking import find_best_candidates
from r2flow.selection.submodels import PATH_DTYPE, find_candidates, iter_submodels
from r2flow.utils.arrays import Array


def find_exact_paths(
    projector: IterativeProjector, targets: SearchTargets, forced_terms: Sequence[int], size: int
) -> Array:
    """Run a forward search of `size` terms for each of `targets`, starting with `forced_terms`.

    Targets that reach the same submodel share the work of `projector` there. The result has shape
    `(target_count, size)`, and holds the term indices in their order of entry.
    """
    paths = np.empty((len(targets), size), dtype=PATH_DTYPE)
    paths[:, : len(forced_terms)] = forced_terms
    for step in range(len(forced_terms), size):
        for terms, target_indices in iter_submodels(paths[:, :step]):
            candidates = find_candidates(projector.design, terms)
            losses = projector.compute_losses(terms, candidates, targets[target_indices])
            paths[target_indices, step] = candidates[find_best_candidates(-losses)]
    return paths
