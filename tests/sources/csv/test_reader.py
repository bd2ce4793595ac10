"""Tests of CSV dialects, encodings, headers and types."""

import gzip
import io
import re
from datetime import date, datetime

import duckdb
import pytest

from nullbayes.core.errors import UsageError
from nullbayes.sources.csv.encoding import detect_encoding
from tests.sources.loading import get_missing_counts, load_table

CLEAN_CSV = "id,name,price,day\n1,Zoë,1.5,2024-01-15\n2,,,2024-02-01\n3,Köln,20.25,\n"
ROWS = [
    (1, "Zoë", 1.5, date(2024, 1, 15)),
    (2, None, None, date(2024, 2, 1)),
    (3, "Köln", 20.25, None),
]
GERMAN_CSV = "id;name;price;day\n1;Zoë;1,5;15.01.2024\n2;;;01.02.2024\n3;Köln;20,25;\n"
CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "german": GERMAN_CSV,
    "announced delimiter": "sep=;\n" + GERMAN_CSV,
    "day first": CLEAN_CSV.replace("2024-01-15", "15/01/2024").replace("2024-02-01", "1/2/2024"),
    "month first": CLEAN_CSV.replace("2024-01-15", "1/15/24").replace("2024-02-01", "2/1/24"),
    "month names": CLEAN_CSV.replace("2024-01-15", "15-Jan-2024").replace(
        "2024-02-01", '"Feb 1, 2024"'
    ),
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "cp1252": CLEAN_CSV.encode("cp1252"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "title": "Prices for May\n\n" + CLEAN_CSV,
    "title with a comma": "Prices, May\n" + CLEAN_CSV,
    "padded title": "Prices,,,\nExported by:,Finance,,\n,,,\n" + CLEAN_CSV,
    "comments": "# prices\n# in euros\n" + CLEAN_CSV,
    "blank lines": "\n" + CLEAN_CSV.replace("\n", "\n\n"),
    "spaces": CLEAN_CSV.replace(",", ", "),
    "no final line break": CLEAN_CSV.rstrip(),
    "markers": CLEAN_CSV.replace(",,,", ",NA,NA,").replace("25,", "25,\\N"),
    "all quoted": "".join('"' + r.replace(",", '","') + '"\n' for r in CLEAN_CSV.splitlines()),
    "mixed line breaks": CLEAN_CSV.replace("\n", "\r\n", 2),
    "doubled returns": CLEAN_CSV.replace("\n", "\r\r\n"),
    "padding at the end": CLEAN_CSV + ",,,\n,,,\n\n",
    "line of spaces": CLEAN_CSV.replace("\n3", "\n  \n3"),
    "trailing delimiters": CLEAN_CSV.replace("\n", ",\n"),
    "title with a quote": 'Prices of 5" pipes\n' + CLEAN_CSV,
    "aligned": CLEAN_CSV.replace(",,,", ",NA,NA,").replace("Zoë", '"Zoë"').replace(",", ",   "),
    "files joined": CLEAN_CSV.replace("3,K", "id,name,price,day\n3,K"),
    "markdown block": f"```csv\n{CLEAN_CSV}```\n",
    "dos ending on the last row": CLEAN_CSV.replace("25,\n", "25,\x1a"),
    "dos ending": CLEAN_CSV + "\x1a",
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_equals_clean_file(write_file, variant):
    loaded = load_table(
        write_file(CSV_VARIANTS[variant], "t.csv.gz" if variant == "gzip" else "t.csv")
    )
    assert (loaded.names, loaded.rows) == (["id", "name", "price", "day"], ROWS)
    if variant in ("aligned", "files joined", "line of spaces"):  # DuckDB has no option for these
        assert "--query" in loaded.notes
    else:
        assert loaded.run_display_query() == ROWS


@pytest.mark.parametrize("marker", ["NA", "N/A", "NULL", "\\N", "NaN", "#N/A", "?", ".", "null"])
@pytest.mark.parametrize("value", ["5", "2.5", "2024-01-15"])
def test_marker_in_typed_column_is_missing_in_all_columns(write_file, marker, value):
    loaded = load_table(write_file(f"n,word\n{value},{marker}\n{marker},x\n,\n{value},y\n"))
    assert loaded.missing == {"n": 2, "word": 2}
    assert f"'{marker}'" in loaded.notes


@pytest.mark.parametrize(
    ("text", "countries"),
    [
        ("n,country\n1,NA\n2,US\n3,\n", ["NA", "US", None]),
        ('n,country\nNA,"NA"\n2,NA\n3,""\n', ["NA", None, None]),
        ('n,country\n"NA","NA"\n"2","US"\n"",""\n', [None, "US", None]),
        ("n,country\nNULL,NA\n2,NULL\n3,None\n", ["NA", None, "None"]),
        ("n,country\n1,0\n2,unknown\n3,None\n", ["0", "unknown", "None"]),
    ],
)
def test_na_among_country_codes_stays_a_value(write_file, text, countries):
    loaded = load_table(write_file(text))
    assert loaded.get_column("country") == countries
    assert loaded.run_display_query() == loaded.rows


def test_declared_missing_word_keeps_column_numeric(write_file):
    path = write_file("n,word\n1,None\nNone,x\n3,y\n")
    assert load_table(path).kinds == ["text", "text"]
    loaded = load_table(path, missing="None")
    assert (loaded.kinds, loaded.missing) == (["integer", "text"], {"n": 1, "word": 1})


@pytest.mark.parametrize(
    ("late_value", "kind", "value", "missing_words"),
    [
        ("oops", "text", "oops", 0),
        ("2.5", "float", 2.5, 0),
        ("007", "text", "007", 0),
        ("NA", "integer", None, 1),
        ('"NA"', "integer", None, 1),
        (" ", "integer", None, 0),
        ('"1,234.5"', "float", 1234.5, 0),
    ],
)
def test_unsampled_value_overrides_inferred_type(
    write_file, small_sample, late_value, kind, value, missing_words
):
    loaded = load_table(write_file("n,word\n0,NA\n" + "1,x\n" * 300 + f"{late_value},y\n"))
    assert (len(loaded.rows), loaded.kinds[0], loaded.rows[-1][0]) == (302, kind, value)
    assert loaded.missing["word"] == missing_words


@pytest.mark.parametrize(
    ("early_value", "late_value", "value"),
    [
        ("1.5", "NaN", None),
        ("", "7", 7),
        ("01/02/2024", "25/02/2024", date(2024, 2, 25)),
        ("2024-01-01", "2024-01-01 10:30", datetime(2024, 1, 1, 10, 30)),
        ("2024-01-01", "2024-02-30", "2024-02-30"),
        ("1", "9999999999999999999", "9999999999999999999"),
        ("plain", '"a, ""b""\nc"', 'a, "b"\nc'),
    ],
)
def test_unsampled_value_is_read_for_each_type(
    write_file, small_sample, early_value, late_value, value
):
    loaded = load_table(write_file("id,v\n" + f"1,{early_value}\n" * 300 + f"2,{late_value}\n"))
    assert (len(loaded.rows), loaded.rows[-1]) == (301, (2, value))


def test_unsampled_repeated_header_is_skipped(write_file, small_sample):
    loaded = load_table(write_file(("n,word\n" + "1,x\nNA,NA\n" * 100) * 2))
    assert (len(loaded.rows), loaded.missing) == (400, {"n": 200, "word": 200})
    assert "1 repeat of the header" in loaded.notes


def test_numeric_column_becomes_text_at_row_50_000(write_file):
    loaded = load_table(
        write_file("n,b\n" + "".join(f"{i},{'x' * 30}\n" for i in range(50_000)) + "many,\n")
    )
    assert (len(loaded.rows), loaded.missing) == (50_001, {"n": 0, "b": 1})
    assert "n (line 50,002)" in loaded.notes


def test_encoding_is_detected_from_last_row(write_file):
    path = write_file(("a,b\n" + "1,x\n" * 99_000 + "2,café\n").encode("cp1252"))
    loaded = load_table(path)
    assert (len(loaded.rows), "--encoding" in loaded.notes) == (99_001, True)
    assert load_table(path, encoding="cp1252").rows[-1][1] == "café"


@pytest.mark.parametrize("word", ["it\u2019s", "São Paulo", "café", "señor", "£5"])
@pytest.mark.parametrize("row_count", [30, 20_000])
def test_cp1252_is_detected_from_one_word(write_file, word, row_count):
    text = "a,b,c\n" + "".join(f"{i},x,1\n" for i in range(row_count)) + f"1,{word},2\n"
    assert load_table(write_file(text.encode("cp1252"))).rows[-1][1] == word


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["it\u2019s"]),
        ("cp1252", ["São Paulo"]),
        ("cp1252", ["Brébeuf (données non disponibles)"]),
        ("cp1252", ["Côte d\u2019Ivoire"]),
        ("cp1252", ["£1200"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"] * 9),
        ("cp1251", ["Москва", "Пермь", "Казань"] * 9),
        ("gbk", ["北京", "上海", "成都"] * 9),
    ],
)
@pytest.mark.parametrize("row_count", [5, 20_000])
@pytest.mark.parametrize("row", ["{0},user{0},{0}.5\n", "{0};Lisbon;late\r\n", "{0},\0,\0\n"])
def test_detect_encoding_ignores_ascii_rows(encoding, words, row_count, row):
    ascii_rows = "id,name,amount\n" + "".join(map(row.format, range(row_count)))
    other_rows = "".join(f"1,{word},2\n" for word in words)
    for text in (ascii_rows + other_rows, other_rows + ascii_rows):
        content = text.encode(encoding)
        assert content.decode(detect_encoding(content)) == text


