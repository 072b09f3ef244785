"""The comparison of the case studies' results with their published values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from r2flow.config.schema import PublishedSelection
from r2flow.study.results import StudyResults
from r2flow.utils.files import read_csv

PUBLISHED_VALUES_PATH = Path(__file__).with_name("published.csv")
# The statistics of r2.csv whose summaries have another prefix in published.csv.
R2_QUANTITY_PREFIXES = {
    "bayes": "bayes_r2",
    "loo": "loo_r2",
    "prior": "prior_r2",
    "predictive": "predictive_r2",
}
R2_SUMMARIES = ("mean", "median", "sd", "lower", "upper")
COEFFICIENT_SUMMARIES = ("mean", "median", "sd", "hdi_lower", "hdi_upper")


class _ReproductionRow(NamedTuple):
    """One row of reproduction.csv. The fields are its columns."""

    study: str
    model: str
    quantity: str
    published: float
    reproduced: float
    tolerance: float
    ok: bool
    source: str
    note: str


def collect_quantities(tables: Mapping[str, pd.DataFrame]) -> dict[tuple[str, str], float]:
    """Return the numbers in a study's `tables`, by model and `quantity` of published.csv."""
    quantities = {}
    for row in tables["diagnostics"].to_dict("records"):
        quantities[row["model"], "n"] = row["n"]
    for row in tables["comparison"].to_dict("records"):
        quantities[row["model"], "elpd_loo"] = row["elpd_loo"]
    for row in tables["r2"].to_dict("records"):
        statistic = row["statistic"]
        prefix = R2_QUANTITY_PREFIXES.get(statistic, statistic)
        quantities[row["model"], f"{statistic}_r2"] = row["mean"]
        for summary in R2_SUMMARIES:
            quantities[row["model"], f"{prefix}_{summary}"] = row[summary]
    for row in tables["coefficients"].to_dict("records"):
        is_coefficient = row["kind"] in ("intercept", "slope")
        for summary in COEFFICIENT_SUMMARIES:
            name = f"coef_{summary}:{row['term']}" if is_coefficient else f"{row['kind']}_{summary}"
            quantities[row["model"], name] = row[summary]
    return quantities


def tabulate_reproduction(studies: Sequence[StudyResults]) -> pd.DataFrame:
    """Build reproduction.csv, which compares the results of `studies` with published.csv."""
    published_values = read_csv(PUBLISHED_VALUES_PATH)
    rows: list[_ReproductionRow] = []
    for results in studies:
        rows += _compare_values(results, published_values)
        publication = results.study.published
        if publication and publication.selection:
            rows += _compare_kulprit_selection(results, publication.selection, publication.source)
    return pd.DataFrame(rows, columns=list(_ReproductionRow._fields))


def _compare_values(
    results: StudyResults, published_values: pd.DataFrame
) -> Iterator[_ReproductionRow]:
    """Compare `results` with the rows of `published_values` that belong to its study."""
    quantities = collect_quantities(results.tables)
    for row in published_values[published_values["study"] == results.name].itertuples():
        reproduced = quantities.get((row.model, row.quantity), math.nan)
        yield _ReproductionRow(
            study=results.name,
            model=row.model,
            quantity=row.quantity,
            published=row.published,
            reproduced=reproduced,
            tolerance=row.tolerance,
            ok=abs(reproduced - row.published) <= row.tolerance,
            source=row.source,
            note="",
        )


def _compare_kulprit_selection(
    results: StudyResults, published: PublishedSelection, source: str
) -> Iterator[_ReproductionRow]:
    """Compare kulprit's search in `results` with the selection `published` in `source`.

    The three rows compare the first term, the set of terms at the published size, and the size.
    """
    selection = results.tables["selection"]
    sizes = selection[selection["method"] == "kulprit"]
    published_size = len(published.terms)
    terms = list(sizes["term"][1 : published_size + 1])  # size 0 has no term

    has_same_first_term = terms[:1] == published.terms[:1]
    yield _ReproductionRow(
        study=results.name,
        model=results.reference_model,
        quantity="kulprit_same_first_term",
        published=1,
        reproduced=int(has_same_first_term),
        tolerance=0,
        ok=has_same_first_term,
        source=source,
        note=published.terms[0],
    )

    shared_count = len(set(terms) & set(published.terms))
    yield _ReproductionRow(
        study=results.name,
        model=results.reference_model,
        quantity="kulprit_shared_terms",
        published=published_size,
        reproduced=shared_count,
        tolerance=published_size - published.shared,
        ok=shared_count >= published.shared,
        source=source,
        note=f"published: {', '.join(published.terms)}; ours: {', '.join(terms)}",
    )

    selected_size = sizes.loc[sizes["selected"], "size"].min()
    min_size, max_size = published.sizes
    yield _ReproductionRow(
        study=results.name,
        model=results.reference_model,
        quantity="kulprit_size",
        published=published_size,
        reproduced=selected_size,
        tolerance=max(published_size - min_size, max_size - published_size),
        ok=min_size <= selected_size <= max_size,
        source=source,
        note=f"{min_size} to {max_size} terms",
    )
