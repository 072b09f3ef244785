"""The evaluation of a model's outcome, the choice of its family, and its encoding as y."""

from dataclasses import dataclass

import pandas as pd

from r2flow.config.schema import ResolvedModelDataOptions
from r2flow.families import Family
from r2flow.formula.training_rows import TrainingRows
from r2flow.preprocessing.family_choice import choose_family
from r2flow.preprocessing.log_offsets import find_log_offset
from r2flow.preprocessing.model_terms import ModelTerms
from r2flow.preprocessing.outcome import Outcome
from r2flow.readers.column_parsing import describe_unknown_order
from r2flow.records.notes.family import FamilyReason, FamilyRule
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError


@dataclass(frozen=True, kw_only=True)
class EncodedResponse:
    """An outcome, the family that was chosen for it, and its numeric encoding.

    Attributes
    ----------
    outcome
        The outcome as the table has it.
    family, family_reason
        The family, and the reason why it was chosen.
    y
        The response as the family encodes it, `(row_count,)`.
    event
        The level that is encoded as 1, if the outcome has two levels.
    """

    outcome: Outcome
    family: Family
    family_reason: FamilyReason
    y: Array
    event: str | None

    def build_level_codes(self) -> dict[str, float]:
        """Map each level of the outcome to its value of `y`. A numeric outcome has no levels."""
        outcome = self.outcome
        if not (self.event or outcome.is_category):
            return {}
        level_codes = outcome.get_level_codes(self.y)
        if self.family.levels and outcome.is_category:
            # An ordinal outcome may have levels that occur in no training row.
            levels, category_values, _ = outcome.ordinal_coding
            level_codes.update(zip(levels, category_values, strict=True))
        return level_codes


def encode_model_response(
    model: ModelTerms, training: TrainingRows, gaussian_reason: FamilyReason | None
) -> EncodedResponse:
    """Evaluate the outcome of `model` on `training`, choose its family, and encode it.

    `gaussian_reason` is the reason, if there is one, why a numeric outcome defaults to the Gaussian
    family.
    """
    options = model.options
    outcome = _evaluate_outcome(model, training)
    family, family_reason = choose_family(outcome, options.family, options.link, gaussian_reason)
    _check_sigma_priors(model, family, family_reason)
    _check_level_order(model, family)
    y, event = outcome.encode_values(family)
    return EncodedResponse(
        outcome=outcome, family=family, family_reason=family_reason, y=y, event=event
    )


def _evaluate_outcome(model: ModelTerms, training: TrainingRows) -> Outcome:
    """Evaluate the left side of the formula of `model` on the rows `training`."""
    formula = model.formula
    variables = model.variables
    node = formula.response.args[0] if formula.trials else formula.response
    is_stored_column = node.kind == "column" and node.value not in variables.derived_expressions
    names_with_levels = {name.casefold() for name in variables.read_options.levels}
    value = training.evaluate(node)
    # `to_numbers` converts Boolean successes to counts, and rejects a basis such as poly(x, 2).
    data = value.data if value.is_category and not formula.trials else value.to_numbers()
    return Outcome(
        pd.Series(data, index=training.row_numbers, name=node.label),
        formula.event or model.options.event,
        has_declared_order=node.label.casefold() in names_with_levels,
        is_declared_ordinal=(
            is_stored_column and variables.table.get_column(node.value).format.is_ordered
        ),
        trials=training.evaluate(formula.trials).to_numbers() if formula.trials else None,
        log_offset=find_log_offset(formula, variables),
    )


def _check_sigma_priors(model: ModelTerms, family: Family, family_reason: FamilyReason) -> None:
    """Raise `InputError` if `model` is fitted with a prior for σ, but `family` has no σ.

    The message says how the family was chosen, according to `family_reason`.
    """
    options = model.options
    if not isinstance(options, ResolvedModelDataOptions) or family.has_noise_scale:
        return
    if not options.models_with_sigma_prior:
        return
    if family_reason is FamilyRule.CONFIGURED:
        origin = "The config sets that family"
    else:
        origin = f"That family is the default for the outcome '{model.formula.response.label}'"
    raise InputError(
        f"The model '{options.models_with_sigma_prior[0]}' has a prior for `sigma`, but the "
        f"{family.name} family has no σ. {origin}. Remove `sigma`, or set another `family`."
    )


def _check_level_order(model: ModelTerms, family: Family) -> None:
    """Raise `InputError` if `family` is ordinal, but the outcome of `model` has no known order.

    That is so if the file does not preserve the order and the config lists no `levels`.
    """
    response = model.formula.response
    table = model.variables.table
    if not (family.levels and response.kind == "column" and response.value in table.column_names):
        return
    raw_column = table.get_raw_columns(response.value)[0]
    if raw_column.is_order_unknown and table.get_column_options(response.value).levels is None:
        raise InputError(describe_unknown_order(response.value, family.levels))
