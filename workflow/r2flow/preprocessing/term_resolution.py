"""The resolution of a study's formulas into terms, and of the rows that its models share."""

import re
from collections.abc import Sequence
from itertools import chain

from r2flow.config.schema import ModelDataOptions
from r2flow.formula.syntax import Node, build_column_node
from r2flow.formula.terms import FactorProduct, Formula, GroupTerm
from r2flow.formula.variables import Variables
from r2flow.preprocessing.auxiliary_formulas import parse_auxiliary_formulas
from r2flow.preprocessing.cluster_detection import find_outer_keys
from r2flow.preprocessing.dot_expansion import expand_dot
from r2flow.preprocessing.initial_imputation import fill_with_placeholders, find_imputable_columns
from r2flow.preprocessing.model_terms import LEAVE_OUT_ROWS, ModelTerms
from r2flow.preprocessing.row_filters import RowSelection, select_usable_rows
from r2flow.records.notes.columns import ColumnNote
from r2flow.records.notes.model import IgnoredNesting, NumericNesting


def resolve_model_terms(
    data_options: Sequence[ModelDataOptions],
    model_variables: Sequence[Variables],
    duplicate_indices: Sequence[Sequence[int]],
) -> list[ModelTerms]:
    """Parse the formula in each of `data_options`, and determine its terms, groups and clusters.

    For each model, `model_variables` has its table, and `duplicate_indices` has the rows of that
    table that are excluded as duplicates.
    """
    models = [
        _parse_model(options, variables, indices)
        for options, variables, indices in zip(
            data_options, model_variables, duplicate_indices, strict=True
        )
    ]
    for model in models:
        _read_keys_as_labels(model, models)
    for model in models:
        _expand_terms(model, models)
    for model in models:
        if not model.cluster_keys:
            model.cluster_keys = _find_default_cluster_keys(model, models)
    return models


def select_shared_rows(models: Sequence[ModelTerms]) -> RowSelection:
    """Select the rows that all of the comparable `models` can use.

    This sets each model's `imputable_columns`. It also removes the terms that are constant in the
    selected rows, and then selects again, so that their missing values exclude no rows.
    """
    first_model = models[0]
    variables = first_model.variables
    row_filters = first_model.row_filters
    non_imputable = [node for model in models for node in model.non_imputable_expressions]
    non_imputable += [variables.parse_expression(condition) for condition in row_filters]
    factors = [node for model in models for node in (*model.factors, *model.constant_factors)]
    imputable_columns = []
    if first_model.uses_imputation:
        imputable_columns = find_imputable_columns(variables, factors, non_imputable)

    required = list(dict.fromkeys(node for model in models for node in model.required_expressions))
    rows = select_usable_rows(
        fill_with_placeholders(variables, imputable_columns),
        row_filters,
        required,
        first_model.duplicate_indices,
    )
    has_dropped_terms = False
    for model in models:
        model.imputable_columns = imputable_columns
        if rows.missing_counts:
            has_dropped_terms |= model.drop_constant_terms(rows)
    return select_shared_rows(models) if has_dropped_terms else rows


def _parse_model(
    options: ModelDataOptions, variables: Variables, duplicate_indices: Sequence[int]
) -> ModelTerms:
    """Parse the `formula`, `offset` and `leave_out` of `options` against the table `variables`.

    `duplicate_indices` are the table's rows that are excluded as duplicates.
    """
    formula = Formula.from_text(options.mean_formula, variables.resolve_name)
    if options.offset:
        offset = variables.parse_expression(options.offset)
        formula.offsets.append(Node("call", "offset", (offset,), f"offset({offset.text})"))
    return ModelTerms(
        options=options,
        variables=variables,
        formula=formula,
        auxiliary_formulas=parse_auxiliary_formulas(
            options.auxiliary_formulas, formula.response, variables
        ),
        group_terms=formula.groups,
        cluster_keys=_parse_cluster_keys(options.leave_out, variables),
        duplicate_indices=duplicate_indices,
    )


def _parse_cluster_keys(leave_out: str | None, variables: Variables) -> FactorProduct:
    """Return the columns of `variables` that `leave_out` names, as in `site` or `site:patient`."""
    if leave_out is None or leave_out == LEAVE_OUT_ROWS:
        return ()
    # A column's name may itself contain a colon.
    names = [leave_out] if leave_out in variables.column_names else leave_out.split(":")
    return tuple(build_column_node(variables.resolve_name(name)) for name in names)


