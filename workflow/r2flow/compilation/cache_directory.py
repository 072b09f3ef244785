"""A writable compile directory for PyTensor, whose Numba backend cannot load without one."""

import os
import stat
import tempfile
from pathlib import Path

import pytensor

OWNER_ONLY_MODE = 0o700


def ensure_writable_compile_directory() -> None:
    """Replace PyTensor's `base_compiledir` by a temporary directory if it is not writable."""
    directory = pytensor.config.base_compiledir
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        # PyTensor has no public way to change this flag after its import.
        pytensor.config._config_var_dict["base_compiledir"].val = get_fallback_directory()


def get_fallback_directory() -> Path:
    """Return a private directory under the temporary directory, the same in each of a user's runs.

    The cache holds executable code, so a directory that another user can write to is not reused.
    """
    directory = Path(tempfile.gettempdir(), f"r2flow-pytensor-{os.getuid()}")
    directory.mkdir(OWNER_ONLY_MODE, exist_ok=True)
    status = directory.lstat()
    permissions = stat.S_IMODE(status.st_mode) & ~stat.S_ISGID
    if status.st_uid == os.getuid() and permissions == OWNER_ONLY_MODE:
        return directory
    return Path(tempfile.mkdtemp(prefix="r2flow-pytensor-"))
