"""A design as the Bambi model that kulprit searches."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import bambi as bmb
import numpy as np
import pandas as pd

from r2flow.model.design import Design

MAX_INTERACTION_ORDER = 8  # of an alias; the subsets of its components are enumerated

# The components of a term's name for kulprit: ("term0", "term1") stands for "term0:term1".
_Alias = tuple[str, ...]


def assign_term_aliases(design: Design) -> tuple[Design, list[str]]:
    """Name the terms of `design` so that kulprit infers their lower-order terms.

    kulprit infers from a name such as "a:b" that the term may only enter after "a" and "b". A term
    whose lower-order terms no such name can express may enter at any time. So its columns must not
    be combined with those of other terms.

    Returns
    -------
    design
        The design, with the untransformed columns for each such term.
    aliases
        The name of each term for kulprit.
    """
    aliases: dict[int, _Alias] = {}
    unconstrained_columns: list[int] = []
    predictor = design.predictor
    lower_orders_first = sorted(
        range(len(predictor.terms)),
        key=lambda index: len(predictor.terms[index].lower_order_terms),
    )
    for index in lower_orders_first:
        term = predictor.terms[index]
        alias = _find_interaction_alias({aliases[lower] for lower in term.lower_order_terms})
        if alias is None or alias in aliases.values():
            alias = (f"term{index}",)
            if term.lower_order_terms:
                unconstrained_columns += term.column_indices
        aliases[index] = alias
    names = [":".join(aliases[index]) for index in range(len(predictor.terms))]
    return _undo_column_transform(design, unconstrained_columns), names


def _find_interaction_alias(lower_order_aliases: set[_Alias]) -> _Alias | None:
    """Return the alias from which kulprit infers exactly `lower_order_aliases`, if there is one."""
    if not lower_order_aliases:
        return None
    main_effects = tuple(sorted(alias[0] for alias in lower_order_aliases if len(alias) == 1))
    if len(main_effects) > 1:
        alias = main_effects
    else:
        # A power of one variable: "x:x" follows "x", and "x:x:x" follows both.
        degree = len(lower_order_aliases) + 1
        alias = main_effects * degree
    if len(alias) > MAX_INTERACTION_ORDER:
        return None
    inferred_aliases = {
        subset for order in range(1, len(alias)) for subset in combinations(alias, order)
    }
    return alias if inferred_aliases == lower_order_aliases else None


def _undo_column_transform(design: Design, columns: list[int]) -> Design:
    """Return `design` with `columns` only standardized, and not combined with other columns."""
    predictor = design.predictor
    scaling = predictor.scaling
    if not columns or scaling.transform is None:
        return design
    matrix = predictor.matrix.copy()
    matrix[:, columns] = scaling.invert_column_transform(predictor.matrix)[:, columns]
    transform = scaling.transform.tolil()
    transform[:, columns] = np.eye(predictor.slope_count + 1)[:, columns]
    return design.replace_predictor(
        matrix=matrix, scaling=replace(scaling, transform=transform.tocsc())
    )


def build_bambi_model(design: Design, aliases: list[str]) -> bmb.Model:
    """Return a built Bambi model of the columns of `design`, whose terms are named `aliases`."""
    column_names = [f"x{column}" for column in range(design.predictor.slope_count + 1)]
    data = pd.DataFrame(design.predictor.matrix, columns=column_names)
    formula_terms = [_format_term(term.column_indices) for term in design.predictor.terms]
    offset_terms = ["offset(exposure)"] if design.predictor.offset.any() else []
    unused_prior = bmb.Prior("Normal", mu=0, sigma=1)  # kulprit ignores the priors
    model = bmb.Model(
        f"y ~ {' + '.join(formula_terms + offset_terms)}",
        data.assign(y=design.response.values, exposure=design.predictor.offset),
        family=design.family.name,
        link=design.family.link.name,
        priors=dict.fromkeys(formula_terms, unused_prior),
    )
    model.set_alias(dict(zip(formula_terms, aliases, strict=True)))
    model.build()
    return model


def _format_term(columns: Sequence[int]) -> str:
    """Return the formula term that consists of `columns`, such as "x1" or "c(x2, x3)"."""
    names = ", ".join(f"x{column}" for column in columns)
    return names if len(columns) == 1 else f"c({names})"
