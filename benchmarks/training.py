"""`train` and `evaluate` on row stores, against fetching the table for pandas and scikit-learn.

python -m benchmarks.training [--rows N] [--pairs N] [sqlite] [postgresql] [mariadb]

Starts its own servers, as the tests do.
"""

import argparse
import io
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import (
    Plan,
    build_cli_command,
    build_python_command,
    print_header,
    print_row,
)
from tests.engines import engines, servers

PEER = """
import sys, warnings
from urllib.parse import unquote, urlsplit
import numpy as np, pandas as pd
from sklearn.naive_bayes import CategoricalNB
warnings.simplefilter("ignore")
verb, source, url = *sys.argv[1:], urlsplit(sys.argv[2])
if url.scheme == "postgresql":
    import psycopg
    connection = psycopg.connect(source)
elif url.scheme in ("mysql", "mariadb"):
    import pymysql
    login = {"user": url.username, "password": unquote(url.password).encode()}
    connection = pymysql.connect(host=url.hostname, port=url.port, database="shop", **login)
else:
    import sqlite3
    connection = sqlite3.connect(source)
frame = pd.read_sql_query("SELECT * FROM loans", connection, parse_dates=["day"]).drop(columns="id")
target = pd.factorize(frame.pop("risk"))[0]
for name, column in frame.items():
    if column.dtype.kind in "ifM" and column.nunique() > 10:
        frame[name] = pd.qcut(column, 10, labels=False, duplicates="drop")
codes = np.column_stack([pd.factorize(column)[0] + 1 for _, column in frame.items()])
model = CategoricalNB(min_categories=codes.max(axis=0) + 1)
if verb == "train":
    model.fit(codes, target)
else:
    from sklearn import metrics, model_selection
    scores = model_selection.cross_val_predict(model, codes, target, cv=10, method="predict_proba")
    metrics.confusion_matrix(target, scores.argmax(axis=1))
    metrics.roc_auc_score(target, scores, multi_class="ovr"), metrics.log_loss(target, scores)
"""


def generate_loans(row_count: int) -> pa.Table:
    """Return a key, a class, and 20 columns of mixed types that weakly predict the class."""
    rng = np.random.default_rng(0)
    risk = rng.integers(3, size=row_count)

    def generate_correlated_codes(values: int) -> np.ndarray:
        return np.where(rng.random(row_count) < 0.1, risk, rng.integers(values, size=row_count))

    def add_nulls(values: np.ndarray) -> pa.Array:
        return pa.array(values, mask=rng.random(row_count) < 0.03)

    levels = np.array([f"level_{n}" for n in range(40)], object)
    days = np.array([date(2020, 1, 1) + timedelta(n) for n in range(2000)])
    columns = {"id": np.arange(row_count), "risk": np.array(["low", "mid", "high"])[risk]}
    columns |= {
        f"t{j}": add_nulls(levels[generate_correlated_codes(3 + j * j % 28)]) for j in range(12)
    }
    columns |= {
        f"n{j}": add_nulls(generate_correlated_codes(size))
        for j, size in enumerate((4, 9, 90, 5000))
    }
    for j in range(3):
        columns[f"x{j}"] = add_nulls((rng.lognormal(size=row_count) + risk).round(j * 2 + 2))
    return pa.table({**columns, "day": add_nulls(days[generate_correlated_codes(2000)])})


@contextmanager
def open_populated_source(name: str, table: pa.Table) -> Iterator[str]:
    """Start the engine `name`, load `table` into it, and yield the source's address."""
    if name == "sqlite":
        with tempfile.TemporaryDirectory() as directory:
            (file := engines.SQLite(Path(directory))).save("loans", table)
            yield file.source
    elif name == "mariadb":
        with servers.start_mysql(is_mariadb=True) as server:
            (mariadb := engines.MariaDB(server)).save("loans", table)
            yield mariadb.source
    else:
        with servers.start_postgresql() as server:
            (database := engines.PostgreSQL(server)).save("loans", table.slice(0, 0))
            csv.write_csv(table, text := io.BytesIO())
            statement = "COPY loans FROM STDIN (FORMAT csv, HEADER)"
            with (
                closing(database.connect()) as connection,
                connection.cursor().copy(statement) as copy,
            ):
                copy.write(text.getvalue())
            database.run("VACUUM ANALYZE loans")
            yield f"{database.source}?sslmode=disable"  # encrypting every row would slow the peer


def main() -> None:
    """Time `train` and `evaluate` on each requested engine."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=["sqlite", "postgresql", "mariadb"])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--pairs", type=int, default=1)
    arguments = parser.parse_args()
    table, plan = generate_loans(arguments.rows), Plan(arguments.pairs)
    print_header(
        f"{arguments.rows:,} rows × 22", "nullbayes", "pandas with scikit-learn", "speed-up"
    )
    for name in arguments.engines:
        with open_populated_source(name, table) as source:
            for verb in ("train", "evaluate"):
                subject = build_cli_command(verb, source, "--target", "risk")
                print_row(
                    f"`{verb}` on {name}",
                    plan.compare(subject, build_python_command(PEER, verb, source)),
                )


if __name__ == "__main__":
    main()
