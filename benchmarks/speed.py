"""`cooccur` and `scan` on large generated tables, beside their peers."""

import gzip
from dataclasses import replace
from pathlib import Path

from benchmarks import harness, peers, view_chain
from benchmarks.harness import DATA, Command, Plan, build_cli_command
from benchmarks.inputs import Input

TALL = Input(10_000_000, 30)
WIDE = Input(500_000, 300, "random")
WIDEST = Input(50_000, 2_000, "random")
MANY = Input(1_000, 10, file_format="duckdb", tables=500)
_TABLES_WITH_TEXT_DATES = ("london_animal_rescues", "nyc_collisions")


def _scale_input(data: Input, factor: float) -> Input:
    size = "tables" if data.tables > 1 else "rows"
    return replace(data, **{size: max(round(getattr(data, size) * factor), 2)})


def _print_comparison(plan: Plan, *labels: object, subject: Command, peer: Command) -> None:
    try:
        harness.print_row(*labels, plan.compare(subject, peer))
    except RuntimeError as error:  # such as a peer that is not installed
        harness.print_row(*labels, f"failed: {harness.summarize_error(error)}", "", "")


def _compare_with_peers(plan: Plan, cases: list[tuple[Input, str]]) -> None:
    harness.print_header("input", "peer", "`cooccur`", "the peer", "speed-up")
    for full_input, name in cases:
        data = _scale_input(full_input, plan.scale)
        peer = {
            "pandas": peers.build_pandas_command(data.path, data.file_format),
            "Polars": peers.build_polars_command(data.path),
            "pointblank": peers.build_pointblank_command(data.path, data.file_format),
        }[name]
        _print_comparison(
            plan, data, name, subject=build_cli_command("cooccur", data.path), peer=peer
        )


def measure_counting(plan: Plan) -> None:
    """Compare `cooccur` with pandas, Polars and pointblank."""
    clustered = replace(TALL, null_pattern="clustered")
    against_polars = TALL, WIDE, WIDEST, clustered, replace(clustered, file_format="folder")
    _compare_with_peers(
        plan,
        [
            *((data, "pandas") for data in (TALL, WIDE, MANY)),
            *((data, "Polars") for data in against_polars),
            *((data, "pointblank") for data in (TALL, replace(TALL, file_format="duckdb"))),
        ],
    )


def measure_formats(plan: Plan) -> None:
    """Compare `cooccur` with pandas on each file format."""
    sizes = {"sqlite": 1_000_000, "csv": 2_000_000, "csv.gz": 500_000, "jsonl": 200_000}
    sizes |= {"folder": 1_000_000, "xlsx": 50_000}
    _compare_with_peers(
        plan,
        [
            (Input(rows, 30, file_format=file_format), "pandas")
            for file_format, rows in sizes.items()
        ],
    )


def _repeat_real_table(name: str, byte_count: int) -> Path:
    """Write a CSV file of about `byte_count` bytes that repeats the rows of a real one."""
    text = gzip.decompress((DATA / "verdicts" / f"{name}.csv.gz").read_bytes())
    header, rows = text.rstrip().split(b"\n", 1)
    path = harness.INPUTS / f"{name}-{byte_count}.csv"
    path.write_bytes(b"\n".join([header, *[rows] * max(byte_count // len(rows), 1)]))
    return path


def measure_scanning(plan: Plan) -> None:
    """Compare `scan` with the minimum work that its input requires."""
    harness.print_header("input", "baseline", "`scan`", "the baseline", "its time over ours")
    tall = [
        _scale_input(replace(TALL, null_pattern=null_pattern), plan.scale)
        for null_pattern in ("related", "caused")
    ]
    cases = [
        (str(d), d.path, "`count(COLUMNS(*))`", peers.build_count_command(d.path)) for d in tall
    ]
    (two_rows := harness.INPUTS / "two_rows.csv").write_text("a,b\n1,\n2,3\n")
    cases.append((two_rows.name, two_rows, "the imports", peers.build_import_command()))
    if DATA.is_dir():
        for name in _TABLES_WITH_TEXT_DATES:
            path = _repeat_real_table(name, plan.scale_size(150_000_000))
            cases.append((path.name, path, "DuckDB's load", peers.build_load_command(path)))
        wide = DATA / "classic" / "HELPfull.csv"
        cases.append((wide.name, wide, "`cooccur`", build_cli_command("cooccur", wide)))
    for label, path, name, baseline in cases:
        _print_comparison(plan, label, name, subject=build_cli_command("scan", path), peer=baseline)


def measure_growth(plan: Plan) -> None:
    """Time `cooccur` and `scan` at full size and at one tenth of it."""
    harness.print_header("input", "`cooccur`", "at a tenth", "`scan`", "at a tenth")
    for full_input in (replace(TALL, null_pattern="caused"), WIDE, WIDEST, MANY):
        sizes = _scale_input(full_input, plan.scale), _scale_input(full_input, plan.scale / 10)
        commands = [
            build_cli_command(subcommand, data.path)
            for subcommand in ("cooccur", "scan")
            for data in sizes
        ]
        harness.print_row(sizes[0], *map(plan.measure, commands))
    view_chain.measure_growth(plan)


def measure_memory(plan: Plan) -> None:
    """Measure peak memory under `--memory-limit` at full size and at one tenth of it."""
    harness.print_header(
        "under `--memory-limit 1GB`", "`cooccur`", "at a tenth", "`scan`", "at a tenth"
    )
    for full_input in (Input(100_000_000, 8), Input(5_000_000, 200, "random")):
        sizes = _scale_input(full_input, plan.scale), _scale_input(full_input, plan.scale / 10)
        commands = [
            build_cli_command(subcommand, data.path, "--memory-limit", "1GB")
            for subcommand in ("cooccur", "scan")
            for data in sizes
        ]
        harness.print_row(sizes[0], *map(plan.measure, commands))
