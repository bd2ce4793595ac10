"""Compares `scan` on real tables with a script that uses pandas and scikit-learn.

usage: python -m benchmarks.scans [CSV...] [--against CHECKOUT]

With --against, it compares with an earlier release on tables of extreme shapes.
"""

import argparse
import compileall
import gzip
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import (
    DATA,
    INPUTS,
    ROOT,
    Plan,
    build_cli_command,
    build_python_command,
    print_header,
    print_row,
)
from benchmarks.inputs import Input
from benchmarks.speed import MANY, WIDE, WIDEST

_MIN_FILE_BYTES, _MAX_FILE_BYTES = 1_000_000, 4_000_000
_RELEASE = "import sys; sys.path.insert(0, sys.argv.pop(1)); from nullbayes.cli import main; main()"

# A tree of depth 3 for each column with missing values, on all the other columns.
PEER = """
import sys
import pandas as pd
from sklearn.tree import DecisionTreeClassifier, export_text

header = open(sys.argv[1], errors="replace").readline()
separator = max(",;|\\t", key=header.count)
table = pd.read_csv(sys.argv[1], sep=separator, encoding_errors="replace", low_memory=False)
missing = table.isna()
print(missing.sum(), missing.loc[:, missing.any()].corr())
codes = pd.DataFrame({
    name: column if column.dtype.kind in "iuf" else pd.factorize(column, sort=True)[0]
    for name, column in table.items()
})
for name in table.columns[missing.any() & ~missing.all()]:
    others = codes.drop(columns=name)
    tree = DecisionTreeClassifier(max_depth=3).fit(others, missing[name])
    print(name, export_text(tree, feature_names=list(others)))
"""


def iter_real_tables() -> Iterator[Path]:
    """Decompress each real table of ordinary size, and yield its path."""
    INPUTS.mkdir(parents=True, exist_ok=True)
    for compressed_path in sorted((DATA / "verdicts").glob("*.csv.gz")):
        text = gzip.decompress(compressed_path.read_bytes())
        if _MIN_FILE_BYTES < len(text) <= _MAX_FILE_BYTES:
            (INPUTS / compressed_path.stem).write_bytes(text)
            yield INPUTS / compressed_path.stem


def measure_scans(plan: Plan, paths: list[Path] | None = None) -> None:
    """Compare `scan` with the peer script on `paths`, or on the real tables."""
    print_header("table", "MB", "`scan`", "pandas and scikit-learn", "speed")
    ratios = []
    for path in paths or iter_real_tables():
        comparison = plan.compare(build_cli_command("scan", path), build_python_command(PEER, path))
        print_row(path.stem, f"{path.stat().st_size / 1e6:.1f}", comparison)
        ratios.append(comparison.ratio)
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}x; minimum {min(ratios):.2f}x.")


def compare_with_release(plan: Plan, checkout: Path) -> None:
    """Compare `scan` with the release in the directory `checkout`."""
    compileall.compile_dir(checkout / "nullbayes", quiet=1)
    print_header("input", "`scan`", "the earlier release", "speed")
    for data in (WIDE, WIDEST, MANY, Input(100_000, 30, file_format="sqlite")):
        print_row(
            data,
            plan.compare(
                build_cli_command("scan", data.path),
                build_python_command(_RELEASE, checkout, "scan", data.path),
            ),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--pairs", type=int, default=3)
    arguments = parser.parse_args()
    compileall.compile_dir(ROOT / "nullbayes", quiet=1)
    if arguments.against:
        compare_with_release(Plan(arguments.pairs), arguments.against.resolve())
    else:
        measure_scans(Plan(arguments.pairs), [path.resolve() for path in arguments.paths])