def test_detect_encoding_accepts_sample_that_ends_inside_a_character(write_file, monkeypatch):
    monkeypatch.setattr("nullbayes.sources.limits.ENCODING_SAMPLE_BYTES", 19)
    assert load_table(write_file("a,b\n1,x\n2,y\n3,z\n4,é\n")).rows[-1] == (4, "é")


def test_empty_missing_option_matches_nul_field(write_file, cli):
    rows = "".join(f"{i},{'word' if i % 5 else chr(0)}\n" for i in range(300))
    path = write_file("id,status\n" + rows)
    assert load_table(path, missing="").missing == {"id": 0, "status": 60}
    output = cli("scan", path, "--all").prose
    assert set(re.findall(r"--missing (\S+)", output)) == {"''"}


def test_irregular_rows_are_all_counted(write_file):
    loaded = load_table(write_file("a,b,c\nx,1,2\n#y,3,4\nz\n,,\n\nw,5,6\n"))
    assert loaded.get_column("a") == ["x", "#y", "z", None, "w"]
    assert "1 short row as missing (line 4)" in loaded.notes
    assert loaded.run_display_query() == loaded.rows


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a,b\n1,2\n1,2,3\n4,5\n", 3),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", 2),
        ('a,b\n1,2\n3\n4,"never closed\n5,6\n', 4),
        ('a,b\n1,"x\ny"\n2,"cut sh', 4),
    ],
)
def test_malformed_row_error_has_line_number(write_file, cli, text, line):
    result = cli("cooccur", write_file(text))
    assert result.code == 3
    assert f"line {line}:" in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,x,2.5\n2,y,\n", ["column0", "column1", "column2"], 2),
        ("1,,\n2,y,3\n3,z,4\n", ["column0", "column1", "column2"], 3),
        ("2001,x\n2002,y\n", ["column0", "column1"], 2),
        ("y,n,y\nn,n,y\ny,y,n\n", ["column0", "column1", "column2"], 3),
        ("land,2019,2020\nPeru,5,\nChad,7,8\n", ["land", "2019", "2020"], 2),
        ("0,1,2\n5,6,\n7,8,9\n", ["0", "1", "2"], 2),
        (",a\n0,x\n1,y\n", ["column0", "a"], 2),
        ("a,a,A,,a_1\n1,2,3,4,5\n", ["a", "a_2", "A_3", "column3", "a_1"], 1),
        ('"a" "b"\n"1" 5 6\n"2" NA 7\n'.replace(" ", "\t"), ["column0", "a", "b"], 2),
        ('"first\nname",b\nx,1\n', ["first\nname", "b"], 1),
        ("a,b\n", ["a", "b"], 0),
        ("People\nname,city,job\nAnn,Oslo,cook\nBob,,\n", ["name", "city", "job"], 2),
    ],
)
def test_header_detection_finds_names_and_rows(write_file, text, names, rows):
    loaded = load_table(write_file(text))
    assert (loaded.names, len(loaded.rows)) == (names, rows)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('n\n1\n\n""\n4\n\n', [1, None, None, 4]),
        ("n\r\n1\r\n\r\n3\r\n", [1, None, 3]),
        ("n\n1,5\n2\n3,25\n", [1.5, 2, 3.25]),
        ('n\n"a, b"\nc;d\n', ["a, b", "c;d"]),
    ],
)
def test_single_column_file_keeps_blank_lines_and_commas(write_file, text, values):
    assert load_table(write_file(text)).get_column("n") == values


