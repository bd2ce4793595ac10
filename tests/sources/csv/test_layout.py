"""Tests of CSV header rows, footers, compression and concatenation."""

import bz2
import gzip
import io
import lzma
import tempfile
import zipfile

import pyarrow as pa
import pytest

import nullbayes
from nullbayes.config.loading import load_config
from nullbayes.core.errors import SourceError
from nullbayes.sources.session import open_session
from tests.sources.loading import load_table

HEADER = "name,city,weight,price\n"
BODY = "Ann,Oslo,60,1.5\nBob,Rome,,2.25\nCy,Oslo,75,\nDee,Bonn,81,4.5\n"
ROWS = [("Ann", "Oslo", 60, 1.5), ("Bob", "Rome", None, 2.25)]
ROWS += [("Cy", "Oslo", 75, None), ("Dee", "Bonn", 81, 4.5)]
EXTRA_HEADER_ROWS = {
    "units": ",,kg,EUR\n",
    "bracketed units": "-,-,(kg),(EUR)\n",
    "labels": "Full name,Home town,Body weight,Price paid\n",
    "labels and ids": 'Who?,Where?,How heavy?,How much?\n"{""Id"":1}",QID2,QID3,QID4\n',
    "ruled line": "----,----,------,-----\n",
}
FOOTERS = {
    "total": "Total,,216,8.25\n",
    "named total": "Total Jo Smith,,216,8.25\n",
    "total in every column": "Total,All,216,8.25\n",
    "total without a name": ",,216,8.25\n",
    "total in another language": "Yhteensä,,216,8.25\n",
    "total and mean": ",,,\nTotal,,216,8.25\nAverage,,72,2.75\n",
    "statistics": "Average,,72,2.75\nMax,Rome,81,4.5\n",
    "source": "Source: Jo Smith\n",
    "notes": "\nFigures are provisional, and rounded\n* Jo Smith\nAsk us,,,\n",
    "padded note": ',,,\n"Prices were collected by Jo Smith, in May",,,\n,,,\n',
    "padded source": ",,,\nSource: Jo Smith,,,\nExported:,2024-05-01,,\n",
    "unpadded sentence": "Prices were collected by Jo Smith in May\n",
    "separated total": "\nTotal,,999,\n",
    "row count": "\n(4 rows affected)\n",
    "timestamp": "Exported:,2024-05-01\n",
}


@pytest.mark.parametrize("variant", EXTRA_HEADER_ROWS)
def test_extra_header_rows_are_excluded(write_file, variant):
    loaded = load_table(write_file(HEADER + EXTRA_HEADER_ROWS[variant] + BODY))
    assert loaded.names == ["name", "city", "weight", "price"]
    assert loaded.rows == loaded.run_display_query() == ROWS
    assert "--header-rows" in loaded.notes


@pytest.mark.parametrize("variant", FOOTERS)
def test_footer_is_excluded_and_not_quoted_in_notes(write_file, variant):
    loaded = load_table(write_file(HEADER + BODY + FOOTERS[variant]))
    assert loaded.rows == loaded.run_display_query() == ROWS
    assert "--footer" in loaded.notes
    assert "Smith" not in loaded.notes


@pytest.mark.parametrize("last", ["Total,,432000,16500", ",,432000,16500", "\nSource: us"])
def test_footer_of_large_file_is_excluded(write_file, small_sample, last):
    assert load_table(write_file(HEADER + BODY * 2000 + last)).rows == ROWS * 2000


@pytest.mark.parametrize(
    "last",
    [
        "Total Recall,Mars,70,3.5",
        "Mean Girls,,70,",
        "Eve,,,",
        "Eve",
        ",,70,",
        "Mary Ann Lee,,,",
        'Eve,"x\nNote: y",,',
        "Total loss,vw,,",
        "Total loss,,9000,",
        "Total,,,",
        "Total,,999,",
        "Average,p99,,",
        "Average,p99,72,",
        "Mean Girls,,72,",
        "Mission: Impossible,,,",
        "Mission: Impossible",
        "Source Code,,,",
        "Note: fragile,,,",
        "Source: web,,,",
        "Exported:,2024-05-01,,",
        "End of file,,,",
        "End of Watch,,,",
        "Confidential,,,",
        "The Assassination of Jesse James by the Coward Robert Ford,,,",
        "#N/A,,,",
        "#N/A",
        "#12,Oslo",
        "#hashtag,,,",
        "*NSYNC,,,",
        "---,,,",
        "\nEve,,,",
    ],
)
def test_last_record_is_not_a_footer(write_file, last):
    assert len(load_table(write_file(HEADER + BODY + last + "\n")).rows) == 5


