"""Calls from threads and from pool workers give the results of serial calls."""

import gc
import logging
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytensor
import pytest
from threadpoolctl import threadpool_info

import r2flow
from r2flow.utils.parallel import run_in_processes
from r2flow.utils.process_state import lock_process_state
from tests.support import simulate_frame

SLOPES = (-3.0, 1.0, 4.0)
TIMEOUT_SECONDS = 300  # far above the normal duration; only a deadlock reaches it


def simulate_slope_frame(slope):
    """Simulate a table in which `x1` has the coefficient `slope`."""
    return simulate_frame(60, 2, effects={"x1": slope})


def analyse_slope(slope, workers=2):
    """Fit two priors on `workers` cores to the table that is simulated with `slope`."""
    models = ["wide_normal", "scaled_normal"]
    return r2flow.analyse(simulate_slope_frame(slope), "y ~ .", models=models, workers=workers)


def assert_same_tables(actual, expected):
    """Assert that the analyses `actual` and `expected` have exactly equal tables."""
    assert_equal = partial(pd.testing.assert_frame_equal, check_exact=True)
    assert_equal(actual.r2, expected.r2)
    assert_equal(actual.coefficients, expected.coefficients)
    assert_equal(actual.effects, expected.effects)
    assert_equal(actual.performance, expected.performance)
    assert_equal(actual.comparison, expected.comparison)
    assert_equal(actual.selection.table, expected.selection.table)


def get_process_state():
    """Return the process-wide settings that a call changes temporarily."""
    logger = logging.getLogger("r2flow")
    config = pytensor.config
    return {
        "logger": (logger.level, logger.propagate, list(logger.handlers)),
        "pytensor flags": [
            config.floatX,
            config.mode,
            config.numba__cache,
            config.numba__fastmath,
            config.traceback__limit,
        ],
        "threads": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        "gc": gc.isenabled(),
        "font size": mpl.rcParams["font.size"],
    }


@pytest.fixture(scope="module")
def serial_analyses():
    return {slope: analyse_slope(slope, workers=1) for slope in SLOPES}


def test_analyse_in_threads_matches_serial_calls_and_restores_process_state(serial_analyses):
    def analyse_and_predict(slope):
        analysis = analyse_slope(slope)
        return analysis, analysis.predict(simulate_slope_frame(slope))

    state_before = get_process_state()
    with ThreadPoolExecutor(len(SLOPES)) as pool:
        results = list(pool.map(analyse_and_predict, SLOPES))
    assert get_process_state() == state_before
    for slope, (analysis, predictions) in zip(SLOPES, results, strict=True):
        frame = simulate_slope_frame(slope)
        assert_same_tables(analysis, serial_analyses[slope])
        pd.testing.assert_frame_equal(predictions, serial_analyses[slope].predict(frame))
        predictors = np.column_stack([np.ones(len(frame)), frame["x1"], frame["x2"]])
        least_squares_slope = np.linalg.lstsq(predictors, frame["y"])[0][1]
        estimates = analysis.coefficients.set_index(["model", "term"])["mean"]
        assert estimates["wide_normal", "x1"] == pytest.approx(least_squares_slope, abs=0.05)


@pytest.mark.exhaustive
def test_report_in_threads_matches_serial_calls(serial_analyses, tmp_path):
    def render_report(slope):
        return serial_analyses[slope].report(tmp_path / f"{slope}.html").read_text()

    expected = list(map(render_report, SLOPES))
    with ThreadPoolExecutor(len(SLOPES)) as pool:
        assert list(pool.map(render_report, SLOPES)) == expected


def test_analyse_runs_in_pool_worker_forked_while_lock_is_held(serial_analyses):
    lock_acquired = threading.Event()
    release_requested = threading.Event()

    def hold_lock():
        with lock_process_state():
            lock_acquired.set()
            release_requested.wait()

    thread = threading.Thread(target=hold_lock)
    thread.start()
    try:
        lock_acquired.wait()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            actual = pool.apply_async(analyse_slope, SLOPES[:1]).get(TIMEOUT_SECONDS)
    finally:
        release_requested.set()
        thread.join()
    assert_same_tables(actual, serial_analyses[SLOPES[0]])


def test_analyse_results_do_not_depend_on_worker_count(serial_analyses):
    assert_same_tables(analyse_slope(SLOPES[0], np.int64(3)), serial_analyses[SLOPES[0]])


def test_analyse_with_one_worker_does_not_fork(monkeypatch):
    monkeypatch.setattr("r2flow.api.analysis.get_worker_count", lambda: 4)
    monkeypatch.setattr(os, "fork", partial(pytest.fail, "a process was forked"))
    assert analyse_slope(SLOPES[0], workers=1).selection.terms == ["x1"]


@pytest.mark.parametrize("workers", [0, -1, 1.5, True, "2"])
def test_analyse_rejects_invalid_worker_count(workers):
    with pytest.raises(r2flow.InputError, match=r"`workers` is .*positive integer"):
        analyse_slope(1.0, workers)


def test_run_in_processes_forks_only_from_main_thread_on_linux(monkeypatch):
    tasks = [os.getpid] * 2
    assert os.getpid() not in run_in_processes(tasks, 2)
    with ThreadPoolExecutor(1) as pool:
        assert set(pool.submit(run_in_processes, tasks, 2).result()) == {os.getpid()}
    monkeypatch.setattr("sys.platform", "darwin")
    assert set(run_in_processes(tasks, 2)) == {os.getpid()}
