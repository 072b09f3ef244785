"""Numba kernels as PyTensor operations."""

from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_funcify, numba_njit


class NumbaOp(Op):
    """A PyTensor operation that runs a Numba kernel.

    The cache key of a compiled graph covers the source file of each subclass in that graph, and
    `numba_linalg`. So the kernel, the functions that it calls and the operation for its gradient
    must all be defined in one of those two files.

    Attributes
    ----------
    kernel
        A static method that Numba can compile, from arrays to a tuple of float64 arrays. A single
        output is returned without a tuple, as PyTensor requires.
    output_ndims
        The number of dimensions of each array that `kernel` returns.
    """

    __props__ = ()
    kernel: Any
    output_ndims: tuple[int, ...]

    def make_node(self, *inputs: Any) -> Apply:
        """Return the graph node that applies `kernel` to the symbolic `inputs`."""
        outputs = [pt.tensor(dtype="float64", shape=(None,) * ndim) for ndim in self.output_ndims]
        return Apply(self, list(map(pt.as_tensor, inputs)), outputs)

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        """Run `kernel` on `inputs` in Python, and write its results to `output_storage`.

        This fails for a kernel that calls `numba_linalg`, which runs only in compiled code.
        """
        outputs = self.kernel(*inputs)
        if len(self.output_ndims) == 1:
            outputs = (outputs,)
        for cell, value in zip(output_storage, outputs, strict=True):
            cell[0] = value


@numba_funcify.register(NumbaOp)
def _compile_kernel(op: NumbaOp, **_: Any) -> Any:
    """Return the kernel of `op` as a Numba function, in which division by zero does not raise."""
    return numba_njit(op.kernel, error_model="numpy")


def build_gradient_term(gradient: Any, variable: Any) -> Any:
    """Return a symbolic zero whose gradient with respect to `variable` is `gradient`.

    Adding it to a value that is disconnected from the gradient supplies a precomputed gradient.
    """
    return pt.sum(gradient * (variable - disconnected_grad(variable)))
