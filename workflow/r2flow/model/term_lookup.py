"""The lookup of a term or a coefficient by a name that the user typed in the config."""

import re
from collections.abc import Sequence

from r2flow.model.terms import Term
from r2flow.utils.errors import InputError, suggest_name


def find_name(name: str, known_names: Sequence[str]) -> int | None:
    """Return the index of `name` in `known_names`, or None if no single one matches.

    Whitespace, backticks and the spelling of a power or a quote matter only to break a tie.
    """
    if name in known_names:
        return known_names.index(name)
    normalized = _normalize_name(name)
    matches = [
        index for index, known in enumerate(known_names) if _normalize_name(known) == normalized
    ]
    return matches[0] if len(matches) == 1 else None


def find_term_indices(terms: Sequence[Term], names: Sequence[str]) -> list[int]:
    """Return the indices in `terms` of `names`, each after those of its lower-order terms.

    A name that matches no term raises `InputError`.
    """
    known_names = [term.name for term in terms]
    indices: list[int] = []
    for name in names:
        index = find_name(name, known_names)
        if index is None:
            suggestion = suggest_name(name, known_names)
            raise InputError(f"'{name}' is not a term of the reference model.{suggestion}")
        indices += sorted(
            terms[index].lower_order_terms, key=lambda lower: len(terms[lower].lower_order_terms)
        )
        indices.append(index)
    return list(dict.fromkeys(indices))


def _normalize_name(name: str) -> str:
    """Return `name` without whitespace or backticks, and with one spelling of powers and quotes."""
    return re.sub(r"[\s`]", "", name).replace("**", "^").replace('"', "'")
