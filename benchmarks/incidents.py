"""Scores the search for the segment behind a rise, on real incidents and on synthetic tables.

usage: python -m benchmarks.incidents [real] [faults] [uniform] [speed] [--directory DIRECTORY]

`real` expands each incident's counts to rows and runs `nullbayes.diff` on them. The other parts
call the search directly. F1 counts exactly matching segments over all incidents. A list of values
counts as one segment for each value. All of these incidents informed the search's design and
constants, so their F1 overestimates that of unseen incidents; see `incident_constants`.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import nullbayes
from benchmarks.harness import ROOT, print_header, print_row
from nullbayes.core.conditions import Condition
from nullbayes.subgroups.change_attribution import GroupCounts, find_rise_segments
from nullbayes.subgroups.change_model import Attribute

DEFAULT_DIRECTORY = ROOT.parent / "shared/data/incidents"
_CARDINALITIES = {"channel": 3, "region": 8, "plan": 2, "device": 5, "store": 200, "day": 60}
_FAULTS = {
    "one value": [[Condition("region", "=", 3)]],
    "one rare value": [[Condition("store", "=", 17)]],
    "two conditions": [[Condition("channel", "=", 1), Condition("region", "=", 3)]],
    "three conditions": [
        [Condition("channel", "=", 1), Condition("plan", "=", 0), Condition("device", "=", 2)]
    ],
    "list": [[Condition("store", "in", (5, 60, 130))]],
    "from a day on": [[Condition("day", ">=", 45)]],
    "range and value": [
        [Condition("channel", "=", 2), Condition("day", ">=", 20), Condition("day", "<=", 29)]
    ],
    "two segments": [
        [Condition("channel", "=", 0), Condition("region", "=", 1)],
        [Condition("channel", "=", 2), Condition("region", "=", 6)],
    ],
}
_UNIFORM_CHANGES = {
    "no change": lambda rates: rates,
    "5% of values lost": lambda rates: rates + 0.05 * (1 - rates),
    "rates doubled": lambda rates: np.minimum(2 * rates, 1),
    "odds tripled": lambda rates: 3 * rates / (1 + 2 * rates),
}
_OPERATORS = {"=": np.equal, "in": np.isin, ">=": np.greater_equal, "<=": np.less_equal}


def expand_rows(groups: pd.DataFrame) -> pd.DataFrame:
    """Return `row_count` rows for each group, of which `missing_count` have no `value`."""
    groups = groups.reset_index(drop=True)
    rows = groups.loc[groups.index.repeat(groups["row_count"])]
    is_missing = rows.groupby(level=0).cumcount() < rows["missing_count"]
    rows = rows.assign(value=np.where(is_missing, np.nan, 1.0))
    return rows.drop(columns=["minute", "row_count", "missing_count"]).reset_index(drop=True)


def diff_incident(path: Path) -> list[list[Condition]]:
    """Return the conditions of each finding of `diff`, from the earlier minutes to minute 0."""
    groups = pd.read_csv(path, keep_default_na=False)
    groups = groups.astype(dict.fromkeys(groups.select_dtypes(exclude="number"), "category"))
    is_after = groups["minute"] == 0
    result = nullbayes.diff(expand_rows(groups[~is_after]), expand_rows(groups[is_after]))
    return [
        [
            Condition(
                c["column"], c["op"], tuple(c["value"]) if c["op"] == "in" else c.get("value")
            )
            for c in finding["conditions"]
        ]
        for finding in result.to_dict()["findings"]
        if finding["conditions"]
    ]


def expand_lists(conjunctions) -> set[frozenset]:
    """Return one segment for each combination of the values in a conjunction's lists."""
    segments = set()
    for conditions in conjunctions:
        options = [
            [Condition(c.column, "=", str(value)) for value in c.values]
            if c.op in ("=", "in")
            else [c]
            for c in conditions
        ]
        segments.update(map(frozenset, product(*options)))
    return segments


def count_matches(actual_conjunctions, expected_conjunctions) -> np.ndarray:
    """Return the numbers of true positives, false positives and false negatives."""
    actual = expand_lists(actual_conjunctions)
    expected = expand_lists(expected_conjunctions)
    return np.array([len(actual & expected), len(actual - expected), len(expected - actual)])


def compute_f1(matches: np.ndarray) -> float:
    return 2 * matches[0] / (matches[0] + matches.sum())


def score_incidents(directory: Path) -> None:
    causes = json.loads((directory / "causes.json").read_text(encoding="utf-8"))
    matches = [
        count_matches(
            diff_incident(directory / f"{name}.csv.gz"),
            [[Condition(column, "=", value) for column, value in c.items()] for c in causes[name]],
        )
        for name in sorted(causes)
    ]
    print_header("incidents", "count", "true positives", "false positives", "false negatives", "F1")
    for title, part in (("even", matches[::2]), ("odd", matches[1::2]), ("all", matches)):
        total = np.sum(part, axis=0)
        print_row(title, len(part), *total, f"{compute_f1(total):.3f}")


