"""The feature table: one example for each finding of each labelled source."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nullbayes.core.findings import Finding
from nullbayes.scanning.ranking import is_leftover

TABLE_PATH = Path(__file__).with_name("features.jsonl")

type Provenance = Literal["real", "planted", "constructed"]


@dataclass(frozen=True)
class Example:
    """A finding, as the model and the score see it."""

    label: str  # "defect", "intended", "unclear", or empty for none
    features: Mapping[str, float]
    table: str = ""
    cells_by_column: Mapping[str, int] = frozendict()
    row_count: int = 0
    is_listed: bool = True  # false for one that is listed under another finding
    is_leftover: bool = False  # it ranks after the other mistakes


@dataclass(frozen=True)
class SourceExamples:
    """The examples of one source, or of the faults planted in it, or of one scenario."""

    name: str
    provenance: Provenance
    group: str  # sources of one publisher are left out together
    column_labels: list[tuple[str, str, str]]  # table, column and label
    examples: list[Example]


def build_example(finding: Finding, label: str, is_listed: bool = True) -> Example:
    """Return the example for a finding of a scan."""
    return Example(
        label,
        finding.assessment.feature_values,
        finding.table,
        dict(finding.cells_by_column),
        finding.rows,
        is_listed,
        is_leftover(finding),
    )


def find_majority(counts: Counter[str]) -> str:
    """Return the key that has more than half of the total, or an empty string."""
    return next((key for key, count in counts.items() if 2 * count > counts.total()), "")


def read_table(path: Path = TABLE_PATH) -> list[SourceExamples]:
    """Read the feature table. A line with a `name` starts a source, and its examples follow."""
    sources: list[SourceExamples] = []
    for line in path.read_text("utf-8").splitlines():
        record = json.loads(line)
        if isinstance(record, dict):
            sources.append(SourceExamples(**record, examples=[]))
        else:
            sources[-1].examples.append(Example(*record))
    return sources


def write_table(sources: Iterable[SourceExamples], path: Path = TABLE_PATH) -> None:
    """Write the feature table, in a fixed order so that versions can be compared."""
    records: list[Any] = []
    for source in sorted(sources, key=lambda source: (source.provenance, source.name)):
        records.append({key: value for key, value in vars(source).items() if key != "examples"})
        records += [list(vars(example).values()) for example in source.examples]
    lines = (json.dumps(record, separators=(",", ":"), ensure_ascii=False) for record in records)
    path.write_text("\n".join([*lines, ""]), "utf-8")
