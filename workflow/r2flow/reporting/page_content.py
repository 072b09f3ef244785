"""The tables, downloads and figures of a page, in the form that its template takes."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from r2flow.reporting.summary_tables import TableRow
from r2flow.study.presentation import FigureSection
from r2flow.study.results import StudyResults
from r2flow.utils.files import serialize_csv

MAX_DISPLAYED_ROWS = 60  # of a table or a list on a page; its download has all rows
MAX_EMBEDDED_CELLS = 1_000_000  # of a table that is embedded for download


@dataclass(frozen=True)
class Download:
    """A CSV file embedded in a page. `content_base64` is empty if the table is too large."""

    file_name: str
    content_base64: str


@dataclass(frozen=True)
class EmbeddedFigure:
    """An SVG figure embedded in a page, with the stem `name` of its file and its `caption`."""

    name: str
    caption: str
    svg_base64: str


def to_table_rows(table: pd.DataFrame) -> list[TableRow]:
    """Convert each row of `table` to a dictionary by column, with None for a missing value."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def embed_table(name: str, table: pd.DataFrame) -> Download:
    """Serialize `table` for download, in a file named after its table key `name`."""
    content = serialize_csv(table) if table.size <= MAX_EMBEDDED_CELLS else b""
    return Download(
        file_name=f"{name.replace('/', '_')}.csv", content_base64=base64.b64encode(content).decode()
    )


def embed_study_tables(results: StudyResults, *names: str) -> list[Download]:
    """Serialize the tables `names` of `results` for download, omitting any that does not exist."""
    downloads = []
    for name in names:
        table = results.tables.get(name)
        if table is not None:
            downloads.append(embed_table(name, table))
    return downloads


def embed_figures(
    figures: Sequence[tuple[str, Mapping[str, str], bytes]],
) -> dict[FigureSection, list[EmbeddedFigure]]:
    """Encode `figures`, as `render_study_page` takes them, and group them by their section."""
    figures_by_section: dict[FigureSection, list[EmbeddedFigure]] = {
        section: [] for section in FigureSection
    }
    for name, caption, svg in figures:
        figure = EmbeddedFigure(name, caption["caption"], base64.b64encode(svg).decode())
        figures_by_section[FigureSection(caption["section"])].append(figure)
    return figures_by_section
