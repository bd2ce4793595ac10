"""Which fields of JSON and of structs become columns, and which stay closed."""

import json
import logging
import random
import uuid

import duckdb
import pandas as pd
import pytest

import nullbayes
from nullbayes.sources.limits import MAX_FIELD_DEPTH, MAX_FIELDS_PER_COLUMN
from tests.nested_events import build_events, count_missing_fields, to_text_table


def scan_documents(documents, **options):
    texts = [d if isinstance(d, str | None) else json.dumps(d) for d in documents]
    return scan_source(pd.DataFrame({"id": range(len(texts)), "doc": texts}), **options)


def scan_source(source, **options):
    """Return the missing count of each field, and the table's notes on closed values."""
    (table,) = nullbayes.scan(source, **options).to_dict()["tables"]
    missing = {c["name"]: c["missing"] for c in table["columns"] if "." in c["name"]}
    return missing, " ".join(note for note in table["notes"] if "closed" in note)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_fields_of_files_are_columns_unless_no_flatten(suffix, tmp_path, tables):
    rows, path = build_events(), tmp_path / f"events{suffix}"
    if suffix == ".jsonl":
        path.write_text("\n".join(json.dumps(row, default=str) for row in rows))
    else:
        duckdb.connect().from_arrow(to_text_table(rows)).query("t", f"COPY t TO '{path}'")
    assert scan_source(path)[0] == count_missing_fields(rows)
    columns = tables("scan", path, "--no-flatten")["events"]["columns"]
    assert {column["name"] for column in columns} == {"id", "created_on", "client", "props"}


def test_dicts_that_arrow_cannot_type_have_fields():
    frame = pd.DataFrame({"doc": [{"a": 1}, {"a": "x"}, {"a": float("nan")}, None]})
    assert scan_source(frame)[0] == {"doc.a": 2}


def test_cooccur_counts_leaves_only_with_flatten():
    rows = build_events()

    def count(**options):
        (table,) = nullbayes.cooccur(to_text_table(rows), **options).to_dict()["tables"]
        return {c["name"]: c["missing"] for c in table["columns"] if c["name"].startswith("props")}

    leaves = count_missing_fields(rows)
    del leaves["props.geo"]
    assert (count(), count(flatten=True)) == ({"props": 0}, leaves)


@pytest.mark.parametrize(
    "create_key",
    [
        lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
        lambda rng: f"2026-03-{rng.randint(10, 15)}",
        lambda rng: f"sku-{rng.randint(1, 30)}",
        lambda rng: f"{rng.choice(['ann', 'bo', 'cy'])}@example.com",
        lambda rng: "".join(rng.choices("abcdefghij", k=2)),
    ],
)
def test_object_keyed_by_data_stays_closed(create_key):
    rng = random.Random(1)
    documents = [{"n": 1, "by": {create_key(rng): rng.randint(1, 9)}} for _ in range(500)]
    missing, notes = scan_documents(documents)
    assert missing == {"doc.n": 0, "doc.by": 0}
    assert notes == "Left closed, since the keys are data: doc.by."


def test_numbered_keys_of_a_form_are_fields():
    missing, notes = scan_documents([{f"q{n}": n for n in range(20)}] * 30)
    assert (len(missing), notes) == (20, "")


def test_limits_of_depth_and_fields_are_reported():
    deep = 1
    for _ in range(MAX_FIELD_DEPTH + 2):
        deep = {"a": deep}
    missing, notes = scan_documents([deep] * 5)
    assert max(missing) == "doc" + ".a" * MAX_FIELD_DEPTH
    assert f"past the limit of {MAX_FIELD_DEPTH} levels: {max(missing)}." in notes

    missing, notes = scan_documents([{f"k{n}": n for n in range(MAX_FIELDS_PER_COLUMN + 9)}] * 5)
    assert len(missing) == MAX_FIELDS_PER_COLUMN
    assert f"past the limit of {MAX_FIELDS_PER_COLUMN} fields: some keys of doc." in notes


def test_rare_key_stays_closed_until_it_is_named():
    documents = [{"a": n} | ({"debug": True} if n == 7 else {}) for n in range(1000)]
    missing, notes = scan_documents(documents)
    assert missing == {"doc.a": 0}
    assert "0.5% of the objects have them: some keys of doc." in notes
    assert scan_documents(documents, only_column="doc.debug") == ({"doc.debug": 999}, "")


def test_rare_key_that_replaces_a_sibling_is_a_column():
    documents = [{"userId" if n < 997 else "userid": n} for n in range(1000)]
    assert scan_documents(documents)[0] == {"doc.userId": 3, "doc.userid": 997}


def test_json_that_starts_after_blank_rows_is_found():
    assert scan_documents([None, ""] * 400 + [' {"a": 1}'] * 50)[0] == {"doc.a": 800}


def test_text_with_a_few_braces_is_not_json():
    assert scan_documents(['{"a": 1}', "{name}", "hello", "{1,2}"] * 20) == ({}, "")


def test_odd_keys_are_counted_or_reported():
    document = {"a.b": 1, "a": {"b": None}, "ü $": 2, 'say "x"': 3, "*": 4, "": 5}
    missing, notes = scan_documents([document] * 4)
    assert missing == {"doc.a": 0, "doc.a.b": 4, "doc.a.b_1": 0, "doc.ü $": 0}
    assert "a JSON path can't spell them" in notes


def test_column_options_cover_the_fields_of_an_object():
    table = to_text_table(build_events())
    assert scan_source(table, ignore_column="props")[0] == {}
    inner = scan_source(table, only_column="props.geo")[0]
    assert inner.keys() == {"props.geo", "props.geo.city", "props.geo.zip"}


def test_large_table_is_counted_exactly_in_its_filter():
    with duckdb.connect() as connection:
        rows = connection.sql(
            "SELECT i, to_json({a: nullif(i % 7, 0), b: {c: nullif(i % 1000, 0)}}) AS doc "
            "FROM range(300000) AS numbers(i)"
        ).to_arrow_table()
    missing, _ = scan_source(rows, where="i >= 70000")
    assert missing == {"doc.a": len(range(70000, 300000, 7)), "doc.b": 0, "doc.b.c": 230}


def test_flat_table_costs_one_query_on_its_first_rows(caplog):
    frame = pd.DataFrame({"a": ["x", None] * 500, "b": range(1000)})

    def count_queries(**options):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "nullbayes"):
            nullbayes.scan(frame, **options)
        return sum("SELECT" in message for message in caplog.messages)

    assert count_queries() == count_queries(flatten=False) + 1
