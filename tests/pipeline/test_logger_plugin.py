"""The logger plugin, on a plain Snakefile."""

import re

import pytest

from tests.pipeline.plain_snakemake import run_snakefile, write_snakefile


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_snakefile("""
        from snakemake_logger_plugin_r2flow import log_summary, replace_default_handler

        replace_default_handler(logger, workflow.output_settings)

        rule all:
            input: "a/g.txt"

        rule fit:
            output: "{study}/{model}.txt"
            shell: "touch {output}"

        onsuccess:
            logger.warning("A warning.")
            log_summary(logger, "The summary.")
    """)


@pytest.mark.parametrize("options", [("--logger", "r2flow"), ()], ids=["plugin", "earlier_profile"])
def test_run_prints_one_line_per_job_and_then_the_summary(options):
    output = run_snakefile(*options)
    assert output.endswith("[1/2] fit a/g\n[2/2] all\nA warning.\n\nThe summary.\n")
    assert "rule fit:" not in output


@pytest.mark.parametrize("option", ["--dry-run", "--verbose"])
def test_dry_or_verbose_run_prints_each_job_in_full(option):
    assert "rule fit:" in run_snakefile("--logger", "r2flow", option)


def test_quiet_run_prints_only_the_summary():
    output = run_snakefile("--logger", "r2flow", "--quiet", "all")
    assert re.sub(r"\s+", " ", output).strip() == "The summary."
