"""Results do not depend on the state of the compile cache, or on PyTensor's flags."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytensor
import pytest

import r2flow
from r2flow.compilation import cfunc_cache
from r2flow.compilation.cache_directory import get_fallback_directory
from r2flow.compilation.pytensor_flags import configure_pytensor
from tests.support import build_environment, simulate_frame

ANALYSE_SCRIPT = """
import sys, pandas, r2flow
frame = pandas.read_pickle("frame.pickle")
analysis = r2flow.analyse(frame, "y ~ .", models=["default"], selection=False)
assert "lazylinker_ext" not in sys.modules  # PyTensor's C linker, which has no checksum
print(analysis.coefficients["mean"].tolist())
"""


def compute_square(center, x):
    """Return (x − center)² as a log density, with its gradient and `x` as the record."""
    return (x[0] - center[0]) ** 2, 2 * (x - center), x


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("pytensor.link.numba.cache.NUMBA_CACHE_PATH", tmp_path)
    return tmp_path


@pytest.fixture
def load_square(cache_directory, monkeypatch):
    """Return a function that loads x² as a new process would, and is true if it compiled it."""

    def load_cfunc():
        has_compiled = False
        data = [np.zeros(1)]

        def build_function():
            nonlocal has_compiled
            has_compiled = True
            return compute_square

        monkeypatch.setattr(cfunc_cache, "_loaded_cfuncs", {})
        with configure_pytensor():
            cfunc = cfunc_cache.compile_cfunc("square", data, build_function)
        evaluate = cfunc_cache.BoundCFunc(cfunc, data, dimension=1, record_size=1)
        evaluation = evaluate(np.array([3.0]))
        assert evaluation.log_density == 9
        assert evaluation.gradient[0] == 6
        return has_compiled

    return load_cfunc


def truncate_content(content):
    return content[: len(content) // 2]


def flip_bit(content):
    index = len(content) // 4  # inside the machine code, so that the file still unpickles
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


def test_damaged_entry_is_compiled_and_cached_again(cache_directory, load_square):
    assert [load_square(), load_square()] == [True, False]
    corruptions = [("*.nbc", truncate_content), ("*.nbc", flip_bit), ("*.nbi", truncate_content)]
    for pattern, corrupt_content in corruptions:
        (path,) = cache_directory.glob(pattern)
        path.write_bytes(corrupt_content(path.read_bytes()))
        assert [load_square(), load_square()] == [True, False]


def test_unwritable_cache_is_skipped(load_square, monkeypatch):
    monkeypatch.setattr("pytensor.link.numba.cache.NUMBA_CACHE_PATH", Path(os.devnull, "numba"))
    assert load_square()


def test_disabled_cache_is_not_written(cache_directory, load_square):
    with pytensor.config.change_flags(numba__cache=False):
        assert load_square()
    assert not list(cache_directory.iterdir())


def test_unwritable_home_and_single_precision_change_no_result(tmp_path):
    frame = simulate_frame(40, 2)
    frame.to_pickle(tmp_path / "frame.pickle")
    # A home that is not a directory is unwritable even for root, who ignores permissions.
    environment = build_environment(
        HOME=os.devnull, TMPDIR=str(tmp_path), PYTENSOR_FLAGS="floatX=float32,numba__cache=False"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", ANALYSE_SCRIPT], cwd=tmp_path, env=environment, text=True
    )
    expected = r2flow.analyse(frame, "y ~ .", models=["default"], selection=False)
    assert json.loads(output) == expected.coefficients["mean"].tolist()


def test_fallback_directory_is_reused_only_while_private(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    directory = get_fallback_directory()
    assert get_fallback_directory() == directory
    directory.chmod(0o777)
    assert get_fallback_directory() != directory
