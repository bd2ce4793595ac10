"""Generated input tables, cached under harness.INPUTS."""

import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks import harness

_VALUES = (
    "(hash(i, {k}) % 1000)::INTEGER",
    "hash(i, {k}) % 1000000 / 100",
    "'cat' || hash(i, {k}) % 20",
    "DATE '2020-01-01' + (hash(i, {k}) % 1500)::INTEGER",
    "md5((i + {k})::VARCHAR)",
)
# When column k is NULL in row i. Three columns in ten never are.
_NULL_CONDITIONS = {
    # Six hidden causes, each of which empties several columns.
    "related": "hash(i, -1 - {k} % 6) % 100 < 5 + {k} % 20",
    # So that, in a wide table, nearly every row has a pattern of its own.
    "random": "hash(i, -1 - {k}) % 100 < 2 + {k} % 25",
    # Realistic: a column added late, an outage, or occasionally random NULLs.
    "clustered": """CASE {k} % 7 WHEN 0 THEN hash(i, -1 - {k}) % 100 < 3
        WHEN 1 THEN i < {rows} * {k} // 90 ELSE i * 60 // {rows} = {k} * 7 % 60 END""",
    # A supplier and a rule, for `scan` to find, among random NULLs.
    "caused": """hash(i, -1 - {k}) % 100 < 1 + {k} % 5
        OR ({k} IN (3, 5) AND hash(i, 0) % 1000 = 17 AND hash(i, -99) % 10 < 8)
        OR ({k} = 8 AND hash(i, 2) % 20 < 6)""",
}
_COPY_OPTIONS = {
    "parquet": "FORMAT parquet",
    "csv": "HEADER",
    "csv.gz": "HEADER",
    "jsonl": "FORMAT json",
}


def _write_delta(path: Path, rows) -> None:
    from deltalake import write_deltalake

    write_deltalake(path, rows, mode="overwrite")


def _write_iceberg(path: Path, rows) -> None:
    from pyiceberg.catalog.memory import InMemoryCatalog

    catalog = InMemoryCatalog("inputs", warehouse=path.parent.as_uri())
    catalog.create_namespace("inputs")
    catalog.create_table("inputs.t", rows.schema, path.as_uri()).append(rows.read_all())


def _write_arrow(path: Path, rows) -> None:
    from pyarrow import feather

    feather.write_feather(rows.read_all(), str(path))


_ARROW_WRITERS = {"delta": _write_delta, "iceberg": _write_iceberg, "arrow": _write_arrow}


@dataclass(frozen=True)
class Input:
    """The shape, missing-value pattern and file format of a generated input."""

    rows: int
    columns: int
    null_pattern: str = "related"
    file_format: str = "parquet"  # the formats are listed in `write`
    tables: int = 1

    def __str__(self) -> str:
        tables = f"{self.tables} tables of " if self.tables > 1 else ""
        return f"{tables}{self.rows:,} × {self.columns:,}, {self.null_pattern}, {self.file_format}"

    @property
    def path(self) -> Path:
        """The path of the input, which is generated on first access."""
        name = f"{self.tables}x{self.rows}x{self.columns}-{self.null_pattern}.{self.file_format}"
        writer = sys.executable, "-m", "benchmarks.inputs"
        fields = map(str, vars(self).values())
        return harness.ensure_input(
            harness.INPUTS / name, lambda temporary_path: [*writer, temporary_path, *fields]
        )

    def build_query(self) -> str:
        """Return the DuckDB query that generates one table."""
        items = []
        for k in range(self.columns):
            # Only narrow tables have long strings, or a wide one would be gigabytes.
            value = _VALUES[k % (5 if self.columns <= 30 else 4)].format(k=k)
            null_condition = (
                "false"
                if k % 10 < 3
                else _NULL_CONDITIONS[self.null_pattern].format(k=k, rows=self.rows)
            )
            items.append(f"if({null_condition}, NULL, {value}) AS c{k}")
        return f"SELECT {', '.join(items)} FROM range({self.rows}) AS numbers(i)"

    def write(self, path: Path) -> None:
        """Write a database, a workbook, a lake table, a Parquet directory or a single file."""
        import duckdb

        if path.is_file():
            path.unlink()
        database = duckdb.connect(path if self.file_format == "duckdb" else "")
        names = [f"t{index}" for index in range(self.tables)]
        if self.file_format == "duckdb":
            for name in names:
                database.execute(f"CREATE TABLE {name} AS {self.build_query()}")
        elif self.file_format == "sqlite":
            frame = database.sql(self.build_query()).df()
            with closing(sqlite3.connect(path)) as connection:
                for name in names:
                    frame.to_sql(name, connection, index=False, chunksize=50_000)
        elif self.file_format == "xlsx":
            database.sql(self.build_query()).df().to_excel(path, index=False)
        elif self.file_format in _ARROW_WRITERS:
            _ARROW_WRITERS[self.file_format](
                path, database.sql(self.build_query()).to_arrow_reader(1 << 17)
            )
        elif self.file_format == "folder":
            options = "FORMAT parquet, ROW_GROUPS_PER_FILE 1, OVERWRITE"
            database.execute(f"COPY ({self.build_query()}) TO '{path}' ({options})")
        else:
            database.execute(
                f"COPY ({self.build_query()}) TO '{path}' ({_COPY_OPTIONS[self.file_format]})"
            )
        database.close()


if __name__ == "__main__":
    target, rows, columns, null_pattern, file_format, tables = sys.argv[1:]
    Input(int(rows), int(columns), null_pattern, file_format, int(tables)).write(Path(target))
