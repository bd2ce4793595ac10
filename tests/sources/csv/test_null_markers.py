"""Tests of null marker detection in CSV files."""

from datetime import datetime

import pytest

from tests.sources.loading import load_table

AMOUNTS = [f"{n}.5" for n in range(50, 60)]


def build_csv(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    "marker", [":", "..", "-", "—", "*", ": c", ".a", "._", "(X)", "[c]", "n.d.", "k.A.", "#WERT!"]
)
def test_symbolic_marker_is_missing_in_all_columns(write_file, marker):
    loaded = load_table(
        write_file(build_csv(n=[1, marker, 3, 4], word=["red", "blue", marker, "green"]))
    )
    assert (
        loaded.rows
        == loaded.run_display_query()
        == [(1, "red"), (None, "blue"), (3, None), (4, "green")]
    )


def test_flagged_markers_are_missing(write_file):
    loaded = load_table(
        write_file("geo\t2020 \t2021 \nAT\t5.1 p\t6.2 e\nBE\t: c\t7.5 \nDK\t4.0 \t: \n")
    )
    assert loaded.missing == {"geo": 0, "2020": 1, "2021": 1}


@pytest.mark.parametrize("word", ["M", "x", "ND", "None", "unknown"])
def test_repeated_word_is_missing_only_among_numbers(write_file, word):
    path = write_file(build_csv(n=[*AMOUNTS, word, word], sex=[word, "F"] * 6))
    loaded = load_table(path)
    assert (loaded.kinds, loaded.missing) == (["float", "text"], {"n": 2, "sex": 0})
    assert loaded.run_display_query() == loaded.rows
    assert load_table(path, keep=word).missing == {"n": 0, "sex": 0}


def test_survey_letter_codes_are_missing(write_file):
    loaded = load_table(write_file(build_csv(a="12R34D", b="R54321", c="1234RR")))
    assert (loaded.kinds, loaded.missing) == (["integer"] * 3, {"a": 2, "b": 1, "c": 2})


@pytest.mark.parametrize(
    "values",
    [
        [*range(38, 50), "S", "M", "L", "S", "M", "L"],
        [*range(1, 23), "X", "X"],
        [*range(1, 13), "K", "K"],
        [*AMOUNTS, "T", "T"],
        [*AMOUNTS, "<5", "<5"],
        [*AMOUNTS, "ND"],
    ],
)
def test_meaningful_words_among_numbers_stay_values(write_file, values):
    assert load_table(write_file(build_csv(id=range(len(values)), v=values))).get_column("v") == [
        *map(str, values)
    ]


def test_alphanumeric_codes_stay_values(write_file):
    codes = ["12", "345", "KJFK", "EGLL", "LFPG", "EDDF", "RJTT", "YSSY", "SBGR", "FAOR"]
    assert load_table(write_file(build_csv(a=codes, b=codes, c=codes))).get_column("a") == codes


def test_word_repeated_after_sample_is_missing(write_file, small_sample):
    loaded = load_table(write_file(build_csv(id=range(403), n=[1.5, "ND", *AMOUNTS * 40, "ND"])))
    assert (loaded.kinds[1], loaded.missing["n"]) == ("float", 2)


@pytest.mark.parametrize(
    ("marker", "codes"), [("NA", ["US", "DE", "NA", "ZA"]), ("-", ["+", "+", "-", "+"])]
)
def test_marker_stays_a_value_among_lookalikes(write_file, marker, codes):
    path = write_file(build_csv(n=[1, marker, 3, 4], code=codes, city=[marker, "Oslo", "Bonn", ""]))
    loaded = load_table(path)
    assert (loaded.get_column("code"), loaded.missing) == (codes, {"n": 1, "code": 0, "city": 2})
    assert loaded.run_display_query() == loaded.rows
    assert f"--missing={marker}" in loaded.notes
    assert load_table(path, missing=marker).missing == {"n": 1, "code": 1, "city": 2}


def test_unsampled_na_among_country_codes_stays_a_value(write_file, small_sample):
    loaded = load_table(write_file("n,land\nNA,US\n" + "1,DE\n" * 300 + "2,NA\n3,\n"))
    assert (loaded.missing, loaded.rows[-2]) == ({"n": 1, "land": 1}, (2, "NA"))


def test_unquoted_na_among_quoted_codes_is_missing(write_file):
    loaded = load_table(write_file('"n","state"\nNA,"NY"\n2,NA\n3,"TX"\n'))
    assert loaded.missing == {"n": 1, "state": 1}


def test_quoted_nan_is_missing(write_file):
    assert load_table(write_file('"id","n"\n"1","NaN"\n"2","2.5"\n')).get_column("n") == [None, 2.5]


def test_zero_date_is_missing_in_timestamp_column(write_file):
    loaded = load_table(write_file("id,at\n1,0000-00-00 00:00:00\n2,2025-03-03 12:00:00\n"))
    assert loaded.get_column("at") == [None, datetime(2025, 3, 3, 12)]
    assert "'0000-00-00 00:00:00'" in loaded.notes


def test_dump_null_is_missing_without_numeric_evidence(write_file):
    assert load_table(write_file("id\tcity\n1\t\\N\n2\tOslo\n")).missing == {"id": 0, "city": 1}


def test_decimal_codes_with_trailing_zero_stay_text(write_file, small_sample):
    path = write_file(build_csv(id=range(303), v=["1.1", "1.2", *["1.9"] * 300, "1.10"]))
    assert set(load_table(path).get_column("v")) == {"1.1", "1.2", "1.9", "1.10"}
    assert set(load_table(path, decimal=".").get_column("v")) == {1.1, 1.2, 1.9}
    assert load_table(write_file("id,v\n1,1.10\n2,1.25\n")).get_column("v") == [1.1, 1.25]
    as_text = load_table(write_file("id,v\n1,1.10\n2,NA\n"), text_columns=["V"])
    assert as_text.rows == as_text.run_display_query() == [(1, "1.10"), (2, None)]


@pytest.mark.parametrize(
    ("name", "rows", "missing"),
    [
        ("colon-markers.tsv", 60, 57),
        ("zero-datetimes.csv", 300, 60),
        ("escaped-line-breaks.txt", 200, 40 + 52 + 23),
        ("spaces.txt", 100, 23 + 6),
        ("cp1251.csv", 200, 25 + 73),
        ("gbk.csv", 200, 34 + 64),
        ("last-row-empty.csv", 600, 169 + 156),
    ],
)
def test_real_exports_have_expected_counts(data, name, rows, missing):
    loaded = load_table(data / "exports" / name)
    assert (len(loaded.rows), sum(loaded.missing.values())) == (rows, missing)