@pytest.mark.parametrize("last", ["Total loss,,900000,", ",,900000,90000", "Average,,50,"])
def test_large_last_values_are_not_a_total(write_file, last):
    assert len(load_table(write_file(HEADER + BODY * 2000 + last)).rows) == 8001


@pytest.mark.parametrize("last", ["Dee,,6", "Total loss,,6", "Prefer not to say,,"])
def test_coincidental_sum_is_not_a_total(write_file, last):
    assert (
        len(
            load_table(write_file(f"name,city,n\nAnn,Oslo,1\nBob,Rome,2\nCy,Bonn,3\n{last}\n")).rows
        )
        == 4
    )


def test_last_record_that_resembles_a_note_is_reported(write_file):
    path = write_file(HEADER + BODY + "Source: web,,,\n")
    assert "may be a note; --footer 1" in load_table(path).notes
    assert load_table(path, footer=1).rows == ROWS


def test_record_after_subtotal_is_counted(write_file):
    loaded = load_table(write_file(HEADER + BODY + "Subtotal,,216,8.25\nMary Ann,,,\n"))
    assert loaded.rows == [*ROWS, ("Mary Ann", None, None, None)]


@pytest.mark.parametrize(
    "record",
    [
        "Refused,Refused,Refused",
        "Refused,Don't know,Skipped",
        "[redacted],[redacted],[redacted]",
        "(n/a),(n/a),",
        "Prefer not to say,,",
        "Error: timeout,,",
        "---,,",
        "Average,,",
        "3 rows,,",
        "Note: fragile,,",
        "I would rather not say how old I am,,",
        "years,,",
        ",(kg),",
        ",,min",
        ",,NA",
    ],
)
def test_row_of_words_in_numeric_columns_is_counted(write_file, record):
    header, body = "age,income,score\n", "34,100,7\n51,250,3\n29,180,5\n40,90,8\n"
    assert len(load_table(write_file(header + record + "\n" + body)).rows) == 5
    assert len(load_table(write_file(header + body + record + "\n")).rows) == 5


def test_anonymous_first_record_is_not_a_header_row(write_file):
    text = "id,age,answer\nanon,Refused,Refused\n1,30,yes\n2,41,no\n3,25,yes\n"
    assert len(load_table(write_file(text)).rows) == 4


def test_trailing_empty_row_is_counted_without_complete_column(write_file):
    assert len(load_table(write_file("a,b\n1,\n,2\n3,4\n,\n")).rows) == 4


@pytest.mark.parametrize(
    "first",
    [
        "Eve,Oslo,absent,",
        "Eve,Oslo,unknown,TBD",
        "Eve,Oslo,,",
        "Eve,Lima,absent,sick",
        "Eve,Lima,(refused),w/d",
    ],
)
def test_first_record_is_not_a_header_row(write_file, first):
    assert len(load_table(write_file(HEADER + first + "\n" + BODY)).rows) == 5


@pytest.mark.parametrize(
    "top",
    [
        "id,day,pet\n,,Response\n",
        "id,day,pet\nNumber,Day of the visit,Kind of pet\n",
        "LOGGER,station 1,v3,program,table\nid,day,pet\n",
    ],
)
def test_survey_and_logger_headers_are_detected(write_file, top):
    body = "".join(f"{i},2024-01-{i},{['cat', 'dog'][i % 2]}\n" for i in range(10, 22))
    loaded = load_table(write_file(top + body + "EOF\n"))
    assert (loaded.names, loaded.get_column("id")) == (["id", "day", "pet"], [*range(10, 22)])


