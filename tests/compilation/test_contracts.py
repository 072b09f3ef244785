"""The undocumented behaviour of nutpie, PyTensor, Numba and PyMC that `r2flow.compilation` needs.

Run this file first after an upgrade of one of them. Each test imports its private names itself, so
that a removed name fails with the test's message and not during collection.
"""

import ctypes
import sys
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

DIMENSION = 2
TUNE_COUNT = 100
DRAW_COUNT = 300


@contextmanager
def check_contract(library, api, module):
    """Report any exception as a change of `api` in `library` that affects our `module`."""
    try:
        yield
    except (Exception, pytest.fail.Exception) as error:
        raise AssertionError(
            f"In {library} {version(library)}, {api} does not behave as "
            f"r2flow.compilation.{module} requires: {error!r}"
        ) from error


def view_vector(address, length=DIMENSION):
    """Return the `length` doubles at `address` as an array, without copying them."""
    return np.ctypeslib.as_array((ctypes.c_double * length).from_address(address))


class NormalDensity:
    """A normal log density with unit variance behind nutpie's C ABI, which needs no compilation.

    It stands in for a `BoundCFunc`. The user data is the mean. `get_status` maps a position to the
    status to return.
    """

    def __init__(self, mean, get_status=lambda position: 0):
        from r2flow.compilation.cfunc_cache import CTYPES_PROTOTYPE

        self.pointers = np.array(mean, float)
        self.get_status = get_status
        self.dimensions = set()
        self.callback = CTYPES_PROTOTYPE(self.evaluate_position)
        self.address = ctypes.cast(self.callback, ctypes.c_void_p).value

    def evaluate_position(self, dimension, position, gradient_out, log_density_out, user_data):
        self.dimensions.add(dimension)
        residual = view_vector(position) - view_vector(user_data)
        view_vector(gradient_out)[:] = -residual
        view_vector(log_density_out, 1)[0] = -residual @ residual / 2
        return self.get_status(view_vector(position))

    def compute_record(self, position_address):
        return view_vector(position_address).copy()


def sample_density(density):
    """Run one short chain on the `NormalDensity` `density`; its records are the positions."""
    from r2flow.compilation.log_density import CompiledLogDensity
    from r2flow.compilation.nutpie_chain import run_chain
    from r2flow.compilation.nuts_settings import NutsSettings

    settings = NutsSettings(
        chain_count=1, draw_count=DRAW_COUNT, tune_count=TUNE_COUNT, target_accept=0.8
    )
    compiled = CompiledLogDensity(density, np.zeros(DIMENSION), standard_normal_noise=None)
    return run_chain(compiled, settings, seed=1, label="chain")


@check_contract("nutpie", "`CompiledPyMCModel` or its log density's C ABI", "nutpie_chain")
def test_nutpie_samples_density_given_by_address_and_user_data():
    density = NormalDensity(mean=[5, -3])
    records = sample_density(density).records
    assert density.dimensions == {DIMENSION}
    # The tolerances are about five standard errors at an effective sample size of 100.
    assert records.mean(axis=0) == pytest.approx([5, -3], abs=0.5)
    assert records.std(axis=0) == pytest.approx([1, 1], abs=0.35)


@check_contract("nutpie", "the expand callback or `get_arrow_trace`", "nutpie_chain")
def test_nutpie_expands_each_iteration_once_in_order_of_raw_trace(monkeypatch):
    from r2flow.compilation import nuts_settings

    monkeypatch.setattr(
        nuts_settings, "SAMPLE_STAT_NAMES", (*nuts_settings.SAMPLE_STAT_NAMES, "logp")
    )
    chain = sample_density(NormalDensity(mean=[0, 0]))
    assert chain.records.shape == (DRAW_COUNT, DIMENSION)
    assert {values.shape for values in chain.sample_stats.values()} == {(DRAW_COUNT,)}
    np.testing.assert_allclose(chain.sample_stats["logp"], -(chain.records**2).sum(axis=1) / 2)


