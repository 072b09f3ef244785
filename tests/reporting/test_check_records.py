"""Each failed check has a text, and a fit's metadata keeps its stored format."""

import json
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
from pydantic import TypeAdapter

from r2flow.records.checks import Check, CheckFailure
from r2flow.records.methods import SamplerName, SamplingMethod
from r2flow.reporting.check_text import format_failure, format_warning
from r2flow.storage.fit_metadata import parse_fit_metadata, serialize_fit_metadata
from r2flow.storage.fits import load_fit
from r2flow.storage.schema import FORMAT_VERSION
from r2flow.utils.errors import InputError
from tests.support import REFERENCE, ROOT

# Each example has a failure as a fit stores it, and a part of its text.
EXAMPLES = json.loads((REFERENCE / "check_failures.json").read_text("utf-8"))
FAILURE_ADAPTER = TypeAdapter(CheckFailure)
FAILURES = [FAILURE_ADAPTER.validate_python(example["stored"]) for example in EXAMPLES]
FIT_PATH = Path("fit.nc")  # only named in error messages


def load_metadata(fixture, model="r2d2"):
    """Load the metadata of `model` from the directory `fixture` in tests/stored."""
    return load_fit(ROOT / f"tests/stored/{fixture}/fits/{model}.nc").metadata


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example["stored"]["kind"])
def test_failure_has_text_and_keeps_stored_fields(example):
    failure = FAILURE_ADAPTER.validate_python(example["stored"])
    assert example["text"] in format_failure(failure)
    assert FAILURE_ADAPTER.dump_python(failure, mode="json") == example["stored"]


def test_examples_cover_every_record_and_check():
    record_union, _ = get_args(CheckFailure.__value__)
    assert {type(failure) for failure in FAILURES} == set(get_args(record_union))
    assert {failure.check for failure in FAILURES} == set(Check)


def test_metadata_round_trips_with_every_failure():
    method = SamplingMethod(SamplerName.MARGINALIZED, True, 20)
    expected = replace(load_metadata("format_2"), failures=FAILURES, method=method)
    actual = parse_fit_metadata(serialize_fit_metadata(expected), FORMAT_VERSION, FIT_PATH)
    assert actual == expected
    assert actual.method.label == "NUTS (collapsed), corrected, 20 imputations"


def test_parse_fit_metadata_rejects_missing_or_unknown_field():
    content = json.loads(serialize_fit_metadata(load_metadata("format_2")))
    invalid_contents = {
        field: {key: value for key, value in content.items() if key != field} for field in content
    }
    invalid_contents["surplus"] = content | {"surplus": 1}
    for field, invalid_content in invalid_contents.items():
        with pytest.raises(InputError, match=rf"fit\.nc .*`{field}`"):
            parse_fit_metadata(json.dumps(invalid_content), FORMAT_VERSION, FIT_PATH)


@pytest.mark.parametrize(
    ("fixture", "model", "expected_label", "expected_warning"),
    [
        ("format_1", "horseshoe", "NUTS (collapsed)", "not converged: ESS 185 is below 400"),
        ("format_2_groups_and_gaps", "r2d2", "NUTS (multilevel, collapsed), 20 imputations", ""),
        (
            "format_3",
            "r2d2",
            "NUTS (multilevel, collapsed), 20 imputations",
            "not converged: R-hat 1.011 is above 1.01; refits not converged",
        ),
    ],
)
def test_migration_keeps_sampler_and_warning(fixture, model, expected_label, expected_warning):
    metadata = load_metadata(fixture, model)
    assert metadata.method.label == expected_label
    assert format_warning(metadata.failures) == expected_warning
    assert metadata.is_converged == (not expected_warning)
