"""The choice of a projector for a design, and of the number of draws that it projects."""

from r2flow.cross_validation.draw_thinning import MIN_THINNED_DRAW_COUNT
from r2flow.families.divergence import DivergenceFamily, GlmFamily
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.selection.glm_projector import GlmProjector
from r2flow.selection.grouped_projector import GroupedProjector
from r2flow.selection.joint_projector import JointProjector
from r2flow.selection.least_squares_projector import LeastSquaresProjector
from r2flow.selection.projector import Projector
from r2flow.utils.errors import InputError
from r2flow.utils.limits import MAX_DRAWS

MAX_EFFECT_CELLS = 2_000_000  # draws × group effects, which bounds the memory of a projection
# With group terms only the draws' center is optimized, and the draws follow it by least squares at
# about a tenth of the cost.
GROUPED_BUDGET_FACTOR = 10


def build_projector(design: Design, draws: Draws) -> Projector:
    """Return the projector of `draws` for the family and the group terms of `design`.

    Raises `InputError` if the family has no projection.
    """
    has_divergence = isinstance(design.family, DivergenceFamily)
    if not (design.family.has_normal_errors or has_divergence):
        raise InputError(
            f"The {design.family.name} family has no selection. Set `selection: false`."
        )
    if design.predictor.groups:
        return GroupedProjector(design, draws)
    if design.has_least_squares_likelihood:
        return LeastSquaresProjector(design, draws)
    if isinstance(design.family, GlmFamily):
        return GlmProjector(design, draws)
    return JointProjector(design, draws)


def build_quadratic_projector(design: Design, draws: Draws) -> LeastSquaresProjector:
    """Return the second-order approximation of `build_projector(design, draws)`."""
    if design.predictor.groups:
        return GroupedProjector(design, draws)
    return LeastSquaresProjector(design, draws)


def count_projected_draws(design: Design, cell_budget: int) -> int:
    """Return how many draws to project on `design`.

    `cell_budget` limits draws × rows if the family's projection is iterative.
    """
    if design.has_least_squares_likelihood:
        draw_count = MAX_DRAWS
    elif design.predictor.groups:
        draw_count = GROUPED_BUDGET_FACTOR * cell_budget // design.row_count
    else:
        draw_count = cell_budget // design.row_count
    if design.predictor.groups:
        draw_count = min(draw_count, MAX_EFFECT_CELLS // design.predictor.groups.effect_count)
    return max(MIN_THINNED_DRAW_COUNT, draw_count)
