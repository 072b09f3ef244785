"""The figures that each section of a study's report shows, with their captions.

With `figures.general` off, a study gets only the histograms of Bayesian R², the figures of its
selection and its imputed values, and those that another config key requests.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from r2flow.evaluation.separation_records import find_inestimable_coefficients
from r2flow.families.response import Support
from r2flow.plotting import (
    checks,
    classification,
    coefficients,
    effects,
    groups,
    imputed_values,
    r2,
    selection,
)
from r2flow.records.methods import ValidationScheme
from r2flow.study.presentation import EVALUATION_SET_LABELS, FigureSection
from r2flow.study.results import StudyResults


class CaptionedFigure(NamedTuple):
    """A `figure`, the stem `name` of its files, and a `caption` that says how to read it."""

    name: str
    caption: str
    figure: Figure


def iter_r2_figures(results: StudyResults) -> Iterator[CaptionedFigure]:
    """Yield the figures of the prior R², Bayesian R² and LOO-R² of the models in `results`."""
    options = results.study.figures
    priors = results.priors
    draws = {
        key: rows["r2"].to_numpy()
        for key, rows in results.tables["r2_draws"].groupby(["model", "statistic"])
    }
    if options.general:
        yield from _iter_r2_density_figures(results, draws)

    histogram_help = "Taller bars are likelier values, and the line is the median."
    has_one_design = len(results.group_models_by_design()) == 1
    figure = r2.plot_r2_histograms(draws, priors, has_shared_axis=has_one_design)
    yield CaptionedFigure("bayes_r2", f"Bayesian R² of each model. {histogram_help}", figure)
    for models in options.compare:
        caption = f"{' and '.join(models)} on one axis. {histogram_help}"
        compared_priors = {model: priors[model] for model in models}
        figure = r2.plot_r2_histograms(draws, compared_priors, has_shared_axis=True)
        yield CaptionedFigure(f"bayes_r2_{'_'.join(models)}", caption, figure)

    if any(statistic in ("br2", "predictive") for _, statistic in draws):
        caption = (
            "Definitions of R² side by side; only LOO-R² speaks of new rows. br2 compares the "
            "noise with the outcome's variance, and adjusted br2 allows for the number of terms. "
            "Predictive R² uses simulated outcomes, and is 1/3 even on pure noise."
        )
        figure = r2.plot_r2_definitions(results.tables["r2"], priors)
        yield CaptionedFigure("r2_definitions", caption, figure)


def _iter_r2_density_figures(results: StudyResults, draws: r2.R2Draws) -> Iterator[CaptionedFigure]:
    """Yield the densities of `draws` for the models in `results` with the reference's design."""
    options = results.study.figures
    priors = {model: results.priors[model] for model in results.group_models_by_design()[0]}
    caption = (
        "R² in these rows and in new ones; a wider curve is less certain. The two "
        "have different definitions, so their distance is no measure of overfitting."
    )
    yield CaptionedFigure("posterior_r2", caption, r2.plot_posterior_r2(draws, priors))

    proper_priors = {model: prior for model, prior in priors.items() if (model, "prior") in draws}
    if proper_priors:
        caption = (
            "What each prior expects of R² before it sees the outcome. One that piles up near "
            "1 assumes that the predictors explain nearly everything, and tends to overfit."
        )
        figure = r2.plot_prior_r2(draws, proper_priors, options.prior_zoom, options.truncated_sigma)
        yield CaptionedFigure("prior_r2", caption, figure)


def iter_effect_figures(results: StudyResults) -> Iterator[CaptionedFigure]:
    """Yield the effect curves of the reference model in `results`, if it has any predictor."""
    if not results.study.figures.general:
        return
    curves = results.tables["curves"]
    if not len(curves):
        return
    outcome_label = _get_outcome_label(results)
    event = _get_event(results)
    y_label = f"Probability of {outcome_label} = {event}" if event else f"Expected {outcome_label}"
    caption = (
        "The average expected outcome if every row had this value of the predictor, with 95% "
        "intervals. Steeper means stronger. The ticks show where the data lie; trust a curve "
        "less where they are few."
    )
    color = _get_color(results, results.reference_model)
    figure = effects.plot_effect_curves(curves, y_label, color, results.get_label)
    yield CaptionedFigure("effect_curves", caption, figure)


def iter_group_figures(results: StudyResults) -> Iterator[CaptionedFigure]:
    """Yield the group effects of the reference model in `results`, if it has group terms."""
    model = results.reference_model
    if not results.study.figures.general or not results.get_design(model).predictor.groups:
        return
    caption = (
        f"How each group departs from the average under {model}, with 95% intervals, on the "
        "scale of the coefficients. A group with few rows is drawn towards zero."
    )
    table = results.tables["groups"]
    figure = groups.plot_group_effects(
        table[table["model"] == model], _get_color(results, model), results.get_label
    )
    yield CaptionedFigure("groups", caption, figure)


