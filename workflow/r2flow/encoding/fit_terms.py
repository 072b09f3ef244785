"""Fitting a formula's population-level terms to the training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from r2flow.encoding import contrasts
from r2flow.encoding.contrasts import ColumnBlock, Factor
from r2flow.encoding.term_scaling import TermFactors, TermScaling, fit_term_scaling
from r2flow.formula.marginality import find_lower_order_terms
from r2flow.formula.terms import FactorProduct
from r2flow.formula.training_rows import TrainingRows
from r2flow.utils.arrays import Array
from r2flow.utils.limits import MAX_ABSOLUTE_VALUE, check_size

# A column whose sd is below this fraction of its largest value varies by rounding errors only.
CONSTANT_TOLERANCE = 1e-14


@dataclass(frozen=True)
class FittedTerm:
    """One term's columns of the design matrix, and their derivation from its raw columns.

    Attributes
    ----------
    factor_indices
        The term's factors, as indices into the model's factors.
    blocks
        The blocks of its raw columns.
    factor_values
        The values of its factors.
    lower_order_terms
        Its lower-order terms that have design columns, as indices into the formula's terms.
    design_columns
        Its columns of the design matrix; shape `(row_count, kept_count)`.
    column_means, column_sds
        The mean and the sd of each raw column, including the redundant ones.
    scaling
        The map from the standardized raw columns to `design_columns`.
    """

    factor_indices: list[int]
    blocks: list[ColumnBlock]
    factor_values: TermFactors
    lower_order_terms: list[int]
    design_columns: Array
    column_means: Array
    column_sds: Array
    scaling: TermScaling


class FittedTerms(NamedTuple):
    """The population-level part of a model.

    Attributes
    ----------
    factors
        The distinct factors of all terms.
    terms
        The terms that have raw columns, by their index in the formula and in that order.
    matrix
        The design matrix in Fortran order: the intercept, and then the terms' design columns.
    """

    factors: list[Factor]
    terms: dict[int, FittedTerm]
    matrix: Array


class _StandardizedColumns(NamedTuple):
    """Columns with mean 0 and sd 1, and statistics of the raw columns.

    `magnitudes` is each column's largest absolute raw value in units of its sd, and at least 1.
    """

    columns: Array
    means: Array
    sds: Array
    magnitudes: Array


def fit_terms(
    training: TrainingRows, products: Sequence[FactorProduct], scales_by_column: bool
) -> FittedTerms:
    """Fit the terms `products` to the rows of `training`, and build the design matrix.

    If `scales_by_column`, each column is only standardized, instead of being scaled as
    `term_scaling` describes.
    """
    nodes = dict.fromkeys(chain.from_iterable(products))
    factors = []
    encoded_values = []
    for node in nodes:
        value = training.evaluate(node)
        factor = Factor.from_values(node, value)
        factors.append(factor)
        encoded_values.append(factor.encode_values(value))
    indices_by_node = {node: index for index, node in enumerate(nodes)}
    factor_indices = [[indices_by_node[node] for node in product] for product in products]

    blocks = contrasts.choose_column_blocks(factor_indices, factors)
    column_counts = [contrasts.count_columns(term_blocks, factors) for term_blocks in blocks]
    row_count = len(training.row_numbers)
    check_size(row_count, sum(column_counts), "The model")
    categorical_factors = {factor.expression for factor in factors if factor.levels}
    lower_order_terms = find_lower_order_terms(products, categorical_factors, training.variables)

    # Each term gets room for all its raw columns, and fills the start of that range.
    matrix = np.ones((row_count, 1 + sum(column_counts)), order="F")
    starts = np.cumsum([1, *column_counts])
    nonempty_indices = np.flatnonzero(column_counts).tolist()
    # The relation is transitive, so this order puts each term after its lower-order terms.
    fitting_order = sorted(nonempty_indices, key=lambda index: len(lower_order_terms[index]))
    terms: dict[int, FittedTerm] = {}
    for index in fitting_order:
        terms[index] = _fit_term(
            training,
            factors,
            encoded_values={factor: encoded_values[factor] for factor in factor_indices[index]},
            blocks=blocks[index],
            lower_order_terms={
                lower_index: terms[lower_index]
                for lower_index in lower_order_terms[index]
                if lower_index in terms and terms[lower_index].scaling.kept_columns
            },
            output=matrix[:, starts[index] : starts[index + 1]],
            scales_by_column=scales_by_column,
        )
    terms = dict(sorted(terms.items()))

    design_columns = [term.design_columns for term in terms.values() if term.scaling.kept_columns]
    if sum(columns.shape[1] for columns in design_columns) < sum(column_counts):
        matrix = np.asfortranarray(np.hstack([matrix[:, :1], *design_columns]))
    return FittedTerms(factors, terms, matrix)


def _fit_term(
    training: TrainingRows,
    factors: Sequence[Factor],
    *,
    encoded_values: Mapping[int, Array],
    blocks: list[ColumnBlock],
    lower_order_terms: Mapping[int, FittedTerm],
    output: Array,
    scales_by_column: bool,
) -> FittedTerm:
    """Fit one term, and write its design columns to the first columns of `output`.

    Parameters
    ----------
    training
        The training rows.
    factors
        The factors of the whole model.
    encoded_values
        The values of the term's factors, by index into `factors` and in the term's order.
    blocks
        The blocks of the term's raw columns.
    lower_order_terms
        Its lower-order terms that have design columns, by index into the formula's terms.
    output
        A view of the design matrix; shape `(row_count, raw_column_count)`.
    scales_by_column
        As in `fit_terms`.
    """
    factor_indices = list(encoded_values)
    columns = contrasts.build_columns(blocks, factors, encoded_values)
    term_name = contrasts.format_term_name(factor_indices, factors)
    training.check_finite(np.abs(columns) < MAX_ABSOLUTE_VALUE, term_name)
    columns, means, sds, magnitudes = _standardize_columns(columns)

    factor_values = TermFactors.from_encoded_values(encoded_values)
    lower_terms = lower_order_terms.values()
    no_columns = output[:, :0]  # gives the result its row count if there are no lower-order terms
    lower_order_columns = np.hstack([no_columns, *(term.design_columns for term in lower_terms)])
    lower_order_factors = [term.factor_values for term in lower_terms]
    scaling = fit_term_scaling(
        columns, magnitudes, factor_values, lower_order_columns, lower_order_factors
    )
    if scales_by_column:
        scaling = replace(
            scaling,
            lower_order_coefficients=0 * scaling.lower_order_coefficients,
            transform=np.eye(len(scaling.kept_columns)),
        )
    if factors[factor_indices[0]].expression.is_smooth:
        scaling = _restore_smooth_penalty(scaling, sds)

    design_columns = output[:, : len(scaling.kept_columns)]
    design_columns[:] = scaling.transform_columns(columns, lower_order_columns)
    return FittedTerm(
        factor_indices=factor_indices,
        blocks=blocks,
        factor_values=factor_values,
        lower_order_terms=list(lower_order_terms),
        design_columns=design_columns,
        column_means=means,
        column_sds=sds,
        scaling=scaling,
    )


def _standardize_columns(raw_columns: Array) -> _StandardizedColumns:
    """Center and scale a copy of `raw_columns`; a constant column becomes zeros, with sd 1."""
    means = raw_columns.mean(axis=0)
    largest_values = np.abs(raw_columns).max(axis=0)
    columns = raw_columns - means
    sds = np.sqrt(np.einsum("ij,ij->j", columns, columns) / (len(columns) - 1))
    is_constant = sds <= CONSTANT_TOLERANCE * largest_values
    sds[is_constant] = 1
    columns[:, is_constant] = 0
    columns /= sds
    return _StandardizedColumns(columns, means, sds, np.maximum(largest_values / sds, 1))


def _restore_smooth_penalty(scaling: TermScaling, column_sds: Array) -> TermScaling:
    """Return a smooth's `scaling` with the raw `column_sds` of its penalized columns restored.

    Those sds encode the penalty. Column 0, which is linear and unpenalized, keeps sd 1.
    """
    is_penalized = np.array(scaling.kept_columns) > 0
    sds = np.where(is_penalized, column_sds[scaling.kept_columns], 1)
    return replace(scaling, transform=scaling.transform * sds, balanced_variance=float(sds @ sds))
