"""One interface to every test engine: `save` creates a table, and `run` executes SQL."""

import json
import re
import sqlite3
from contextlib import closing, contextmanager
from datetime import date
from typing import ClassVar
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import sqlglot
from sqlglot import exp

from tests.engines.servers import HOST
from tests.processes import wait_until

PASSWORD = "s3cr:t@/?#ü"
ENCODED_PASSWORD = quote(PASSWORD, safe="")
_CREATE_STATEMENT = re.compile(r"""CREATE (TABLE|VIEW) ("[^"]+"|`[^`]+`|\w+) """)


class Engine:
    quote_mark, placeholder = '"', "?"
    _created_objects = None  # the matches of _CREATE_STATEMENT, within `drop_created_objects`
    types: ClassVar = {
        "int64": "BIGINT",
        "double": "DOUBLE PRECISION",
        "string": "TEXT",
        "large_string": "TEXT",
        "bool": "BOOLEAN",
        "date32[day]": "DATE",
        "timestamp[us]": "TIMESTAMP",
        "decimal128(10, 2)": "DECIMAL(10, 2)",
    }

    def quote(self, name):
        return (
            self.quote_mark + name.replace(self.quote_mark, 2 * self.quote_mark) + self.quote_mark
        )

    def quote_identifiers(self, sql):
        """Return handwritten SQL in a form that finds the lower-case names that `save` creates."""
        return sql

    def run(self, *statements):
        """Execute `statements` as the administrator, and return the rows of the last one."""
        if self._created_objects is not None:
            self._created_objects += filter(None, map(_CREATE_STATEMENT.match, statements))
        return self.execute(*statements)

    @contextmanager
    def drop_created_objects(self):
        """Drop the tables and views that the block creates, when it ends."""
        self._created_objects = []
        yield
        created_objects, self._created_objects = self._created_objects[::-1], None
        if created_objects:
            self.run(*(match.expand(r"DROP \1 IF EXISTS \2") for match in created_objects))

    def execute(self, *statements):
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def save(self, name, table, constraints=()):
        """Create the table `name` with the rows of the Arrow `table`, and return `name`."""
        columns = [f"{self.quote(f.name)} {self.types[str(f.type)]}" for f in table.schema]
        self.run(f"CREATE TABLE {self.quote(name)} ({', '.join([*columns, *constraints])})")
        if table.num_rows:
            with closing(self.connect()) as connection:
                self.insert(connection, self.quote(name), table)
        return name

    def insert(self, connection, name, table):
        placeholders = ", ".join([self.placeholder] * table.num_columns)
        cursor = connection.cursor()
        cursor.execute("BEGIN")
        cursor.executemany(f"INSERT INTO {name} VALUES ({placeholders})", self.to_rows(table))
        connection.commit()

    def to_rows(self, table):
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


class DuckDB(Engine):
    name = "duckdb"

    def __init__(self, directory):
        self.source = str(directory / "store.duckdb")

    def connect(self):
        return duckdb.connect(self.source)

    def insert(self, connection, name, table):
        connection.register("given", table.rename_columns([f"c{i}" for i in range(table.shape[1])]))
        connection.execute(f"INSERT INTO {name} FROM given")


class SQLite(Engine):
    name = "sqlite"

    def __init__(self, directory):
        self.source = str(directory / "store.sqlite")

    def connect(self):
        return sqlite3.connect(self.source, isolation_level=None)

    def to_rows(self, table):
        def to_sqlite_value(value):
            if isinstance(value, date):
                return str(value)
            return float(value) if hasattr(value, "quantize") else value

        return [tuple(map(to_sqlite_value, row)) for row in super().to_rows(table)]


class Database(Engine):
    """A server that nullbayes reads as `reader`, who has only the SELECT privilege."""

    placeholder = "%s"

    def __init__(self, server):
        self.server = server
        self.source = self.build_url(f"reader:{ENCODED_PASSWORD}")

    def build_url(self, login, database="shop"):
        return f"{self.name}://{login}@{self.server.address}/{database}"


class PostgreSQL(Database):
    name, password_variable = "postgresql", "PGPASSWORD"

    def __init__(self, server):
        super().__init__(server)
        with self.connect("postgres") as connection:
            connection.execute("CREATE DATABASE shop")
        self.run(
            f"CREATE USER reader PASSWORD '{PASSWORD}'",
            "REVOKE TEMPORARY ON DATABASE shop FROM PUBLIC",
            "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader",
            "ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader",
        )

    def connect(self, database="shop"):
        import psycopg

        return psycopg.connect(self.build_url("admin", database), autocommit=True)

    def list_running_queries(self):
        """Return the active queries of `reader`."""
        return self.run(
            "SELECT query FROM pg_stat_activity WHERE usename = 'reader' AND state = 'active'"
        )


class MySQL(Database):
    name, password_variable, quote_mark = "mysql", "MYSQL_PWD", "`"
    types: ClassVar = Engine.types | {"timestamp[us]": "DATETIME(6)"}

    def __init__(self, server):
        super().__init__(server)
        with self.connect(None) as connection:
            connection.query("CREATE DATABASE shop CHARACTER SET utf8mb4")
        self.run(
            f"CREATE USER reader IDENTIFIED BY '{PASSWORD}'", "GRANT SELECT ON shop.* TO reader"
        )

    def connect(self, database="shop"):
        import pymysql

        return pymysql.connect(
            host=HOST, port=self.server.port, user="root", database=database, autocommit=True
        )

    def list_running_queries(self):
        return self.run(
            "SELECT info FROM information_schema.processlist"
            " WHERE user = 'reader' AND info IS NOT NULL"
        )


