"""The formulas for a family's auxiliary parameters, such as `sigma ~ x`, and their encoding."""

from collections.abc import Sequence
from typing import NamedTuple

from r2flow.encoding.encoder import Encoder
from r2flow.encoding.fit_encoder import fit_encoder
from r2flow.families.base import NOISE_SCALE
from r2flow.formula.syntax import Node, parse_formula
from r2flow.formula.terms import FactorProduct, Formula
from r2flow.formula.training_rows import TrainingRows
from r2flow.formula.variables import Variables
from r2flow.model.design import Design
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.preprocessing.row_filters import select_varying_terms
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError


class AuxiliaryFormula(NamedTuple):
    """The formula of the parameter `name`, with the model's outcome as its response."""

    name: str
    formula: Formula
    terms: list[FactorProduct]

    @property
    def expressions(self) -> list[Node]:
        """The factors of its terms, and its offsets."""
        return [*(factor for term in self.terms for factor in term), *self.formula.offsets]


def parse_auxiliary_formulas(
    texts: Sequence[str], response: Node, variables: Variables
) -> list[AuxiliaryFormula]:
    """Parse `texts` against the table `variables`, for a model of the outcome `response`.

    A left side other than `sigma`, and an unsupported kind of term, raise `InputError`.
    """
    if len(texts) > 1:
        raise InputError(
            f"`formula` has {len(texts) + 1} entries, but it takes only the outcome's formula and "
            f"one for `{NOISE_SCALE}`. To compare formulas, give each its own entry in `models`."
        )
    return [_parse_auxiliary_formula(text, response, variables) for text in texts]


def _parse_auxiliary_formula(text: str, response: Node, variables: Variables) -> AuxiliaryFormula:
    """Parse one of the `texts` of `parse_auxiliary_formulas`."""
    left_side, event, right_side = parse_formula(text)
    if left_side.text != NOISE_SCALE or event is not None:
        raise InputError(
            f"The second formula, '{text}', must have the form: {NOISE_SCALE} ~ predictors. To "
            "compare formulas, give each its own entry in `models`."
        )
    formula = Formula.from_right_side(text, response, right_side, variables.resolve_name)
    terms = formula.expand_terms([])
    has_smooth = any(factor.is_smooth for term in terms for factor in term)
    if formula.has_dot or formula.groups or has_smooth:
        raise InputError(f"The formula '{text}' may have no `.`, group term or smooth.")
    return AuxiliaryFormula(NOISE_SCALE, formula, terms)


def fit_auxiliary_encoder(
    auxiliary: AuxiliaryFormula, training: TrainingRows, is_used: Array, scales_by_column: bool
) -> tuple[Encoder, LinearPredictor]:
    """Fit the encoder of `auxiliary` to `training`, the table's rows that `is_used` marks.

    `scales_by_column` is as for `fit_encoder`.
    """
    terms, constant_factors = select_varying_terms(training.variables, auxiliary.terms, is_used)
    fit = fit_encoder(training, terms, auxiliary.formula, constant_factors, scales_by_column)
    return fit.encoder, fit.predictor


def check_auxiliary_support(design: Design, has_missing_values: bool) -> None:
    """Raise `InputError` if `design` has a feature that a formula for σ cannot be combined with."""
    family = design.family
    if not (family.has_noise_scale and family.has_identity_mean):
        raise InputError(
            f"The {family.name} family does not support a formula for `{NOISE_SCALE}`. Set "
            "`family` to gaussian or t."
        )
    if design.predictor.groups:
        raise InputError(f"A formula for `{NOISE_SCALE}` cannot be combined with group terms.")
    if has_missing_values:
        raise InputError(
            f"A formula for `{NOISE_SCALE}` cannot be combined with imputation, and some "
            "predictors have missing values. Set `incomplete: drop`."
        )