def test_numeric_codes_stay_text(write_file):
    row = ("01234", "+4915112345678", "12345678901234567890123", "yes", "0x1F", "12E345")
    loaded = load_table(write_file("a,b,c,d,e,f\n" + ",".join(row) + "\n"))
    assert loaded.rows == loaded.run_display_query() == [row]


@pytest.mark.parametrize(
    ("text", "option", "value"),
    [
        ("01/02/2024", {"date_order": "mdy"}, date(2024, 1, 2)),
        ("01/02/2024", {"date_order": "dmy"}, date(2024, 2, 1)),
        ("1,234", {"decimal": ","}, 1.234),
        ("1,234", {"decimal": "."}, 1234),
    ],
)
def test_ambiguous_value_stays_text_without_option(write_file, text, option, value):
    path = write_file(f"id;v\n1;{text}\n2;NA\n")
    ambiguous = load_table(path)
    assert ambiguous.get_column("v") == [text, None]
    assert "--" + next(iter(option)).replace("_", "-") in ambiguous.notes
    assert load_table(path, **option).get_column("v") == [value, None]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (("$1,200.50", "-$3", "$-4", "($5.25)"), [1200.5, -3, -4, -5.25]),
        (("$1,200", "$3"), [1200, 3]),
        (("1.200,50 €", "3,5 €", "7"), [1200.5, 3.5, 7]),
        (("12 kg", "3kg"), [12, 3]),
        (("5%", "12.5%"), [5, 12.5]),
        (("\u22121.5", "2", "(3.5)", "4.5-", "\uff11\uff12"), [-1.5, 2, -3.5, -4.5, 12]),
        (("12 kg", "3 g"), ["12 kg", "3 g"]),
        (("$5", "€5"), ["$5", "€5"]),
        (("(1)", "(2)"), ["(1)", "(2)"]),
        (("12m", "3m"), ["12m", "3m"]),
    ],
)
def test_amounts_with_units_are_parsed(write_file, cells, values):
    loaded = load_table(write_file("id;v\n" + "".join(f"1;{cell}\n" for cell in cells)))
    assert loaded.get_column("v") == values
    assert loaded.run_display_query() == loaded.rows