def _find_default_cluster_keys(model: ModelTerms, models: Sequence[ModelTerms]) -> FactorProduct:
    """Return the keys of the first group term among the `models` that are comparable to `model`.

    Comparable models thereby leave out the same clusters, even if only one has group terms.
    """
    for other in models:
        if other.group_terms and other.is_comparable_to(model):
            return other.group_terms[0].keys
    return ()


def _read_keys_as_labels(model: ModelTerms, models: Sequence[ModelTerms]) -> None:
    """Make the table parse the grouping columns of `model` as labels, such as 7, 7b and 007.

    A column is exempt if a derived column or one of `models` also uses its values.
    """
    variables = model.variables
    names = {key.value for key in model.grouping_keys}
    for other in models:
        if names and other.variables is variables:
            names -= _find_value_columns(other)
    derived_expressions = variables.derived_expressions.values()
    for name in names.intersection(variables.table.column_names):
        name_pattern = re.compile(rf"(?i)(?<!\w){re.escape(name)}(?!\w)")
        if not any(name_pattern.search(expression) for expression in derived_expressions):
            variables.table.mark_as_categorical(name)


def _find_value_columns(model: ModelTerms) -> set[str]:
    """Return the columns behind the written terms, group slopes, offsets and outcome of `model`."""
    formula = model.formula
    products = [*formula.expand_terms([])]
    for group_term in model.group_terms:
        products += group_term.slopes
    nodes = [*chain.from_iterable(products), *formula.offsets, formula.response]
    nodes += model.auxiliary_expressions
    return {
        name for node in nodes for name in model.variables.list_source_columns(node.column_names)
    }


def _expand_terms(model: ModelTerms, models: Sequence[ModelTerms]) -> None:
    """Set the terms and the notes of `model`, with `.` expanded. `models` are the study's."""
    formula = model.formula
    variables = model.variables
    rows = select_usable_rows(
        variables, model.row_filters, model.required_expressions, model.duplicate_indices
    )
    nesting_notes = _describe_ignored_nesting(model, rows)

    column_notes: list[ColumnNote] = []
    if formula.has_dot:
        cluster_columns = [key.value for key in model.cluster_keys]
        expansion = expand_dot(
            formula, variables, rows.is_used, cluster_columns, model.duplicate_indices
        )
        identifier_terms = [
            GroupTerm(tuple(map(build_column_node, keys))) for keys in expansion.group_keys
        ]
        model.dot_columns = expansion.columns
        model.group_terms = [*model.group_terms, *identifier_terms]
        column_notes = expansion.notes
        _read_keys_as_labels(model, models)
    model.terms = formula.expand_terms(model.dot_columns)

    for key in model.grouping_keys:
        if key.value not in variables.derived_expressions:
            variables.table.check_identifier_precision(key.value)
    model.notes = [
        *nesting_notes,
        *formula.notes,
        *_describe_numeric_nesting(formula, variables),
        *column_notes,
    ]
    model.drop_constant_terms(rows)


def _describe_ignored_nesting(model: ModelTerms, rows: RowSelection) -> list[IgnoredNesting]:
    """Return a note for each identifier that `model` groups by without its outer columns.

    The outer columns are those within which the identifier restarts in the used `rows`.
    """
    groupings = [*(group_term.keys for group_term in model.group_terms), model.cluster_keys]
    combined_names = {key.value for keys in groupings if len(keys) > 1 for key in keys}
    notes = []
    for name in dict.fromkeys(key.value for keys in groupings for key in keys):
        if name in combined_names:
            continue
        outer_keys = find_outer_keys(model.variables, name, rows.is_used, model.formula.response)
        if outer_keys:
            notes.append(IgnoredNesting(column=name, outer_columns=tuple(outer_keys)))
    return notes


def _describe_numeric_nesting(formula: Formula, variables: Variables) -> list[NumericNesting]:
    """Return a note for each term `a/b` of `formula` whose `a` is numeric in `variables`.

    The operator means nesting, but the user probably intended a ratio.
    """
    right_side = formula.predictors
    summands = right_side.args if "+" in right_side.operators else [right_side]
    return [
        NumericNesting(label=summand.label, expression=summand.text)
        for summand in summands
        if summand.operators[:1] == ["/"]
        and summand.args[0].kind in ("column", "call")
        and not variables.evaluate_without_fitting(summand.args[0]).is_category
    ]
