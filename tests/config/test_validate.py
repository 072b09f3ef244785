"""Tests of the config's defaults, and of the messages for an invalid config."""

import pytest

from r2flow.config.validate import validate_config
from r2flow.pipeline.plan import Plan
from r2flow.utils.errors import InputError

MINIMAL_STUDY = {"name": "s", "data": "t.csv", "formula": "y ~ ."}


def test_minimal_study_gets_default_models_and_selection(tmp_path):
    (tmp_path / "t.csv").touch()
    study = Plan(validate_config({"studies": [MINIMAL_STUDY]}), [tmp_path]).studies["s"]
    model_names = [model.name for model in study.models]
    assert model_names == ["wide_normal", "scaled_normal", "horseshoe", "r2d2"]
    assert study.reference_model == "r2d2"
    assert study.selection_methods == ["validated"]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"formla": "y ~ x"}, "study 's': unknown key 'formla'. Did you mean 'formula'?"),
        ({"selection": {"max_term": 3}}, "unknown key 'max_term'. Did you mean 'max_terms'?"),
        ({"models": [{"prior": {"kind": "horseshoe", "relevent": 3}}]}, "Did you mean 'relevant'?"),
        ({"models": [{"prior": {"kind": "g", "sigma": {"scal": 3}}}]}, "Did you mean 'scale'?"),
        ({"models": [{"name": "m", "prior": "horshoe"}]}, "Did you mean 'horseshoe'?"),
        ({"data": {"url": "https://a.example/t.csv", "sha": "0"}}, "Did you mean 'sha256'?"),
        ({"data": {"simulate": {"row": 3}}}, "Did you mean 'rows'?"),
        ({"models": ["g", "g"]}, "two models are named 'g'"),
        ({"selection": {"reference": "r2d"}}, "there is no model 'r2d'. Did you mean 'r2d2'?"),
        ({"name": "../up"}, "takes only letters"),
        ({"name": "Index.html"}, "r2flow writes a file of that name"),
        ({"family": "unknown"}, "not 'unknown'"),
        ({"sampler": {"draws": 10**9}}, "the limit is 250,000"),
        ({"sampler": {"chains": 10_000}}, "chains: Input should be less than or equal to 64"),
        ({"sampler": {"tune": 10**9}}, "tune: Input should be less than"),
        ({"formula": None}, "'formula' is missing"),
    ],
)
def test_validate_config_describes_invalid_study_key(overrides, expected_message):
    with pytest.raises(InputError) as error:
        validate_config({"studies": [MINIMAL_STUDY | overrides]})
    assert expected_message in str(error.value)


def test_validate_config_suggests_top_level_key():
    with pytest.raises(InputError, match=r"unknown key 'sead'\. Did you mean 'seed'"):
        validate_config({"sead": 1, "studies": [MINIMAL_STUDY]})


def test_plan_rejects_data_file_in_output_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "figures/s").mkdir(parents=True)
    (tmp_path / "figures/s/t.csv").touch()
    config = validate_config({"studies": [MINIMAL_STUDY | {"data": "figures/s/t.csv"}]})
    with pytest.raises(InputError, match="which runs overwrite"):
        Plan(config, [tmp_path])
