"""Hashes of the tables that jobs read, and of the files that they write.

A table is not among a rule's inputs. Snakemake would miss its replacement by an older file and a
change while the job reads it, would rerun after a large table is only touched, and would take
braces in its path for wildcards; see tests/pipeline/test_snakemake_limits.py.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from r2flow.storage import paths
from r2flow.utils.errors import InputError

MAX_HASHED_BYTES = 100_000_000  # a larger table would delay the start of each run


def hash_file(path: str | Path) -> str:
    """Return the SHA-256 of the file at `path`."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint_table(path: str) -> str:
    """Identify the table at `path` by its content, since copies change modification times.

    A table above `MAX_HASHED_BYTES` is identified by its size and modification time. A download is
    hashed at any size, so that its fingerprint is the sha256 in the config.
    """
    status = os.stat(path)
    if status.st_size > MAX_HASHED_BYTES and Path(path).parent != paths.DOWNLOAD_DIRECTORY:
        return f"{status.st_size} {status.st_mtime_ns}"
    return hash_file(path)


@contextmanager
def track_tables(table_paths: Sequence[str]) -> Iterator[list[str]]:
    """Yield the fingerprints of `table_paths`, and raise `InputError` if one changes meanwhile.

    So the fingerprints are those of the bytes that the context read.
    """
    versions = {path: _get_file_version(path) for path in table_paths}
    for path, version in versions.items():
        if version is None:
            raise InputError(f"{path} was removed during the run.")
    yield [fingerprint_table(path) for path in table_paths]
    for path, version in versions.items():
        if _get_file_version(path) != version:
            raise InputError(f"{path} changed while it was being read. Run again.")


def _get_file_version(path: str) -> tuple[int, ...] | None:
    """Return values that any write to `path` changes, even an undone one; None without a file."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
