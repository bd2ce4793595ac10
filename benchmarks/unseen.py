"""Inputs that nothing was tuned to: other writers, other types, and real tables."""

from pathlib import Path

from benchmarks import harness, peers
from benchmarks.harness import DATA, Plan, build_cli_command

# Web events as Polars writes them: zstd, draw_skewed_codes text, decimals, lists and a late column.
_EVENTS = """
import sys, numpy as np, polars as pl
rows, rng = int(sys.argv[2]), np.random.default_rng(5)
def draw_texts(stem, kinds):
    return stem + pl.Series(rng.zipf(1.4, rows) % kinds).cast(pl.String)
def draw_mask(share):
    return pl.lit(pl.Series(rng.random(rows) < share))
def set_null_where(name, when):
    return pl.when(~when).then(pl.col(name)).alias(name)
frame = pl.DataFrame({
    "event_id": np.arange(rows),
    "at": np.datetime64("2026-01-01", "ms") + np.sort(rng.integers(0, 300 * 86_400_000, rows)),
    "user_id": rng.zipf(1.2, rows) % 900_000, "kind": draw_texts("event_", 9),
    "country": draw_texts("C", 180),
    "url": draw_texts("https://shop.example/catalogue/item?id=", 400_000),
    "browser": draw_texts("b", 40),
    "referrer": draw_texts("https://search.example/?q=", 90_000),
    "campaign": draw_texts("spring_", 300),
    "amount": rng.lognormal(3, 1, rows).round(2), "latency": rng.gamma(2, 60, rows),
    "consent": rng.random(rows) < 0.7, "tags": rng.integers(0, 50, (rows, 2)),
}).with_columns(pl.col("amount").cast(pl.Decimal(12, 2)), pl.col("tags").arr.to_list())
frame.with_columns(
    set_null_where("user_id", ~pl.col("consent")),
    set_null_where("amount", pl.col("kind") != "event_3"),
    set_null_where("referrer", draw_mask(0.4)),
    set_null_where("campaign", pl.col("event_id") < rows // 3),
    set_null_where("latency", draw_mask(0.01) | (pl.col("browser") == "b17") & draw_mask(0.8)),
    set_null_where("tags", draw_mask(0.1)),
    set_null_where("country", draw_mask(0.002)),
).write_parquet(sys.argv[1])
"""
_STACKED = """
import sys, pyarrow as pa, pyarrow.parquet as pq
table = pq.read_table(sys.argv[3])
pq.write_table(pa.concat_tables([table] * max(int(sys.argv[2]) // len(table), 1)), sys.argv[1])
"""


def _ensure_parquet(name: str, program: str, rows: int, *arguments: Path) -> Path:
    path = harness.INPUTS / f"{name}-{rows}.parquet"
    return harness.ensure_input(
        path, lambda draft: harness.build_python_command(program, draft, str(rows), *arguments)
    )


def measure_unseen(plan: Plan) -> None:
    sizes = plan.scale_size(10_000_000), plan.scale_size(1_000_000)
    inputs = [(_ensure_parquet("events", _EVENTS, rows), "parquet") for rows in sizes]
    if DATA.is_dir():
        flights = DATA / "flights" / "flights.parquet"
        inputs += [
            (_ensure_parquet("flights", _STACKED, rows, flights), "parquet") for rows in sizes
        ]
        inputs += [
            (DATA / "adventureworks" / "Customer.csv", "csv"),
            (DATA / "classic" / "pedestrian.csv", "csv"),
            (DATA / "sqlite" / "Chinook.sqlite", "sqlite"),
        ]
    harness.print_header("input", "`cooccur`", "pandas", "speed-up", "over Polars", "`scan`")
    for path, form in inputs:
        ours = build_cli_command("cooccur", path)
        polars = plan.compare(ours, peers.build_polars_command(path)) if form == "parquet" else None
        harness.print_row(
            path.name,
            plan.compare(ours, peers.build_pandas_command(path, form)),
            f"{polars.ratio:.2f}x" if polars else "",
            plan.measure(build_cli_command("scan", path)),
        )
