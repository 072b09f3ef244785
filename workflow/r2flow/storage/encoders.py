"""The conversion between an `Encoder` and encoder.json."""

from pathlib import Path

from r2flow.encoding.contrasts import ColumnBlock, Factor
from r2flow.encoding.encoder import Encoder
from r2flow.encoding.group_coding import GroupCoding
from r2flow.encoding.term_encoder import CodedTerm
from r2flow.formula.syntax import Node
from r2flow.formula.variables import DerivedColumn
from r2flow.readers.column_parsing import ColumnFormat
from r2flow.storage import encoder_schema as schema
from r2flow.storage.design_schema import ENCODER_FILE
from r2flow.storage.designs import build_grouping_record, restore_grouping
from r2flow.storage.migrations import detect_design_layout, migrate_encoder
from r2flow.storage.schema import parse_record, serialize_record, translate_read_errors
from r2flow.utils.files import read_json


def serialize_encoder(encoder: Encoder) -> str:
    """Return the content of encoder.json."""
    return serialize_record(_build_encoder_record(encoder))


def load_encoder(directory: Path, parameter_name: str = "") -> Encoder:
    """Load the encoder of the design in `directory`, or that of its predictor of `parameter_name`.

    An invalid field raises `InputError`.
    """
    path = directory / parameter_name / ENCODER_FILE
    with translate_read_errors(path):
        content = read_json(path)
    content = migrate_encoder(content, detect_design_layout(directory))
    return _restore_encoder(parse_record(schema.EncoderRecord, content, path))


def _build_encoder_record(encoder: Encoder) -> schema.EncoderRecord:
    """Convert `encoder` to its record."""
    return schema.EncoderRecord(
        formats={
            name: _build_format_record(column_format)
            for name, column_format in encoder.column_formats.items()
        },
        recipes={
            name: _build_derived_column_record(column)
            for name, column in encoder.derived_columns.items()
        },
        learnt=encoder.function_states,
        factors=[_build_factor_record(factor) for factor in encoder.factors],
        terms=[_build_coded_term_record(term) for term in encoder.terms],
        groups=[_build_group_coding_record(coding) for coding in encoder.groups],
        offsets=[_build_node_record(node) for node in encoder.offsets],
        response=_build_node_record(encoder.response),
        trials=None if encoder.trials is None else _build_node_record(encoder.trials),
        outcomes=encoder.outcome_codes,
        imputable=encoder.imputable_columns,
        trusted={
            name: schema.RangeRecord(low=low, high=high, margin=margin)
            for name, (low, high, margin) in encoder.training_ranges.items()
        },
        constants=[
            schema.ConstantRecord(expression=_build_node_record(node), description=description)
            for node, description in encoder.constants
        ],
    )


def _restore_encoder(record: schema.EncoderRecord) -> Encoder:
    """Convert `record` to an encoder."""
    return Encoder(
        column_formats={
            name: _restore_format(column_format) for name, column_format in record.formats.items()
        },
        derived_columns={
            name: _restore_derived_column(column) for name, column in record.recipes.items()
        },
        function_states=record.learnt,
        factors=[_restore_factor(factor) for factor in record.factors],
        terms=[_restore_coded_term(term) for term in record.terms],
        groups=[_restore_group_coding(coding) for coding in record.groups],
        offsets=[_restore_node(node) for node in record.offsets],
        response=_restore_node(record.response),
        trials=None if record.trials is None else _restore_node(record.trials),
        outcome_codes=record.outcomes,
        imputable_columns=record.imputable,
        training_ranges={
            name: (bounds.low, bounds.high, bounds.margin)
            for name, bounds in record.trusted.items()
        },
        constants=[
            (_restore_node(constant.expression), constant.description)
            for constant in record.constants
        ],
    )


def _build_node_record(node: Node) -> schema.NodeRecord:
    """Convert `node` to its record."""
    return schema.NodeRecord(
        kind=node.kind,
        value=node.value,
        args=[_build_node_record(argument) for argument in node.args],
        text=node.text,
    )


def _restore_node(record: schema.NodeRecord) -> Node:
    """Convert `record` to a syntax tree."""
    return Node(
        kind=record.kind,
        value=record.value,
        args=tuple(_restore_node(argument) for argument in record.args),
        text=record.text,
    )


