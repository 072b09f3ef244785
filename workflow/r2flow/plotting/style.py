"""The colors, layout helpers and export settings that all figures share."""

import io
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from r2flow.plotting.fonts import add_fallback_fonts
from r2flow.priors import PriorSpec

type LabelLookup = Callable[[str], str]  # from a column's or a term's name to its displayed label

DARK_GRAY = "#222222"
GRAY = "#808080"
LIGHT_GRAY = "#C8C8C8"
LINE_STYLES = ("-", "--", ":", "-.")
FULL_WIDTH = 6.5  # inches
NARROW_WIDTH = 4.8  # inches, for a single panel that should be nearly square
TWO_LINE_ROW_HEIGHT = 0.34  # inches, for a tick label that is wrapped
FONT_SIZE = 9.5  # points
PNG_DPI = 150
PNG_COMPRESSION_LEVEL = 3  # faster than Pillow's default of 6
# Approximate text widths at `FONT_SIZE`, from which a legend's column count is estimated.
CHARACTERS_PER_INCH = 13
LEGEND_HANDLE_CHARACTERS = 7
RC_PARAMS: Any = {
    "text.parse_math": False,  # a column may be named $x$
    "font.size": FONT_SIZE,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "r2flow",  # makes an SVG's element ids reproducible
}


class FigureImages(NamedTuple):
    """The file contents of one figure. `png` is empty if it was not requested."""

    svg: bytes
    png: bytes


def use_figure_style() -> AbstractContextManager[None]:
    """Return a context that applies `RC_PARAMS`. Create and render figures inside it."""
    return mpl.rc_context(RC_PARAMS)


def create_figure(
    height: float,
    row_count: int = 1,
    column_count: int = 1,
    width: float = FULL_WIDTH,
    **subplot_options: Any,
) -> tuple[Figure, list[Axes]]:
    """Create a figure of `width` × `height` inches with `row_count` × `column_count` panels.

    Return it with its axes in row-major order. `subplot_options` go to `Figure.subplots`.
    """
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots(row_count, column_count, squeeze=False, **subplot_options)
    return figure, list(axes.flat)


def add_top_legend(figure: Figure, handles: Iterable[Any], max_columns: int = 3) -> None:
    """Add a legend of `handles` above `figure`, in up to `max_columns` columns if they fit."""
    artists: list[Artist] = list(handles)
    labels = [str(artist.get_label()) for artist in artists]
    column_characters = max(map(len, labels)) + LEGEND_HANDLE_CHARACTERS
    fitting_columns = int(CHARACTERS_PER_INCH * figure.get_figwidth() / column_characters)
    column_count = max(1, min(max_columns, fitting_columns))
    figure.legend(artists, labels, loc="outside upper center", ncols=column_count)


def assign_line_styles(priors: Mapping[str, PriorSpec]) -> dict[str, dict[str, Any]]:
    """Return the keywords of `Axes.plot` for each model in `priors`.

    The color identifies the kind of prior, and the dashes distinguish models of the same kind.
    """
    styles = {}
    previous_kinds: list[str] = []
    for model, prior in priors.items():
        style_index = previous_kinds.count(prior.kind) % len(LINE_STYLES)
        styles[model] = {"color": prior.color, "linestyle": LINE_STYLES[style_index]}
        previous_kinds.append(prior.kind)
    return styles


def wrap_label(label: str, width: int = 34) -> str:
    """Wrap `label` onto at most two lines of `width` characters, truncating the remainder."""
    return "\n".join(textwrap.wrap(label, width, max_lines=2, placeholder="…")) or label


def has_wrapped_label(labels: Sequence[str]) -> bool:
    """Return whether any of `labels` has more than one line."""
    return any("\n" in label for label in labels)


def choose_tick_rotation(labels: Sequence[str], max_characters: int) -> int:
    """Return 90 degrees if `labels` have more than `max_characters` in total, and otherwise 0."""
    return 90 if sum(map(len, labels)) > max_characters else 0


def render_figure(figure: Figure, include_png: bool) -> FigureImages:
    """Render `figure` as SVG, and also as PNG if `include_png`. This freezes its layout."""
    add_fallback_fonts(figure)
    png_buffer = io.BytesIO()
    if include_png:
        figure.savefig(
            png_buffer,
            format="png",
            dpi=PNG_DPI,
            pil_kwargs={"compress_level": PNG_COMPRESSION_LEVEL},
        )
    else:
        figure.draw_without_rendering()
    # The first draw has computed the layout, which is most of the cost of saving.
    figure.set_layout_engine("none")
    svg_buffer = io.BytesIO()
    figure.savefig(svg_buffer, format="svg", metadata={"Date": None, "Creator": None})
    return FigureImages(svg=svg_buffer.getvalue(), png=png_buffer.getvalue())
