"""A study's report and summary, and the index of all studies.

Each page is one self-contained file, with its figures and tables embedded.
"""

import textwrap
from collections.abc import Mapping, Sequence

import pandas as pd

from r2flow.reporting.findings.failed_checks import list_alerts, list_failed_checks
from r2flow.reporting.findings.questions import Finding, list_findings
from r2flow.reporting.overview import build_index_entry, tabulate_model_overview
from r2flow.reporting.page_content import embed_figures, embed_table, to_table_rows
from r2flow.reporting.sections import data, estimates, methods, predictions, selection
from r2flow.reporting.templating import render_template
from r2flow.study.results import StudyResults

ALERTS_HEADING = "Failed checks: read these first"
TERMINAL_WIDTH = 88  # characters
PARAGRAPH_INDENT = "  "


def render_study_page(
    results: StudyResults,
    figures: Sequence[tuple[str, Mapping[str, str], bytes]],
    data_credits: Sequence[str] = (),
    has_index_page: bool = False,
) -> str:
    """Render a study's report as HTML.

    Parameters
    ----------
    results
        The outputs of all stages.
    figures
        The `name`, `caption` and `svg` of each `RenderedFigure`.
    data_credits
        One attribution for each downloaded table.
    has_index_page
        Whether to link to the index page in the parent directory.
    """
    return render_template(
        "study.html",
        title=results.title,
        reference_model=results.reference_model,
        reference_failures=list_failed_checks(results, [results.reference_model]),
        get_label=results.get_label,
        has_index_page=has_index_page,
        alerts_heading=ALERTS_HEADING,
        alerts=list_alerts(results),
        findings=list_findings(results),
        figures=embed_figures(figures),
        # One variable for each section, which is None if the study does not have it.
        r2=estimates.build_r2_section(results),
        effects=estimates.build_effects_section(results),
        groups=estimates.build_groups_section(results),
        selection=selection.build_selection_section(results),
        scores=predictions.build_scores_section(results),
        predictions=predictions.build_predictions_section(results),
        coefficients=estimates.build_coefficients_section(results),
        checks=methods.build_checks_section(results),
        missing_values=data.build_missing_values_section(results),
        data=data.build_data_section(results),
        priors=methods.build_priors_section(results),
        versions=methods.build_versions_section(results, data_credits),
    )


def render_index_page(
    studies: Sequence[StudyResults], failures: Mapping[str, str], reproduction: pd.DataFrame | None
) -> str:
    """Render the HTML page that lists `studies` and links to their reports.

    `failures` has the error message of each study without a report, by the study's name.
    `reproduction` is reproduction.csv, if it exists.
    """
    entries = [build_index_entry(results) for results in studies if results.name not in failures]
    failed_studies = [
        (results.title, failures[results.name]) for results in studies if results.name in failures
    ]
    reproduction_rows = []
    reproduction_downloads = []
    if reproduction is not None:
        reproduction_rows = to_table_rows(reproduction)
        reproduction_downloads = [embed_table("reproduction", reproduction)]
    return render_template(
        "index.html",
        finished_studies=entries,
        has_cluster_r2=any(entry.has_cluster_r2 for entry in entries),
        failed_studies=failed_studies,
        reproduction_rows=reproduction_rows,
        reproduction_downloads=reproduction_downloads,
    )


def render_summary_html(results: StudyResults) -> str:
    """Render the findings and the model overview of `results` as HTML for a notebook."""
    return render_template(
        "summary.html",
        title=results.title,
        alerts_heading=ALERTS_HEADING,
        alerts=list_alerts(results),
        findings=list_findings(results),
        model_overview=tabulate_model_overview(results),
    )


def render_summary_text(results: StudyResults) -> str:
    """Render the findings and the model overview of `results` as plain text for a terminal."""
    wrapper = textwrap.TextWrapper(
        width=TERMINAL_WIDTH,
        initial_indent=PARAGRAPH_INDENT,
        subsequent_indent=PARAGRAPH_INDENT,
        # Names of columns and models stay on one line.
        break_long_words=False,
        break_on_hyphens=False,
    )
    findings = list_findings(results)
    alerts = list_alerts(results)
    if alerts:
        findings.insert(0, Finding(ALERTS_HEADING, alerts))
    blocks = [
        "\n".join([finding.heading, *map(wrapper.fill, finding.paragraphs)]) for finding in findings
    ]
    model_overview = tabulate_model_overview(results).to_string(index=False)
    return "\n\n".join([results.title, *blocks, model_overview])
