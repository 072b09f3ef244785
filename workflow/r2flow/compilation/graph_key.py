"""The key under which the machine code of a parameterization is cached."""

import hashlib
import inspect
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors

from r2flow.compilation.numba_ops import NumbaOp
from r2flow.compilation.parameterization import Parameterization

# The modules of this package that transform every graph, or that any kernel may call.
COMMON_SOURCE_FILES = ("log_density.py", "numba_linalg.py", "numba_ops.py", "parameterization.py")


def compute_graph_key(parameterization: Parameterization, data_names: Iterable[str]) -> str:
    """Return a text that determines the compiled code of `parameterization`.

    Parameterizations with the same key differ only in the values of their data. `data_names` gives
    the order in which the compiled function takes that data.
    """
    model = parameterization.model
    outputs = [
        *model.free_RVs,
        *model.potentials,
        parameterization.output,
        *(model[name] for name in parameterization.parameter_names),
    ]
    source_digests = [
        hashlib.sha256(path.read_bytes()).hexdigest() for path in find_source_files(outputs)
    ]
    key_parts = (
        _serialize_graph(outputs),
        parameterization.nonlinear_transforms,
        parameterization.log_sigma_couplings,
        [model.named_vars_to_dims.get(variable.name, ()) for variable in model.free_RVs],
        list(data_names),
        source_digests,
    )
    return repr(key_parts)


def find_source_files(outputs: Sequence[Any]) -> list[Path]:
    """Return the source files that affect the machine code for the symbolic `outputs`.

    They are `COMMON_SOURCE_FILES`, and the module of each `NumbaOp` in the graph, whose
    kernel is compiled into that code.
    """
    paths = {Path(__file__).parent / name for name in COMMON_SOURCE_FILES}
    for variable in ancestors(outputs):
        if variable.owner and isinstance(variable.owner.op, NumbaOp):
            paths.add(Path(inspect.getfile(type(variable.owner.op))))
    return sorted(paths)


def _serialize_graph(outputs: Sequence[Any]) -> tuple[list[int], list[Any]]:
    """Describe the graph of `outputs` by its operations, types and constants, but not its data.

    Return the index of each output, and the description of every variable in topological order.
    """
    index_by_variable: dict[Any, int] = {}
    descriptions: list[Any] = []

    def visit_variable(variable: Any) -> int:
        """Describe `variable` after its ancestors, unless that is done, and return its index."""
        if variable in index_by_variable:
            return index_by_variable[variable]
        definition: tuple[Any, ...] = ()
        if node := variable.owner:
            input_indices = [visit_variable(node_input) for node_input in node.inputs]
            definition = (type(node.op), str(node.op), variable.index, input_indices)
        elif isinstance(variable, Constant):
            definition = (np.asarray(variable.data).tolist(),)
        index_by_variable[variable] = len(descriptions)
        descriptions.append((variable.name, str(variable.type), definition))
        return index_by_variable[variable]

    output_indices = [visit_variable(output) for output in outputs]
    return output_indices, descriptions
