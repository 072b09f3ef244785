"""Ctrl-C during sampling."""

import multiprocessing
import os
import signal
from contextlib import suppress

import numpy as np
import pytest

from r2flow.compilation import nutpie_chain
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.samplers import pymc_sampler
from r2flow.samplers.posterior import sample_posterior
from tests.support import build_design, build_prior, simulate_frame


@pytest.fixture
def default_sigint_handler():
    """Install Python's handler for SIGINT, which a background job would otherwise ignore."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize(("worker_count", "uses_pymc_sampler"), [(1, False), (2, False), (1, True)])
def test_sigint_stops_all_chains(monkeypatch, tmp_path, worker_count, uses_pymc_sampler):
    parent_pid = os.getpid()

    def send_sigint_once(*_):
        with suppress(FileExistsError):
            (tmp_path / "signal_sent").touch(exist_ok=False)
            os.kill(parent_pid, signal.SIGINT)

    # The first progress message of any chain sends the signal.
    sampler_module = pymc_sampler if uses_pymc_sampler else nutpie_chain
    monkeypatch.setattr(sampler_module.log, "info", send_sigint_once)
    design = build_design(simulate_frame(40, 2))
    prior = build_prior(design, "wide_normal" if uses_pymc_sampler else "r2d2")
    settings = NutsSettings(
        chain_count=64,
        draw_count=100,
        tune_count=250_000,
        target_accept=0.8,
        uses_pymc_sampler=uses_pymc_sampler,
    )
    with pytest.raises(KeyboardInterrupt):
        sample_posterior(design, prior, settings, np.random.default_rng(1), worker_count)
    assert not [child for child in multiprocessing.active_children() if child.is_alive()]
