"""The priors. Each kind has one module, with its config keys, its model and its description.

The config imports this package at start-up, so its modules import PyMC only inside functions.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import Field, TypeAdapter

from r2flow.priors.base import PriorSpec
from r2flow.priors.prior import Prior
from r2flow.utils.options import KindShorthand
from r2flow.utils.registry import find_concrete_classes

__all__ = ["PRIOR_SPECS_BY_KIND", "AnyPrior", "Prior", "PriorSpec", "parse_prior_spec"]


def _get_kind(spec_class: type[PriorSpec]) -> str:
    """Return the literal value of the field `kind` of `spec_class`."""
    return get_args(spec_class.model_fields["kind"].annotation)[0]


def _build_tagged_union(spec_classes: Iterable[type[PriorSpec]]) -> Any:
    """Return the pydantic type that chooses among `spec_classes` by `kind`, or by a bare kind."""
    return Annotated[reduce(or_, spec_classes), Field(discriminator="kind"), KindShorthand]


_SPEC_CLASSES = find_concrete_classes(__name__, PriorSpec)  # type: ignore[type-abstract]
# The priors that a config can request.
PRIOR_SPECS_BY_KIND = {
    _get_kind(spec_class): spec_class for spec_class in _SPEC_CLASSES if not spec_class.is_internal
}

if TYPE_CHECKING:
    AnyPrior = PriorSpec
else:
    AnyPrior = _build_tagged_union(PRIOR_SPECS_BY_KIND.values())


def parse_prior_spec(options: Mapping[str, Any] | str) -> PriorSpec:
    """Validate `options`, a prior's kind or its keys as a fit stores them, and return the spec.

    Unlike the config, this accepts internal kinds.
    """
    return TypeAdapter(_build_tagged_union(_SPEC_CLASSES)).validate_python(options)