def generate_table(rng, cardinalities, group_count):
    """Return attributes, and baseline rates that depend on the first two of them."""
    attributes = [
        Attribute(name, rng.integers(size, size=group_count), range(size), name.startswith("day"))
        for name, size in cardinalities.items()
    ]
    odds = np.full(group_count, rng.choice([0.002, 0.02, 0.1]))
    for attribute in attributes[:2]:
        odds *= rng.lognormal(0, 0.7, len(attribute.values))[attribute.codes]
    return attributes, odds / (1 + odds)


def sample_counts(rng, attributes, rates, noise: float = 0) -> GroupCounts:
    """Sample a version. `noise` is the standard deviation of each value's effect on log odds."""
    factors = np.exp(sum(rng.normal(0, noise, len(a.values))[a.codes] for a in attributes))
    rows = rng.poisson(5, len(rates))
    return GroupCounts(rows, rng.binomial(rows, rates * factors / (1 - rates + rates * factors)))


def inject_fault(attributes, rates, conjunctions, loss_rate: float):
    """Return the rates after `loss_rate` of the values in the segments are lost."""
    codes = {attribute.name: attribute.codes for attribute in attributes}
    is_affected = np.any(
        [
            np.all([_OPERATORS[c.op](codes[c.column], c.value) for c in conditions], axis=0)
            for conditions in conjunctions
        ],
        axis=0,
    )
    return np.minimum(rates + is_affected * loss_rate * (1 - rates), 1)


def score_faults(trial_count: int) -> None:
    print_header("fault", "F1, binomial", "F1, overdispersed")
    for fault_index, (title, conjunctions) in enumerate(_FAULTS.items()):
        scores = []
        for noise in (0, 0.1):
            matches = np.zeros(3)
            for seed in range(trial_count):
                rng = np.random.default_rng([fault_index, seed])
                attributes, rates = generate_table(rng, _CARDINALITIES, 5000)
                faulty = inject_fault(attributes, rates, conjunctions, rng.choice([0.3, 0.6, 1]))
                versions = [sample_counts(rng, attributes, r, noise) for r in (rates, faulty)]
                segments = find_rise_segments(attributes, *versions)
                matches += count_matches([s.conditions for s in segments], conjunctions)
            scores.append(f"{compute_f1(matches):.2f}")
        print_row(title, *scores)


def count_false_segments(trial_count: int) -> None:
    print_header("uniform change", "segment named, binomial", "segment named, overdispersed")
    for change_index, (title, change_rates) in enumerate(_UNIFORM_CHANGES.items()):
        cells = []
        for noise in (0, 0.1):
            named_count = 0
            for seed in range(trial_count):
                rng = np.random.default_rng([100 + change_index, seed])
                attributes, rates = generate_table(rng, _CARDINALITIES, rng.choice([200, 5000]))
                before = sample_counts(rng, attributes, rates, noise)
                after = sample_counts(rng, attributes, change_rates(rates), noise)
                named_count += bool(find_rise_segments(attributes, before, after))
            cells.append(f"{named_count} of {trial_count}")
        print_row(title, *cells)


def measure_speed() -> None:
    rng = np.random.default_rng(0)
    sizes = (2, 10, 100, 1000)
    extra = {f"{'day' if i % 3 == 0 else 'code'}_{i}": sizes[i % 4] for i in range(24)}
    attributes, rates = generate_table(rng, _CARDINALITIES | extra, 300_000)
    before = sample_counts(rng, attributes, rates)
    changes = {title: inject_fault(attributes, rates, c, 0.5) for title, c in _FAULTS.items()}
    changes["uniform"] = _UNIFORM_CHANGES["rates doubled"](rates)
    print_header("300,000 groups, 30 attributes", "CPU seconds")
    for title, changed_rates in changes.items():
        after = sample_counts(rng, attributes, changed_rates)
        start = time.process_time()
        find_rise_segments(attributes, before, after)
        print_row(title, f"{time.process_time() - start:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["real", "faults", "uniform", "speed"])
    parser.add_argument("--directory", type=Path, default=DEFAULT_DIRECTORY)
    parser.add_argument("--trials", type=int, default=50, help="seeds for each synthetic case")
    arguments = parser.parse_args()
    parts = {
        "real": lambda: score_incidents(arguments.directory),
        "faults": lambda: score_faults(arguments.trials),
        "uniform": lambda: count_false_segments(arguments.trials),
        "speed": measure_speed,
    }
    for part in arguments.parts or parts:
        parts[part]()
        print()


if __name__ == "__main__":
    main()