def test_unambiguous_column_sets_convention_for_others(write_file):
    loaded = load_table(write_file("a;b;c;d\n1.234;0,5;01/02/2024;31/01/2024\n"))
    assert loaded.rows == [(1234, 0.5, date(2024, 2, 1), date(2024, 1, 31))]


def test_options_override_detected_layout(write_file):
    path = write_file('skip "this\n1:2\n3:\nż:4\n'.encode("cp1250"))
    loaded = load_table(path, skip=1, delimiter=":", header=True, encoding="cp1250")
    assert (loaded.names, loaded.rows) == (["1", "2"], [("3", None), ("ż", 4)])
    assert len(load_table(write_file(CLEAN_CSV), header=False).rows) == 4


@pytest.mark.parametrize(
    "option", [{"delimiter": "ab"}, {"encoding": "klingon"}, {"decimal": ";"}, {"date_order": "y"}]
)
def test_invalid_option_raises_usage_error(write_file, option):
    with pytest.raises(UsageError):
        load_table(write_file(CLEAN_CSV), **option)


def test_backslash_escaped_and_unescaped_quotes_are_read(write_file):
    assert load_table(write_file('n,a\n1,"say \\"hi\\", ok"\n')).rows == [(1, 'say "hi", ok')]
    assert load_table(write_file('n\ta\n1\t"Big" Joe\n2\t\n')).get_column("a") == [
        '"Big" Joe',
        None,
    ]


