"""The instructions in docs/architecture.md work as written."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT, build_environment, simulate_frame

PACKAGE = ROOT / "workflow/r2flow"
PAGE = (ROOT / "docs/architecture.md").read_text()
ANALYSIS_SCRIPT = """
import pandas as pd, r2flow
frame = pd.read_csv("table.csv")
analysis = r2flow.analyse(
    frame, "y ~ .", family="logistic", models=["wide_normal"], selection=False, workers=1
)
analysis.coefficients.to_csv("coefficients.csv")
analysis.predict(frame).to_csv("predictions.csv")
analysis.report("report.html")
"""


def test_page_names_every_package_and_only_existing_files():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert {name for name in packages if f"`{name}`" not in PAGE} == set()
    paths = re.findall(r"`([\w/]+\.(?:py|csv))`", PAGE)
    assert len(paths) > len(packages)
    assert [
        path for path in paths if not ((PACKAGE / path).exists() or (ROOT / path).exists())
    ] == []


def test_example_family_needs_only_its_module(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "r2flow")
    (source,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (package / "families/logistic.py").write_text(source)
    frame = simulate_frame(300, 2)
    frame["y"] = np.random.default_rng(1).logistic(1 + 0.5 * frame["x1"], 2)
    frame.to_csv(tmp_path / "table.csv", index=False)
    environment = build_environment(PYTHONPATH=str(tmp_path))
    subprocess.run(
        [sys.executable, "-c", ANALYSIS_SCRIPT], cwd=tmp_path, env=environment, check=True
    )

    estimates = pd.read_csv(tmp_path / "coefficients.csv", index_col="term")
    for term, expected in {"Intercept": 1, "x1": 0.5, "x2": 0, "sigma": 2}.items():
        assert abs(estimates["mean"][term] - expected) < 3 * estimates["sd"][term], term
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    coverage = frame["y"].between(predictions["lower"], predictions["upper"]).mean()
    assert coverage == pytest.approx(0.95, abs=0.03)
    assert "logistic" in (tmp_path / "report.html").read_text()
