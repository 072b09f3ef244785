"""r2flow as a user gets it: installed outside the checkout, then `r2flow init` and `snakemake`."""

import os
import re
import shutil
import sysconfig
import tomllib
import venv

import pytest
import yaml

from tests.pipeline.helpers import run_command
from tests.support import ROOT, build_environment, read_result, simulate_frame

OFFLINE_OPTIONS = ("--no-deps", "--no-build-isolation", "--no-index")


def copy_checkout(target_directory):
    """Copy the files of the checkout that Git does not ignore to `target_directory`."""
    listing = run_command("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT)
    for path in listing.splitlines():
        if (ROOT / path).is_file():
            (target_directory / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / path, target_directory / path)


def build_wheel(python, source_directory):
    """Build a wheel beside `source_directory`, and return its path."""
    wheel_directory = source_directory.parent
    run_command(
        python, "-m", "pip", "wheel", *OFFLINE_OPTIONS, "-w", wheel_directory, source_directory
    )
    return next(wheel_directory.glob("*.whl"))


def create_repository(source_directory):
    """Commit `source_directory` to a new Git repository, and return its URL for pip."""
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    run_command("git", "init", cwd=source_directory)
    run_command("git", "add", ".", cwd=source_directory)
    run_command("git", *author, "commit", "-m", "Test", cwd=source_directory)
    return f"git+{source_directory.as_uri()}"


@pytest.fixture(scope="module")
def installed_environment(request, tmp_path_factory):
    """The variables for a new virtual environment with r2flow installed from "wheel" or "git".

    It uses the dependencies of the present environment, and so needs no network.
    """
    directory = tmp_path_factory.mktemp(request.param)
    venv.create(directory / "env")
    site_packages = next(directory.glob("env/lib/*/site-packages"))
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    bin_directory = directory / "env/bin"
    python = bin_directory / "python"

    source_directory = directory / "source"
    copy_checkout(source_directory)
    if request.param == "wheel":
        requirement = build_wheel(python, source_directory)
    else:
        requirement = create_repository(source_directory)
    run_command(python, "-m", "pip", "install", *OFFLINE_OPTIONS, "--ignore-installed", requirement)
    shutil.rmtree(source_directory)

    (bin_directory / "snakemake").write_text(f'#!/bin/sh\nexec "{python}" -m snakemake "$@"\n')
    (bin_directory / "snakemake").chmod(0o755)
    assert (site_packages / "snakemake_logger_plugin_r2flow").is_dir()
    script = "import r2flow; print(r2flow.PROJECT)"
    assert str(site_packages) in run_command(python, "-c", script, cwd=directory)
    return build_environment(PATH=f"{bin_directory}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("installed_environment", ["wheel"], indirect=True)
def test_wheel_install_runs_a_user_table(installed_environment, tmp_path):
    simulate_frame().to_excel(tmp_path / "my grades.xlsx", index=False)
    options = ("--data", "my grades.xlsx", "--formula", "y ~ . - `x4`")
    run_command("r2flow", "init", "study", *options, cwd=tmp_path, env=installed_environment)
    project = tmp_path / "study"
    output = run_command("snakemake", "--cores", "2", cwd=project, env=installed_environment)
    assert str(project / "results/my_grades/report.html") in output
    assert list(read_result(project, "my_grades", "selection")["term"][1:]) == ["x1", "x2", "x3"]


@pytest.mark.parametrize("installed_environment", ["git"], indirect=True)
def test_git_install_runs_a_case_study(installed_environment, tmp_path):
    run_command("r2flow", "init", tmp_path, env=installed_environment)
    snakemake = ("snakemake", "--cores", "2")
    output = run_command(*snakemake, "--dry-run", cwd=tmp_path, env=installed_environment)
    assert "student_portuguese/kulprit" in output
    run_command(*snakemake, "results/toy/report.html", cwd=tmp_path, env=installed_environment)
    r2 = read_result(tmp_path, "toy", "r2").set_index(["model", "statistic"])
    assert r2.loc[("linear", "least_squares"), "mean"] == pytest.approx(0.766, abs=0.001)


def test_tutorial_commands_run(tmp_path):
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    script = "\n".join(re.findall(r"```bash\n(.*?)```", tutorial, re.DOTALL))
    run_command("bash", "-euc", script, cwd=tmp_path, env=build_environment())
    selection = read_result(tmp_path / "study", "diabetes", "selection")
    assert list(selection["term"][:3]) == ["age", "bmi", "s5"]
    assert len(read_result(tmp_path / "study", "diabetes", "predictions")) == 2


def test_environment_files_agree_with_pyproject():
    requirements_text = (ROOT / "envs/requirements.txt").read_text()
    pinned_versions = dict(re.findall(r"^([\w.-]+)==(\S+)", requirements_text, re.MULTILINE))
    conda_environment = yaml.safe_load((ROOT / "envs/environment.yaml").read_text())
    python_version = (ROOT / ".python-version").read_text().strip()
    assert f"python={python_version}" in conda_environment["dependencies"]
    assert "-r requirements.txt" in conda_environment["dependencies"][-1]["pip"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["test"]
    required_names = {re.match(r"[\w.-]+", requirement)[0] for requirement in requirements}
    assert required_names <= set(pinned_versions)
