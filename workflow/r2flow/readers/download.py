"""Retrieval of a data file that is pinned by its SHA-256 digest."""

import hashlib
from collections.abc import Iterable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from r2flow.utils.errors import InputError
from r2flow.utils.files import write_atomically

TIMEOUT_SECONDS = 5  # for each blocking socket operation, not for the whole download


def fetch_file(
    url: str, sha256: str, target_path: Path, mirror_directories: Iterable[Path], manual_path: Path
) -> None:
    """Write a file to `target_path`, from a valid local copy if there is one, or else from `url`.

    Parameters
    ----------
    url
        The address of the file.
    sha256
        The expected hexadecimal digest of the content.
    target_path
        The output path, which is also the first candidate for a local copy.
    mirror_directories
        The directories that are searched last for a copy with the file name of `target_path`.
    manual_path
        The second candidate, where the user is told to save the file if the download fails.

    Raises
    ------
    InputError
        If no local copy is valid, and the download fails or has another digest.
    """
    mirror_paths = [directory / target_path.name for directory in mirror_directories]
    rejected_paths = []
    for local_path in (target_path, manual_path, *mirror_paths):
        if not local_path.is_file():
            continue
        content = local_path.read_bytes()
        if _has_digest(content, sha256):
            write_atomically(target_path, content)
            return
        rejected_paths.append(local_path)
    try:
        content = _download_content(url, sha256)
    except (OSError, HTTPException, ValueError) as error:
        rejections = "".join(f" The copy at {path} has another sha256." for path in rejected_paths)
        raise InputError(
            f"Could not fetch {url} ({error}). Download it manually and save it as "
            f"{manual_path.absolute()}.{rejections}"
        ) from error
    write_atomically(target_path, content)


def _download_content(url: str, sha256: str) -> bytes:
    """Return the content at `url`, or raise `ValueError` if its digest is not `sha256`."""
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        content = response.read()
    if not _has_digest(content, sha256):
        raise ValueError("the download has the wrong sha256")
    return content


def _has_digest(content: bytes, sha256: str) -> bool:
    """Return whether the hexadecimal SHA-256 digest of `content` equals `sha256`."""
    return hashlib.sha256(content).hexdigest() == sha256
