"""The HTML of pages that are rendered in memory."""

from types import SimpleNamespace

import jinja2
import numpy as np
import pandas as pd
import pytest

from r2flow.reporting.pages import render_index_page
from r2flow.reporting.templating import get_environment
from tests.reporting.helpers import analyse_with_wide_prior
from tests.support import simulate_frame


def test_report_escapes_ordinal_level_with_angle_bracket(tmp_path):
    levels = ["<5", "5 to 9", "10 to 19", "20+"]
    frame = simulate_frame(100, 2, "cumulative")
    frame["y"] = pd.Categorical.from_codes(frame["y"].astype(int) - 1, levels, ordered=True)
    analysis = analyse_with_wide_prior(
        frame, "y ~ .", predict=frame[:2], figures={"general": False}
    )
    assert "<th>&lt;5</th>" in analysis.report(tmp_path / "report.html").read_text()


def test_index_attributes_failed_check_to_its_model():
    frame = simulate_frame(200, 2)
    frame["skewed"] = np.exp(2 * frame["y"])
    models = [
        {"name": "first", "prior": "wide_normal"},
        {"name": "second", "prior": "wide_normal", "formula": "skewed ~ x1"},
    ]
    analysis = analyse_with_wide_prior(frame, "y ~ x1 + x2", models=models)
    page = render_index_page([analysis._results], {}, None)
    page_from_model_cell = page[page.index('<td class="text">first') :]
    first_model_html, second_model_html = page_from_model_cell.split("Other model second")
    assert "warning" not in first_model_html
    assert "skewed residuals" in second_model_html


@pytest.mark.parametrize(
    "source",
    [
        "{{ absent }}",
        "{% if section.absent %}text{% endif %}",
        "{% for item in section.absent %}text{% endfor %}",
        "{{ row.absent|format_number }}",
        "{{ row.absent|format_percent }}",
        "{{ row.absent|format_to_uncertainty(1) }}",
    ],
)
def test_template_raises_for_undefined_name(source):
    template = get_environment().from_string(source)
    with pytest.raises(jinja2.UndefinedError, match="absent"):
        template.render(section=SimpleNamespace(), row={})
