"""Every stored format opens, and a file that does not match its format is refused by name."""

import json
import os
import re
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import r2flow
from r2flow.config.schema import ReadOptions
from r2flow.evaluation.predictions import tabulate_predictions
from r2flow.families import get_family
from r2flow.model.draws import GROUP_COVARIANCE, GROUP_EFFECTS, Draws
from r2flow.readers.table import open_table
from r2flow.reporting.prediction_text import format_row_notes
from r2flow.storage import fits
from r2flow.storage.designs import load_design, serialize_design
from r2flow.storage.encoders import load_encoder
from r2flow.storage.migrations import migrate_fit
from r2flow.storage.netcdf import load_tree
from r2flow.storage.prepared_data import load_prepared_data, serialize_prepared_data
from r2flow.utils.seeds import derive_seed
from tests.support import ROOT, build_family_design, build_grouped_design, write_files

STORED = ROOT / "tests/stored"
DESIGN_DIRECTORY = "designs/1"
CURRENT_LAYOUT_FIXTURES = [
    "format_2_binomial",
    "format_2_groups_and_gaps",
    "format_2_ordinal",
    "format_3",
]
SYNTHETIC_DRAW_COUNT = 20
# The paths in design.json and encoder.json, with * for an index, of the records stored as arrays.
POSITIONAL_RECORDS = {
    "design.json": re.compile(r"(terms|groups)\.\*|clusters|family"),
    "encoder.json": re.compile(r".*grouping|.*blocks\.\*\.\*|trusted\.\w+|constants\.\*"),
}
# The paths of the JSON objects whose keys come from the user's table or formula.
USER_MAPPINGS = re.compile(r"formats|recipes|outcomes|trusted|.*(learnt|labels|spellings)")


@pytest.fixture
def fit_path(tmp_path):
    return shutil.copytree(STORED / "format_3", tmp_path / "study") / "fits/r2d2.nc"


def test_checksum_covers_all_that_a_fit_depends_on():
    design = build_grouped_design(family="binomial")
    predictor = design.predictor
    groups = predictor.groups
    clusters = design.splitter.clusters
    first_term, *other_terms = predictor.terms
    designs = [
        design,
        replace(design, family=get_family("binomial", "probit")),
        replace(
            design, family=get_family("bernoulli"), response=replace(design.response, trials=None)
        ),
        design.replace_response(values=design.response.values[::-1]),
        design.replace_response(trials=design.response.trials * 2),
        design.replace_predictor(matrix=predictor.matrix[::-1]),
        design.replace_predictor(offset=predictor.offset + 1),
        design.replace_predictor(groups=None),
        design.replace_predictor(groups=replace(groups, level_codes=groups.level_codes[::-1])),
        design.replace_predictor(groups=replace(groups, values=groups.values * 2)),
        design.replace_predictor(terms=[first_term._replace(is_unshrunk=True), *other_terms]),
        design.replace_predictor(
            scaling=replace(predictor.scaling, transform=predictor.scaling.transform * 2)
        ),
        design.with_clusters(clusters._replace(codes=clusters.codes[::-1])),
    ]
    assert len({variant.checksum for variant in designs}) == len(designs)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cumulative"])
def test_checksum_is_the_same_after_storing(tmp_path, family):
    design = build_family_design(family, formula="y ~ x1 * x2")
    write_files(serialize_design(design, tmp_path))
    assert load_design(tmp_path).checksum == design.checksum
    assert (
        design.replace_predictor(matrix=design.predictor.matrix.copy(order="C")).checksum
        == design.checksum
    )


def delete_fit(path):
    path.unlink()


