"""The `r2flow` command."""

import re
import sys

import pytest

from r2flow.cli import main
from tests.pipeline.helpers import run_command
from tests.support import build_environment, simulate_frame


def test_init_does_not_overwrite_files(tmp_path):
    (tmp_path / "config.yaml").write_text("user content")
    with pytest.raises(SystemExit, match="nothing was written"):
        main(["init", str(tmp_path)])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user content"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [("y ~ x1 + xx2", "Did you mean 'x2'"), ("y ~ x1, x2", "character 7"), ("y ~ x1^2", "write I")],
)
def test_init_checks_the_formula_before_writing(tmp_path, formula, message):
    table_path = tmp_path / "t.csv"
    project_directory = tmp_path / "new"
    simulate_frame().to_csv(table_path, index=False)
    with pytest.raises(SystemExit, match=message):
        main(["init", str(project_directory), "--data", str(table_path), "--formula", formula])
    assert not project_directory.exists()


def test_cli_imports_no_heavy_library():
    script = "import sys, r2flow.cli; print({'numpy', 'pydantic', 'snakemake'} & set(sys.modules))"
    assert run_command(sys.executable, "-c", script).strip() == "set()"


def test_version_option_prints_the_version():
    output = run_command("r2flow", "--version", env=build_environment())
    assert re.fullmatch(r"r2flow \d+\.\d+\.\d+\n", output)