@pytest.mark.parametrize("status", [1, 3])
@check_contract("nutpie", "a positive status of the log density", "cfunc_cache")
def test_nutpie_treats_positive_status_as_divergence(status):
    density = NormalDensity([0, 0], get_status=lambda position: status if position[0] > 1 else 0)
    chain = sample_density(density)
    assert chain.sample_stats["diverging"].any()
    assert chain.records[:, 0].max() <= 1


@check_contract("nutpie", "the `RuntimeError` of a failed initialization", "nutpie_chain")
def test_nutpie_raises_runtime_error_without_valid_initial_position():
    with pytest.raises(FloatingPointError, match="nutpie failed"):
        sample_density(NormalDensity([0, 0], get_status=lambda position: 3))


@check_contract("pytensor", "`Function.vm.jit_fn.py_func`", "log_density")
def test_pytensor_exposes_graph_as_function_that_numba_can_compile():
    from pytensor.scalar import float64

    x = float64("x")
    y = float64("y")
    with pytensor.config.change_flags(numba__cache=False):
        function = pytensor.function([x, y], [x - y, x * y], mode="NUMBA")
    python_function = function.vm.jit_fn.py_func
    assert numba.njit(python_function)(5.0, 2.0) == (3.0, 10.0)


@check_contract("pytensor", "`numba_funcify` or `numba_njit`", "numba_ops")
def test_pytensor_compiles_registered_kernel_for_subclass_with_numba_options():
    from r2flow.compilation.numba_ops import NumbaOp

    class Reciprocal(NumbaOp):
        output_ndims = (1, 1)

        @staticmethod
        def kernel(x):
            result = x.copy()
            result[0] = 1 / x[0]  # raises ZeroDivisionError under Numba's default error model
            return result, x.copy()

        def perform(self, node, inputs, output_storage):
            raise AssertionError("PyTensor ran the operation in Python.")

    x = pt.dvector("x")
    with pytensor.config.change_flags(numba__cache=False):
        function = pytensor.function([x], Reciprocal()(x), mode="NUMBA")
        assert [output.tolist() for output in function([0.0])] == [[np.inf], [0.0]]


@pytest.fixture
def compile_constant(tmp_path, monkeypatch):
    """Return a function that compiles `return <value>` to a cfunc that is cached in `tmp_path`."""

    def compile_cached_cfunc(value, cache_key):
        from pytensor.link.numba import cache

        monkeypatch.setattr(cache, "NUMBA_CACHE_PATH", tmp_path)
        source = f"def get_constant(): return {value}"
        function = cache.compile_numba_function_src(
            source, "get_constant", {"__name__": __name__}, cache_key=cache_key
        )
        with pytensor.config.change_flags(numba__cache=True):
            return numba.cfunc("int64()", cache=True)(function)

    return compile_cached_cfunc


@check_contract("pytensor", "`link.numba.cache.compile_numba_function_src`", "cfunc_cache")
def test_pytensor_caches_generated_source_by_key(compile_constant):
    assert compile_constant(1, cache_key="a").cache_hits == 0
    assert compile_constant(1, cache_key="a").cache_hits == 1
    assert compile_constant(1, cache_key="b").cache_hits == 0


@check_contract("pytensor", "`config._config_var_dict`", "cache_directory")
def test_pytensor_base_compiledir_can_be_replaced_after_import(tmp_path, monkeypatch):
    from pytensor.link.numba.cache import NUMBA_CACHE_PATH

    assert NUMBA_CACHE_PATH.is_relative_to(pytensor.config.base_compiledir)
    monkeypatch.setattr(pytensor.config._config_var_dict["base_compiledir"], "val", tmp_path)
    assert pytensor.config.base_compiledir == tmp_path


@check_contract("pytensor", "the optional import of `link.c.cvm`", "cache")
def test_pytensor_runs_uncompiled_graph_without_c_linker(monkeypatch):
    from r2flow.compilation.cache import C_LINKER_MODULE
    from r2flow.compilation.pytensor_flags import UNCOMPILED_MODE

    assert find_spec(C_LINKER_MODULE)
    monkeypatch.setitem(sys.modules, C_LINKER_MODULE, None)
    x = pt.dscalar("x")
    assert pytensor.function([x], x + 1, mode=UNCOMPILED_MODE)(1) == 2