def iter_selection_figures(results: StudyResults) -> Iterator[CaptionedFigure]:
    """Yield the figures of the search and the selected model in `results`, if it has any."""
    methods = results.study.selection_methods
    if not methods:
        return
    tables = results.tables
    caption = (
        "How well each size predicts. The pale lines mark the reference, and a size whose bar "
        "reaches the upper one is about as good. The ring marks the selected size."
    )
    figure = selection.plot_performance(tables["selection"], results.get_label)
    yield CaptionedFigure("selection_performance", caption, figure)

    frequencies = tables.get("selection/frequencies")
    if frequencies is not None and len(frequencies):
        caption = (
            "The probability that a term is among the first so many, from repeating the search on "
            "posterior draws. A sharp dark staircase is a sure order; pale cells are rivals."
        )
        figure = selection.plot_term_probabilities(frequencies, results.get_label)
        yield CaptionedFigure("selection_frequencies", caption, figure)

    projected = tables["selection/projected"]
    if selection.has_slopes(projected):
        caption = (
            "The selected terms: projected, and refitted as if they had been chosen in advance. "
            "Refitted effects tend to be too large, since the terms were chosen for being large."
        )
        coefficient_tables = {"Projected": projected, "Refitted": tables["selection/refitted"]}
        figure = selection.plot_forest(coefficient_tables, results.get_label)
        yield CaptionedFigure("selection_forest", caption, figure)
        caption = (
            "The selected model's predictions against the outcome, and against the reference's. "
            "The closer the right panel lies to the diagonal, the less the dropped terms matter."
        )
        fitted_values = tables["selection/fitted"]
        figure = selection.plot_fitted_values(fitted_values, _get_outcome_label(results))
        yield CaptionedFigure("selection_predictions", caption, figure)

    if "kulprit" in methods and selection.has_slopes(tables["kulprit/projected"]):
        caption = "The model that kulprit selects. A bar clear of zero is an effect of known sign."
        coefficient_tables = {"Projected by kulprit": tables["kulprit/projected"]}
        figure = selection.plot_forest(coefficient_tables, results.get_label)
        yield CaptionedFigure("kulprit_forest", caption, figure)


def iter_score_figures(results: StudyResults) -> Iterator[CaptionedFigure]:
    """Yield the ROC and calibration figures for `results`, if its reference outcome is binary."""
    model = results.reference_model
    design = results.get_design(model)
    if not results.study.figures.general or design.family.support is not Support.BINARY:
        return
    scored_rows = results.tables["scored"]
    color = _get_color(results, model)
    caption = (
        "ROC curves: the share of events that are flagged against the share of false alarms, as "
        "the threshold falls. The diagonal is guessing, and the top left corner perfect."
    )
    yield CaptionedFigure("roc", caption, classification.plot_roc_curves(scored_rows, color))

    event_label = f"{_get_outcome_label(results)} = {_get_event(results)}"
    reference_rows = scored_rows[scored_rows["source"] == "reference"]
    for evaluation_set, rows in reference_rows.groupby("data", sort=False):
        name = "calibration"
        if evaluation_set != ValidationScheme.ROWS:
            name += f"_{evaluation_set}"
        caption = (
            f"Calibration of {model} on {EVALUATION_SET_LABELS[str(evaluation_set)]}, grouped "
            "by their predicted probability. If that is right, the bars cross the diagonal."
        )
        figure = classification.plot_calibration(rows, event_label, color)
        yield CaptionedFigure(name, caption, figure)


def iter_coefficient_figures(results: StudyResults) -> Iterator[CaptionedFigure]:
    """Yield the regression lines, ridgeline plots and pair plot of the models in `results`.

    The reference model gets a ridgeline plot, and so does the first model with the same design.
    """
    options = results.study.figures
    for model in options.lines:
        caption = (
            f"The data and the regression lines of {model}. The posterior's lies between the "
            "prior's and the data's own; the spread of its draws shows the uncertainty."
        )
        figure = coefficients.plot_regression_lines(
            results.fits[model], _get_color(results, model), results.get_label
        )
        yield CaptionedFigure(f"lines_{model}", caption, figure)
    if not options.general:
        return

    reference_model = results.reference_model
    slope_count = len(coefficients.list_slope_columns(results.get_design(reference_model)))
    if slope_count >= 1:
        first_model = results.group_models_by_design()[0][0]
        for model in dict.fromkeys([first_model, reference_model]):
            yield _build_ridgeline_figure(results, model)
    if slope_count >= 2:
        subject = "two coefficients" if options.pair else "the two most correlated coefficients"
        caption = (
            f"Joint draws of {subject} under {reference_model}. A slanted cloud means that the "
            "data cannot tell well which of the two has the effect."
        )
        fit = results.fits[reference_model]
        color = _get_color(results, reference_model)
        figure = coefficients.plot_coefficient_pair(fit, options.pair, color, results.get_label)
        yield CaptionedFigure("pair", caption, figure)


