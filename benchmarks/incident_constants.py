"""Estimates how much of the segment search's F1 on real incidents comes from tuning its constants.

usage: python -m benchmarks.incident_constants [--settings COUNT] [--directory DIRECTORY]

It varies each constant alone, and then draws random settings of all of them. The cross-validated
F1 picks the best setting on nine tenths of the incidents and scores it on the rest. That corrects
for the choice of constants, but not for the choice of the method, which also saw the incidents.
"""

import argparse
import json
from contextlib import ExitStack
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.harness import print_header, print_row
from benchmarks.incidents import DEFAULT_DIRECTORY, compute_f1, count_matches
from nullbayes.core.conditions import Condition
from nullbayes.subgroups import change_model, change_refinement, change_search
from nullbayes.subgroups.change_attribution import GroupCounts, find_rise_segments

_MODULES = (change_model, change_search, change_refinement)
_GRID = {
    "_DISCOUNT": (0.75, 0.85, 0.95),
    "_PRIOR_MISSING_COUNT": (3, 10, 30),
    "_MEAN_EFFECTS": ((2, 4), (1, 2, 4, 8), tuple(range(1, 9))),
    "_AFFECTED_SCALE": (0.5, 1.0, 2.0),
    "_UNAFFECTED_SCALE": (0.15, 0.3, 0.6),
    "_DEGREES_OF_FREEDOM": (4, 15, 60),
    "_BEAM_WIDTH": (1, 2, 4),
    "MIN_RISE_SHARE": (0.15, 0.25, 0.35),
    "MIN_ODDS_RATIO": (1.2, 1.5, 2.0),
    "_MIN_SCORE": (np.log(10), np.log(100), np.log(1000)),
    "_MIN_CONTRAST": (1.5, 2.0, 3.0),
    "_MIN_RETAINED_SHARE": (0.6, 0.8, 0.9),
    "_MAX_MEAN_DEVIANCE": (1.0, 1.5, 3.0),
    "_MAX_LEVEL_COUNT": (6, 12, 24),
}
_FOLD_COUNT = 10
_REPEAT_COUNT = 20


def load_incident(path: Path) -> tuple[list[change_model.Attribute], GroupCounts, GroupCounts]:
    """Return the arguments of `find_rise_segments`, from the earlier minutes to minute 0."""
    groups = pd.read_csv(path, keep_default_na=False)
    minutes, rows, missing = (groups.pop(n) for n in ("minute", "row_count", "missing_count"))
    attributes = [
        change_model.Attribute(name, codes, values.tolist())
        for name in groups
        for codes, values in [pd.factorize(groups[name], sort=True)]
        if len(values) > 1
    ]
    before, after = (GroupCounts(rows * m, missing * m) for m in (minutes != 0, minutes == 0))
    return attributes, before, after


def score_setting(incidents, causes, setting: dict) -> np.ndarray:
    """Return the result of `count_matches` for each incident, with these constants replaced."""
    with ExitStack() as stack:
        for name, value in setting.items():
            modules = [module for module in _MODULES if hasattr(module, name)]
            assert modules, f"no module defines {name}"
            for module in modules:
                stack.enter_context(patch.object(module, name, value))
        found = [[s.conditions for s in find_rise_segments(*incident)] for incident in incidents]
    return np.array(list(map(count_matches, found, causes, strict=True)))


def cross_validate(matches: np.ndarray, rng: np.random.Generator) -> float:
    """Return the held-out F1, given the match counts per setting and incident."""
    total = np.zeros(3)
    for fold in np.array_split(rng.permutation(matches.shape[1]), _FOLD_COUNT):
        training_counts = np.delete(matches, fold, axis=1).sum(axis=1)
        total += matches[np.argmax(list(map(compute_f1, training_counts))), fold].sum(axis=0)
    return compute_f1(total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, default=DEFAULT_DIRECTORY)
    parser.add_argument("--settings", type=int, default=100, help="the number of random settings")
    arguments = parser.parse_args()
    labels = json.loads((arguments.directory / "causes.json").read_bytes())
    incidents = [load_incident(arguments.directory / f"{name}.csv.gz") for name in labels]
    causes = [
        [[Condition(column, "=", value) for column, value in c.items()] for c in conjunctions]
        for conjunctions in labels.values()
    ]
    print_header("constant", "F1, lower", "F1, higher")
    for name, (lower, _, higher) in _GRID.items():
        results = (score_setting(incidents, causes, {name: value}) for value in (lower, higher))
        print_row(name, *(f"{compute_f1(result.sum(axis=0)):.3f}" for result in results))
    choose, rng = Random(0).choice, np.random.default_rng(0)
    settings = [{n: choose(v) for n, v in _GRID.items()} for _ in range(arguments.settings)]
    matches = np.array([score_setting(incidents, causes, setting) for setting in settings])
    shipped = score_setting(incidents, causes, {})
    resampled = [compute_f1(rng.choice(shipped, len(shipped)).sum(axis=0)) for _ in range(1000)]
    print(f"\nShipped constants: {compute_f1(shipped.sum(axis=0)):.3f}")
    print(f"Its standard error, by resampling the incidents: {np.std(resampled):.3f}")
    print(f"Median of random settings: {np.median([compute_f1(m) for m in matches.sum(1)]):.3f}")
    scores = [cross_validate(matches, rng) for _ in range(_REPEAT_COUNT)]
    print(f"Cross-validated choice among them: {np.mean(scores):.3f}")


if __name__ == "__main__":
    main()
