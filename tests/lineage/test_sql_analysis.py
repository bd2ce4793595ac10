"""Unit tests of the join analysis, query normalization and SQL excerpts."""

from collections import Counter

import duckdb
import pytest
from sqlglot import exp, parse_one

from nullbayes.lineage.excerpts import format_sql_excerpt
from nullbayes.lineage.joins import JoinTree
from nullbayes.lineage.query_normalization import get_output_names, rewrite_distinct_as_group_by
from nullbayes.sql.dialects import DUCKDB


@pytest.mark.parametrize(
    ("from_clause", "expected"),
    [
        ("a JOIN b ON a.k = b.k", set()),
        ("a LEFT JOIN b ON a.k = b.k", {"b"}),
        ("a JOIN b ON a.k = b.k RIGHT JOIN c ON b.k = c.k", {"a", "b"}),
        ("a FULL JOIN b ON a.k = b.k", {"a", "b"}),
        ("a LEFT JOIN (b JOIN c ON b.k = c.k) ON a.k = b.k", {"b", "c"}),
        ("a, b RIGHT JOIN c ON b.k = c.k", {"b"}),
    ],
)
def test_join_tree_finds_null_extended_tables(from_clause, expected):
    tree = JoinTree.from_select(parse_one(f"SELECT 1 FROM {from_clause}", "duckdb"))
    actual = {
        alias for alias in tree.tables if list(tree.find_join_chain(alias).iter_outer_joins(alias))
    }
    assert actual == expected


def test_join_condition_splits_into_keys_and_extra_predicates():
    select = parse_one("SELECT 1 FROM a LEFT JOIN b ON b.id = a.b_id AND b.active = 1")
    [outer_join] = JoinTree.from_select(select).iter_outer_joins("b")
    [key], has_extra_predicates = outer_join.split_condition()
    assert (key.preserved_expression.sql(), key.nullable_expression.sql()) == ("a.b_id", "b.id")
    assert has_extra_predicates


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT a, b AS c FROM t", ["a", "c"]),
        ("SELECT * FROM t", None),
        ("SELECT a FROM t UNION ALL BY NAME SELECT b, a FROM t", ["a", "b"]),
        ("SELECT a FROM t EXCEPT ALL SELECT b FROM t", None),
    ],
)
def test_output_names_are_known_only_for_taggable_queries(sql, expected):
    assert get_output_names(parse_one(sql, "duckdb")) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT DISTINCT a, b FROM t",
        *(f"SELECT a FROM t {op} SELECT b FROM t" for op in ("UNION", "EXCEPT", "INTERSECT")),
    ],
)
def test_distinct_rewrite_preserves_rows(sql):
    rewritten = rewrite_distinct_as_group_by(exp.Subquery(this=parse_one(sql, "duckdb")))
    assert rewritten.args.get("group")
    with duckdb.connect() as connection:
        connection.execute(
            "CREATE TABLE t AS FROM (VALUES (1, 2), (1, 2), (2, NULL), (NULL, 3)) v(a, b)"
        )
        actual = connection.execute(rewritten.sql("duckdb")).fetchall()
        assert Counter(actual) == Counter(connection.execute(sql).fetchall())


@pytest.mark.parametrize(
    ("sql", "qualified", "expected"),
    [
        ('NULLIF(("t"."a"), 0)', False, "NULLIF(a, 0)"),
        ('"t"."Full Name"', True, 't."Full Name"'),
        ("(a + b) * c", False, "(a + b) * c"),
        ("CASE WHEN a THEN b ELSE CAST(NULL AS INT) END", False, "CASE WHEN a THEN b END"),
    ],
)
def test_excerpt_removes_only_redundant_syntax(sql, qualified, expected):
    assert format_sql_excerpt(parse_one(sql, "duckdb"), DUCKDB, qualified) == expected