def truncate_fit(path):
    os.truncate(path, path.stat().st_size // 2)


def write_text(path):
    path.write_text("y,x\n1,2\n")


def write_foreign_netcdf(path):
    xr.Dataset({"x": ("row", [1.0])}).to_netcdf(path, engine="h5netcdf")


def flip_bit_of_draw(path):
    with h5py.File(path) as file:
        offset = file["posterior/beta"].id.get_chunk_info(0).byte_offset
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def truncate_matrix(path):
    os.truncate(path.parents[1] / "designs/1/matrix.npy", 200)


def reorder_groups(path):
    level_path = path.parents[1] / "designs/1/group_level.npy"
    np.save(level_path, np.load(level_path)[::-1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (delete_fit, "There is no file .*r2d2.nc"),
        (truncate_fit, "r2d2.nc is damaged"),
        (write_text, "r2d2.nc is damaged"),
        (flip_bit_of_draw, "r2d2.nc is damaged"),
        (write_foreign_netcdf, "r2d2.nc is not a fit that the pipeline stored"),
        (truncate_matrix, "designs/1 is damaged"),
        (reorder_groups, "r2d2.nc needs the design that it was fitted to"),
    ],
)
def test_damaged_or_foreign_file_is_refused(fit_path, damage, message):
    damage(fit_path)
    for function in (r2flow.load_fit, r2flow.pymc_model):
        with pytest.raises(r2flow.InputError, match=message):
            function(fit_path)


def test_invalid_arguments_are_refused(fit_path):
    with pytest.raises(r2flow.InputError, match="not a DataTree"):
        r2flow.pymc_model(r2flow.load_fit(fit_path))
    with pytest.raises(r2flow.InputError, match="`imputation` is 20; it must be from 0 to 19"):
        r2flow.pymc_model(fit_path, imputation=20)


def copy_design(fixture, tmp_path):
    """Copy the design directory of `fixture` into `tmp_path`, and return the copy."""
    return shutil.copytree(STORED / fixture / DESIGN_DIRECTORY, tmp_path / "design")


def build_synthetic_draws(design):
    """Return the draws behind the expected predictions of a fixture that has no fit."""

    def build_values(width):
        return 0.3 * np.cos(np.arange(SYNTHETIC_DRAW_COUNT * width)).reshape(-1, width)

    parameters = {name: np.ones(SYNTHETIC_DRAW_COUNT) for name in design.family.parameter_names}
    if design.predictor.groups:
        identity = np.eye(len(design.predictor.groups.term_names)).ravel()
        parameters[GROUP_EFFECTS] = build_values(design.predictor.groups.effect_count)
        parameters[GROUP_COVARIANCE] = np.tile(identity, (SYNTHETIC_DRAW_COUNT, 1))
    return Draws(build_values(design.predictor.slope_count + 1), parameters)


@pytest.mark.parametrize("fixture", ["format_2", *CURRENT_LAYOUT_FIXTURES])
def test_predictions_match_the_code_of_the_stored_format(fixture):
    """The expected values are from commit 21a9bef for format 2, and 27b718d for format 3."""
    directory = STORED / fixture
    prepared = load_prepared_data(directory / DESIGN_DIRECTORY)
    design = prepared.design
    path = directory / "fits/r2d2.nc"
    draws = fits.load_fit(path).draws if path.exists() else build_synthetic_draws(design)
    new_rows = open_table([directory / "new_rows.csv"], ReadOptions())
    sources = {"reference": (list(range(len(design.predictor.terms))), draws)}
    actual = tabulate_predictions(
        design, sources, prepared.encoder.transform(new_rows, design), seed=1
    )
    actual["note"] = actual["note"].map(format_row_notes)
    actual["y"] = prepared.encoder.encode_outcome(new_rows)
    expected = pd.read_csv(directory / "expected_predictions.csv").fillna({"note": ""})
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-7)


def test_format_4_predicts_with_its_formula_for_sigma():
    """The expected values are from the pipeline run that stored the fit."""
    directory = STORED / "format_4"
    prepared = load_prepared_data(directory / DESIGN_DIRECTORY)
    design = prepared.design
    sources = {"reference": ([0, 1], fits.load_fit(directory / "fits/default.nc").draws)}
    rows = prepared.encoder.transform(
        open_table([directory / "new_rows.csv"], ReadOptions()), design
    )
    actual = tabulate_predictions(design, sources, rows, derive_seed(1, "s", "predict"))
    expected = pd.read_csv(directory / "expected_predictions.csv")
    columns = ["mean", "lower", "upper"]
    np.testing.assert_allclose(actual[columns], expected[columns], rtol=1e-7)