class MariaDB(MySQL):
    name = "mariadb"


class Warehouse(Engine):
    """An engine without keys, which loads rows as string literals."""

    def save(self, name, table, constraints=()):
        return super().save(name, table)

    def insert(self, connection, name, table):
        types = [self.types[str(field.type)] for field in table.schema]
        casts = ", ".join(f"CAST(c{i} AS {type_})" for i, type_ in enumerate(types))
        texts = [[v if v is None else str(v) for v in row] for row in self.to_rows(table)]
        values_source = self.build_values_source(texts, [f"c{i}" for i in range(len(types))])
        connection.cursor().execute(
            f"INSERT INTO {name} SELECT {casts} FROM {values_source}"
        ).fetchall()

    def format_literal(self, text):
        return "NULL" if text is None else exp.Literal.string(text).sql(self.name)

    def execute(self, *statements):
        with closing(self.connect()) as connection:
            results = [connection.cursor().execute(text).fetchall() for text in statements]
        return list(map(tuple, results[-1]))


class Trino(Warehouse):
    name = "trino"
    types: ClassVar = Engine.types | {
        "string": "VARCHAR",
        "large_string": "VARCHAR",
        "timestamp[us]": "TIMESTAMP(6)",
    }

    def __init__(self, server):
        self.server = server
        self.source = f"trino://reader@{server.address}/memory/default"
        wait_until(lambda: self.run("SELECT 1 FROM system.runtime.nodes WHERE state = 'active'"))
        wait_until(self.can_scan_table)

    def can_scan_table(self):
        """Return whether a table can be read, which may fail for seconds after a node is active."""
        import trino

        try:
            self.run("CREATE TABLE probe AS SELECT 1 AS n", "SELECT n FROM probe GROUP BY n")
        except trino.exceptions.TrinoQueryError as error:
            if error.error_name != "NO_NODES_AVAILABLE":
                raise
            return False
        finally:
            self.run("DROP TABLE IF EXISTS probe")
        return True

    def connect(self):
        import trino

        namespace = {"catalog": "memory", "schema": "default"}
        return trino.dbapi.connect(
            HOST, self.server.port, "admin", timezone="Asia/Tokyo", **namespace
        )

    def build_values_source(self, rows, fields):
        """Pass the rows as JSON, since Trino plans a long VALUES list slowly."""
        type_ = f"ARRAY(ROW({', '.join(f'{field} VARCHAR' for field in fields)}))"
        array = f"CAST(json_parse({self.format_literal(json.dumps(rows))}) AS {type_})"
        return f"UNNEST({array}) AS given ({', '.join(fields)})"

    def list_running_queries(self):
        return self.run(
            "SELECT query FROM system.runtime.queries"
            " WHERE user = 'reader' AND state NOT IN ('FINISHED', 'FAILED')"
        )


class Snowflake(Warehouse):
    name, password_variable = "snowflake", "SNOWFLAKE_PASSWORD"
    types: ClassVar = Engine.types | {"double": "FLOAT", "timestamp[us]": "TIMESTAMP_NTZ"}

    def __init__(self, server):
        self.server = server
        self.source = f"snowflake://reader:{ENCODED_PASSWORD}@{server.address}/SHOP/PUBLIC?protocol=http&account=test"

    def build_values_source(self, rows, fields):
        values = "), (".join(", ".join(map(self.format_literal, row)) for row in rows)
        return f"(VALUES ({values})) AS given ({', '.join(fields)})"

    def quote_identifiers(self, sql):
        return sqlglot.transpile(sql, self.name, identify=True)[0]

    def connect(self):
        import snowflake.connector

        return snowflake.connector.connect(
            user="admin",
            password="-",
            account="test",
            protocol="http",
            host=HOST,
            port=self.server.port,
            database="SHOP",
            schema="PUBLIC",
            session_parameters={"CLIENT_TELEMETRY_ENABLED": False},
        )


class Spark(Engine):
    name, quote_mark = "spark", "`"

    def __init__(self, server):
        from pyspark.sql.connect.session import SparkSession

        self.server = server
        self.source = f"sc://{server.address}"
        self.session = SparkSession(self.source)

    def execute(self, *statements):
        return [list(map(tuple, self.session.sql(text).collect())) for text in statements][-1]

    def fetch_status(self, resource):
        """Return a resource of the server's monitoring API."""
        port, application = (self.session.conf.get(f"spark.{key}") for key in ("ui.port", "app.id"))
        url = f"http://{HOST}:{port}/api/v1/applications/{application}/{resource}"
        with build_opener(ProxyHandler({})).open(url) as response:
            return json.load(response)

    def list_running_queries(self):
        return self.fetch_status("jobs?status=running")

    def save(self, name, table: pa.Table, constraints=()):
        path = self.server.directory / name
        path.mkdir()
        pq.write_table(table, path / "part.parquet")
        self.run(f"CREATE TABLE {self.quote(name)} USING parquet LOCATION '{path}'")
        return name
