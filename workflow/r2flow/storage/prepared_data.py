"""The conversion between prepared data and a whole design directory."""

import io
from pathlib import Path

import pandas as pd

from r2flow.imputation.multiple_imputation import IncompleteTable
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.storage import design_schema as schema
from r2flow.storage.data_summary import parse_data_summary, serialize_data_summary
from r2flow.storage.designs import load_design, serialize_design
from r2flow.storage.encoders import load_encoder, serialize_encoder
from r2flow.storage.schema import translate_read_errors
from r2flow.utils.files import FileContents


def serialize_prepared_data(prepared: PreparedData, directory: Path) -> FileContents:
    """Yield the paths in `directory` and the contents of the files that store `prepared`."""
    yield from serialize_design(prepared.design, directory)
    yield directory / schema.ENCODER_FILE, serialize_encoder(prepared.encoder)
    for name, encoder in prepared.encoder.auxiliary_encoders.items():
        yield directory / name / schema.ENCODER_FILE, serialize_encoder(encoder)
    yield directory / schema.METADATA_FILE, serialize_data_summary(prepared.summary)
    yield directory / schema.SAMPLE_TABLE_FILE, _serialize_frame(prepared.sample)
    if prepared.incomplete_table:
        yield (
            directory / schema.IMPUTED_TABLE_FILE,
            _serialize_frame(prepared.incomplete_table.frame),
        )
        yield (
            directory / schema.MISSING_TABLE_FILE,
            _serialize_frame(prepared.incomplete_table.is_missing),
        )


def load_prepared_data(directory: Path) -> PreparedData:
    """Load the prepared data in `directory`. Format 1, which has no encoder, is an `InputError`."""
    design = load_design(directory)
    encoder = load_encoder(directory)
    for name in design.auxiliary_predictors:
        encoder.auxiliary_encoders[name] = load_encoder(directory, name)
    summary_path = directory / schema.METADATA_FILE
    with translate_read_errors(summary_path):
        summary = parse_data_summary(summary_path.read_text("utf-8"), summary_path)
    sample = _load_frame(directory / schema.SAMPLE_TABLE_FILE)
    incomplete = None
    if design.predictor.missing_values:
        incomplete = IncompleteTable(
            frame=_load_frame(directory / schema.IMPUTED_TABLE_FILE),
            is_missing=_load_frame(directory / schema.MISSING_TABLE_FILE),
        )
    return PreparedData(
        design=design, encoder=encoder, summary=summary, sample=sample, incomplete_table=incomplete
    )


def _serialize_frame(frame: pd.DataFrame) -> bytes:
    """Return `frame` in the Arrow format, which unlike Parquet keeps the order of levels."""
    buffer = io.BytesIO()
    frame.to_feather(buffer)
    return buffer.getvalue()


def _load_frame(path: Path) -> pd.DataFrame:
    """Load the Arrow file at `path`."""
    with translate_read_errors(path):
        return pd.read_feather(path)
