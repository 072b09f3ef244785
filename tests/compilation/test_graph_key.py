"""Models share compiled code if and only if they differ in nothing but their data."""

import inspect
from dataclasses import replace
from pathlib import Path

import numpy as np

from r2flow.compilation import cfunc_cache
from r2flow.compilation.graph_key import compute_graph_key
from r2flow.compilation.numba_ops import NumbaOp
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.families.poisson import Poisson
from r2flow.samplers.marginalized import MarginalizedSampler
from r2flow.samplers.posterior import sample_posterior
from tests.support import build_design, build_prior, fit_design, simulate_frame


class DoubledPoisson(Poisson):
    """A family with the Poisson's link, which counts each row's log likelihood twice."""

    def build_unnormalized_log_likelihood(self, y, eta, parameters):
        return 2 * super().build_unnormalized_log_likelihood(y, eta, parameters)


def test_families_with_same_link_do_not_share_compiled_code():
    settings = NutsSettings(
        chain_count=2,
        draw_count=2000,
        tune_count=300,
        target_accept=0.8,
        uses_importance_resampling=False,
    )

    def compute_posterior_sds(design):
        prior = build_prior(design, "wide_normal")
        posterior = sample_posterior(design, prior, settings, np.random.default_rng(1))
        return posterior.draws.coefficients.std(axis=0)

    poisson_design = build_design(simulate_frame(300, 2, "poisson"), family="poisson")
    poisson_sds = compute_posterior_sds(poisson_design)
    doubled_sds = compute_posterior_sds(
        replace(poisson_design, family=DoubledPoisson(poisson_design.family.link))
    )
    np.testing.assert_allclose(poisson_sds / doubled_sds, np.sqrt(2), rtol=0.1)


def test_designs_of_different_shapes_share_compiled_code():
    fit_design(build_design(simulate_frame(40, 3)), "horseshoe")
    cfunc_count = len(cfunc_cache._loaded_cfuncs)
    fit_design(build_design(simulate_frame(70, 6, seed=2, levels=3)), "horseshoe")
    assert len(cfunc_cache._loaded_cfuncs) == cfunc_count


def test_graph_key_depends_on_source_of_its_kernels_only(monkeypatch):
    design = build_design(simulate_frame(40, 3))
    prior = build_prior(design, "horseshoe")
    parameterization = MarginalizedSampler().build_parameterization(design, prior)
    original_key = compute_graph_key(parameterization, [])
    read_original = Path.read_bytes

    def compute_key_after_edit(file_name):
        def read_edited(path):
            return b"edited" if path.name == file_name else read_original(path)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "read_bytes", read_edited)
            return compute_graph_key(parameterization, [])

    assert compute_key_after_edit("marginalized.py") != original_key
    assert compute_key_after_edit("numba_linalg.py") != original_key
    assert compute_key_after_edit("block_elimination.py") == original_key


def test_each_kernel_is_defined_in_the_module_of_its_op():
    """The graph key covers the source file of each operation, so the kernel must be in it."""
    op_classes = NumbaOp.__subclasses__()
    assert op_classes
    for op_class in op_classes:
        assert inspect.getfile(op_class.kernel) == inspect.getfile(op_class)