def test_sparse_records_after_comment_are_not_a_footer(write_file):
    assert (
        len(
            load_table(
                write_file("name,a,b,c\nAnn,1,,\nBob,,2,\n# late ones\nCy,,,3\nDee,4,,\n")
            ).rows
        )
        == 4
    )


def test_flag_equal_to_column_sum_is_not_a_total(write_file):
    assert (
        len(
            load_table(
                write_file("name,city,won\nAnn,Oslo,0\nBob,Rome,1\nCy,Bonn,0\nDee,,1\n")
            ).rows
        )
        == 4
    )


def test_total_as_category_is_counted(write_file):
    text = "year,sex,n\n" + "".join(f"{y},F,1\n{y},M,2\n{y},Total,3\n" for y in (2020, 2021))
    assert len(load_table(write_file(text)).rows) == 6
    text = "sex,year,n\n" + "".join(f"F,{y},1\nM,{y},2\nTotal,{y},3\n" for y in (2020, 2021))
    assert len(load_table(write_file(text)).rows) == 6


def test_footer_and_header_rows_options_override_detection(write_file):
    path = write_file(HEADER + BODY + "Total,Paris,70,3.5\n")
    assert "may be a total; --footer 1" in load_table(path).notes
    assert load_table(path, footer=1).rows == ROWS
    assert len(load_table(write_file(HEADER + BODY + "Total,,216,8.25\n"), footer=0).rows) == 5
    assert len(load_table(write_file(HEADER + ",,kg,EUR\n" + BODY), header_rows=1).rows) == 5
    assert load_table(write_file("a,b\nFirst,Second\nx,y\n"), header_rows=2).rows == [("x", "y")]


def test_subtotals_and_comments_between_rows_are_excluded(write_file):
    group = BODY + "Subtotal,,216,8.25\n"
    loaded = load_table(
        write_file(HEADER + group + "# second day\n" + group + "Grand total,,432,16.5\n")
    )
    assert loaded.rows == ROWS * 2
    assert "2 subtotals" in loaded.notes


def test_last_empty_row_is_counted_if_others_occur(write_file):
    assert len(load_table(write_file("a,b\n1,\n,\n,2\n3,4\n,\n")).rows) == 5
    assert len(load_table(write_file("a,b\n1,\n,\n,2\n3,4\n" + ",\n" * 40)).rows) == 4


def test_notes_quote_no_cell(write_file):
    path = write_file("For jo@example.com\nid,n\n" + "".join(f"{i},{i}\n" for i in range(20)) + "20,jo@example.com\n21,\n")  # fmt: skip
    assert "n (line 23)" in load_table(path).notes
    assert "example.com" not in nullbayes.cooccur(path).to_html()


def test_mysql_backslash_escapes_are_read(write_file):
    loaded = load_table(
        write_file("1\tleave it\\\nat the door\t\\N\n2\ta\\\tb \\\\ c\t7\n3\t\\N\t8\n")
    )
    assert loaded.rows == [(1, "leave it\nat the door", None), (2, "a\tb \\ c", 7), (3, None, 8)]
    assert load_table(write_file('1,"say \\"hi\\"",\\N\n2,"x",7\n')).rows == [
        (1, 'say "hi"', None),
        (2, "x", 7),
    ]
    assert load_table(write_file("id\tdir\tn\n1\tC:\\\t\\N\n2\tD:\\\t5\n")).get_column("dir") == [
        "C:\\",
        "D:\\",
    ]


@pytest.mark.parametrize(
    "text", ['"a" "b"\n"1" 5 "x y"\n"2" NA "z"\n', "a b\n5 x\nNA z\n", " a   b\n 5   x\nNA   z \n"]
)
def test_space_delimited_file_is_read(write_file, text):
    assert load_table(write_file(text)).get_column("a") == [5, None]


@pytest.mark.parametrize("value", ["Ann Lee", "2024-01-01 10:30"])
def test_spaces_in_single_column_are_not_delimiters(write_file, value):
    assert load_table(write_file(f"some name\n{value}\n{value}\n")).names == ["some name"]


