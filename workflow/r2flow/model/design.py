"""The data of a regression model: a response, its linear predictors and a splitter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from r2flow.families import Family
from r2flow.families.base import InitialValues, OutcomeScales
from r2flow.families.response import Response
from r2flow.model import row_parameters
from r2flow.model.checksum import compute_design_checksum
from r2flow.model.draws import GROUP_COVARIANCE, GROUP_EFFECTS, Draws
from r2flow.model.groups import GroupTerms
from r2flow.model.linear_predictor import ALL, EtaDistribution, Indices, LinearPredictor
from r2flow.model.predictive_distribution import PredictiveDistribution
from r2flow.model.splitter import Clusters, LeaveOneClusterOut, LeaveOneOut, Splitter
from r2flow.numerics.linalg import compute_blockwise_r_factor
from r2flow.utils.arrays import Array, Parameters

MIN_FLOAT32_ROWS = 1000  # with no more rows, single precision saves no noticeable time
MAX_FLOAT32_COUNT = 1000  # a larger count loses too many digits of its log probability


class LikelihoodInputs(NamedTuple):
    """The arguments of a family's methods for some rows and draws."""

    eta: Array
    parameters: Parameters


@dataclass(frozen=True)
class Design:
    """Everything that a model is fitted to.

    Attributes
    ----------
    family
        The distribution of the response.
    response
        The outcome of each row.
    predictor
        The linear predictor η of the family's mean, or of its location.
    splitter
        The rows that cross-validation leaves out together.
    auxiliary_predictors
        A further linear predictor for some of the family's auxiliary parameters, by their names.
    """

    family: Family
    response: Response
    predictor: LinearPredictor
    splitter: Splitter
    auxiliary_predictors: Mapping[str, LinearPredictor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Raise `ValueError` unless the parts have the same rows, and suit the family."""
        parts: list[LinearPredictor | Splitter] = [self.predictor, self.splitter]
        parts += self.auxiliary_predictors.values()
        for part in parts:
            if part.row_count != self.row_count:
                raise ValueError(
                    f"The response has {self.row_count} rows, but a {type(part).__name__} has "
                    f"{part.row_count}."
                )
        if self.family.takes_trials != (self.response.trials is not None):
            need = "needs" if self.family.takes_trials else "takes no"
            raise ValueError(f"The {self.family.name} family {need} trials.")
        for name, predictor in self.auxiliary_predictors.items():
            if name not in self.family.parameter_names:
                raise ValueError(f"The {self.family.name} family has no parameter '{name}'.")
            if predictor.groups or predictor.missing_values:
                raise ValueError(f"The predictor of '{name}' has group terms or missing values.")

    @classmethod
    def from_predictor(cls, family: Family, response: Response, predictor: LinearPredictor) -> Self:
        """Build a design with one linear predictor, whose rows are left out one at a time."""
        return cls(family, response, predictor, LeaveOneOut(response.row_count))

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return self.response.row_count

    @property
    def has_least_squares_likelihood(self) -> bool:
        """Whether the errors are normal with one σ, so that `r_factor` gives the likelihood."""
        return self.family.has_normal_errors and not self.auxiliary_predictors

    @property
    def max_parameter_count(self) -> int:
        """The number of slopes or of group effects, whichever is larger."""
        groups = self.predictor.groups
        return max(self.predictor.slope_count, groups.effect_count if groups else 0)

    @property
    def auxiliary_parameter_names(self) -> tuple[str, ...]:
        """The names of the parameters that a prediction needs beside the coefficients of η."""
        names = self.family.parameter_names
        names += tuple(map(row_parameters.get_slopes_name, self.auxiliary_predictors))
        if self.predictor.groups:
            names += (GROUP_EFFECTS, GROUP_COVARIANCE)
        return names

    # Summaries of the rows

    @cached_property
    def r_factor(self) -> Array:
        """The weighted `compute_r_factor`, which is all that least squares needs of the rows."""
        return self.compute_r_factor(self.response.row_weights)

    def compute_r_factor(self, weights: Array | None) -> Array:
        """Compute R of the QR decomposition of √`weights` · [matrix, transformed y − offset]."""

        def build_block(rows: slice) -> Array:
            y = self.family.transform_response(self.response.values[rows])
            block = np.column_stack([self.predictor.matrix[rows], y - self.predictor.offset[rows]])
            return block if weights is None else block * np.sqrt(weights[rows, None])

        return compute_blockwise_r_factor(build_block, self.row_count)

    def cache_r_factor(self, r_factor: Array) -> None:
        """Use `r_factor`, which was computed earlier, as the value of that property."""
        vars(self)["r_factor"] = r_factor

    @cached_property
    def outcome_scales(self) -> OutcomeScales:
        """The scales from which priors take their defaults."""
        return self.family.compute_outcome_scales(self.response, self.predictor.offset)

    def compute_null_intercept(self) -> float:
        """Estimate the intercept of the model that has only an intercept and the offset."""
        return self.family.compute_null_intercept(self.response, self.predictor.offset)

    def compute_initial_values(self) -> InitialValues:
        """Compute a starting point for the search for the posterior mode."""
        return self.family.compute_initial_values(self.response, self.predictor.offset)

    @cached_property
    def canonical_row_order(self) -> Array:
        """The rows sorted by outcome and then by predictors, whatever their order in the file."""
        # The cosines are irregular weights, so that different rows get different keys.
        weights = np.cos(np.arange(self.predictor.slope_count + 1))
        return np.lexsort((self.predictor.matrix @ weights, self.response.values))

    def select_spread_rows(self, count: int) -> Array:
        """Return the indices of `count` rows, evenly spaced in `canonical_row_order`, or of all."""
        if self.row_count <= count:
            return np.arange(self.row_count)
        ranks = (2 * np.arange(count) + 1) * self.row_count // (2 * count)
        return np.sort(self.canonical_row_order[ranks])

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of all that a fit depends on, which ties a stored fit to its design."""
        return compute_design_checksum(
            self.family, self.response, self.predictor, self.splitter, self.auxiliary_predictors
        )

    # Predictions of the training rows

    @cached_property
    def known_groups(self) -> GroupTerms | None:
        """The group terms, with the levels inside a left-out cluster marked as new."""
        groups = self.predictor.groups
        cluster_codes = self.splitter.held_out_cluster_codes
        if groups is None or cluster_codes is None:
            return groups
        return groups.mark_levels_as_new(groups.find_nested_factors(cluster_codes))

    @cached_property
    def uses_float32(self) -> bool:
        """Whether densities are averaged in single precision: for many rows of small counts."""
        if not self.family.is_discrete or self.row_count <= MIN_FLOAT32_ROWS:
            return False
        trials = self.response.trials
        counts = np.abs(self.response.values) if trials is None else trials
        return bool(counts.max() <= MAX_FLOAT32_COUNT)

    def add_trials(self, parameters: Parameters, rows: Any = ALL) -> Parameters:
        """Return `parameters` with the trials at the index `rows`, if the response has trials."""
        return row_parameters.add_trials(parameters, self.response.trials, rows)

    def compute_row_parameters(self, rows: Array | slice, draws: Draws) -> Parameters:
        """Compute the auxiliary parameters and the trials of `rows` under `draws`."""
        return row_parameters.compute_row_parameters(
            self.family, self.auxiliary_predictors, self.response.trials, rows, draws.parameters
        )

    def compute_likelihood_inputs(self, rows: Array | slice, draws: Draws) -> LikelihoodInputs:
        """Compute η and the parameters of `rows`, with imputed values and fitted group effects."""
        eta = self.predictor.compute_eta(rows, draws)
        return LikelihoodInputs(eta, self.compute_row_parameters(rows, draws))

    def build_predictive(
        self,
        rows: Array | slice,
        draws: Draws,
        columns: Indices = ALL,
        keep_group_effects: bool = False,
    ) -> PredictiveDistribution:
        """Build the predictive distribution of `rows`, as if they were new.

        It averages over their missing values, and over the effects inside a left-out cluster
        unless `keep_group_effects`. `draws` has the coefficients of `columns` only.
        """
        groups = self.predictor.groups if keep_group_effects else self.known_groups
        eta = self.predictor.predict_eta(rows, draws, columns, groups)
        return self.to_predictive(eta, self.compute_row_parameters(rows, draws))

    def to_predictive(self, eta: EtaDistribution, parameters: Parameters) -> PredictiveDistribution:
        """Return the distribution of training or new rows that have this `eta` and `parameters`."""
        predictive = PredictiveDistribution(self.family, eta.mean, parameters, eta.variance)
        has_several_draws = eta.mean.shape[1] > 1
        return predictive.to_float32() if self.uses_float32 and has_several_draws else predictive

    # Derived designs

    def replace_predictor(self, **changes: Any) -> Self:
        """Return the design with `changes` to the fields of its predictor."""
        return replace(self, predictor=replace(self.predictor, **changes))

    def replace_response(self, **changes: Any) -> Self:
        """Return the design with `changes` to the fields of its response."""
        return replace(self, response=replace(self.response, **changes))

    def with_clusters(self, clusters: Clusters | None) -> Self:
        """Return the design whose rows have these `clusters`, and are left out one at a time."""
        duplicate_codes = self.splitter.duplicate_codes
        return replace(self, splitter=LeaveOneOut(self.row_count, clusters, duplicate_codes))

    def with_clusters_held_out(self) -> Self:
        """Return the design that leaves out one cluster at a time."""
        return replace(self, splitter=LeaveOneClusterOut(self.row_count, self.splitter.clusters))

    def with_rows_held_out(self) -> Self:
        """Return the design that leaves out rows, so that every group's effect is known."""
        if isinstance(self.splitter, LeaveOneOut):
            return self
        return replace(self, splitter=LeaveOneOut(self.row_count, self.splitter.clusters))

    def get_imputed_data(self, imputation_index: int) -> Self:
        """Return the complete design that has the imputation `imputation_index`."""
        missing_values = self.predictor.missing_values
        assert missing_values
        design = replace(self, predictor=self.predictor.with_imputation(imputation_index))
        if missing_values.r_factors is not None:
            design.cache_r_factor(missing_values.r_factors[imputation_index])
        return design

    def iter_imputations(self, draws: Draws) -> Iterator[tuple[Self, Draws]]:
        """Yield each complete design with its share of a fit's `draws`, which are in that order."""
        missing_values = self.predictor.missing_values
        if missing_values is None:
            yield self, draws
            return
        draw_count = len(draws) // missing_values.imputation_count
        for index in range(missing_values.imputation_count):
            yield self.get_imputed_data(index), draws[index * draw_count : (index + 1) * draw_count]

    def drop_rows(self, rows: Array) -> Self:
        """Return the design without `rows`, on the same scale and without clusters.

        Imputed values count as observed, so a refit must impute them again.
        """
        kept_rows = np.delete(np.arange(self.row_count), rows)
        auxiliary_predictors = {
            name: predictor.select_rows(kept_rows)
            for name, predictor in self.auxiliary_predictors.items()
        }
        return replace(
            self,
            response=self.response.select_rows(kept_rows),
            predictor=self.predictor.select_rows(kept_rows),
            splitter=LeaveOneOut(len(kept_rows)),
            auxiliary_predictors=auxiliary_predictors,
        )

    def temper_rows(self, rows: Array, inverse_temperature: float) -> Self:
        """Return the design in which the likelihood of `rows` has this exponent.

        An exponent of zero is `drop_rows`. As there, imputed values count as observed.
        """
        if not inverse_temperature:
            return self.drop_rows(rows)
        response = self.response.temper_rows(rows, inverse_temperature)
        return replace(self, response=response).replace_predictor(missing_values=None)

    def select_terms(self, term_indices: Sequence[int]) -> Self:
        """Return the submodel of these terms, which must include their lower-order terms."""
        return replace(self, predictor=self.predictor.select_terms(term_indices))

    def drop_penalized_columns(self) -> Self:
        """Return the design with only the linear part of each smooth."""
        predictor = self.predictor.drop_penalized_columns()
        return self if predictor is self.predictor else replace(self, predictor=predictor)
