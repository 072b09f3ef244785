"""One NUTS chain (Hoffman and Gelman 2014) on a compiled log density, run by nutpie."""

import ctypes
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import nutpie
from nutpie.compile_pymc import CompiledPyMCModel

from r2flow.compilation.log_density import CompiledLogDensity
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.utils.arrays import Array
from r2flow.utils.interrupts import propagate_interrupt

log = logging.getLogger(__name__)

# The C signature of the callback by which nutpie expands a position to the variables to store.
EXPAND_PROTOTYPE = ctypes.CFUNCTYPE(
    ctypes.c_int64,  # the returned status
    ctypes.c_int64,  # the length of the position
    ctypes.c_int64,  # the length of the expanded vector
    ctypes.c_void_p,  # the position
    ctypes.POINTER(ctypes.c_double),  # the expanded vector
    ctypes.c_void_p,  # the user data
)
INITIAL_JITTER = 1  # the half-width of the uniform noise on the initial position, as in PyMC
PROGRESS_INTERVAL_MS = 2000


class Chain(NamedTuple):
    """The kept draws of one chain.

    Attributes
    ----------
    records
        The records, of shape `(draw_count * conditional_draw_count, record_size)`.
    sample_stats
        The sampler's statistics by name, each of shape `(draw_count,)`.
    """

    records: Array
    sample_stats: dict[str, Array]


def run_chain(density: CompiledLogDensity, settings: NutsSettings, seed: int, label: str) -> Chain:
    """Run one chain on `density` under `settings` from `seed`, and log its progress as `label`."""
    records: list[Array] = []
    expand_callback = _build_expand_callback(density, settings, seed, records)
    model = _build_nutpie_model(density, expand_callback)

    def log_progress(chains: list[Any]) -> None:
        """Log the progress of the only element of `chains`."""
        log.info("%s: %d of %d draws", label, chains[0].finished_draws, chains[0].total_draws)

    with propagate_interrupt(), _translate_sampling_errors():
        trace = nutpie.sample(
            model,
            chains=1,
            cores=1,
            draws=settings.draw_count * settings.thin,
            tune=settings.tune_count,
            target_accept=settings.target_accept,
            maxdepth=settings.max_depth,
            seed=seed,
            progress_bar=False,
            progress_callback=log_progress,
            progress_rate=PROGRESS_INTERVAL_MS,
            return_raw_trace=True,
        )
    stats_table = trace.get_arrow_trace()[1][0]
    sample_stats = settings.thin_sample_stats(
        lambda name: stats_table.column(name).to_numpy()[settings.tune_count :]
    )
    return Chain(np.array(records), sample_stats)


def _build_expand_callback(
    density: CompiledLogDensity, settings: NutsSettings, seed: int, records: list[Array]
) -> Any:
    """Return a C callback for nutpie that appends the records of each kept draw to `records`.

    nutpie calls it once in each iteration, warm-up included, and stores only a placeholder.
    `settings` selects the kept iterations, and `seed` determines the noise given to `density`.
    """
    rng = np.random.default_rng(seed)
    noise = density.standard_normal_noise
    iterations = iter(range(-settings.tune_count, settings.draw_count * settings.thin))

    @EXPAND_PROTOTYPE
    def record_draw(
        dimension: int, expanded_size: int, position_address: int, expanded: Any, user_data: Any
    ) -> int:
        """Evaluate the records at `position_address` if this iteration is kept, and return 0."""
        iteration = next(iterations)
        if iteration == -settings.tune_count:
            # An extra reference keeps this thread's Python state from being rebuilt at each call.
            ctypes.pythonapi.PyGILState_Ensure()
        expanded[0] = 0.0
        if iteration >= 0 and iteration % settings.thin == 0:
            for _ in range(settings.conditional_draw_count):
                if noise is not None:
                    rng.standard_normal(out=noise)
                records.append(density.evaluate.compute_record(position_address))
        if noise is not None:
            noise[0] = 0  # tells the kernels to skip the conditional draw
        return 0

    return record_draw


def _build_nutpie_model(density: CompiledLogDensity, expand_callback: Any) -> Any:
    """Wrap `density` and `expand_callback`, which the caller keeps alive, as a nutpie model."""
    dimension = len(density.initial_position)

    def draw_initial_position(seed: int) -> Array:
        """Return the initial position plus uniform noise from `seed`."""
        jitter = np.random.default_rng(seed).uniform(-INITIAL_JITTER, INITIAL_JITTER, dimension)
        return density.initial_position + jitter

    # nutpie reads only the `address` of the two functions, and none of the fields that are None.
    model_class: Any = CompiledPyMCModel
    expand_address = ctypes.cast(expand_callback, ctypes.c_void_p).value
    return model_class(
        dims={},
        compiled_logp_func=density.evaluate,
        compiled_expand_func=SimpleNamespace(address=expand_address),
        initial_point_func=draw_initial_position,
        user_data=density.evaluate.pointers,
        n_expanded=1,
        shape_info=(["placeholder"], None, [(1,)]),
        _n_dim=dimension,
        shared_data=None,
        shared_var_keys=None,
        logp_func=None,
        expand_func=None,
        _shapes=None,
        _coords=None,
    )


@contextmanager
def _translate_sampling_errors() -> Iterator[None]:
    """Raise a numerical error for nutpie's `RuntimeError`, as when no initial point is finite."""
    try:
        yield
    except RuntimeError as error:
        raise FloatingPointError(f"nutpie failed: {error}") from error
