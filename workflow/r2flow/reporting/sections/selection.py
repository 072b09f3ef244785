"""The report's section on the selection."""

from dataclasses import dataclass

from r2flow.records.methods import ValidationScheme
from r2flow.reporting.equation import Equation, build_equation
from r2flow.reporting.page_content import Download, embed_study_tables, to_table_rows
from r2flow.reporting.sections.estimates import tabulate_interpretable_coefficients
from r2flow.reporting.summary_tables import TableRow
from r2flow.study.results import StudyResults


@dataclass(frozen=True, kw_only=True)
class SelectionSection:
    """The rule that chose the size, the performance of each size, and the selected model."""

    is_validated_by_cluster: bool
    has_fixed_size: bool  # whether the config sets `size`
    retained_share: float | None  # the config's `retain`
    uses_smoothing: bool
    uses_kulprit: bool
    sizes: list[TableRow]  # of selection.csv
    downloads: list[Download]
    coefficients: list[TableRow]  # of selection/projected.csv, with the key `is_inestimable`
    coefficient_downloads: list[Download]
    equation: Equation


def build_selection_section(results: StudyResults) -> SelectionSection | None:
    """Collect the selection in `results`; return None if the study has turned it off."""
    options = results.study.selection
    if options is None:
        return None
    design = results.get_design(results.reference_model)
    return SelectionSection(
        is_validated_by_cluster=design.splitter.validation_scheme == ValidationScheme.CLUSTERS,
        has_fixed_size=options.size is not None,
        retained_share=options.retain,
        uses_smoothing=options.smoothing != 0,  # None stands for the default smoothing
        uses_kulprit="kulprit" in options.methods,
        sizes=to_table_rows(results.tables["selection"]),
        downloads=embed_study_tables(results, "selection", "selection/frequencies"),
        coefficients=_list_projected_coefficients(results),
        coefficient_downloads=embed_study_tables(results, "selection/projected"),
        equation=build_equation(results),
    )


def _list_projected_coefficients(results: StudyResults) -> list[TableRow]:
    """List the projected coefficients in `results`, each inestimable if the reference's is."""
    coefficients = tabulate_interpretable_coefficients(results)
    is_reference = coefficients["model"] == results.reference_model
    inestimable_terms = coefficients.loc[is_reference & coefficients["is_inestimable"], "term"]
    projected = results.tables["selection/projected"]
    return to_table_rows(projected.assign(is_inestimable=projected["term"].isin(inestimable_terms)))
