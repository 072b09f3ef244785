"""The pages, tables and figures that the pipeline writes, partly inspected in headless Chromium."""

import base64
import html
import re
import shutil

import pytest

from tests.reporting.helpers import inspect_page
from tests.support import read_result, run_snakemake, simulate_frame, write_config

# Each has a special meaning in a formula, a model, Matplotlib, a spreadsheet or HTML.
SPECIAL_COLUMN_NAMES = [
    "fixed acidity",
    "mg/dL",
    "a:b",
    "f.0",
    "größe",
    "sigma",
    "Intercept",
    "$x^$",
    "=1+1",
    "<b>bold</b>",
]
DOWNLOADABLE_TABLES = [
    "r2",
    "comparison",
    "effects",
    "selection",
    "performance",
    "predictions",
    "coefficients",
    "diagnostics",
]
PHONE_WIDTH = 375  # pixels
DESKTOP_WIDTH = 1280
# Each seed is derived from its study's name, so other names would give other draws.
SPECIAL_NAMES_STUDY = "odd"
UNCONVERGED_STUDY = "poor"


def simulate_special_names_frame():
    """Simulate a binary outcome from columns and levels whose names need escaping."""
    effects = {f"x{index}": 0.8 for index in (6, 8, 9, 10)}
    frame = simulate_frame(150, 11, "bernoulli", levels=3, effects=effects)
    frame.columns = [*SPECIAL_COLUMN_NAMES, "kind", "outcome"]
    frame["kind"] = frame["kind"].cat.rename_categories(["<b>", "@a", "x & y"])
    frame["outcome"] = frame["outcome"].map({0: "failed", 1: "passed"})
    frame.loc[:5, "mg/dL"] = None
    return frame


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """A directory in which the pipeline has run `SPECIAL_NAMES_STUDY` and `UNCONVERGED_STUDY`."""
    directory = tmp_path_factory.mktemp("pages")
    simulate_special_names_frame().to_csv(directory / "table.csv", index=False)
    special_names_study = {
        "name": SPECIAL_NAMES_STUDY,
        "data": "table.csv",
        "formula": "outcome ~ .",
        "predict": "table.csv",
        "models": ["default", "scaled_normal"],
        "selection": {"force": ["a:b"]},
    }
    unconverged_study = {
        "name": UNCONVERGED_STUDY,
        "data": "table.csv",
        "formula": "sigma ~ `f.0` * kind",
        "models": ["r2d2"],
        "sampler": {"draws": 100, "min_ess": 5000, "retries": 0},
        "selection": {"methods": ["validated", "kulprit"]},
    }
    write_config(directory, special_names_study, unconverged_study)
    run_snakemake(directory)
    return directory


def get_report_path(project_directory, study):
    """Return the path of the report of `study` in `project_directory`."""
    return project_directory / "results" / study / "report.html"


def list_svg_paths(project_directory, study):
    """List the SVG figures of `study` in `project_directory`."""
    return list((project_directory / "figures" / study).glob("*.svg"))


@pytest.mark.parametrize("width", [PHONE_WIDTH, DESKTOP_WIDTH])
def test_report_is_self_contained_fits_viewport_and_escapes_names(
    project_directory, tmp_path, width
):
    report_path = get_report_path(project_directory, SPECIAL_NAMES_STUDY)
    isolated_path = shutil.copy(report_path, tmp_path / "isolated.html")
    page = inspect_page(isolated_path, width, tmp_path)
    figure_count = len(list_svg_paths(project_directory, SPECIAL_NAMES_STUDY))
    assert page["overflow"] == 0
    assert page["images"] == [["data:", True]] * figure_count
    assert page["bold_count"] == 0
    expected_texts = [
        *SPECIAL_COLUMN_NAMES,
        "kind[x & y]",
        "the event is “passed”",
        "Missing values in 6 rows were imputed",
        "Seed 1",
    ]
    for expected_text in expected_texts:
        assert expected_text in page["text"]
    assert page["text"].split()[1:5] == ["How", "much", "is", "explained?"]


