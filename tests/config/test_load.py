"""Tests that config files are loaded without YAML's implicit conversions."""

import pytest

from r2flow.config.load import load_config
from r2flow.config.validate import validate_config
from r2flow.utils.errors import InputError

MINIMAL_CONFIG_TEXT = "studies:\n- name: 007\n  data: t.csv\n  formula: y ~ .\n"


def load_study(directory, study_text):
    """Write a minimal config followed by `study_text` to `directory`, and return its study."""
    path = directory / "c.yaml"
    path.write_text(MINIMAL_CONFIG_TEXT + study_text)
    return validate_config(load_config(path)).studies[0]


def test_load_config_preserves_codes_and_converts_typed_fields(tmp_path):
    study = load_study(
        tmp_path,
        """
  missing: {x: [077, 1.10, 1e3, NO, null, 12:30, 2024-01-01], on: -99}
  levels: {2024: [no, yes]}
  categorical: [no, 010]
  event: yes
  selection: off
  sampler: &fast {draws: 0200, target_accept: 9e-1}
  models: [{prior: {kind: normal, sd: 2, centre: no}, sampler: {<<: *fast, draws: 300}}]
""",
    )
    expected_codes = ["077", "1.10", "1e3", "NO", "null", "12:30", "2024-01-01"]
    assert study.missing == {"x": expected_codes, "on": ["-99"]}
    assert study.levels == {"2024": ["no", "yes"]}
    assert study.categorical == ["no", "010"]
    assert study.name == "007"
    assert study.event is True
    assert study.selection is None
    assert study.sampler.draws == 200
    assert study.sampler.target_accept == 0.9
    model = study.models[0]
    assert model.prior.sd == 2
    assert model.prior.centre is False
    assert model.sampler.draws == 300


@pytest.mark.parametrize(
    ("study_text", "expected_message"),
    [
        ("  where: x > 2\n  where: x < 8\n", "line 6: the key 'where' repeats that of line 5"),
        ("  name: next\n", "line 5: the key 'name' repeats that of line 2"),
        ("  derive: {z: x, z: y}\n", "line 5: the key 'z' repeats"),
    ],
)
def test_load_config_rejects_duplicate_key_with_line_number(tmp_path, study_text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_study(tmp_path, study_text)
