"""Compilation of PyMC models to cached machine code, and NUTS chains on that code.

This is the only package that uses the internals of nutpie, PyTensor, Numba and PyMC.
tests/compilation/test_contracts.py states each undocumented behaviour that it relies on.
"""

from r2flow.compilation.cache_directory import ensure_writable_compile_directory

# Before this package's modules import PyTensor's Numba backend, which creates its cache directory.
ensure_writable_compile_directory()
