"""Runs all benchmarks, or those named: python -m benchmarks [PART...]"""

import argparse
import compileall
from pkgutil import resolve_name

from benchmarks import harness

# The module and function of each part. The function takes a Plan and prints Markdown tables.
PARTS = {
    "counting": "speed:measure_counting",
    "formats": "speed:measure_formats",
    "scanning": "speed:measure_scanning",
    "scans": "scans:measure_scans",
    "growth": "speed:measure_growth",
    "memory": "speed:measure_memory",
    "unseen": "unseen:measure_unseen",
    "commands": "commands:measure_commands",
    "features": "features:measure_features",
    "report": "report:measure_report",
    "audits": "audit_speed:measure_audits",
    "classifier": "classifier:measure_classifier",
    "postgresql": "postgresql:measure_postgresql",
    "spark": "spark:measure_spark",
    "faults": "faults:measure_faults",
    "keys": "nested:measure_planted_keys",
    "nested": "nested:measure_nested_speed",
    "stand-ins": "stand_ins:measure_stand_ins",
    "drift": "drift:measure_drift",
}


def main() -> None:
    """Run each requested part, and exit with an error if any of them failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--pairs", type=int, default=3, help="timed runs of each side")
    parser.add_argument("--scale", type=float, default=1, help="factor for each input's size")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"unknown parts: {', '.join(unknown)}")
    compileall.compile_dir(harness.ROOT / "nullbayes", quiet=1)  # as installing it would
    plan, failed = harness.Plan(arguments.pairs, arguments.scale), []
    for part in arguments.parts or PARTS:
        print(f"\n## {part}\n", flush=True)
        try:
            resolve_name(f"benchmarks.{PARTS[part]}")(plan)
        except Exception as error:  # such as a server that is not installed; continue
            failed.append(part)
            print(f"Not measured: {harness.summarize_error(error)}", flush=True)
    if failed:
        raise SystemExit(f"\nThese parts did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
