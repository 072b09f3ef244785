"""The base class of all notes."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class NoteRecord(BaseModel):
    """An immutable, hashable record. Each subclass has a `kind` literal that identifies it."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class StoredText(NoteRecord):
    """A sentence from an about.json of formats 1 to 3, which stored no facts."""

    kind: Literal["stored_text"] = "stored_text"
    text: str
