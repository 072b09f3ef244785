"""Detection of a source's text encoding, and decoding of cells that are stored as bytes."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Self

import chardet
import pandas as pd

from r2flow.records.notes.reading import NonUnicodeText, ReadingNote

SAMPLE_LINE_COUNT = 10_000  # non-ASCII lines or cells from which the encoding is detected
MAX_HEADER_FIELD_COUNT = 10  # more ASCII text would outweigh the non-ASCII fields
MIN_WORD_BYTE_COUNT = 3  # shorter headers, such as x and id, indicate no language
MAX_EXAMPLE_LENGTH = 40  # characters of the field that a note quotes
# Further candidates, such as cp949, make the detection of these less accurate in short files.
CANDIDATE_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-32",
    "cp1250",
    "cp1251",
    "cp1252",
    "cp1253",
    "cp1254",
    "gb18030",
    "big5",
    "cp932",
)
TEXT_FIELD_REGEX = re.compile(rb"[^,;\t\r\n0-9.]+")  # the text between separators and digits
CONTROL_BYTE_REGEX = re.compile(rb"[\x00-\x08\x0e-\x1f]")


@dataclass(frozen=True)
class Decoder:
    """The text decoder of one source.

    Attributes
    ----------
    encoding
        The name of the configured, declared or detected encoding.
    non_ascii_fields
        A sample of the source's distinct fields that are not ASCII, still encoded.
    """

    encoding: str
    non_ascii_fields: list[bytes]

    @classmethod
    def from_lines(cls, lines: Iterable[bytes], encoding: str | None) -> Self:
        """Sample `lines`, which start with the header, and detect the `encoding` if it is None."""
        line_iterator = iter(lines)
        header = next(line_iterator, b"")
        non_ascii_lines = (line for line in chain([header], line_iterator) if not line.isascii())
        # Numbers and duplicates do not indicate the language, and would bias the detection.
        distinct_fields = dict.fromkeys(
            field
            for line in islice(non_ascii_lines, SAMPLE_LINE_COUNT)
            for field in TEXT_FIELD_REGEX.findall(line)
        )
        non_ascii_fields = [field for field in distinct_fields if not field.isascii()]
        return cls(encoding or _detect_encoding(header, non_ascii_fields), non_ascii_fields)

    def decode_bytes(self, value: bytes) -> str:
        """Decode `value`. An invalid byte becomes an escape, so distinct values stay distinct."""
        return value.decode(self.encoding, "backslashreplace")

    def build_notes(self, source_name: str) -> list[ReadingNote]:
        """Return a note with the encoding of `source_name` and an example of its text.

        There is no note if the sampled text is ASCII or valid Unicode.
        """
        invalid_fields = [
            field
            for field in self.non_ascii_fields
            if field.decode(self.encoding, "ignore") != self.decode_bytes(field)
        ]
        codec_name = codecs.lookup(self.encoding).name
        if codec_name.startswith(("utf-16", "utf-32")):
            return []  # the fields were split at bytes, and are not aligned with the code units
        if invalid_fields:
            example_field = invalid_fields[0]
        elif self.non_ascii_fields and not codec_name.startswith("utf"):
            example_field = self.non_ascii_fields[0]
        else:
            return []
        example = self.decode_bytes(example_field).strip('" ')[:MAX_EXAMPLE_LENGTH]
        return [NonUnicodeText(source_name=source_name, encoding=self.encoding, example=example)]


def is_known_encoding(encoding: str) -> bool:
    """Return whether Python has a codec named `encoding`."""
    try:
        codecs.lookup(encoding)
    except LookupError:
        return False
    return True


def find_bytes_values(cells: pd.Series) -> list[bytes]:
    """Return the distinct values or categories of `cells` that have the type `bytes`."""
    values = cells.cat.categories if cells.dtype == "category" else cells
    if values.dtype != object:
        return []
    return list(dict.fromkeys(value for value in values if isinstance(value, bytes)))


def is_binary_data(values: Iterable[bytes]) -> bool:
    """Return whether `values` are binary data, such as UUIDs, and not null-padded text."""
    return any(CONTROL_BYTE_REGEX.search(value.rstrip(b"\0")) for value in values)


def decode_cells(cells: pd.Series, decoder: Decoder) -> pd.Series:
    """Return `cells` with their bytes decoded by `decoder`, or as hexadecimal if binary data."""
    bytes_values = find_bytes_values(cells)
    if not bytes_values:
        return cells
    decode_bytes = bytes.hex if is_binary_data(bytes_values) else decoder.decode_bytes

    def decode_cell(cell: Any) -> Any:
        """Return `cell` as text if it is of type `bytes`, and otherwise unchanged."""
        return decode_bytes(cell) if isinstance(cell, bytes) else cell

    if cells.dtype == "category":
        return cells.map(decode_cell, na_action="ignore")
    return pd.Series(list(map(decode_cell, cells)), cells.index, object, cells.name)


def _detect_encoding(header: bytes, non_ascii_fields: list[bytes]) -> str:
    """Return the most probable encoding of a source's `header` and `non_ascii_fields`."""
    # The header's words indicate the language where a single accented word does not.
    header_fields = list(dict.fromkeys(TEXT_FIELD_REGEX.findall(header)))[:MAX_HEADER_FIELD_COUNT]
    header_words = [field for field in header_fields if len(field) >= MIN_WORD_BYTE_COUNT]
    sample = b" ".join(dict.fromkeys([*header_words, *non_ascii_fields]))
    return chardet.detect(sample, include_encodings=CANDIDATE_ENCODINGS)["encoding"] or "utf-8"
