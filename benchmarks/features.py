"""Every feature, through the command line and through Python, on every kind of source."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import harness, peers
from benchmarks.harness import Command, Plan, Timing
from benchmarks.inputs import Input
from tests.engines import engines, servers

_FILES = ("duckdb", "sqlite", "parquet", "folder", "csv", "csv.gz", "jsonl", "xlsx")
_SERVERS = {"postgresql": engines.PostgreSQL, "mysql": engines.MariaDB, "spark": engines.Spark}
_FRAME = "DataFrame"  # read from Parquet by pandas, which is included in the timing
_ROWS, _WORKSHEET_ROWS = 100_000, 10_000
_OUTPUT_DIRECTORY = harness.INPUTS / "features"
_CONFIG, _MODEL = _OUTPUT_DIRECTORY / "nullbayes.toml", _OUTPUT_DIRECTORY / "model.json"
# Per feature: its subcommand and options. Later ones use what earlier ones wrote.
_FEATURES: dict[str, tuple[str, dict[str, object]]] = {
    "cooccur": ("cooccur", {}),
    "sql": ("sql", {}),
    "scan": ("scan", {}),
    "scan --html": ("scan", {"html": _OUTPUT_DIRECTORY / "page.html"}),
    "fixes": ("fixes", {}),
    "explain": ("explain", {"column": "c8"}),
    "init": ("init", {"config": _CONFIG, "force": True}),
    "audit": ("audit", {"config": _CONFIG}),
    "history": ("history", {"config": _CONFIG}),
    "train": ("train", {"target": "c2", "model": _MODEL}),
    "predict": ("predict", {"model": _MODEL, "output": _OUTPUT_DIRECTORY / "scored.parquet"}),
    "evaluate": ("evaluate", {"target": "c2", "folds": 5}),
    "suggest": ("suggest", {"column": "c7"}),
    "tree": ("tree", {"target": "c2", "attribute": "c8"}),
}
_WITHOUT_SOURCE = ("audit", "history")
_API = """
import json, sys, nullbayes
verb, source, is_frame, options = json.loads(sys.argv[1])
if is_frame:
    import pandas
    source = pandas.read_parquet(source)
result = getattr(nullbayes, verb)(*([] if source is None else [source]), **options)
result.to_dict()
"""


def _build_cli_command(subcommand: str, source: str | None, options: dict[str, object]) -> Command:
    flags = harness.format_flags(options)
    return harness.build_cli_command(subcommand, *filter(None, [source]), *flags)


def _build_api_command(
    subcommand: str, source: str | None, kind: str, options: dict[str, object]
) -> Command:
    call = "queries" if subcommand == "sql" else subcommand, source, kind == _FRAME, options
    return harness.build_python_command(_API, json.dumps(call, default=str))


@contextmanager
def _open_source(kind: str, plan: Plan) -> Iterator[str]:
    rows = plan.scale_size(_WORKSHEET_ROWS if kind == "xlsx" else _ROWS)
    path = Input(rows, 30, "caused", kind if kind in _FILES else "parquet").path
    if kind not in _SERVERS:
        yield str(path)
        return
    table = pq.read_table(path)
    widened = [f.with_type(pa.int64()) if f.type == pa.int32() else f for f in table.schema]
    with (
        servers.start_mysql(is_mariadb=True)
        if kind == "mysql"
        else getattr(servers, f"start_{kind}")() as server
    ):
        engine = _SERVERS[kind](server)
        engine.save("t0", table.cast(pa.schema(widened)))
        if isinstance(engine, engines.Database):  # for audits: `init` writes no password
            os.environ[engine.password_variable] = engines.PASSWORD
        yield engine.source


def _iter_timings(kind: str, source: str) -> Iterator[tuple[str, list[Timing | None]]]:
    """Yield each feature with one timing each of the command line, the API and the peer."""
    shutil.rmtree(_OUTPUT_DIRECTORY, ignore_errors=True)
    _OUTPUT_DIRECTORY.mkdir(parents=True)
    harness.time_command(
        _build_cli_command("scan", source, _FEATURES["scan --html"][1])
    )  # warms every cache
    for feature, (subcommand, options) in _FEATURES.items():
        if kind == _FRAME and subcommand in ("init", *_WITHOUT_SOURCE):
            continue
        source_argument = None if subcommand in _WITHOUT_SOURCE else source
        commands = (
            None if kind == _FRAME else _build_cli_command(subcommand, source_argument, options),
            _build_api_command(subcommand, source_argument, kind, options),
            peers.build_pandas_command(source, kind, feature, _OUTPUT_DIRECTORY)
            if feature in peers.PANDAS_JOBS
            else None,
        )
        yield feature, [harness.time_command(command) if command else None for command in commands]


def measure_features(plan: Plan) -> None:
    """Print the time, speed-up and peak memory of each feature on each kind of source."""
    timings_by_source: dict[str, dict[str, list[Timing | None]]] = {}
    for kind in (*_FILES, _FRAME, *_SERVERS):
        try:
            with _open_source(kind, plan) as source:
                timings_by_source[kind] = dict(_iter_timings(kind, source))
        except servers.UnavailableError as error:
            print(f"{kind} is not measured: {error}\n")

    def format_seconds(timings: list[Timing | None]) -> str:
        return " / ".join(f"{timing.seconds:.1f}" if timing else "–" for timing in timings[:2])

    def format_speedup(timings: list[Timing | None]) -> str:
        command_line, python, peer = timings
        subject = command_line or python
        return f"{peer.seconds / subject.seconds:.1f}x" if subject and peer else ""

    def format_peak_memory(side: slice) -> list[str]:
        peaks = (
            max(timing.megabytes for row in timings.values() for timing in row[side] if timing)
            for timings in timings_by_source.values()
        )
        return [f"{peak:,.0f}" for peak in peaks]

    for title, names, format_cell, side in (
        ("seconds: command line / Python", _FEATURES, format_seconds, slice(2)),
        ("speed-up over pandas and scikit-learn", peers.PANDAS_JOBS, format_speedup, slice(2, 3)),
    ):
        harness.print_header(title, *timings_by_source)
        for name in names:
            harness.print_row(
                f"`{name}`",
                *(
                    format_cell(feature_timings[name]) if name in feature_timings else ""
                    for feature_timings in timings_by_source.values()
                ),
            )
        harness.print_row(
            "peak MB" if format_cell is format_seconds else "their peak MB",
            *format_peak_memory(side),
        )
        print()