def _build_ridgeline_figure(results: StudyResults, model: str) -> CaptionedFigure:
    """Plot the posterior of each slope of the model named `model` in `results`."""
    caption = (
        f"The plausible values of each coefficient under {model}. A hump that lies clear "
        "of the line at zero is an effect whose sign is known."
    )
    table = results.tables["coefficients"]
    if find_inestimable_coefficients(table[table["model"] == model]).any():
        caption += " Where the table says “not estimable”, the prior sets the size."
    color = _get_color(results, model)
    figure = coefficients.plot_ridgeline(results.fits[model], model, color, results.get_label)
    return CaptionedFigure(f"coefficients_{model}", caption, figure)


def iter_check_figures(results: StudyResults) -> Iterator[CaptionedFigure]:
    """Yield the outcome's distribution and the checks of the reference model in `results`."""
    if not results.study.figures.general:
        return
    model = results.reference_model
    design = results.get_design(model)
    ordinal_levels = {}
    if design.family.levels:
        level_values = design.family.level_scores.tolist()
        ordinal_levels = dict(zip(level_values, design.family.levels, strict=True))
    caption = "The outcome in the rows used. Look for lone values, a long tail or a pile."
    figure = checks.plot_outcome(
        design.response.values, _get_outcome_label(results), _get_event(results), ordinal_levels
    )
    yield CaptionedFigure("outcome", caption, figure)

    if design.family.support is not Support.BINARY:
        yield _build_predictive_check_figure(results, design.family.support, ordinal_levels)

    caption = (
        f"Where each row falls within its own left-out prediction (its LOO-PIT) under {model}. If "
        "predictions are as uncertain as they should be, the line stays in the band."
    )
    figure = checks.plot_loo_pit(results.tables["checks"], _get_color(results, model))
    yield CaptionedFigure("loo_pit", caption, figure)


def _build_predictive_check_figure(
    results: StudyResults, support: Support, ordinal_levels: Mapping[float, str]
) -> CaptionedFigure:
    """Plot the posterior predictive check of the reference model in `results`.

    The `support` of its family decides the figure. `ordinal_levels` names the values of an ordinal
    outcome.
    """
    model = results.reference_model
    table = results.tables["checks"]
    outcome_label = _get_outcome_label(results)
    color = _get_color(results, model)
    caption = (
        f"The outcome beside outcomes simulated from {model}. If the model suits, the observed "
        "one looks like one of them."
    )
    match support:
        case Support.REAL:
            figure = checks.plot_predictive_density(table, outcome_label, color)
        case Support.POSITIVE:
            figure = checks.plot_predictive_density(
                table, outcome_label, color, uses_log_scale=True
            )
        case Support.PROPORTION:
            figure = checks.plot_predictive_proportions(table, outcome_label, color)
        case Support.ORDINAL:
            figure = checks.plot_predictive_levels(table, outcome_label, color, ordinal_levels)
        case Support.COUNT:
            figure = checks.plot_rootogram(table, outcome_label, color)
            caption = (
                f"A rootogram: each bar is the rows observed, hung from the rows that {model} "
                "expects. If the model suits, the bars end in the band around zero."
            )
        case _:
            raise ValueError(f"`support` is {support}, which has no predictive check figure.")
    return CaptionedFigure("predictive_check", caption, figure)


def iter_missing_value_figures(results: StudyResults) -> Iterator[CaptionedFigure]:
    """Yield the imputed values of the reference model in `results`, if it has any."""
    model = results.reference_model
    imputation = results.get_prepared_data(model).summary.imputation
    if not imputation.counts_by_column:
        return
    caption = (
        "Observed beside imputed values: the median, middle half and middle 90% of a number, "
        "or the shares of a category's commonest levels. They may rightly differ, if the rows "
        "with missing values differ in other ways, but the imputed ones should be plausible."
    )
    figure = imputed_values.plot_imputed_values(
        pd.DataFrame(imputation.comparisons), _get_color(results, model), results.get_label
    )
    yield CaptionedFigure("imputed_values", caption, figure)


def _get_outcome_label(results: StudyResults) -> str:
    """Return the label of the outcome of the reference model in `results`."""
    design = results.get_design(results.reference_model)
    return results.get_label(design.response.name)


def _get_event(results: StudyResults) -> str | None:
    """Return the level that the reference model in `results` codes as 1, if it is binary."""
    return results.get_prepared_data(results.reference_model).summary.event


def _get_color(results: StudyResults, model: str) -> str:
    """Return the color of the prior of the model named `model` in `results`."""
    return results.priors[model].color


# In the order of the report's sections.
FIGURE_GENERATORS: dict[FigureSection, Callable[[StudyResults], Iterator[CaptionedFigure]]] = {
    FigureSection.R2: iter_r2_figures,
    FigureSection.EFFECTS: iter_effect_figures,
    FigureSection.GROUPS: iter_group_figures,
    FigureSection.SELECTION: iter_selection_figures,
    FigureSection.SCORES: iter_score_figures,
    FigureSection.COEFFICIENTS: iter_coefficient_figures,
    FigureSection.CHECKS: iter_check_figures,
    FigureSection.MISSING_VALUES: iter_missing_value_figures,
}
