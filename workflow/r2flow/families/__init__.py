"""Response distributions. Each module defines one, and `FAMILIES` finds it by its base class."""

from collections.abc import Mapping
from typing import Any

from r2flow.families.base import Family
from r2flow.utils.errors import InputError
from r2flow.utils.registry import find_concrete_classes

__all__ = ["FAMILIES", "Family", "get_family"]

# One instance for each family and each of its links, the default link first.
FAMILIES = [
    family_type(link)
    for family_type in find_concrete_classes(__name__, Family)  # type: ignore[type-abstract]
    for link in family_type.supported_links
]


def get_family(
    name: str, link: str | None = None, state: Mapping[str, Any] | None = None
) -> Family:
    """Return the family `name` with the link `link`, or else with its default link.

    `state` holds the keyword arguments that a family learnt from its training outcome, such as
    the levels of an ordinal one. An unknown combination raises `InputError`.
    """
    for family in FAMILIES:
        if family.name == name and link in (None, family.link.name):
            return type(family)(family.link, **state) if state else family
    supported = ", ".join(f"{family.name} ({family.link.name})" for family in FAMILIES)
    with_link = f" with the {link} link" if link else ""
    raise InputError(f"The {name} family{with_link} is not supported. Supported: {supported}.")
