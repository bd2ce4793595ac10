"""Times `diff` on equal sources against one `cooccur`, and counts its false alarms.

python -m benchmarks.diff [PAIRS OF SAMPLES]
"""

import shutil
import sys

import numpy as np
import pyarrow as pa

import nullbayes
from benchmarks import harness
from benchmarks.inputs import Input

_INPUTS = [
    Input(24_000, 20, file_format="duckdb"),
    Input(2_000_000, 20, file_format="duckdb"),
    Input(2_000_000, 20),
    Input(100_000, 20, file_format="sqlite"),
]
_RATES = (0.0005, 0.005, 0.02, 0.05, 0.2, 0.5, 0.9)


def measure_cost() -> None:
    """Print the time of `diff` with a copy of each input, and that of `cooccur`."""
    harness.print_header("input", "diff with a copy", "cooccur", "ratio")
    for source in _INPUTS:
        copy = source.path.with_name(f"copy-{source.path.name}")
        if not copy.exists():
            shutil.copy(source.path, copy)
        commands = (
            harness.build_cli_command("diff", source.path, copy),
            harness.build_cli_command("cooccur", copy),
        )
        timings = harness.Plan().compare(*commands)
        harness.print_row(source, timings.subject, timings.peer, f"{1 / timings.ratio:.2f}")


def generate_sample(seed: int) -> pa.Table:
    """Return a healthy table. Its ids start at 0, so all samples share their keys."""
    generator = np.random.default_rng(seed)
    row_count = int(generator.integers(2_000, 4_000))
    columns = {
        f"value_{n}": pa.array(
            generator.normal(size=row_count), mask=generator.random(row_count) < rate
        )
        for n, rate in enumerate(_RATES)
    }
    return pa.table({"id": np.arange(row_count), **columns})


def main(pair_count: int = 100) -> None:
    """Print the timings, then how many of `pair_count` healthy pairs fail."""
    measure_cost()
    results = (
        nullbayes.diff(generate_sample(2 * n), generate_sample(2 * n + 1))
        for n in range(pair_count)
    )
    failure_count = sum(result.status != "pass" for result in results)
    print(f"\n{failure_count} of {pair_count:,} pairs of samples of one healthy population failed.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
