"""The answer to "Which terms suffice?"."""

import math
from collections.abc import Iterator

import pandas as pd

from r2flow.reporting.findings.failed_checks import prefix_failed_checks
from r2flow.reporting.findings.statistics import LOO_R2_LABELS, MAX_NEGLIGIBLE_ELPD_DIFFERENCE
from r2flow.reporting.formatting import format_count, join_words
from r2flow.study.results import StudyResults

ELPD_TOLERANCE = 1e-4  # for rounding error where a submodel equals the reference model
MAX_REPORTED_RETAINED_SHARE = 0.995  # a larger share rounds to 100%
MIN_STABLE_PROBABILITY = 0.8  # that each selected term needs for the selection to count as stable
MAX_REPORTED_PERCENT = 99  # a finite number of draws cannot establish 100%
MAX_LISTED_UNSTABLE_TERMS = 5
MAX_LISTED_ALTERNATIVE_TERMS = 3


def describe_selection(results: StudyResults) -> Iterator[str]:
    """Yield one paragraph for each selection method in `results`."""
    if not results.study.selection_methods:
        yield "Selection is turned off for this study."
        return
    for method, sizes in results.tables["selection"].groupby("method", sort=False):
        selected = sizes[sizes["selected"]].iloc[0]
        sentences = []
        if method == "kulprit":
            sentences.append("By kulprit's search, which is not validated:")
        if not selected["sufficient"]:
            sentences.append(
                f"No model of up to {format_count(sizes['size'].max(), 'term')} is good enough, so "
                "the largest is taken; raise max_terms."
            )
        if method == "kulprit":
            terms = sizes["term"][1 : selected["size"] + 1]  # size 0 has no term
            labels = [results.get_label(term) for term in terms]
            sentences.append(f"{join_words(labels)}." if labels else "none.")
        else:
            sentences += _describe_validated_selection(results, sizes, selected)
        yield prefix_failed_checks(results, [results.reference_model], " ".join(sentences))


def _describe_validated_selection(
    results: StudyResults, sizes: pd.DataFrame, selected: pd.Series
) -> Iterator[str]:
    """Yield the sentences on the row `selected` of `sizes`, the validated rows of selection.csv."""
    reference_model = results.reference_model
    design = results.get_design(reference_model)
    size = selected["size"]
    is_within_one_se = selected["elpd_diff"] + selected["diff_se"] >= -ELPD_TOLERANCE
    null_model = "the model without predictors" if design.predictor.groups else "the mean alone"
    if size == 0:
        if is_within_one_se or selected["elpd_diff"] > -MAX_NEGLIGIBLE_ELPD_DIFFERENCE:
            yield f"None is needed: {null_model} predicts as well as {reference_model}, or nearly."
        else:
            yield "None is selected."
        return

    probabilities = _get_term_probabilities(results, size)
    selected_probabilities = probabilities[:size]
    if is_within_one_se:
        verb = "predicts" if size == 1 else "predict"
        predicate = f"{verb} about as well as {reference_model} with all of them"
    else:
        predicate = "is selected" if size == 1 else "are selected"
    yield (
        f"{format_count(size, 'term')} {predicate}: {join_words(selected_probabilities.index)} "
        f"({LOO_R2_LABELS[design.splitter.validation_scheme]} {selected['r2']:z.2f})."
    )
    if 0 < selected["retained"] < MAX_REPORTED_RETAINED_SHARE:
        has_forced_terms = sizes["size"].min() > 0
        baseline = "the forced terms" if has_forced_terms else null_model
        yield f"That keeps {selected['retained']:.0%} of the full model's gain over {baseline}."

    min_probability = selected_probabilities.min()
    if min_probability < MIN_STABLE_PROBABILITY:
        yield _format_unstable_selection(selected_probabilities, probabilities[size:])
    elif size < len(design.predictor.terms):
        percent = min(math.floor(100 * min_probability), MAX_REPORTED_PERCENT)
        yield (
            "The choice is fairly sure: each belongs among them with a probability of "
            f"{percent}% or more."
        )


def _get_term_probabilities(results: StudyResults, size: int) -> pd.Series:
    """Return each term's probability in `results` of being among the first `size`, by its label.

    The terms of the search path come first, in its order.
    """
    frequencies = results.tables["selection/frequencies"]
    rows = frequencies[frequencies["size"] == size]
    return rows.set_index("term")["probability"].rename(results.get_label)


def _format_unstable_selection(
    selected_probabilities: pd.Series, other_probabilities: pd.Series
) -> str:
    """Name the lowest `selected_probabilities` and the highest `other_probabilities` by term."""
    is_unstable = selected_probabilities < MIN_STABLE_PROBABILITY
    unstable = selected_probabilities[is_unstable].sort_values(ascending=False)
    alternatives = other_probabilities.sort_values(ascending=False)
    unstable_terms = join_words(
        f"{probability:.0%} for {term}"
        for term, probability in unstable.tail(MAX_LISTED_UNSTABLE_TERMS).items()
    )
    alternative_terms = join_words(
        f"{term} ({probability:.0%})"
        for term, probability in alternatives.head(MAX_LISTED_ALTERNATIVE_TERMS).items()
    )
    return (
        f"The choice is not sure. The probability of belonging among them is {unstable_terms}. "
        f"Next come {alternative_terms}."
    )
