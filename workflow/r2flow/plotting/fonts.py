"""Fallback fonts for characters that Matplotlib's font lacks, such as Chinese or Japanese ones."""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

DEFAULT_FAMILY = "DejaVu Sans"  # bundled with Matplotlib


class _SystemFont(NamedTuple):
    """A font file, and the Unicode code points for which it has glyphs."""

    path: str
    family: str
    code_points: frozenset[int]


def add_fallback_fonts(figure: Figure) -> None:
    """Give the text of `figure` system fonts for the characters that the default font lacks."""
    texts = figure.findobj(Text)
    code_points = {ord(character) for text in texts for character in text.get_text()}
    fonts = _choose_fonts(code_points - _load_default_code_points())
    if not fonts:
        return
    families = [_register_font(font) for font in fonts]
    for text in texts:
        text.set_fontfamily([DEFAULT_FAMILY, *families, "sans-serif"])


def _choose_fonts(code_points: set[int]) -> list[_SystemFont]:
    """Choose system fonts greedily, until no other font has any of the remaining `code_points`."""
    fonts = []
    uncovered = set(code_points)
    while uncovered:
        candidates = [font for font in _list_system_fonts() if uncovered & font.code_points]
        if not candidates:
            break
        best_font = max(candidates, key=lambda font: len(uncovered & font.code_points))
        fonts.append(best_font)
        uncovered -= best_font.code_points
    return fonts


@cache
def _list_system_fonts() -> list[_SystemFont]:
    """List the system's readable, scalable fonts, the regular styles first.

    The directories are scanned, because Matplotlib's cached list may predate a font.
    """
    paths = sorted(font_manager.findSystemFonts(), key=lambda path: ("Regular" not in path, path))
    fonts = []
    for path in paths:
        with suppress(OSError, RuntimeError):
            font = FT2Font(path)
            if font.scalable:
                fonts.append(_SystemFont(path, font.family_name, frozenset(font.get_charmap())))
    return fonts


@cache
def _load_default_code_points() -> frozenset[int]:
    """Return the code points that need no fallback: the default font's, and the line break."""
    font = FT2Font(font_manager.findfont(DEFAULT_FAMILY))
    return frozenset(font.get_charmap()) | {ord("\n")}


@cache
def _register_font(font: _SystemFont) -> str:
    """Register `font` with Matplotlib, once for each process, and return its family."""
    font_manager.fontManager.addfont(font.path)
    return font.family
