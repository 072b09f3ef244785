"""Upper bounds on the sizes of tables, models and posterior samples.

Most bounds reject an input before it exhausts memory or time. The comment above each gives its
unit and the resource that it bounds. Except for the floating-point limits, the values are round
numbers and not sharp thresholds. docs/tables.md and docs/config.md list most for users.
"""

from r2flow.utils.errors import InputError

# Tables and model matrices

# Rows of a table or a model matrix. Both are held in memory, and each likelihood evaluation is
# linear in the row count.
MAX_ROWS = 5_000_000
# Columns of a model matrix. A float64 Gram matrix of this order takes 200 MB, and the cost of
# factorizing it is cubic in the order.
MAX_COLUMNS = 5_000
# Rows × columns of a table or a model matrix. One float64 copy takes 2 GB.
MAX_CELLS = 250_000_000

# Formula terms

# Levels of a categorical predictor, and basis columns of `bs`. Each is a dense matrix column.
MAX_LEVELS = 500
# Levels of an ordinal response. Each level after the first adds a threshold parameter.
MAX_ORDINAL_LEVELS = 30
# Group effects: levels × columns, summed over the grouping factors. Each is a sampled parameter.
MAX_GROUP_EFFECTS = 100_000
# Columns of the group terms, summed over the grouping factors. Each has a standard deviation, and
# the number of correlations is quadratic in the columns of a factor.
MAX_GROUP_COLUMNS = 20
# Categorical variables in one interaction, whose lower-order terms are exponential in number.
MAX_INTERACTION_CATEGORICALS = 8
# Level combinations in one interaction, which is the product of its variables' level counts. It
# bounds the interaction's columns before they are built.
MAX_INTERACTION_CELLS = 20_000
# Polynomial degree of `poly` and `bs`. The basis becomes ill-conditioned as the degree grows.
MAX_DEGREE = 30
# Knots of one smooth term. Each adds a dense basis column.
MAX_KNOTS = 50

# Floating-point range and precision

# Absolute value of a number in a model's data. Sums of squares must not overflow float64, whose
# maximum is about 1.8e308.
MAX_ABSOLUTE_VALUE = 1e100
# Absolute value up to which float64, with its 53-bit significand, represents every integer.
MAX_EXACT_INTEGER = 2**53

# Sampling

# Chains of one fit. Each repeats the tuning phase.
MAX_CHAINS = 64
# Draws summed over the chains, and tuning steps of one chain. Run time is linear in both.
MAX_DRAWS = 250_000
# Draws × matrix columns, and also draws × group effects. Each float64 array takes 640 MB.
MAX_POSTERIOR_CELLS = 80_000_000
# Columns of a model matrix up to which a Cholesky factorization in each gradient evaluation saves
# more time than it costs. This one selects algorithms, and rejects no input.
MAX_DENSE_COLUMNS = 200


def check_size(
    row_count: int, column_count: int, subject: str, *, are_all_columns_used: bool = True
) -> None:
    """Raise `InputError` if a table or matrix exceeds `MAX_ROWS`, `MAX_COLUMNS` or `MAX_CELLS`.

    Parameters
    ----------
    row_count, column_count
        The shape of the table or matrix.
    subject
        The subject of the error message, such as a file name or "The model".
    are_all_columns_used
        Whether every column enters the model. If not, `MAX_COLUMNS` does not apply, because a file
        may have more columns than a model may use.
    """
    _check_count(row_count, MAX_ROWS, "rows", subject)
    if are_all_columns_used:
        _check_count(column_count, MAX_COLUMNS, "columns", subject)
    _check_count(row_count * column_count, MAX_CELLS, "cells (rows × columns)", subject)


def _check_count(count: int, limit: int, unit: str, subject: str) -> None:
    """Raise an `InputError` about `subject` if `count`, given in `unit`, exceeds `limit`."""
    if count > limit:
        raise InputError(f"{subject} has {count:,} {unit}; the limit is {limit:,}.")
