"""Tests that text is decoded without merging levels, and that a note names its encoding."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from r2flow.config.validate import validate_config
from r2flow.reporting.note_text import format_note
from r2flow.utils.errors import InputError
from tests.readers.helpers import (
    get_levels,
    get_values,
    open_source,
    read_included_columns,
    write_file,
)
from tests.readers.reference_table import REFERENCE_FRAME, format_csv
from tests.support import summarize_data

CITIES_BY_ENCODING = {
    "cp1250": ["Łódź", "Kraków", "Gdańsk"],
    "cp1251": ["Москва", "Казань", "Пермь"],
    "cp1252": ["Köln", "São Paulo", "Genève"],
    "gbk": ["北京", "上海", "广州"],
    "cp932": ["東京", "大阪", "名古屋"],
}


def build_city_frame(cities):
    """Return a data frame that has each of `cities` in ten rows, and a numeric column."""
    return pd.DataFrame({"city": cities * 10, "y": np.sin(np.arange(10 * len(cities))).round(3)})


def write_encoded_csv(directory, frame, encoding):
    """Write `frame` as a CSV file in `encoding` to `directory`, and return the path."""
    return write_file(directory, format_csv(frame).encode(encoding))


def write_encoded_binary_file(path, texts, encoding):
    """Write the three `texts` in `encoding` as cells and value labels, and return `path`.

    The first text is also a header. The libraries cannot write arbitrary encodings, so ASCII
    placeholders of equal length are replaced afterwards. A Stata file's stem is its format number.
    """
    encoded_texts = [text.encode(encoding) for text in texts]
    placeholders = [
        letter * len(encoded_text)
        for letter, encoded_text in zip("QZJ", encoded_texts, strict=True)
    ]
    frame = pd.DataFrame({"city": placeholders, placeholders[0]: [1, 2, 3]})
    value_labels = {placeholders[0]: dict(enumerate(placeholders, start=1))}
    if path.suffix == ".sav":
        pyreadstat.write_sav(frame, path, variable_value_labels=value_labels)
    elif path.suffix == ".xpt":
        pyreadstat.write_xport(frame, path)
    else:
        frame.to_stata(path, version=int(path.stem), write_index=False, value_labels=value_labels)
    content = path.read_bytes()
    for placeholder, encoded_text in zip(placeholders, encoded_texts, strict=True):
        content = content.replace(placeholder.encode(), encoded_text)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("encoding", CITIES_BY_ENCODING)
def test_text_file_encoding_is_detected_and_reported(tmp_path, encoding):
    cities = CITIES_BY_ENCODING[encoding]
    frame = build_city_frame(cities)
    path = write_encoded_csv(tmp_path, frame, encoding)
    assert get_values(open_source(path), "city") == list(frame["city"])
    (note,) = summarize_data(path).notes
    # GB18030 is the superset of GBK that is among the candidates.
    expected_name = "GB18030" if encoding == "gbk" else encoding.removeprefix("cp")
    assert expected_name in note.encoding
    assert note.example == cities[0]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["naïve", "treated"]),
        ("cp1252", ["Århus", "Odense"]),
        ("cp1252", ["µg", "mg"]),
        ("cp1252", ["España", "Perú"]),
        ("cp1252", ["18–24", "don’t know"]),
        ("cp1250", ["muž", "žena"]),
        ("cp1251", ["да", "нет"]),
        ("gbk", ["男", "女"]),
        ("cp932", ["男性", "女性"]),
    ],
)
def test_encoding_is_detected_from_few_non_ascii_words(tmp_path, encoding, words):
    frame = pd.DataFrame({"patient": range(8), "treatment": words * 4, "response": 1.5})
    table = open_source(write_encoded_csv(tmp_path, frame, encoding))
    assert get_values(table, "treatment") == words * 4


def test_cp1251_header_and_levels_are_decoded(tmp_path):
    frame = REFERENCE_FRAME[["y"]].assign(город=["Москва", "Казань", "Пермь"] * 10)
    actual = read_included_columns(write_encoded_csv(tmp_path, frame, "cp1251"))
    assert get_levels(actual["город"]) == ["Казань", "Москва", "Пермь"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_text_file_produces_no_note(tmp_path, encoding):
    frame = build_city_frame(CITIES_BY_ENCODING["gbk"])
    table = open_source(write_encoded_csv(tmp_path, frame, encoding))
    assert get_values(table, "city") == list(frame["city"])
    assert table.notes == []


@pytest.mark.parametrize("file_name", ["114.dta", "117.dta", "t.sav", "t.xpt"])
@pytest.mark.parametrize(
    ("encoding", "texts"),
    [("cp1250", CITIES_BY_ENCODING["cp1250"]), ("mac_roman", ["Köln", "Zürich", "Genève"])],
)
def test_binary_file_uses_configured_encoding(tmp_path, file_name, encoding, texts):
    path = write_encoded_binary_file(tmp_path / file_name, texts, encoding)
    table = open_source(path, encoding=encoding)
    assert table.column_names == ["city", texts[0]]
    assert get_values(table, "city") == texts
    # A SAS transport file has no value labels.
    assert get_values(table, texts[0]) == ([1, 2, 3] if file_name == "t.xpt" else texts)
    assert encoding in table.notes[0].encoding


@pytest.mark.parametrize("file_name", ["114.dta", "t.xpt"])
def test_undeclared_encoding_of_binary_file_is_detected(tmp_path, file_name):
    cities = CITIES_BY_ENCODING["cp1251"]
    table = open_source(write_encoded_binary_file(tmp_path / file_name, cities, "cp1251"))
    assert get_values(table, "city") == cities
    assert "1251" in table.notes[0].encoding


def test_unicode_stata_file_ignores_configured_encoding(tmp_path):
    cities = CITIES_BY_ENCODING["cp1250"]
    path = write_encoded_binary_file(tmp_path / "118.dta", cities, "utf-8")
    table = open_source(path, encoding="cp1250")
    assert get_values(table, "city") == cities
    assert get_values(table, "Łódź") == cities


def test_invalid_last_byte_in_spss_file_keeps_levels_distinct(tmp_path):
    path = write_encoded_binary_file(tmp_path / "t.sav", ["Oslo", "café", "cafè"], "cp1252")
    assert len(get_levels(open_source(path).get_column("city").values)) == 3


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("uses_parquet", [False, True])
def test_bytes_cells_keep_levels_distinct(tmp_path, dtype, uses_parquet):
    names = ["Müller", "Möller", "Mäller"]
    source = pd.DataFrame(
        {
            "name": [name.encode("cp1252") for name in names],
            "key": [b"\0\xff", b"\xff\0\x01", b"\0\xfe"],
        }
    ).astype(dtype)
    if uses_parquet:
        source.to_parquet(tmp_path / "t.parquet")
        source = tmp_path / "t.parquet"
    table = open_source(source)
    assert get_values(table, "name") == names
    assert get_values(table, "key") == ["00ff", "ff0001", "00fe"]
    utf8_table = open_source(source, encoding="utf-8")
    assert get_values(utf8_table, "name") == [r"M\xfcller", r"M\xf6ller", r"M\xe4ller"]
    assert "set `encoding`" in format_note(utf8_table.notes[0])


def test_surrogate_escapes_keep_levels_distinct():
    frame = pd.DataFrame({"name": pd.Series(["M\udcfcller", "M\udcf6ller"], dtype=object)})
    assert get_values(open_source(frame), "name") == [r"M\udcfcller", r"M\udcf6ller"]


def test_pound_amounts_in_cp1252_are_numbers(tmp_path):
    text = "x,price\n" + "".join(f"{index}.5,£{index}.25\n" for index in range(40))
    table = open_source(write_file(tmp_path, text.encode("cp1252")))
    assert get_values(table, "price") == list(np.arange(40) + 0.25)


def test_validate_config_rejects_unknown_encoding():
    study = {"name": "s", "data": "t.csv", "formula": "y ~ x", "encoding": "cp12500"}
    with pytest.raises(InputError, match=r"encoding: must be .* not 'cp12500'"):
        validate_config({"studies": [study]})
