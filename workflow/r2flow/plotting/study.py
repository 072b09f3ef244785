"""The rendering of all figures of a study."""

from functools import partial
from typing import NamedTuple

from r2flow.plotting.sections import FIGURE_GENERATORS
from r2flow.plotting.style import render_figure, use_figure_style
from r2flow.study.presentation import FigureSection
from r2flow.study.results import StudyResults
from r2flow.utils.parallel import run_in_processes


class RenderedFigure(NamedTuple):
    """One figure of a study, ready to be written.

    Attributes
    ----------
    name
        The stem of its files.
    caption
        Its text under the key "caption", and its `FigureSection` value under "section".
    svg, png
        The files' contents. `png` is empty if it was not requested.
    """

    name: str
    caption: dict[str, str]
    svg: bytes
    png: bytes


def render_study_figures(
    results: StudyResults, include_png: bool, workers: int = 1
) -> list[RenderedFigure]:
    """Plot and render the figures of `results` as SVG, and also as PNG if `include_png`.

    The sections are divided among `workers` processes, and returned in the report's order.
    """
    tasks = [
        partial(_render_section, results, section, include_png) for section in FIGURE_GENERATORS
    ]
    return [figure for figures in run_in_processes(tasks, workers) for figure in figures]


def _render_section(
    results: StudyResults, section: FigureSection, include_png: bool
) -> list[RenderedFigure]:
    """Plot the figures of one `section` for `results`, rendering each before plotting the next."""
    figures = []
    with use_figure_style():
        for name, caption_text, figure in FIGURE_GENERATORS[section](results):
            images = render_figure(figure, include_png)
            caption = {"section": section.value, "caption": caption_text}
            figures.append(RenderedFigure(name, caption, svg=images.svg, png=images.png))
    return figures
