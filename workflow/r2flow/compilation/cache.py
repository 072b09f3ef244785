"""The compile cache, made safe against damaged files, failed writes and concurrent writers."""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pytensor
from filelock import FileLock
from numba.core import caching

DIGEST_SIZE = hashlib.sha256().digest_size
C_LINKER_MODULE = "pytensor.link.c.cvm"


class VerifiedCacheFile(caching.IndexDataCacheFile):
    """A cache entry that counts as absent unless it is intact, so that Numba compiles it again.

    Each pickle is followed by its SHA-256, because damaged machine code can still unpickle.
    `pickle` ignores trailing bytes, so other programs that share the cache can read these files.
    """

    def save(self, key: Any, data: Any) -> None:
        """Store `data` under `key`, or do nothing if the cache cannot be written."""
        with suppress(OSError):  # the compiled function works without its cache entry
            super().save(key, data)

    def _dump(self, obj: Any) -> bytes:
        """Return the pickle of `obj`, followed by its SHA-256 digest."""
        content = super()._dump(obj)
        return content + hashlib.sha256(content).digest()

    def _load_index(self) -> dict[Any, str]:
        """Return the data file name of each cache key, or no entries if the index is damaged."""
        try:
            return super()._load_index()
        except Exception:  # a damaged pickle can raise any error
            return {}

    def _load_data(self, name: str) -> Any:
        """Unpickle the data file `name`, or return None if its digest does not match."""
        file_content = Path(self._data_path(name)).read_bytes()
        content = file_content[:-DIGEST_SIZE]
        digest = file_content[-DIGEST_SIZE:]
        if hashlib.sha256(content).digest() != digest:
            return None
        return pickle.loads(content)


@contextmanager
def verify_cache_entries() -> Iterator[None]:
    """Make Numba use `VerifiedCacheFile` for each function that it caches in this context."""
    original_class = caching.IndexDataCacheFile
    caching.IndexDataCacheFile = VerifiedCacheFile  # type: ignore[misc]
    try:
        yield
    finally:
        caching.IndexDataCacheFile = original_class  # type: ignore[misc]


@contextmanager
def skip_c_linker() -> Iterator[None]:
    """Make PyTensor's optional C linker unimportable in this context, unless it is loaded already.

    r2flow's graphs never run on it, but PyTensor would load its shared library from the cache for
    each graph that runs in Python. A truncated library ends the process with SIGBUS.
    """
    if C_LINKER_MODULE in sys.modules:
        yield
        return
    sys.modules[C_LINKER_MODULE] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[C_LINKER_MODULE]


@contextmanager
def lock_compile_cache(name: str = "r2flow") -> Iterator[None]:
    """Hold the file lock `name`, because Numba's cache index is not safe under two writers."""
    with ExitStack() as stack:
        with suppress(OSError):  # a read-only cache can have no lock file, and needs none
            stack.enter_context(FileLock(pytensor.config.base_compiledir / f"{name}.lock"))
        yield
