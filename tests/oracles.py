"""Brute-force reference implementations against which results are checked."""

import sqlite3
from collections import Counter
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd


def generate_random_nulls(seed, row_count, column_count):
    """Return a frame whose columns are never, sometimes or always NULL, with two correlated."""
    rng = np.random.default_rng(seed)
    null_mask = rng.random((row_count, column_count)) < rng.choice(
        [0, 0.05, 0.3, 0.6, 1], column_count
    )
    null_mask[:, -1] |= null_mask[:, 0]
    values = (
        pd.DataFrame(rng.integers(1, 50, (row_count, column_count))).astype("Int64").mask(null_mask)
    )
    return values.add_prefix("c")


def count_null_patterns(frame):
    """Return the row count of each combination of missing columns."""
    return Counter(tuple(frame.columns[row]) for row in frame.isna().to_numpy())


def run_query(path, sql):
    """Run `sql` on a SQLite or DuckDB file, or else in an in-memory DuckDB, and return the rows."""
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute(sql).fetchall()
    with duckdb.connect(
        path if path.suffix == ".duckdb" else "", read_only=path.suffix == ".duckdb"
    ) as connection:
        return connection.execute(sql).fetchall()


def assert_cells_attributed(path, table):
    """Assert that each missing cell has one finding, whose query returns its row count."""
    findings = table["fixes"] + table["rules"]
    attributed_cells = Counter()
    for finding in findings:
        assert len(run_query(path, finding["query"])) == finding["rows"], finding
        assert finding["query"].endswith(finding["where"])
        if finding["kind"] != "placeholder":
            attributed_cells.update(finding["cells_by_column"])
            assert finding["cells"] == sum(finding["cells_by_column"].values())
    assert attributed_cells == {
        column["name"]: column["missing"] for column in table["columns"] if column["missing"]
    }
    assert len({finding["id"] for finding in findings}) == len(findings)


def list_conditions(finding):
    """Return the conditions of a JSON finding as (column, operator, value) tuples."""
    return [
        (condition["column"], condition["op"], condition["value"])
        for condition in finding["conditions"]
    ]
