"""about.json stores a design's summary, and the files of earlier formats are migrated."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from r2flow.records.notes.base import StoredText
from r2flow.records.notes.family import FamilyReason, FamilyRule
from r2flow.records.notes.unions import DataNote
from r2flow.reporting.summary_tables import build_summary_tables
from r2flow.storage.data_summary import parse_data_summary, serialize_data_summary
from r2flow.utils.errors import InputError
from tests.reporting.test_notes import NOTES
from tests.support import ROOT, simulate_frame, summarize_data

PATH = Path("designs/1/about.json")
LEGACY_DIRECTORIES = ["format_1", "format_2", "format_2_groups_and_gaps", "format_3"]
FORMAT_4 = {
    "format": 4,
    "source": "t.csv",
    "formula": "y ~ x + g + offset(z)",
    "offsets": ["offset(z)"],
    "where": ["x > 0"],
    "standardise": "terms",
    "event": "yes",
    "family_reason": "binary_outcome",
    "rows_read": 40,
    "rows_filtered": 1,
    "rows_duplicated": 2,
    "rows_dropped": 3,
    "rows_id": 123,
    "missing": {"y": 3},
    "dropped_against_kept": [
        {"column": "g", "level": "a", "kept": 0.5, "dropped": 1.0, "difference": 0.9}
    ],
    "rows_imputed": 4,
    "imputed": {"x": 4},
    "patterns": [{"columns": [], "rows": 30}, {"columns": ["x"], "rows": 4}],
    "imputed_values": [
        {"column": "x", "measure": "quantile", "of": "5%", "observed": 0.1, "imputed": 0.2}
    ],
    "notes": [{"kind": "excluded_column", "column": "id", "reason": "identifier"}],
    "outliers": [
        {"kind": "outlier", "column": "x", "value": 999.0, "row_count": 1, "first_rows": [7]}
    ],
    "clusters": [{"kind": "numeric_cluster", "column": "school", "level_count": 12}],
}


def parse_content(content):
    """Parse the JSON value `content` as an about.json."""
    return parse_data_summary(json.dumps(content), PATH)


def read_legacy_content(directory):
    """Return the JSON object of the about.json in tests/stored/`directory`."""
    return json.loads((ROOT / "tests/stored" / directory / PATH).read_text("utf-8"))


def test_format_4_keeps_its_keys():
    summary = parse_content(FORMAT_4)
    rows = summary.rows
    assert (rows.filtered_count, rows.duplicate_count, rows.dropped_count) == (1, 2, 3)
    assert summary.family_reason is FamilyRule.BINARY_OUTCOME
    assert json.loads(serialize_data_summary(summary)) == FORMAT_4


def test_prepared_summary_round_trips():
    frame = simulate_frame(60, 3, levels=3).assign(id=np.arange(60))
    frame.loc[frame.index[:5], "y"] = np.nan
    frame.loc[frame.index[5:10], "x1"] = np.nan
    frame.loc[frame.index[20], "x2"] = 999
    summary = summarize_data(frame)
    assert all([summary.notes, summary.outliers, summary.dropped_row_comparisons])
    assert summary.imputation.row_count == 5
    assert parse_data_summary(serialize_data_summary(summary), PATH) == summary


@pytest.mark.parametrize("reason", [note for note in NOTES if isinstance(note, FamilyReason)])
def test_every_note_and_family_reason_round_trips(reason):
    notes = tuple(note for note in NOTES if isinstance(note, DataNote))
    summary = replace(parse_content(FORMAT_4), notes=notes, family_reason=reason)
    assert parse_data_summary(serialize_data_summary(summary), PATH) == summary


def test_undecodable_file_name_round_trips():
    name = "m\udcfcller.csv"
    summary = replace(parse_content(FORMAT_4), source_name=name, notes=(StoredText(text=name),))
    assert parse_data_summary(serialize_data_summary(summary), PATH) == summary


@pytest.mark.parametrize("key", [key for key in FORMAT_4 if key != "format"])
def test_missing_field_is_named(key):
    content = dict(FORMAT_4)
    del content[key]
    with pytest.raises(InputError, match=f"about.json.*`{key}` is missing"):
        parse_content(content)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extra": 1}, "`extra` is unknown"),
        ({"rows_read": "many"}, "`rows_read` is invalid"),
        ({"notes": [{"kind": "other"}]}, "`notes.0` is invalid.*'other'"),
        ({"notes": [{"kind": "stored_text"}]}, "`notes.0.stored_text.text` is missing"),
        ({"patterns": [{"columns": [], "rows": 1, "n": 1}]}, "`patterns.0.n` is unknown"),
        ({"format": 5}, "later release"),
        ({"format": "4"}, "unknown `format` '4'"),
    ],
)
def test_invalid_field_is_named(change, message):
    with pytest.raises(InputError, match=f"about.json.*{message}"):
        parse_content(FORMAT_4 | change)


@pytest.mark.parametrize("text", ["", '{"format": 4', "[]"])
def test_text_that_is_no_json_object_is_refused(text):
    with pytest.raises(InputError, match=r"about\.json.*JSON"):
        parse_data_summary(text, PATH)


@pytest.mark.parametrize("directory", LEGACY_DIRECTORIES)
def test_legacy_file_is_migrated(directory):
    content = read_legacy_content(directory)
    summary = parse_content(content)
    assert (summary.formula, summary.rows.read_count) == (content["formula"], 30)
    assert summary.rows.duplicate_count == 0
    assert (summary.family_reason is FamilyRule.UNRECORDED) == ("family_reason" not in content)
    tables = build_summary_tables(summary)
    assert tables["patterns"] == content.get("patterns", [])
    assert tables["imputed_values"] == content.get("imputed_values", [])
    assert parse_data_summary(serialize_data_summary(summary), PATH) == summary


def test_legacy_sentences_become_stored_text():
    comparisons = [
        {"column": "x", "measure": measure, "kept": 0.5, "dropped": 1.0, "difference": 0.9}
        for measure in ("mean", "share 'it's'")
    ]
    sentences = {"notes": ["A."], "alerts": ["B."], "clusters": ["C."], "family_reason": "d"}
    content = read_legacy_content("format_3") | sentences | {"dropped_against_kept": comparisons}
    summary = parse_content(content)
    actual = [*summary.notes, *summary.outliers, *summary.ignored_clusters, summary.family_reason]
    assert actual == [StoredText(text=text) for text in ("A.", "B.", "C.", "d")]
    assert build_summary_tables(summary)["dropped_against_kept"] == comparisons


def test_unknown_legacy_field_is_named():
    with pytest.raises(InputError, match="`extra` is unknown"):
        parse_content(read_legacy_content("format_3") | {"extra": 1})
