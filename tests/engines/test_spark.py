"""Spark sessions, DataFrames and types."""

import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import nullbayes
from nullbayes.core.conditions import Condition
from nullbayes.sources.opening import open_source
from tests.conftest import ROOT
from tests.engines import servers, shop
from tests.engines.results import count_matching_rows, get_missing_counts, normalize_payload

pytestmark = pytest.mark.xdist_group("spark")

CLASSIC_SESSION = """
import sys
sys.modules["grpc"] = None  # which only Spark Connect needs
import nullbayes
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
frame = spark.sql("SELECT nullif(id, 0) AS a FROM range(3)")
frame.createTempView("seen")
for source in (frame, spark):
    print(nullbayes.cooccur(source).to_dict()["tables"][0]["complete_rows"])
"""


def test_dataframe_source_leaves_no_views_or_tags(spark):
    frame = spark.session.createDataFrame(
        [(1, "{x}"), (None, "y"), (None, None)], "a int, b string"
    )
    views = spark.run("SHOW VIEWS")
    (table,) = nullbayes.cooccur(frame, missing="{x}").to_dict()["tables"]
    assert get_missing_counts(table) == {"a": 2, "b": 2}
    assert spark.run("SHOW VIEWS") == views and not spark.session.getTags()


def test_session_source_lists_temporary_views_and_stays_open(spark):
    spark.run("CREATE TEMPORARY VIEW session_view AS SELECT nullif(id, 0) AS a FROM range(3)")
    (table,) = nullbayes.cooccur(spark.session, table="session_view").to_dict()["tables"]
    assert get_missing_counts(table) == {"a": 1}
    assert spark.run("SELECT count(*) FROM session_view") == [(3,)]


def test_classic_session_and_dataframe_are_read(spark, tmp_path):
    home = servers.find_spark_home()
    environment = {name: value for name, value in os.environ.items() if "SPARK_CONNECT" not in name}
    environment |= {
        "PYTHONPATH": f"{home.parent}{os.pathsep}{ROOT}",
        "SPARK_LOCAL_IP": servers.HOST,
    }
    environment["SPARK_SUBMIT_OPTS"] = " ".join(servers.SHORT_LIVED_JVM_FLAGS)
    command = [sys.executable, "-c", CLASSIC_SESSION]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.stdout.split() == ["2", "2"], process.stderr


def test_url_path_selects_schema_with_partitioned_table(spark, tables):
    spark.run(
        "CREATE SCHEMA lake",
        "CREATE TABLE lake.sales (a INT, region STRING) USING parquet PARTITIONED BY (region)",
        "INSERT INTO lake.sales VALUES (1, 'n'), (NULL, 's'), (NULL, NULL)",
    )
    assert list(tables("cooccur", spark.source, "--table", "lake.*")) == ["lake.sales"]
    payload = tables("cooccur", f"{spark.source}/lake")
    assert {name: get_missing_counts(t) for name, t in payload.items()} == {
        "sales": {"a": 2, "region": 1}
    }


def test_spark_specific_types_are_counted_and_compared(spark, tables):
    spark.run(
        "CREATE VIEW native_types AS SELECT * FROM VALUES"
        " (struct(int(NULL)), array(int(NULL)), parse_json('null'), float('NaN'),"
        "  'a' COLLATE UTF8_LCASE, timestamp'2024-01-01 00:00:00Z'),"
        " (NULL, NULL, NULL, float(0.1), 'A' COLLATE UTF8_LCASE, NULL) AS t(s, a, v, f, c, z)"
    )
    payload = tables("cooccur", spark.source, "--table", "native_types")["native_types"]
    assert get_missing_counts(payload) == {"s": 1, "a": 1, "v": 1, "f": 0, "c": 0, "z": 1}
    midnight = datetime(2024, 1, 1, tzinfo=UTC)
    for condition in [("f", ">", 0), ("f", "=", 0.1), ("c", "=", "a"), ("z", "=", midnight)]:
        assert count_matching_rows(spark, "native_types", Condition(*condition)) == 1, condition
    with open_source(spark.session, {}) as source:
        relation = source.describe_table("native_types")
        assert source.fetch_rows(relation.build_select(relation.build_raw_value("z"))) == [
            (midnight,),
            (None,),
        ]


def test_token_is_not_printed(spark, cli):
    result = cli("cooccur", f"{spark.source}/;token=hunter2")  # it asks for TLS, which is off here
    assert result.code == 3 and "TLS" in result.err and "hunter2" not in result.err


def test_dataframe_results_match_arrow_table(spark):
    rows = shop.build_sales().select(["id", "channel", "gift", "weight", "outcome"])
    frame = spark.session.createDataFrame(rows)
    actual, expected = (
        normalize_payload(nullbayes.scan(source).to_dict()) for source in (frame, rows)
    )
    assert actual == expected and actual["tables"][0]["fixes"][0]["conditions"]
    model = nullbayes.train(rows, "outcome")
    scored = nullbayes.predict(frame, model).sort_values("id")
    assert list(scored.predicted) == list(nullbayes.predict(rows, model).predicted)