def _build_format_record(column_format: ColumnFormat) -> schema.FormatRecord:
    """Convert `column_format` to its record."""
    return schema.FormatRecord(
        missing=column_format.missing_codes,
        labels=column_format.value_labels,
        levels=column_format.levels,
        ordered=column_format.is_ordered,
        spellings=column_format.levels_by_spelling,
        decimal=column_format.decimal_mark,
        separator=column_format.separator,
        unit=column_format.unit,
    )


def _restore_format(record: schema.FormatRecord) -> ColumnFormat:
    """Convert `record` to a column's format."""
    return ColumnFormat(
        missing_codes=record.missing,
        value_labels=record.labels,
        levels=record.levels,
        is_ordered=record.ordered,
        levels_by_spelling=record.spellings,
        decimal_mark=record.decimal,
        separator=record.separator,
        unit=record.unit,
    )


def _build_derived_column_record(column: DerivedColumn) -> schema.DerivedColumnRecord:
    """Convert `column` to its record."""
    return schema.DerivedColumnRecord(
        expression=_build_node_record(column.expression),
        learnt=column.function_states,
        missing=column.missing_codes,
        categorical=column.is_categorical,
        order=column.level_order,
    )


def _restore_derived_column(record: schema.DerivedColumnRecord) -> DerivedColumn:
    """Convert `record` to a derived column."""
    return DerivedColumn(
        expression=_restore_node(record.expression),
        function_states=record.learnt,
        missing_codes=record.missing,
        is_categorical=record.categorical,
        level_order=record.order,
    )


def _build_factor_record(factor: Factor) -> schema.FactorRecord:
    """Convert `factor` to its record."""
    return schema.FactorRecord(
        expression=_build_node_record(factor.expression),
        width=factor.column_count,
        levels=factor.levels,
        omitted=factor.omitted_level_index,
        sums_to_zero=factor.sums_to_zero,
    )


def _restore_factor(record: schema.FactorRecord) -> Factor:
    """Convert `record` to a factor."""
    return Factor(
        expression=_restore_node(record.expression),
        column_count=record.width,
        levels=record.levels,
        omitted_level_index=record.omitted,
        sums_to_zero=record.sums_to_zero,
    )


def _build_coded_term_record(term: CodedTerm) -> schema.CodedTermRecord:
    """Convert `term` to its record."""
    return schema.CodedTermRecord(
        factors=term.factor_indices,
        blocks=[_build_block_record(block) for block in term.blocks],
        kept=term.kept_columns,
        position=term.design_index,
        needs=term.lower_order_terms,
        probe=term.alias_weights,
        spanning=term.spanning_columns,
        weights=term.spanning_weights,
    )


def _restore_coded_term(record: schema.CodedTermRecord) -> CodedTerm:
    """Convert `record` to a coded term."""
    return CodedTerm(
        factor_indices=record.factors,
        blocks=[_restore_block(block) for block in record.blocks],
        kept_columns=record.kept,
        design_index=record.position,
        lower_order_terms=record.needs,
        alias_weights=record.probe,
        spanning_columns=record.spanning,
        spanning_weights=record.weights,
    )


def _build_group_coding_record(coding: GroupCoding) -> schema.GroupCodingRecord:
    """Convert `coding` to its record."""
    return schema.GroupCodingRecord(
        grouping=build_grouping_record(coding.grouping),
        keys=[_build_node_record(key) for key in coding.keys],
        factors=[_build_factor_record(factor) for factor in coding.factors],
        blocks=[_build_block_record(block) for block in coding.blocks],
    )


def _restore_group_coding(record: schema.GroupCodingRecord) -> GroupCoding:
    """Convert `record` to the coding of a grouping factor."""
    return GroupCoding(
        grouping=restore_grouping(record.grouping),
        keys=[_restore_node(key) for key in record.keys],
        factors=[_restore_factor(factor) for factor in record.factors],
        blocks=[_restore_block(block) for block in record.blocks],
    )


def _build_block_record(block: ColumnBlock) -> list[schema.BlockFactorRecord]:
    """Convert `block` to the records of its factors."""
    return [schema.BlockFactorRecord(factor=factor, reduced=reduced) for factor, reduced in block]


def _restore_block(records: list[schema.BlockFactorRecord]) -> ColumnBlock:
    """Convert `records` to a block of columns."""
    return [(record.factor, record.reduced) for record in records]