@check_contract("pytensor", "`str` of an operation or a type", "graph_key")
def test_pytensor_prints_properties_of_operations_and_types():
    def describe_variables():
        x = pt.dmatrix("x")
        variables = [pt.exp(x), pt.log(x), x.sum(0), x.sum(1), x.cumsum(0), x.cumsum(1), x[1:]]
        variables += [x[:1], pt.exp(pt.fmatrix("x")), pt.exp(pt.dvector("x"))]
        return [(str(variable.owner.op), str(variable.type)) for variable in variables]

    descriptions = describe_variables()
    assert len(set(descriptions)) == len(descriptions)
    assert describe_variables() == descriptions


@check_contract("numba", "`core.registry.cpu_target`", "cfunc_cache")
def test_numba_target_refresh_loads_implementations():
    from numba.core.cpu import CPUContext
    from numba.core.registry import cpu_target

    from r2flow.compilation.cfunc_cache import load_compiler

    load_compiler()
    assert isinstance(cpu_target.target_context, CPUContext)
    # The shared context may have been loaded by an earlier test, so a new one shows the effect.
    context = CPUContext(cpu_target.typing_context)
    assert not context._defns
    context.refresh()
    assert context._defns


@check_contract("numba", "`core.caching.IndexDataCacheFile`", "cache")
def test_numba_reads_and_writes_cache_through_overridden_methods(compile_constant, monkeypatch):
    from r2flow.compilation.cache import VerifiedCacheFile, verify_cache_entries

    method_names = {"save", "_dump", "_load_index", "_load_data"}
    called_names = set()

    def record_calls(name):
        method = getattr(VerifiedCacheFile, name)

        def call_method(*arguments):
            called_names.add(name)
            return method(*arguments)

        monkeypatch.setattr(VerifiedCacheFile, name, call_method)

    for name in method_names:
        record_calls(name)
    with verify_cache_entries():
        assert [compile_constant(1, cache_key="a").cache_hits for _ in range(2)] == [0, 1]
        assert called_names == method_names
        monkeypatch.setattr(VerifiedCacheFile, "_load_data", lambda self, name: None)
        assert compile_constant(1, cache_key="a").cache_hits == 0


@check_contract("numba", "`types.ExternalFunction` with llvmlite's `add_symbol`", "numba_linalg")
def test_numba_links_external_function_without_embedding_its_address():
    from r2flow.compilation.numba_linalg import _link_routine

    dscal = _link_routine("blas", "dscal", 4)

    @numba.njit
    def scale_first_entry(one, factor, values):
        dscal(one.ctypes, factor.ctypes, values.ctypes, one.ctypes)

    values = np.array([2.0])
    scale_first_entry(np.ones(1, np.int32), np.array([3.0]), values)
    assert values[0] == 6
    (compile_result,) = scale_first_entry.overloads.values()
    assert not compile_result.library.has_dynamic_globals  # which would prevent caching


@check_contract("pymc", "a `Model`'s mappings of variables and dimensions", "log_density")
def test_pymc_model_exposes_value_variables_data_and_shared_dimension_lengths():
    from pytensor.graph import graph_inputs

    with pm.Model(coords={"column": range(3)}) as model:
        data = pm.Data("data", np.ones(3))
        scale = pm.HalfNormal("scale", dims="column")
    assert list(model.data_vars) == [data]
    assert model.named_vars_to_dims["scale"] == ("column",)
    assert model.dim_lengths["column"].get_value() == 3

    log_scale = model.rvs_to_values[scale]
    (constrained,) = model.replace_rvs_by_values([scale])
    assert log_scale in graph_inputs([model.logp([scale])])
    assert constrained.eval({log_scale: np.zeros(3)}, mode="FAST_COMPILE").tolist() == [1, 1, 1]
