"""The fields of JSON text, of JSON types and of structs, on each engine."""

import pyarrow as pa
import pytest

import nullbayes
from tests.nested_events import build_events, count_missing_fields, to_text_table

TO_JSON = {
    "duckdb": ["CAST(props AS JSON)", "CAST(CAST(props AS JSON) AS VARIANT)"],
    "sqlite": ["props", "jsonb(props)"],
    "postgresql": ["CAST(props AS jsonb)", "CAST(props AS json)"],
    "mysql": ["CAST(props AS JSON)"],
    "mariadb": ["props"],
    "trino": ["json_parse(props)"],
    "spark": ["parse_json(props)"],
    "snowflake": ["PARSE_JSON(props)"],
}
TO_STRUCT = {
    "duckdb": "CASE WHEN id % 5 > 0 THEN {'a b': NULLIF(id % 3, 0), 'inner': {'doc': props}} END",
    "spark": "CASE WHEN id % 5 > 0 THEN named_struct('a b', NULLIF(id % 3, 0), "
    "'inner', named_struct('doc', props)) END",
    "trino": "CASE WHEN id % 5 > 0 THEN CAST(ROW(NULLIF(id % 3, 0), ROW(props)) "
    'AS ROW("a b" bigint, "inner" ROW(doc varchar))) END',
}


@pytest.fixture(scope="session")
def events(engine):
    return engine.save("json_events", to_text_table(build_events()))


def create_copy(engine, name, props):
    """Create the table or view `name`, which has the expression `props` in place of the text."""
    if engine.name in ("sqlite", "mariadb"):
        type_ = "JSONB" if "jsonb" in props else "JSON"
        statements = [
            f"CREATE TABLE {name} (id INTEGER, created_on DATE, client TEXT, props {type_})",
            f"INSERT INTO {name} SELECT id, created_on, client, {props} FROM json_events",
        ]
    else:
        kind = "VIEW" if engine.name == "duckdb" and "VARIANT" in props else "TABLE"
        select = f"SELECT id, created_on, client, {props} AS props FROM json_events"
        statements = [f"CREATE {kind} {name} AS {select}"]
    engine.run(*map(engine.quote_identifiers, statements))
    return name


def scan_table(engine, name):
    result = nullbayes.scan(engine.source, table=name)
    assert not result.errors
    (table,) = result.to_dict()["tables"]
    return result.findings, {column["name"]: column["missing"] for column in table["columns"]}


def check_events(engine, name):
    findings, missing = scan_table(engine, name)
    expected = count_missing_fields(build_events())
    assert {name: missing[name] for name in missing if "." in name} == expected
    causes = {f.columns: {condition.column for condition in f.conditions} for f in findings}
    assert causes == {
        ("props.seats",): {"created_on"},
        ("props.coupon",): {"props.plan"},
        ("props.geo", "props.geo.city", "props.geo.zip"): {"client"},
    }
    for finding in findings:
        assert len(engine.run(finding.query)) == finding.rows


def test_fields_of_json_text_are_counted_and_printed_sql_runs(engine, events):
    check_events(engine, events)


def test_fields_of_json_types_are_counted_and_printed_sql_runs(engine, events):
    for index, props in enumerate(TO_JSON[engine.name]):
        check_events(engine, create_copy(engine, f"json_events_{index}", props))


def test_typed_values_of_fields_select_the_expected_rows(engine, events, tmp_path):
    conditions = {
        "props.seats > 300": lambda props: props.get("seats", 0) > 300,
        '"props.is paid" = true': lambda props: props["is paid"],
        "props.seen_at < '2025-01-01'": lambda props: props["seen_at"] < "2025",
    }
    for condition, is_selected in conditions.items():
        config = tmp_path / "nullbayes.toml"
        rule = f"columns = ['props.coupon']\nrequired_when = '''{condition} '''"
        config.write_text(f"[[tables.{events}.rules]]\n{rule}")
        first, *_ = (
            finding
            for finding in nullbayes.scan(engine.source, table=events, config=config).findings
            if finding.marked
        )
        props = [row["props"] for row in build_events()]
        assert first.rows == sum(is_selected(p) and p["coupon"] is None for p in props), condition


def test_fields_of_structs_are_counted_and_printed_sql_runs(engine, events):
    if engine.name not in TO_STRUCT:
        pytest.skip("the engine has no struct type")
    findings, missing = scan_table(engine, create_copy(engine, "structs", TO_STRUCT[engine.name]))
    rows = build_events()
    assert missing["props.a b"] == sum(not (row["id"] % 5 and row["id"] % 3) for row in rows)
    assert missing["props.inner.doc.geo.city"] == sum(
        not row["id"] % 5 or row["client"] == "bot" for row in rows
    )
    for finding in findings:
        assert len(engine.run(finding.query)) == finding.rows


def test_text_that_is_not_json_has_no_fields_and_fails_no_query(engine):
    texts = ['{"a": 1, "at": "2026-01-31 10:00:00"}'] * 40 + ["", "oops", "[1]", "null", "{", None]
    texts += ['{"a": "null", "at": "2026-02-30 10:00:00"}', '{"a": {}, "at": 0}']
    name = engine.save("dirty_json", pa.table({"id": range(len(texts)), "doc": texts}))
    _, missing = scan_table(engine, name)
    assert missing == {"id": 0, "doc": 1, "doc.a": 6, "doc.at": 6}


@pytest.mark.xdist_group("postgresql")
def test_postgresql_leaves_text_closed_if_a_cast_would_fail(postgresql):
    texts = ['{"a": 1}'] * 40 + ['{"a": oops}', None]
    name = postgresql.save("broken_json", pa.table({"doc": texts}))
    (table,) = nullbayes.scan(postgresql.source, table=name).to_dict()["tables"]
    assert [(column["name"], column["missing"]) for column in table["columns"]] == [("doc", 1)]
    assert "can't parse all the values as JSON: doc" in table["notes"][0]
