"""Tests of `fetch_file`, against an HTTP server on the loopback interface."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

import pytest

from r2flow.readers.download import fetch_file
from r2flow.utils.errors import InputError
from tests.support import run_snakemake, simulate_frame, write_config

CONTENT = simulate_frame().to_csv(index=False).encode()
SHA256 = hashlib.sha256(CONTENT).hexdigest()
STALE_CONTENT = b"another file"
# The response body for each first segment of a URL's path. Any other segment gives status 404.
BODIES_BY_SCENARIO = {"valid": CONTENT, "truncated": CONTENT[:99], "corrupt": CONTENT[::-1]}
POLL_INTERVAL_SECONDS = 0.02  # bounds the time that `shutdown` blocks


class MockServer(NamedTuple):
    """The address of a running server, and the path of each request that it has received."""

    base_url: str
    requested_paths: list[str]


@pytest.fixture
def server(monkeypatch):
    """A running HTTP server that responds with `BODIES_BY_SCENARIO`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    requested_paths = []

    class RequestHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            scenario = self.path.split("/")[1]
            if scenario not in BODIES_BY_SCENARIO:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(BODIES_BY_SCENARIO[scenario])

    with HTTPServer(("127.0.0.1", 0), RequestHandler) as http_server:
        threading.Thread(
            target=http_server.serve_forever, args=(POLL_INTERVAL_SECONDS,), daemon=True
        ).start()
        yield MockServer(f"http://127.0.0.1:{http_server.server_port}", requested_paths)
        http_server.shutdown()


@pytest.mark.parametrize("valid_copy", [None, "fetched/t.csv", "t.csv", "mirror/t.csv"])
def test_fetch_file_prefers_valid_local_copy(tmp_path, server, valid_copy):
    for relative_path in ("fetched/t.csv", "t.csv", "mirror/t.csv"):
        path = tmp_path / relative_path
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(CONTENT if relative_path == valid_copy else STALE_CONTENT)
    target_path = tmp_path / "fetched/t.csv"
    manual_path = tmp_path / "t.csv"
    url = f"{server.base_url}/valid/t.csv"

    fetch_file(url, SHA256, target_path, [tmp_path / "mirror"], manual_path)

    assert target_path.read_bytes() == CONTENT
    assert len(server.requested_paths) == (1 if valid_copy is None else 0)
    assert manual_path.read_bytes() == (CONTENT if valid_copy == "t.csv" else STALE_CONTENT)


@pytest.mark.parametrize(
    ("scenario", "expected_cause"),
    [("absent", "404"), ("truncated", "IncompleteRead"), ("corrupt", "wrong sha256")],
)
def test_fetch_file_failure_names_cause_and_writes_nothing(
    tmp_path, server, scenario, expected_cause
):
    url = f"{server.base_url}/{scenario}/t.csv"
    manual_path = tmp_path / "t.csv"
    with pytest.raises(InputError) as error:
        fetch_file(url, SHA256, tmp_path / "fetched/t.csv", [], manual_path)
    for expected_text in (url, expected_cause, str(manual_path)):
        assert expected_text in str(error.value)
    assert not list(tmp_path.iterdir())


def test_pipeline_isolates_failed_download_and_resumes_with_manual_copy(tmp_path, server):
    studies = [
        {
            "name": scenario,
            "formula": "y ~ .",
            "models": ["g"],
            "selection": False,
            "data": {"url": f"{server.base_url}/{scenario}/{scenario}.csv", "sha256": SHA256},
        }
        for scenario in ("absent", "valid")
    ]
    write_config(tmp_path, *studies)
    index_path = tmp_path / "results/index.html"

    output = run_snakemake(tmp_path, check=False)
    assert f"Could not fetch {server.base_url}/absent/absent.csv" in output
    assert f"Report: {tmp_path}/results/valid/report.html" in output
    assert f"All studies: {index_path}" in output
    index_html = index_path.read_text()
    assert "<strong>absent</strong>: Could not fetch" in index_html
    assert 'href="valid/report.html"' in index_html
    assert "absent/report.html" not in index_html + output

    (tmp_path / "data/absent.csv").write_bytes(CONTENT)
    run_snakemake(tmp_path)
    assert 'href="absent/report.html"' in index_path.read_text()
