"""Rebuilds the verdict model.

usage: python -m training [DIRECTORY...]    scan the sources, write the feature table, and fit
       python -m training --fit-only        fit on the committed feature table

Each DIRECTORY holds labelled sources with their data; ../shared/data/verdicts is always read. A
source whose data is in none of them keeps its committed examples.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from nullbayes.verdicts.model import MODEL_PATH
from training.absence_scenarios import ABSENCE_SCENARIOS, scan_absence_scenario
from training.evaluation import cross_validate, summarize_score
from training.examples import read_table, write_table
from training.fitting import fit_model
from training.planting import scan_planted_faults
from training.real_sources import SHARED_DIRECTORY, iter_labelled_sources, scan_labelled_source
from training.scenarios import SCENARIOS, scan_scenario

_PROVENANCES = ("real", "planted", "constructed")


def rebuild_table(directories: Sequence[Path], provenances: Sequence[str]) -> None:
    """Scan the sources of these provenances, and replace their examples in the feature table."""
    sources = list(iter_labelled_sources([SHARED_DIRECTORY, *directories]))
    jobs = {
        "real": (scan_labelled_source, sources),
        "planted": (scan_planted_faults, sources),
        "constructed": (scan_scenario, SCENARIOS),
    }
    with ProcessPoolExecutor() as pool:
        scanned = [result for name in provenances for result in pool.map(*jobs[name])]
        if "constructed" in provenances:
            scanned += pool.map(scan_absence_scenario, ABSENCE_SCENARIOS)
    table = {
        (source.provenance, source.name): source
        for source in read_table()
        if source.provenance != "constructed" or source.name in {*SCENARIOS, *ABSENCE_SCENARIOS}
    }
    if retained := {name for kind, name in table if kind == "real"} - {s.name for s in sources}:
        print(
            f"{len(retained)} sources have no data here, and keep their examples.", file=sys.stderr
        )
    write_table((table | {(s.provenance, s.name): s for s in scanned}).values())


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--fit-only", action="store_true")
    parser.add_argument("--only", choices=_PROVENANCES, action="append", help="scan only these")
    arguments = parser.parse_args()
    if not arguments.fit_only:
        rebuild_table(arguments.directories, arguments.only or _PROVENANCES)
    sources = read_table()
    MODEL_PATH.write_text(json.dumps(vars(fit_model(sources)), indent=1) + "\n")
    print(json.dumps(summarize_score(cross_validate(sources).values()), indent=1))


if __name__ == "__main__":
    main()
