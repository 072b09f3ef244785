"""What Snakemake alone does not do, shown on plain Snakefiles.

Each test names the code of r2flow that supplies the behaviour. If a test fails after an upgrade of
Snakemake, that code may have become unnecessary.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.pipeline.plain_snakemake import is_up_to_date, run_snakefile, write_snakefile

COPY_RULE = """
    rule copy:
        input: "table.txt"
        output: "results/copy.txt"
        params: value=config.get("value")
        shell: "cp {input} {output}"
"""
TABLE_PATH = Path("table.txt")
COPY_PATH = Path("results/copy.txt")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    directory = tmp_path / "project"
    directory.mkdir()
    monkeypatch.chdir(directory)
    TABLE_PATH.write_text("original")
    write_snakefile(COPY_RULE)
    return directory


def test_changed_params_are_missed_without_the_snakemake_directory():
    """See `manifests` and `triggers`."""
    run_snakefile()
    assert not is_up_to_date("--config", "value=2")
    shutil.rmtree(".snakemake")
    assert is_up_to_date("--config", "value=2")


def test_provenance_database_does_not_apply_to_a_copy(project, monkeypatch):
    """See `manifests`. The database can be among the results, but its keys are absolute paths."""
    options = ("--persistence-backend", "db", "--persistence-backend-db-url", "sqlite:///meta.db")
    run_snakefile(*options)
    assert not is_up_to_date(*options, "--config", "value=2")
    monkeypatch.chdir(shutil.copytree(project, project.with_name("copy")))
    assert is_up_to_date(*options, "--config", "value=2")


def test_damaged_output_is_missed():
    """See `Manifest.is_intact` and `triggers`."""
    run_snakefile()
    COPY_PATH.write_text("damaged")
    assert is_up_to_date()


def test_input_replaced_by_an_older_file_is_missed():
    """See `fingerprint_table` and `triggers`."""
    run_snakefile()
    TABLE_PATH.write_text("replaced")
    os.utime(TABLE_PATH, (1e9, 1e9))
    assert is_up_to_date()


def test_touched_input_over_a_megabyte_causes_a_rerun():
    """See `fingerprint_table`. An earlier project's profile does not raise Snakemake's limit."""
    TABLE_PATH.write_bytes(bytes(2_000_000))
    run_snakefile()
    later_time = COPY_PATH.stat().st_mtime + 1
    os.utime(TABLE_PATH, (later_time, later_time))
    assert not is_up_to_date()


def test_input_that_changes_during_its_job_is_missed():
    """See `track_tables`."""
    write_snakefile(COPY_RULE.replace("{output}", "{output}; echo edited > {input}"))
    run_snakefile()
    assert COPY_PATH.read_text() != TABLE_PATH.read_text()
    assert is_up_to_date()


def test_braces_in_an_input_path_are_wildcards():
    """See `fingerprints`."""
    TABLE_PATH.rename("{wave}.txt")
    write_snakefile(COPY_RULE.replace('"table.txt"', 'lambda wildcards: "{wave}.txt"'))
    assert "Wildcards in input files" in run_snakefile("--dry-run", check=False)


def test_change_in_an_imported_module_is_missed():
    """See `source_hash`."""
    Path("step.py").write_text("TEXT = 'original'")
    write_snakefile("""
        import step

        rule write:
            output: "result.txt"
            run:
                Path(output[0]).write_text(step.TEXT)
    """)
    run_snakefile("--force-use-threads")
    Path("step.py").write_text("TEXT = 'edited'")
    assert is_up_to_date()


def test_stale_output_downstream_of_a_failed_job_remains():
    """See `delete_stale_results`."""
    write_snakefile("""
        rule report:
            input: "fit.txt"
            output: touch("report.txt")

        rule fit:
            output: touch("fit.txt")
            params: exit_code=config["exit_code"]
            shell: "exit {params.exit_code}"
    """)
    run_snakefile("--force-use-threads", "--config", "exit_code=0")
    run_snakefile("--force-use-threads", "--config", "exit_code=1", check=False)
    assert Path("report.txt").exists()


def test_undeclared_output_remains_and_output_directory_loses_user_files():
    """See `manifests`: a step's files depend on the data, so no rule can declare them all."""
    write_snakefile("""
        rule draw:
            output: directory("figures")
            shell: "mkdir {output}; touch undeclared.txt"
    """)
    run_snakefile()
    Path("figures/user.png").touch()
    run_snakefile("--delete-all-output")
    assert Path("undeclared.txt").exists()
    assert not Path("figures/user.png").exists()


def test_run_block_uses_a_new_snakemake_process_or_a_thread(monkeypatch):
    """See `runner`."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    write_snakefile("""
        with open("evaluations.txt", "a") as file:
            print("evaluated", file=file)

        rule crash:
            output: "result.txt"
            run:
                os._exit(1)
    """)
    assert "Exiting because a job execution failed" in run_snakefile(check=False)
    assert Path("evaluations.txt").read_text().count("evaluated") == 2
    # The crash of a thread ends Snakemake before it can report anything.
    assert "Exiting because" not in run_snakefile("--force-use-threads", check=False)


def test_ctrl_c_waits_for_a_running_job():
    """See `_handle_interrupt` in `run`."""
    write_snakefile("""
        import signal, threading, time

        rule fit:
            output: "fit.txt"
            run:
                time.sleep(0.1)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.3)
                Path("completed.txt").touch()
    """)
    assert "on user request" in run_snakefile("--force-use-threads", check=False)
    assert Path("completed.txt").exists()


def test_scheduler_leaves_timers_that_delay_the_exit():
    """See `_cancel_timers` in `run`."""
    handler = """
    onsuccess:
        import threading
        print([thread for thread in threading.enumerate() if not thread.daemon])
    """
    write_snakefile(COPY_RULE + handler)
    assert "<Timer(" in run_snakefile("--max-jobs-per-timespan", "100/1m")


def test_snakefile_cannot_select_a_logger_plugin():
    """See `replace_default_handler`. Snakemake creates its handlers before any Snakefile."""
    selection = """
    workflow.output_settings.log_handler_settings = {"r2flow": None}
    """
    write_snakefile(selection + COPY_RULE)
    assert "[1/1] copy" not in run_snakefile()


def test_config_loses_the_spelling_of_codes():
    """See `load_config_as_typed` in common.smk."""
    Path("config.yaml").write_text("levels: [077, NO]")
    write_snakefile('configfile: "config.yaml"\nprint(config)')
    assert "[63, False]" in run_snakefile("--list-rules")
