"""The prior of the group effects: normal, with unknown sds and correlations."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from r2flow.model.draws import GROUP_COVARIANCE
from r2flow.utils.arrays import Array

if TYPE_CHECKING:
    from r2flow.model.groups import GroupTerms


class GroupScales(NamedTuple):
    """The covariance of the group terms, in the forms that the samplers need.

    All attributes but the last are PyTensor variables.

    Attributes
    ----------
    cholesky_factor
        A factor L of the covariance LLᵀ; shape `(term_count, term_count)`. It need not be lower
        triangular if the prior is in the data's units.
    variances
        The diagonal of the covariance; shape `(term_count,)`.
    log_determinant_terms
        Shape `(term_count,)`. The entries of one grouping factor's terms sum to the log
        determinant of that factor's covariance.
    precision_entries
        A vector that contains the nonzero entries of the inverse covariance.
    precision_indices
        The index in `precision_entries` of each entry of the inverse covariance, or −1 for a
        structural zero; shape `(term_count, term_count)`.
    """

    cholesky_factor: Any
    variances: Any
    log_determinant_terms: Any
    precision_entries: Any
    precision_indices: Array


@dataclass(frozen=True)
class GroupPrior:
    """The prior of the effects of each level of the grouping factors.

    The effects are diag(sd) · L · z, where z is standard normal and L is the Cholesky factor of a
    correlation matrix with an LKJ(1) prior.

    Attributes
    ----------
    groups
        The design's group terms.
    sd_scale
        The scale of the half-normal prior on each term's sd; shape `(term_count,)`. It is None if
        the shrinkage prior provides the variances.
    in_data_units
        Whether instead the effects are independent in the data's units, as in Bambi.
    """

    groups: GroupTerms
    sd_scale: Array | None
    in_data_units: bool = False

    @property
    def formulas(self) -> list[str]:
        """The lines that describe the prior in reports."""
        term_names = self.groups.term_names
        if self.sd_scale is None:
            formulas = [f"{', '.join(term_names)} ~ Normal, each with its own φ as βⱼ has"]
        else:
            suffix = " per unit" if self.in_data_units else ""
            formulas = [
                f"sd({name}) ~ HalfNormal({scale:.4g}){suffix}"
                for name, scale in zip(term_names, self.sd_scale, strict=True)
            ]
        if not self.groups.correlated_pairs:
            return formulas
        if self.in_data_units:
            return [*formulas, "The group effects are independent, as in Bambi"]
        return [*formulas, "Correlations of group effects ~ LKJ(1), at the predictor means"]

    def add_to_model(self, variances: Any) -> GroupScales:
        """Add the covariance of the group terms and its parameters to the current PyMC model.

        `variances`, of shape `(term_count,)`, comes from the shrinkage prior. It is ignored, and
        may be None, if `sd_scale` is set.
        """
        import pymc as pm

        term_count = len(self.groups.term_names)
        coords = {"group_term": range(term_count), "group_cell": range(term_count**2)}
        pm.modelcontext(None).add_coords(coords)
        if self.sd_scale is not None:
            sd_scale = self.sd_scale
            if self.in_data_units:
                sd_scale = sd_scale / self.groups.data_unit_transform.diagonal()
            scale = pm.Data("sd_scale", np.asarray(sd_scale, dtype=float))
            variances = (scale * pm.HalfNormal("unit_sd", dims="group_term")) ** 2

        identity = pm.Data("group_identity", np.eye(term_count))
        if self.groups.correlated_pairs:
            return self._add_block_covariance(variances, identity)
        return self._add_diagonal_covariance(variances, identity)

    def _add_diagonal_covariance(self, variances: Any, identity: Any) -> GroupScales:
        """Add the covariance diag(`variances`); `identity` is the identity matrix as PyMC data."""
        import pymc as pm
        import pytensor.tensor as pt

        term_count = len(self.groups.term_names)
        diagonal_indices = np.full((term_count, term_count), -1)
        np.fill_diagonal(diagonal_indices, np.arange(term_count))
        is_variance = pm.Data("is_variance", np.eye(term_count).ravel())
        covariance = is_variance * variances[pm.Data("variance_of", diagonal_indices.ravel())]
        pm.Deterministic(GROUP_COVARIANCE, covariance, dims="group_cell")
        return GroupScales(
            cholesky_factor=identity * pt.sqrt(variances),
            variances=variances,
            log_determinant_terms=pt.log(variances),
            precision_entries=1 / variances,
            precision_indices=diagonal_indices,
        )

    def _add_block_covariance(self, variances: Any, identity: Any) -> GroupScales:
        """Add a covariance with one dense block for each set of correlated terms.

        `variances` holds the squared sds, and `identity` is the identity matrix as PyMC data.
        """
        import pymc as pm
        import pytensor.tensor as pt

        if self.in_data_units:
            # Centering the slopes correlates effects that are independent in the data's units. With
            # a unit diagonal, this map only undoes the centering, and its determinant is 1.
            transform = self.groups.data_unit_transform
            uncentering = transform / transform.diagonal()[:, None]
            factor = pm.Data("basis", np.linalg.inv(uncentering)) * pt.sqrt(variances)
            inverse_factor = pm.Data("back", uncentering) / pt.sqrt(variances)[:, None]
            log_determinant_terms = pt.log(variances)
        else:
            factor = pt.sqrt(variances)[:, None] * self._add_correlation_factor(identity)
            inverse_factor = pt.linalg.solve_triangular(factor, identity, lower=True)
            log_determinant_terms = pt.log(((factor * identity) ** 2).sum(axis=1))
        pm.Deterministic(GROUP_COVARIANCE, pt.dot(factor, factor.T).ravel(), dims="group_cell")

        is_same_block = self.groups.is_same_block
        flat_indices = np.arange(is_same_block.size).reshape(is_same_block.shape)
        return GroupScales(
            cholesky_factor=factor,
            variances=(factor**2).sum(axis=1),
            log_determinant_terms=log_determinant_terms,
            precision_entries=pt.dot(inverse_factor.T, inverse_factor).ravel(),
            precision_indices=np.where(is_same_block, flat_indices, -1),
        )

    def _add_correlation_factor(self, identity: Any) -> Any:
        """Add an LKJ(1) correlation matrix for each block, and return their joint Cholesky factor.

        It is built from independent partial correlations (Lewandowski, Kurowicka and Joe 2009).
        `identity` is the identity matrix as PyMC data, of the result's shape.
        """
        import pymc as pm
        import pytensor.tensor as pt

        columns, rows = np.transpose(self.groups.correlated_pairs)
        pair_count = len(columns)
        # The index 0 selects a zero that is prepended to the partial correlations.
        pair_indices = np.zeros(self.groups.is_same_block.shape, int)
        pair_indices[rows, columns] = 1 + np.arange(pair_count)

        beta_shape = pm.Data("lkj_shape", (1 + np.bincount(columns)[columns]) / 2)
        pm.modelcontext(None).add_coord("group_pair", range(pair_count))
        partial_correlations = 2 * pm.Beta("partial", beta_shape, beta_shape, dims="group_pair") - 1
        padded_correlations = pt.concatenate([[0.0], partial_correlations])
        partial_matrix = padded_correlations[pm.Data("lkj_place", pair_indices)]
        # Each entry is scaled by the product of √(1 − r²) over the entries to its left.
        log_residual_sds = pt.log1p(-(partial_matrix**2)) / 2
        log_row_scales = pt.cumsum(log_residual_sds, axis=1) - log_residual_sds
        return (partial_matrix + identity) * pt.exp(log_row_scales)
