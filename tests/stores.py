"""Saves pandas tables as each kind of source."""

import sqlite3
from contextlib import closing

import duckdb

SOURCE_KINDS = ["duckdb", "sqlite", "parquet", "csv"]


def save_table(frame, directory, kind, name="t"):
    """Write `frame` as a source of this kind in `directory`, and return its path."""
    return save_tables({name: frame}, directory, kind)


def save_tables(frames, directory, kind):
    """Write `frames` as tables of one source. A CSV or Parquet file gets only the first."""
    (name, frame), *_ = frames.items()
    path = directory / f"{name}.{kind}"
    path.unlink(missing_ok=True)
    if kind == "parquet":
        frame.to_parquet(path, index=False)
    elif kind == "csv":
        frame.to_csv(path, index=False)
    elif kind == "sqlite":
        with closing(sqlite3.connect(path)) as connection:
            for name, frame in frames.items():
                frame.to_sql(name, connection, index=False)
    else:
        path = path.with_stem("store")
        path.unlink(missing_ok=True)
        with duckdb.connect(path) as connection:
            for name, frame in frames.items():
                connection.from_df(frame).create(f'"{name}"')
    return path


def build_database(path, script):
    """Run a SQL script in a DuckDB file, or a SQLite file if the suffix says so. Return `path`."""
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    else:
        with duckdb.connect(path) as connection:
            connection.execute(script)
    return path
