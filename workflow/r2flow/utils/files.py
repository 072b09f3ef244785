"""Output files: atomic writes, and CSV files that are safe to open in a spreadsheet."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from r2flow.utils.limits import MAX_EXACT_INTEGER

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
FileContent = str | bytes | memoryview | np.ndarray
FileContents = Iterator[tuple[Path, FileContent]]

# The start of a cell that a spreadsheet evaluates as a formula. It includes leading apostrophes,
# so that escaping with one more apostrophe is reversible.
FORMULA_PREFIX_PATTERN = r"'*[=+\-@\t\r]"
# The columns that hold names from a user's table or config, which may look like numbers.
TEXT_COLUMNS = (
    "column",
    "compared_with",
    "contrast",
    "group",
    "leave_out",
    "level",
    "measure",
    "model",
    "predictor",
    "study",
    "term",
)


def get_temporary_path(path: Path) -> Path:
    """Return the hidden sibling of `path` that `write_atomically` writes before renaming it."""
    return path.with_name(f".{path.name}.partial")


def write_atomically(path: Path, content: FileContent) -> None:
    """Write `content` to `path` through a temporary file, creating the parent directories.

    Text is encoded as UTF-8, and an array is saved in NumPy's .npy format. A failure raises an
    `OSError` that names `path`, and does not modify an existing file.
    """
    temporary_path = get_temporary_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            if isinstance(content, np.ndarray):
                # Given a real file object, NumPy bypasses Python's I/O and loses the errno.
                np.save(SimpleNamespace(write=file.write), content)
            else:
                file.write(content.encode() if isinstance(content, str) else content)
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def read_json(path: PathLike) -> Any:
    """Return the parsed content of the JSON file at `path`."""
    return json.loads(Path(path).read_bytes())


def serialize_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as the content of a CSV file, without its index.

    Text that a spreadsheet would evaluate as a formula is escaped with a leading apostrophe.
    """
    escaped_table = _replace_text(table, f"^({FORMULA_PREFIX_PATTERN})", r"'\1")
    text = escaped_table.to_csv(index=False, float_format=_format_float, lineterminator="\n")
    # Excel reads UTF-8 only after a byte-order mark.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def read_csv(path: PathLike) -> pd.DataFrame:
    """Read the output of `serialize_csv` from `path`, preserving names such as NA and 007."""
    import pandas as pd  # deferred, because the Snakefile imports this module at start-up

    header = pd.read_csv(path, nrows=0).columns.tolist()
    text_columns = list(TEXT_COLUMNS)
    if header[0] == "row" and header[2:3] == ["source"]:
        # In a table of predictions, the second column is the user's row identifier.
        text_columns.append(header[1])
    dtypes = dict.fromkeys(text_columns, str)
    table = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=[""])
    return _replace_text(table, f"^'({FORMULA_PREFIX_PATTERN})", r"\1")


def _replace_text(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    """Return `table` with `replacement` for the regex `pattern` in its headers and text cells."""
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), object))
    replaced_table = table.replace(pattern, replacement, regex=True)
    return replaced_table.rename(columns=lambda name: re.sub(pattern, replacement, str(name)))


def _format_float(value: float) -> str:
    """Format `value` with ten significant digits, or exactly if it could be an identifier."""
    if float(value).is_integer() and abs(value) <= MAX_EXACT_INTEGER:
        return f"{value:.0f}"
    return f"{value:.10g}"
