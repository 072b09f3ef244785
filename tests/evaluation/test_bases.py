"""Design columns and predictions, recomputed from the piecewise polynomials of the bases."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import r2flow
from r2flow.evaluation.bases import list_bases, tabulate_bases
from tests.support import compute_raw_matrix, prepare_source


def simulate_curved_frame(row_count=200):
    """Simulate an outcome with a curve in age, and an interaction of z and dose."""
    rng = np.random.default_rng(1)
    age = rng.uniform(20, 80, row_count)
    z = rng.normal(5, 2, row_count)
    dose = rng.uniform(1, 9, row_count)
    y = np.sin(age / 8) + z * dose / 9 + rng.normal(0, 0.3, row_count)
    return pd.DataFrame({"age": age, "z": z, "dose": dose, "y": y})


FRAME = simulate_curved_frame()


def parse_table_rows(markup):
    """Parse the rows of the HTML tables in `markup` into lists of their cells' text."""
    return [re.findall("<td.*?>(.*?)</td>", row) for row in markup.split("<tr>")]


def evaluate_polynomial(table_rows, name, x):
    """Evaluate at `x` the piecewise polynomial `name` in the `table_rows` of a report."""
    pieces = [cells[1:] for cells in table_rows if cells and cells[0] == name]
    for lower, upper, origin, *coefficients in pieces:
        if float(lower or "-inf") <= x < float(upper or "inf"):
            return np.polyval(np.array(coefficients, float)[::-1], x - float(origin))
    raise AssertionError(f"No piece of {name} contains {x}.")


@pytest.mark.parametrize(
    "term",
    [
        "s(age)",
        "s(log(age), k=4)",
        "poly(age, 4)",
        "poly(age, 1)",
        "poly(age, 2, raw=True)",
        "bs(age, df=6)",
        "bs(age, df=4, degree=1)",
        "bs(age, df=5, degree=2, intercept=True)",
        "scale(age)",
        "center(x=age)",
    ],
)
def test_bases_table_reproduces_the_design_columns(term):
    prepared = prepare_source(FRAME, f"y ~ {term}")
    table = tabulate_bases(list_bases(prepared))
    expected_columns = compute_raw_matrix(prepared.design).T[1:]
    for name, expected in zip(
        prepared.design.predictor.column_names[1:], expected_columns, strict=True
    ):
        actual = np.zeros(len(FRAME))
        for row in table[table["column"] == name].itertuples():
            x = FRAME.eval(row.predictor)
            is_inside = (row.lower <= x) & (x < row.upper)
            actual += np.where(is_inside, row.coefficient * (x - row.origin) ** row.power, 0)
        np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_list_bases_includes_derived_columns():
    prepared = prepare_source(FRAME, "y ~ z + standard", derive={"standard": "scale(age)"})
    actual = [(basis.name, basis.argument) for basis in list_bases(prepared)]
    assert actual == [("scale(age)", "age")]


def test_report_polynomials_reproduce_the_selected_model_predictions(tmp_path):
    analysis = r2flow.analyse(
        FRAME,
        "y ~ s(age) + scale(z) * poly(dose, 2)",
        models=["wide_normal"],
        selection={"size": 4},
        figures={"general": False},
    )
    page = html.unescape(analysis.report(tmp_path / "report.html").read_text())
    assert "in the data's units</" not in page
    section = page[page.index("Its terms as polynomials") : page.index('id="scores"')]
    term_markup, column_markup = section.replace("−", "-").split(">Column</th>", 1)
    term_rows = parse_table_rows(term_markup)
    column_rows = parse_table_rows(column_markup)

    coefficients = analysis.selection.coefficients.set_index("term")["mean"]
    new_rows = pd.DataFrame({"age": [10, 33.3, 61, 95], "z": [3, 5, 8, 4], "dose": [2, 4, 8.5, 11]})
    predictions = analysis.predict(new_rows).query("source == 'selected'")["mean"]
    for row, expected in zip(new_rows.itertuples(), predictions, strict=True):
        actual = coefficients["Intercept"]
        actual += evaluate_polynomial(term_rows, "s(age)", row.age)
        actual += evaluate_polynomial(term_rows, "scale(z)", row.z)
        actual += evaluate_polynomial(term_rows, "poly(dose, 2)", row.dose)
        for name in ("poly(dose, 2)[0]", "poly(dose, 2)[1]"):
            z_value = evaluate_polynomial(column_rows, "scale(z)", row.z)
            dose_value = evaluate_polynomial(column_rows, name, row.dose)
            actual += coefficients[f"scale(z):{name}"] * z_value * dose_value
        assert actual == pytest.approx(expected, abs=1e-4)