def test_report_embeds_download_of_every_table_and_figure(project_directory):
    report_path = get_report_path(project_directory, SPECIAL_NAMES_STUDY)
    page = report_path.read_text()
    downloads = dict(re.findall(r'download="([^"]+)" href="data:[^,]+,([^"]+)"', page))
    svg_names = {path.name for path in list_svg_paths(project_directory, SPECIAL_NAMES_STUDY)}
    assert svg_names <= set(downloads)
    for table in DOWNLOADABLE_TABLES:
        actual = base64.b64decode(downloads[f"{table}.csv"])
        expected = report_path.with_name(f"{table}.csv").read_bytes()
        assert actual == expected
    assert 'href="../index.html"' in page


def test_index_links_to_each_report_and_fits_viewport(project_directory, tmp_path):
    page = inspect_page(project_directory / "results/index.html", PHONE_WIDTH, tmp_path)
    assert page["overflow"] == 0
    assert page["links"] == [
        f"{SPECIAL_NAMES_STUDY}/report.html",
        f"{UNCONVERGED_STUDY}/report.html",
    ]


def test_special_names_are_literal_text_in_tables_and_figures(project_directory):
    coefficients = read_result(project_directory, SPECIAL_NAMES_STUDY, "coefficients")
    terms = coefficients.query("model == 'default'")["term"]
    escaped_names = [name.replace("=", "'=") for name in SPECIAL_COLUMN_NAMES]
    assert list(terms[:11]) == ["(Intercept)", *escaped_names]

    page = get_report_path(project_directory, SPECIAL_NAMES_STUDY).read_text()
    encoded_figures = re.findall(r'svg\+xml;base64,([^"]+)', page)
    svg_text = html.unescape("".join(base64.b64decode(svg).decode() for svg in encoded_figures))
    for name in SPECIAL_COLUMN_NAMES:
        assert f">{name}<" in svg_text


def test_unconverged_fit_is_flagged_in_tables_report_and_index(project_directory):
    for table in ("r2", "coefficients", "diagnostics", "comparison", "selection"):
        warnings = read_result(project_directory, UNCONVERGED_STUDY, table)["warning"]
        assert warnings.str.contains("is below 5000").all()
    page = get_report_path(project_directory, UNCONVERGED_STUDY).read_text()
    assert page.index("did not converge") < page.index("How much is explained?")
    assert "In doubt (not converged): With 3 terms" in page
    assert "(not converged)" in (project_directory / "results/index.html").read_text()


def test_both_searches_add_categories_as_one_term_and_interactions_last(project_directory):
    selection = read_result(project_directory, UNCONVERGED_STUDY, "selection")
    for _, sizes in selection.groupby("method"):
        assert sorted(sizes["term"][1:3]) == ["f.0", "kind"]
        assert list(sizes["term"][3:]) == ["f.0:kind"]


def test_poisson_model_of_roaches_is_reported_as_overdispersed(shared, tmp_path):
    study = {
        "name": "roaches",
        "data": str(shared / "tables/roaches.csv"),
        "formula": "y ~ .",
        "family": "poisson",
        "offset": "log(exposure2)",
        "models": ["r2d2"],
    }
    write_config(tmp_path, study)
    run_snakemake(tmp_path)
    assert "The counts are overdispersed" in get_report_path(tmp_path, "roaches").read_text()
    r2 = read_result(tmp_path, "roaches", "r2").set_index("statistic")["mean"]
    assert r2["bayes"] < 0.5
    assert r2["bayes_model_noise"] > 0.95
    diagnostics = read_result(tmp_path, "roaches", "diagnostics").iloc[0]
    assert diagnostics["loo_method"] == "k-fold"
    assert diagnostics["converged"]
    searched_terms = set(read_result(tmp_path, "roaches", "selection")["term"])
    assert {"roach1", "treatment", "senior"} <= searched_terms
