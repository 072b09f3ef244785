"""Helpers that several test modules of the evaluation share."""

from r2flow.evaluation.effects import compute_effects


def compute_model_effects(prepared, draws, separation=None):
    """Compute the table of effects for a single model with `draws` and `separation`."""
    tables, _ = compute_effects(prepared, {"model": draws}, {"model": separation})
    return tables["model"]


def get_summary_text(analysis):
    """Return the printed summary of `analysis` on one line, with single spaces."""
    return " ".join(repr(analysis).split())


def get_r2_means(analysis):
    """Return the mean of each R² statistic of the only model of `analysis`, by statistic."""
    return analysis.r2.set_index("statistic")["mean"]