def test_long_value_is_read(write_file):
    assert (
        len(load_table(write_file("n,a\n1," + "x" * 3_000_000 + "\n2,\n")).rows[0][1]) == 3_000_000
    )


def test_file_name_with_glob_characters_is_literal(write_file):
    write_file("a\n1\n", "r1.csv")
    assert load_table(write_file(CLEAN_CSV, "r[1].csv")).rows == ROWS


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "Город Москва Пермь Казань"),
        ("gbk", "城市 北京 上海 成都"),
        ("shift_jis", "都市 とうきょう 大阪 さっぽろ"),
        ("utf-16-le", "city Köln Zoë Oslo"),
    ],
)
def test_non_western_encoding_is_detected(write_file, encoding, words):
    name, *cities = words.split()
    text = f"id,{name}\n" + "".join(f"{i},{city}\n" for i, city in enumerate(cities * 9))
    assert load_table(write_file(text.encode(encoding))).get_column(name) == cities * 9


@pytest.mark.parametrize("content", [GERMAN_CSV.encode(), gzip.compress(CLEAN_CSV.encode())])
def test_standard_input_is_read(tables, monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert get_missing_counts(tables("cooccur", "-")["stdin"]) == {
        "id": 0,
        "name": 1,
        "price": 1,
        "day": 1,
    }


def test_flights_csv_matches_parquet(tables, data):
    text, parquet = (
        tables("cooccur", data / "flights" / name)["flights"]
        for name in ("flights.csv.gz", "flights.parquet")
    )
    assert sum(get_missing_counts(text).values()) == 46_595
    assert (get_missing_counts(text), text["patterns"]) == (
        get_missing_counts(parquet),
        parquet["patterns"],
    )


def test_headerless_products_match_products_with_header(data):
    headerless, clean = (
        load_table(data / "adventureworks" / name)
        for name in ("Product-no-header.csv", "Product.csv")
    )
    assert sum(clean.missing.values()) == 3571
    assert [[v is None for v in row] for row in headerless.rows] == [
        [v is None for v in row] for row in clean.rows
    ]


def test_as_spelled_keeps_boolean_text(write_file):
    path = write_file("id,windy\n1,TRUE\n2,NA\n3,FALSE\n")
    assert load_table(path).get_column("windy") == [True, None, False]
    assert load_table(path, as_spelled=True).get_column("windy") == ["TRUE", None, "FALSE"]


def test_quoted_line_breaks_in_large_file_add_no_rows(write_file, tables):
    rows = "".join(f'{i},"{"x" * 200}\n1,y,2\n3,z",\n' for i in range(200_000))
    table = tables("cooccur", write_file("a,b,c\n" + rows))["t"]
    assert (table["rows"], get_missing_counts(table)) == (200_000, {"a": 0, "b": 0, "c": 200_000})


@pytest.mark.parametrize("header", ["id,note\n", ""])
def test_nul_field_is_reported_as_placeholder(write_file, tables, header):
    rows = "".join(f"{i},{chr(0) if i % 5 == 0 else f'word{i % 9}'}\n" for i in range(300))
    table = tables("scan", write_file(header + rows))["t"]
    (finding,) = table["fixes"] + table["rules"]
    assert (finding["kind"], finding["rows"]) == ("placeholder", 60)
    assert len(duckdb.sql(finding["query"]).fetchall()) == 60