def build_zip(**files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: build_zip(**{"README.txt": "Hello", "__MACOSX/._t": "\0", "t": content}),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_csv_and_json_are_read(write_file, tmp_path, suffix):
    compress = COMPRESSORS[suffix]
    assert load_table(write_file(compress(b'{"a": 1}\n{"a": null}'), f"t.jsonl.{suffix}")).rows == [
        (1,),
        (None,),
    ]
    compressed = compress((HEADER + BODY).encode())
    assert load_table(write_file(compressed, f"days/feb.csv.{suffix}")).rows == ROWS
    write_file(HEADER + BODY, "days/jan.csv")
    assert load_table(tmp_path / "days").rows == ROWS * 2
    with pytest.raises(SourceError, match="truncated"):
        load_table(write_file(compressed[:-20], f"cut.csv.{suffix}"))


def test_archive_in_directory_contributes_all_files(write_file, tmp_path):
    write_file(build_zip(**{"a.csv": HEADER + BODY, "b.csv": HEADER + BODY}), "days/feb.zip")
    write_file(HEADER + BODY, "days/jan.csv")
    assert load_table(tmp_path / "days").rows == ROWS * 3


def test_small_irregular_files_are_read_as_one_table(write_file, tmp_path):
    clean = HEADER + BODY
    variants = [clean, clean, clean + "Total,,216,8.25\n", clean, clean.rstrip(), HEADER, clean]
    variants += [
        HEADER + BODY.replace("\n", "\r\n"),
        clean.encode("utf-16"),
        clean + ",,,\n",
        clean,
    ]
    variants += [HEADER + ",,kg,EUR\n" + BODY, clean.replace("\n", ",\n")]
    for day, variant in enumerate(variants, 10):
        write_file(variant, f"days/day={day}/t.csv")
    days = [day for day in range(10, 23) if day != 15]
    assert load_table(tmp_path / "days").rows == [(*row, day) for day in days for row in ROWS]
    write_file(clean + "Eve,Oslo,1,2,3\n", "days/day=23/t.csv")
    with pytest.raises(SourceError, match=r"day=23/t\.csv, line 6"):
        load_table(tmp_path / "days")


def test_value_in_unsampled_file_overrides_inferred_type(write_file, tmp_path, monkeypatch):
    monkeypatch.setattr("nullbayes.sources.csv.table._MAX_SAMPLED_ROWS", 1)
    for number in range(30):
        write_file(f"zip,n\n{'007' if number == 29 else 7},{'NA' if number == 26 else 1}\n", f"s/{number:02}.csv")  # fmt: skip
    loaded = load_table(tmp_path / "s")
    assert (loaded.rows[-1], loaded.missing) == (("007", 1), {"zip": 0, "n": 1})
    assert loaded.run_display_query() == loaded.rows


def test_csv_expression_returns_raw_text(write_file):
    cells = [
        ("1.50", "12345678901234561.25", "2024-02-13 01:00+05:30", "13/02/2024", "TRUE"),
        ("NA", "1.5", None, "14/02/2024", "false"),
    ]
    path = write_file(
        "a,b,c,d,e\n" + "".join(",".join(c or "" for c in row) + "\n" for row in cells)
    )
    with open_session(path, {}) as session, session.open_single_table() as relation:
        source, columns = session.source, relation.table.columns
        raw_rows = source.fetch_rows(
            relation.build_select(*(source.build_csv_expression(relation, c) for c in columns))
        )
        typed_rows = source.fetch_rows(
            relation.build_select(relation.build_value("a"), relation.build_value("b"))
        )
    assert (raw_rows, typed_rows) == (cells, [(1.5, cells[0][1]), (None, "1.5")])


def test_missing_temporary_directory_is_reported(write_file, cli, monkeypatch):
    config, path = write_file('source = "t.csv"\n', "nullbayes.toml"), write_file(HEADER + BODY)
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", list)
    assert load_config(config).config.source == "t.csv"
    result = cli("cooccur", path)
    assert (result.code, "No disk space for temporary files" in result.err) == (3, True)
