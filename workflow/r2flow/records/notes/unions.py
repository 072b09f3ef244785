"""The unions of notes across topics."""

from r2flow.records.notes.base import StoredText
from r2flow.records.notes.columns import ColumnNote
from r2flow.records.notes.model import ModelNote
from r2flow.records.notes.predictions import PredictionNote
from r2flow.records.notes.reading import ReadingNote

# A note on the training table and its model.
DataNote = ReadingNote | ColumnNote | ModelNote | StoredText
# A note on a new row. The notes on reading the new table belong to its first row.
RowNote = ReadingNote | PredictionNote
