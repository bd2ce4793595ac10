"""Compare lake tables with plain Parquet and pandas, and count the requests to S3.

python -m benchmarks.lakes [speed] [s3] [--scale 1]
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import harness, peers
from benchmarks.harness import Plan, build_cli_command
from benchmarks.inputs import Input
from benchmarks.speed import TALL


def measure_speed(plan: Plan) -> None:
    """Time `cooccur` on Delta, Iceberg and Arrow against Parquet and pandas."""
    tall = replace(TALL, rows=plan.scale_size(TALL.rows))
    delta, iceberg, arrow = (
        replace(tall, file_format=form) for form in ("delta", "iceberg", "arrow")
    )
    on_parquet = build_cli_command("cooccur", tall.path)
    harness.print_header("input", "yardstick", "`cooccur`", "the yardstick", "its time over ours")
    for data, name, baseline in (
        (delta, "`cooccur` on Parquet", on_parquet),
        (delta, "loading it into pandas", peers.build_pandas_command(delta.path, "delta", "load")),
        (iceberg, "`cooccur` on Parquet", on_parquet),
        (arrow, "pandas", peers.build_pandas_command(arrow.path, "arrow")),
    ):
        harness.print_row(
            data, name, plan.compare(build_cli_command("cooccur", data.path), baseline)
        )


def measure_s3_traffic(plan: Plan) -> None:
    """Count the bytes and requests of each command, against moto on loopback."""
    from deltalake import DeltaTable, write_deltalake

    from tests.sources.storage.servers import start_s3_server, upload

    even = Input(250_000, 30)
    harness.print_header("on S3", "command", "stored", "fetched", "requests")
    with start_s3_server() as server, TemporaryDirectory() as directory:

        def measure_command(data: Input, name: str, *arguments: str | Path) -> None:
            server.requests.clear()
            harness.time_command(build_cli_command(*arguments))
            files = [data.path] if data.path.is_file() else data.path.glob("*.parquet")
            stored_bytes = sum(file.stat().st_size for file in files)
            sizes = (f"{size / 1e6:.1f} MB" for size in (stored_bytes, server.bytes_sent))
            harness.print_row(data, name, *sizes, len(server.requests))

        for data in (
            even,
            replace(even, null_pattern="clustered"),
            replace(even, file_format="delta"),
        ):
            url = upload(server, data.path, data.path.name)
            for command in ("cooccur", "scan"):
                measure_command(data, f"`{command}`", command, url)
        config = Path(directory, "nullbayes.toml")
        config.write_text(f"source = '{url}'")
        measure_command(data, "the first `audit`", "audit", "--config", config)
        new_rows = DeltaTable(data.path).to_pyarrow_dataset().head(even.rows // 100)
        write_deltalake(url, new_rows, mode="append", storage_options={"allow_http": "true"})
        measure_command(data, "`audit` after 1% more rows", "audit", "--config", config)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "s3"])
    parser.add_argument("--scale", type=float, default=0.05, help="1 is the whole tall table")
    parser.add_argument("--pairs", type=int, default=3)
    arguments = parser.parse_args()
    for part in arguments.parts:
        {"speed": measure_speed, "s3": measure_s3_traffic}[part](
            Plan(arguments.pairs, arguments.scale)
        )
