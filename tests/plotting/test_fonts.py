"""The fallback fonts."""

import subprocess

import numpy as np
import pytest

from r2flow.plotting.checks import plot_outcome
from r2flow.plotting.style import render_figure, use_figure_style


def has_chinese_font():
    """Return whether fontconfig is installed and lists a font for Chinese."""
    return bool(subprocess.run(["sh", "-c", "fc-list :lang=zh-cn"], capture_output=True).stdout)


def render_png(outcome_label):
    """Render a figure in which only `outcome_label` varies, and return its PNG."""
    with use_figure_style():
        figure = plot_outcome(np.arange(9.0), outcome_label, event=None, ordinal_levels={})
        return render_figure(figure, include_png=True).png


@pytest.mark.filterwarnings("error:Glyph")
def test_chinese_and_japanese_labels_use_system_font():
    if not has_chinese_font():
        pytest.skip("needs a Chinese font")
    # Without a fallback font, both labels would be drawn as two identical boxes.
    assert render_png("年龄") != render_png("ねこ")
