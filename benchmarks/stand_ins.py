"""Plants stand-ins and misplaced values in real tables: python -m benchmarks stand-ins"""

import zlib
from collections import Counter

import numpy as np

import nullbayes
from benchmarks.harness import Plan, print_header, print_row
from nullbayes.core.findings import Verdict
from training.planting import load_largest_frame
from training.real_sources import SHARED_DIRECTORY, iter_labelled_sources
from training.value_planting import PlantedValues, Planter

_ROW_COUNT = 4000
_TOP_COUNT = 3
_SEED = 0


PLANTERS = {
    "constant among unique values": Planter.plant_constant,
    "zero below the range": Planter.plant_zero,
    "key of an Unknown row": Planter.plant_unknown_key,
    "moved to a sibling": Planter.plant_moved_values,
    "never backfilled": Planter.plant_missing_backfill,
}


def measure_stand_ins(plan: Plan) -> None:
    """Print, for each kind, how many planted faults are found, and how many among the top fixes."""
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in PLANTERS}
    sources = list(iter_labelled_sources([SHARED_DIRECTORY]))
    for source in sources[: max(round(plan.scale * len(sources)), 1)]:
        if (frame := load_largest_frame(source, _ROW_COUNT)) is None:
            continue
        planter = Planter(frame, np.random.default_rng([_SEED, zlib.crc32(source.name.encode())]))
        for kind, plant in PLANTERS.items():
            if planted := plant(planter):
                counts[kind].update(score_fault(planted))
    print_header("kind", "planted", "found", f"in the first {_TOP_COUNT} fixes", "as a mistake")
    for kind, count in counts.items():
        print_row(kind, *(count[outcome] for outcome in ("planted", "found", "top", "mistake")))


def score_fault(planted: PlantedValues) -> list[str]:
    """Scan the table with the fault, and return the outcomes that apply."""
    result = nullbayes.fixes(planted.tables, table="facts", examples=0, threads=1, show_values=True)
    fixes = [finding for finding in result.findings if finding.verdict is not Verdict.INTENDED]
    groups = {
        "found": result.findings,
        "top": fixes[:_TOP_COUNT],
        "mistake": [fix for fix in fixes if fix.verdict is Verdict.MISTAKE],
    }
    return [
        "planted",
        *(n for n, group in groups.items() if any(map(planted.is_reported_by, group))),
    ]
