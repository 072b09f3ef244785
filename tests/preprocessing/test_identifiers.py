"""Under `.`, identifiers are excluded or become grouping factors, nested where they restart."""

import numpy as np
import pandas as pd
import pytest

from r2flow.records.notes.columns import (
    ExcludedColumn,
    ExcludedIdentifier,
    ExclusionReason,
    GroupedIdentifier,
)
from r2flow.records.notes.model import IgnoredNesting
from tests.support import prepare_source


def build_table(name, values):
    """Return a table with `values` in the column `name`, and random columns `x` and `y`."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=len(values))
    y = rng.normal(size=len(values))
    return pd.DataFrame({name: values, "x": x, "y": y})


def build_layout(
    outer_name, inner_name="patient", is_crossed=False, unit_counts=(8,) * 6, replicate_count=3
):
    """Return a table in which `inner_name` runs from 1 to `unit_counts[k]` in level k.

    The levels are those of `outer_name`, and each cell has `replicate_count` rows. If `is_crossed`
    is true, equal identifiers share their effect on `y`. Otherwise each cell has its own.
    """
    rng = np.random.default_rng(2)
    cells = [(level, unit) for level, count in enumerate(unit_counts) for unit in range(count)]
    levels, units = np.repeat(cells, replicate_count, axis=0).T
    row_count = len(levels)
    effect_indices = units if is_crossed else np.arange(row_count) // replicate_count
    effects = 2 * rng.normal(size=len(cells))[effect_indices]
    x = rng.normal(size=row_count)
    y = x + effects + rng.normal(size=row_count)
    return pd.DataFrame({outer_name: levels + 1, inner_name: units + 1, "x": x, "y": y})


def count_levels(prepared):
    """Return the number of levels of each grouping factor of `prepared`, by name."""
    return {factor.name: len(factor.levels) for factor in prepared.design.predictor.groups.factors}


@pytest.mark.parametrize(
    "name", ["pid", "PID", "ptid", "patid", "USUBJID", "patno", "patient", "id_patient", "hhid"]
)
def test_identifier_is_no_predictor(name):
    distinct = prepare_source(build_table(name, 100 + 7 * np.arange(60)))
    assert distinct.design.predictor.column_names[1:] == ["x"]
    assert distinct.summary.notes == (
        ExcludedColumn(column=name, reason=ExclusionReason.IDENTIFIER),
    )
    repeated = prepare_source(build_table(name, np.arange(60) // 3))
    assert repeated.design.predictor.column_names[1:] == ["x"]
    assert count_levels(repeated) == {name: 20}


@pytest.mark.parametrize("name", ["lipid", "LIPID", "acid", "paid", "covid", "uric_acid", "bid"])
@pytest.mark.parametrize("values", [100 + 7 * np.arange(60), np.arange(60) // 3])
def test_word_that_ends_in_id_is_predictor(name, values):
    assert prepare_source(build_table(name, values)).design.predictor.column_names[1:] == [
        name,
        "x",
    ]


@pytest.mark.parametrize("values", [np.arange(60) % 2, np.arange(60) % 7, np.arange(60) % 20 / 4])
def test_binary_ordinal_or_fractional_pid_is_predictor(values):
    assert prepare_source(build_table("pid", values)).design.predictor.column_names[1:] == [
        "pid",
        "x",
    ]


@pytest.mark.parametrize(
    ("outer_name", "inner_name"),
    [("site", "patient"), ("Centre", "pid"), ("school", "student_id"), ("arm", "subject")],
)
def test_restarting_identifier_is_nested(outer_name, inner_name):
    prepared = prepare_source(build_layout(outer_name, inner_name))
    assert count_levels(prepared) == {f"{outer_name}:{inner_name}": 48}
    assert prepared.design.splitter.clusters.codes.tolist() == np.repeat(range(48), 3).tolist()
    assert prepared.summary.notes[0] == GroupedIdentifier(
        column=inner_name, outer_columns=(outer_name,), level_count=48
    )


def test_identifier_with_skipped_numbers_is_nested():
    frame = build_layout("site", unit_counts=(16,) * 6)
    enrolled_frame = frame[(frame["site"] + frame["patient"]) % 2 == 0]
    assert count_levels(prepare_source(enrolled_frame)) == {"site:patient": 48}


def test_patients_who_move_between_sites_are_not_nested():
    frame = build_table("patient", np.arange(120) // 4).assign(visit=np.arange(120) % 4)
    site = np.random.default_rng(4).integers(0, 3, 120)
    assert count_levels(prepare_source(frame.assign(site=site))) == {"patient": 30}


def test_identifier_is_nested_when_arms_follow_its_numbers():
    frame = build_layout("site")
    is_treated = frame["patient"] > 4
    frame = frame.assign(drug=np.where(is_treated, "new", "old"), y=frame["y"] + 10 * is_treated)
    assert count_levels(prepare_source(frame)) == {"site:patient": 48}


def test_identifier_is_nested_in_two_columns_but_not_in_redundant_region():
    frame = build_layout("class", "id")
    frame["school"] = (frame["class"] - 1) // 2
    frame["class"] %= 2
    prepared = prepare_source(frame.assign(region=frame["school"] // 2))
    assert count_levels(prepared) == {"school:class:id": 48}


def test_many_outer_levels_become_group():
    prepared = prepare_source(build_layout("household", "person", unit_counts=(2, 3, 4) * 12))
    assert count_levels(prepared) == {"household": 36, "household:person": 108}


def test_trait_or_unequal_sequences_shows_nesting_under_any_header():
    frame = build_layout("ort")
    sex = np.repeat(np.random.default_rng(3).choice(["f", "m"], 48), 3)
    assert count_levels(prepare_source(frame.assign(sex=sex))) == {"ort:patient": 48}
    unequal_frame = build_layout("ort", unit_counts=(8, 5, 12, 7))
    assert count_levels(prepare_source(unequal_frame)) == {"ort:patient": 32}


def test_restarting_identifier_with_one_row_each_is_excluded():
    prepared = prepare_source(build_layout("site", replicate_count=1))
    assert prepared.design.predictor.groups is None
    assert prepared.design.predictor.column_names[1:] == ["site", "x"]
    assert prepared.summary.notes == (
        ExcludedIdentifier(column="patient", outer_columns=("site",)),
    )


@pytest.mark.parametrize("outer_name", ["period", "condition", "drug", "trial", "site"])
@pytest.mark.parametrize("replicate_count", [1, 3])
def test_crossed_identifier_is_not_nested(outer_name, replicate_count):
    frame = build_layout(outer_name, is_crossed=True, replicate_count=replicate_count)
    assert count_levels(prepare_source(frame)) == {"patient": 8}
    assert prepare_source(frame, "y ~ x + (1 | patient)").summary.notes == ()


def test_subjects_in_periods_are_not_nested_without_subject_effect():
    assert count_levels(prepare_source(build_layout("period"))) == {"patient": 8}


def test_unique_identifiers_and_items_are_not_nested():
    frame = build_layout("site")
    unique_frame = frame.assign(patient=frame["patient"] + 8 * frame["site"])
    assert count_levels(prepare_source(unique_frame)) == {"patient": 48}
    assert count_levels(prepare_source(build_layout("school", "item_id"))) == {"item_id": 8}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + (1 | patient)", {}),
        ("y ~ x + (1 | site) + (1 | patient)", {}),
        ("y ~ x", {"leave_out": "patient"}),
    ],
)
def test_written_identifier_is_kept_with_note(formula, options):
    prepared = prepare_source(build_layout("site"), formula, **options)
    assert prepared.design.predictor.groups is None or count_levels(prepared)["patient"] == 8
    assert prepared.summary.notes[0] == IgnoredNesting(column="patient", outer_columns=("site",))
    assert prepare_source(build_layout("site"), "y ~ x + (1 | site/patient)").summary.notes == ()