def test_format_1_is_migrated():
    fit = fits.load_fit(STORED / "format_1/fits/horseshoe.nc")
    term = fit.design.predictor.terms[2]
    assert (term.name, term.column_indices, term.lower_order_terms) == ("group", [3, 4], [])
    assert (term.is_categorical, term.has_shared_scale, term.is_unshrunk) == (False, False, False)
    assert (term.balanced_variance, term.penalized_column_count) == (None, 0)
    assert np.isnan(fit.loo["pareto_scale"]).all()
    assert (fit.loo["draws"] == len(fit.draws)).all()
    with pytest.raises(r2flow.InputError, match=r"encoder\.json"):
        load_prepared_data(STORED / "format_1" / DESIGN_DIRECTORY)


@pytest.mark.parametrize(("family", "has_sigma"), [("gaussian", True), ("bernoulli", False)])
def test_format_1_refits_keep_sigma_only_if_the_family_has_it(family, has_sigma):
    fit, tree = fits.load_fit_with_tree(STORED / "format_1/fits/horseshoe.nc")
    tree["refits"] = xr.Dataset({"sigma": (("refit", "draw"), np.ones((1, 2)))})
    migrated = migrate_fit(tree, replace(fit.design, family=get_family(family)), version=1)
    assert ("sigma" in migrated["refits"]) == has_sigma


def test_early_format_2_is_migrated():
    prepared = load_prepared_data(STORED / "format_2" / DESIGN_DIRECTORY)
    encoder = prepared.encoder
    assert [term.penalized_column_count for term in prepared.design.predictor.terms] == [0, 0, 0, 0]
    assert [term.is_unshrunk for term in prepared.design.predictor.terms] == [
        True,
        False,
        False,
        False,
    ]
    assert (encoder.groups, encoder.trials, encoder.imputable_columns) == ([], None, [])


@pytest.mark.parametrize("fixture", CURRENT_LAYOUT_FIXTURES)
def test_design_round_trip_writes_the_same_bytes(fixture, tmp_path):
    directory = STORED / fixture / DESIGN_DIRECTORY
    write_files(serialize_prepared_data(load_prepared_data(directory), tmp_path))
    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(directory))
    for expected_path in directory.iterdir():
        actual_path = tmp_path / expected_path.name
        if expected_path.name == "about.json":  # It is written in the current format.
            assert load_prepared_data(tmp_path).summary == load_prepared_data(directory).summary
        # The bytes of these two formats depend on the versions of pandas and zlib.
        elif expected_path.suffix == ".arrow":
            expected = pd.read_feather(expected_path)
            pd.testing.assert_frame_equal(pd.read_feather(actual_path), expected)
        elif expected_path.suffix == ".npz":
            np.testing.assert_equal(dict(np.load(actual_path)), dict(np.load(expected_path)))
        else:
            assert actual_path.read_bytes() == expected_path.read_bytes(), expected_path.name


def test_fit_round_trip_writes_the_same_content(fit_path):
    fit, expected = fits.load_fit_with_tree(fit_path)
    write_files(fits.serialize_fit(fit, fit_path, fit_path.parents[1] / DESIGN_DIRECTORY))
    actual = load_tree(fit_path)
    assert actual.attrs["design_checksum"] == expected.attrs["design_checksum"]
    assert fits.load_fit(fit_path).metadata == fit.metadata
    assert list(actual.children) == list(expected.children)
    for group, node in expected.children.items():
        xr.testing.assert_allclose(actual[group].to_dataset(), node.to_dataset())


def iter_containers(content, location=()):
    """Yield each object and array in `content` with its path, in which * stands for an index."""
    if isinstance(content, dict | list):
        yield ".".join(location), content
        is_object = isinstance(content, dict)
        children = content.items() if is_object else [("*", child) for child in content]
        for key, child in children:
            yield from iter_containers(child, (*location, key))


