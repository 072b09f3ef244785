"""The exception for invalid user input, and helpers for its messages."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """An error in the user's table, formula or config. It is reported without a traceback."""

    def __init__(self, *args: object) -> None:
        """Initialize the exception with the message in `args`.

        The built-in constructor is overridden because `inspect` cannot read its signature.
        """
        super().__init__(*args)


def check_pipeline_platform() -> None:
    """Raise `InputError` on Windows, which lacks the process control that the pipeline uses."""
    if sys.platform == "win32":
        raise InputError(
            "The pipeline runs on Linux and macOS. On Windows, install and run r2flow in WSL, "
            "the Windows Subsystem for Linux."
        )


def suggest_name(name: str, valid_names: Iterable[str], cutoff: float = 0.5) -> str:
    """Return a sentence that suggests the entry of `valid_names` most similar to `name`.

    The comparison ignores case. The sentence starts with a space, so that it can be appended to a
    message. It is empty if no similarity ratio, between 0 and 1, reaches `cutoff`.
    """
    names_by_casefold = {valid_name.casefold(): valid_name for valid_name in valid_names}
    matches = get_close_matches(name.casefold(), names_by_casefold, n=1, cutoff=cutoff)
    if not matches:
        return ""
    return f" Did you mean '{names_by_casefold[matches[0]]}'?"
