"""The base classes of stored records, and the errors for a file that does not match its schema.

A record's field names and their order are the stored format. Do not rename or reorder them: a
change needs a new `FORMAT_VERSION` and a migration.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from r2flow.utils.errors import InputError

FORMAT_VERSION = 4
REBUILD_HINT = "Running the pipeline again rebuilds a damaged result."
MAX_REPORTED_PROBLEMS = 5

# An integer stays an integer, because the bytes and the design's checksum tell 1 from 1.0.
type Number = int | float


class Record(BaseModel):
    """A record that is stored as a JSON object. It accepts no unknown field and coerces no type."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


class PositionalRecord(Record):
    """A record that is stored as a JSON array of its fields, in the order of their declaration."""

    @model_validator(mode="before")
    @classmethod
    def _name_elements(cls, content: Any) -> Any:
        """Key the elements of an array by field name, and any surplus elements by their index."""
        if not isinstance(content, list):
            return content
        names = list(cls.model_fields)
        names += [str(index) for index in range(len(names), len(content))]
        return dict(zip(names, content, strict=False))

    @model_serializer(mode="wrap")
    def _serialize_elements(self, serialize: SerializerFunctionWrapHandler) -> list[Any]:
        """Return the values of the fields without their names."""
        return list(serialize(self).values())


def serialize_record(record: Record) -> str:
    """Return `record` as JSON, without the optional fields that were not set."""
    return json.dumps(record.model_dump(exclude_unset=True))


def parse_record[R: BaseModel](record_type: type[R], content: Any, path: Path) -> R:
    """Validate `content`, which was read from `path`, or raise an `InputError` that names both."""
    try:
        return record_type.model_validate(content)
    except ValidationError as error:
        raise build_schema_error(path, describe_validation_error(error)) from error


def describe_validation_error(error: ValidationError) -> list[str]:
    """Return one phrase for each invalid field in `error`."""
    problems = []
    for detail in error.errors():
        field = ".".join(str(part) for part in detail["loc"])
        if detail["type"] == "missing":
            problems.append(f"the field `{field}` is missing")
        elif detail["type"] == "extra_forbidden":
            problems.append(f"the field `{field}` is unknown")
        else:
            subject = f"the field `{field}`" if field else "the content"
            problems.append(f"{subject} is invalid ({detail['msg']})")
    return problems


def check_names(
    path: Path,
    kind: str,
    actual: Collection[str],
    required: Collection[str],
    optional: Iterable[str] = (),
) -> None:
    """Raise `InputError` unless `actual` has all `required` names, and otherwise only `optional`.

    `kind` says what the names in `path` stand for, such as "file" or "variable".
    """
    known = {*required, *optional}
    problems = [f"the {kind} `{name}` is missing" for name in required if name not in actual]
    problems += [f"the {kind} `{name}` is unknown" for name in sorted(actual) if name not in known]
    if problems:
        raise build_schema_error(path, problems)


def build_schema_error(path: Path, problems: list[str]) -> InputError:
    """Return the error for the first few `problems` of the file or directory at `path`."""
    summary = "; ".join(problems[:MAX_REPORTED_PROBLEMS])
    return InputError(f"{path} does not match r2flow's format: {summary}. {REBUILD_HINT}")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Turn an error in reading the stored result at `path` into an `InputError` that names it."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise InputError(
            f"{path} is damaged, unreadable or not r2flow's ({type(error).__name__}: {error}). "
            f"{REBUILD_HINT}"
        ) from error