def iter_field_mutations(content, file_name):
    """Remove or add one field of `content` at a time, and yield a pattern of the expected error."""
    visited = set()
    for location, record in list(iter_containers(content)):
        if location in visited:
            continue
        visited.add(location)
        if isinstance(record, dict) and not USER_MAPPINGS.fullmatch(location):
            original = dict(record)
            for field in original:
                del record[field]
                # Without `raw`, a state of `poly` is that of orthogonal polynomials.
                yield "mean` is missing" if field == "raw" else f"{field}` is missing"
                record.update(original)
            record["surplus"] = 0
            yield "surplus` is unknown"
            del record["surplus"]
        elif isinstance(record, list) and POSITIONAL_RECORDS[file_name].fullmatch(location):
            for index in range(len(record)):
                value = record.pop(index)
                yield r"\w+` is (missing|invalid)"
                record.insert(index, value)
            record.append(0)
            yield f"{len(record) - 1}` is unknown"
            record.pop()


@pytest.mark.parametrize("fixture", ["format_2_binomial", "format_2_ordinal"])
@pytest.mark.parametrize(
    ("file_name", "load_file"), [("design.json", load_design), ("encoder.json", load_encoder)]
)
def test_missing_or_unknown_field_is_refused(fixture, file_name, load_file, tmp_path):
    directory = copy_design(fixture, tmp_path)
    path = directory / file_name
    content = json.loads(path.read_text())
    mutation_count = 0
    for pattern in iter_field_mutations(content, file_name):
        path.write_text(json.dumps(content))
        with pytest.raises(r2flow.InputError, match=f"{file_name} does not match .*{pattern}"):
            load_file(directory)
        mutation_count += 1
    assert mutation_count > 2 * len(content)


def test_missing_or_unknown_design_file_is_refused(tmp_path):
    directory = copy_design("format_2_binomial", tmp_path)
    for path in sorted(directory.iterdir()):
        if path.name in ("mixing.npz", "copies.npy"):  # Only a fit's checksum requires these.
            continue
        moved_path = path.rename(tmp_path / path.name)
        with pytest.raises(r2flow.InputError, match=path.name):
            load_prepared_data(directory)
        moved_path.rename(path)
    np.save(directory / "surplus.npy", np.zeros(1))
    with pytest.raises(r2flow.InputError, match=r"the file `surplus\.npy` is unknown"):
        load_design(directory)


def iter_tree_mutations(tree):
    """Yield copies of `tree` that lack or gain one name, each with that name."""
    optional_names = {"prior", "refits", "refits_group", "R2", "phi", "prior/sigma"}
    optional_names |= {"energy", "n_steps", "step_size"}
    for name in tree.attrs:
        mutated = tree.copy()
        del mutated.attrs[name]
        yield mutated, name
    mutated = tree.copy()
    mutated.attrs["surplus"] = 0
    yield mutated, "surplus"
    mutated = tree.copy()
    mutated["surplus"] = xr.Dataset()
    yield mutated, "surplus"
    for group, node in tree.children.items():
        if group not in optional_names:
            yield tree.drop_nodes(group), group
        for name in node.data_vars:
            if optional_names.isdisjoint([name, f"{group}/{name}"]):
                mutated = tree.copy()
                del mutated[group][name]
                yield mutated, name
        if group not in ("posterior", "prior"):
            mutated = tree.copy()
            mutated[f"{group}/surplus"] = xr.DataArray(0)
            yield mutated, "surplus"


def test_missing_or_unknown_name_in_a_fit_is_refused(monkeypatch):
    path = STORED / "format_3/fits/r2d2.nc"
    fit, tree = fits.load_fit_with_tree(path)
    for mutated, name in iter_tree_mutations(tree):
        monkeypatch.setattr(fits, "load_tree", lambda _, mutated=mutated: mutated)
        with pytest.raises(r2flow.InputError, match=rf"r2d2\.nc .*`{name}`"):
            fits.load_fit(path, fit.design)
