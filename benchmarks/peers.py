"""Commands that do comparable work with other tools."""

import os
import sys
from pathlib import Path

from benchmarks.harness import Command, build_python_command

_LOADING = """
import sys, pandas
source, form, output_directory = sys.argv[1:]
if form == "sqlite":
    import sqlite3
    connection = sqlite3.connect(source)
    names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    frames = (pandas.read_sql(f'SELECT * FROM "{name}"', connection) for (name,) in names)
elif form == "duckdb":
    import duckdb
    connection = duckdb.connect(source, read_only=True)
    names = connection.execute("SHOW TABLES").fetchall()
    frames = (connection.table(name).df() for (name,) in names)
elif form == "postgresql":
    import psycopg
    frames = [pandas.read_sql("SELECT * FROM t0", psycopg.connect(source))]
elif form == "mysql":
    import pymysql, urllib.parse
    url = urllib.parse.urlsplit(source)
    login = {"user": url.username, "password": urllib.parse.unquote(url.password).encode()}
    connection = pymysql.connect(host=url.hostname, port=url.port, database=url.path[1:], **login)
    frames = [pandas.read_sql("SELECT * FROM t0", connection)]
elif form == "spark":
    from pyspark.sql import SparkSession
    frames = [SparkSession.builder.remote(source).getOrCreate().table("t0").toPandas()]
elif form == "delta":
    import deltalake
    frames = [deltalake.DeltaTable(source).to_pandas()]
elif form == "arrow":
    frames = [pandas.read_feather(source)]
elif form == "jsonl":
    frames = [pandas.read_json(source, lines=True)]
elif form == "xlsx":
    frames = [pandas.read_excel(source, engine="calamine")]
else:
    frames = [(pandas.read_csv if "csv" in form else pandas.read_parquet)(source)]
"""
# Numbers and dates get ten bins, short texts are categories, and NULL is a state.
_ENCODING = """
import pickle, numpy
from sklearn.naive_bayes import CategoricalNB
(frame,) = frames
def encode(name):
    k, column = int(name[1:]) % 5, frame[name]
    if k == 2:
        return column.astype("category").cat.codes + 1
    column = pandas.to_datetime(column) if k == 3 else column
    return pandas.qcut(column, 10, labels=False, duplicates="drop").fillna(10).astype(int)
attributes = numpy.column_stack([encode(n) for n in frame if n != "c2" and int(n[1:]) % 5 < 4])
"""
PANDAS_JOBS = {
    "cooccur": "for frame in frames: frame.isnull().corr()",  # as for missingno's heatmap
    "load": "",
    "train": _ENCODING
    + """
model = CategoricalNB().fit(attributes, frame.c2)
pickle.dump(model, open(f"{output_directory}/peer.pickle", "wb"))
""",
    "predict": _ENCODING
    + """
model = pickle.load(open(f"{output_directory}/peer.pickle", "rb"))
probabilities = pandas.DataFrame(model.predict_proba(attributes), columns=model.classes_)
predicted = probabilities.idxmax(axis=1).rename("predicted")
scored = pandas.concat([frame, predicted, probabilities], axis=1)
scored.to_parquet(f"{output_directory}/peer.parquet")
""",
    "evaluate": _ENCODING
    + """
from sklearn import metrics, model_selection
probabilities = model_selection.cross_val_predict(
    CategoricalNB(min_categories=21), attributes, frame.c2, cv=5, method="predict_proba"
)
metrics.roc_auc_score(frame.c2, probabilities, multi_class="ovr")
metrics.log_loss(frame.c2, probabilities)
""",
}
# Patterns and pairs only, with the same packing of flags that nullbayes uses.
_POLARS = """
import sys, numpy as np, polars as pl
frame = pl.scan_parquet(sys.argv[1])
names = frame.collect_schema().names()
groups = [names[start : start + 63] for start in range(0, len(names), 63)]
words = [
    pl.sum_horizontal(pl.col(n).is_null().cast(pl.Int64) * (1 << i) for i, n in enumerate(group))
    .alias(f"w{number}")
    for number, group in enumerate(groups)
]
counts = frame.group_by(words).len().collect(engine="streaming")
packed = np.ascontiguousarray(counts.drop("len").to_numpy())
rows, both = counts["len"].to_numpy().astype(np.float32), 0
for start in range(0, len(rows), 16384):
    bits = np.unpackbits(packed[start : start + 16384].view(np.uint8), axis=1).astype(np.float32)
    both = both + bits.T @ (bits * rows[start : start + 16384, None])
"""
_YDATA = """
import sys, pandas, ydata_profiling
frame = pandas.read_parquet(sys.argv[1])
ydata_profiling.ProfileReport(frame, minimal=True, progress_bar=False).to_file(sys.argv[2])
"""
_COUNT = """
import sys, duckdb
duckdb.read_parquet(sys.argv[1]).aggregate("count(COLUMNS(*))").fetchall()
"""


def build_pandas_command(
    source: Path | str, file_format: str, job: str = "cooccur", output_directory: Path = Path()
) -> Command:
    """Return a command that loads `source` with pandas and runs `PANDAS_JOBS[job]`."""
    return build_python_command(_LOADING + PANDAS_JOBS[job], source, file_format, output_directory)


def build_polars_command(path: Path) -> Command:
    """Return a command that counts patterns and pairs in Parquet files with Polars."""
    return build_python_command(_POLARS, path / "*.parquet" if path.is_dir() else path)


def build_pointblank_command(path: Path, file_format: str) -> Command:
    """Return a `pb missing` command. NULLBAYES_POINTBLANK overrides the executable."""
    program = os.environ.get("NULLBAYES_POINTBLANK", str(Path(sys.executable).with_name("pb")))
    return [program, "missing", f"duckdb:///{path}::t0" if file_format == "duckdb" else path]


def build_profiler_command(path: Path, html_path: Path) -> Command:
    """Return a ydata-profiling command. NULLBAYES_PROFILER overrides the interpreter."""
    return [os.environ.get("NULLBAYES_PROFILER", sys.executable), "-c", _YDATA, path, html_path]


def build_count_command(path: Path) -> Command:
    """Return a command that counts each column's non-NULL values with DuckDB."""
    return build_python_command(_COUNT, path)


def build_import_command() -> Command:
    """Return a command that only imports a database, a SQL builder and command-line libraries."""
    return build_python_command("import duckdb, numpy, sqlglot, typer, rich.console")


def build_load_command(path: Path) -> Command:
    """Return a command that loads a CSV file into a DuckDB table."""
    return build_python_command(
        "import sys, duckdb; duckdb.read_csv(sys.argv[1]).create('t')", path
    )
