"""Real sources with model-labelled columns, and the examples that a scan of each gives."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import nullbayes
from nullbayes.sources.session import open_session
from training.examples import SourceExamples, build_example, find_majority

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "verdicts"


@dataclass(frozen=True)
class LabelledSource:
    """A source's data, and the label of each of its columns by table and column."""

    name: str
    path: Path
    group: str
    labels: dict[tuple[str, str], str]


def iter_labelled_sources(directories: Iterable[Path]) -> Iterator[LabelledSource]:
    """Yield each source in `directories` whose data lies beside its NAME.json."""
    for path in (path for directory in directories for path in sorted(directory.glob("*.json"))):
        record = json.loads(path.read_text("utf-8"))
        labels = {(c["table"], c["column"].strip()): c["label"] for c in record["columns"]}
        if (data_path := path.parent / record["file"]).exists():
            yield LabelledSource(path.stem, data_path, record.get("group", path.stem), labels)


def scan_labelled_source(source: LabelledSource) -> SourceExamples:
    """Scan a source, and give each finding the label that covers most of its labelled cells."""
    result = nullbayes.fixes(source.path, examples=0, threads=1, show_values=True)
    listed = {(finding.table, finding.id) for finding in result.findings}
    examples = []
    for finding in (finding for report in result.reports for finding in report.findings):
        cell_counts: Counter[str] = Counter()
        for column, cell_count in finding.cells_by_column.items():
            if label := source.labels.get((finding.table, column)):
                cell_counts[label] += cell_count
        is_listed = (finding.table, finding.id) in listed
        if finding.cells and (is_listed or cell_counts):  # the labels are about cells
            examples.append(build_example(finding, find_majority(cell_counts), is_listed))
    column_labels = [(*key, label) for key, label in source.labels.items()]
    return SourceExamples(source.name, "real", source.group, column_labels, examples)


def load_frames(path: Path, max_row_count: int | None = None) -> dict[str, pd.DataFrame]:
    """Return each table of a source, typed as nullbayes reads it.

    With `max_row_count`, a larger table is thinned evenly to at most that many rows.
    """
    frames = {}
    with open_session(path, {"threads": 1}) as session:
        for name in session.table_names:
            relation = session.source.describe_table(name)
            if relation.table.is_view:
                continue
            names = relation.table.column_names
            query = relation.build_select(*map(relation.build_raw_value, names))
            rows = session.source.fetch_rows(query)
            step = len(rows) // max_row_count + 1 if max_row_count else 1
            frame = pd.DataFrame(rows[::step], columns=list(names), dtype=object).convert_dtypes()
            for column in relation.table.columns:
                values = frame[column.name]
                if column.kind.is_time:
                    frame[column.name] = pd.to_datetime(values, errors="coerce", utc=True)
                elif column.kind.is_number:
                    frame[column.name] = pd.to_numeric(values, errors="coerce")
                elif values.dtype == object:  # SQLite may mix types in a column
                    frame[column.name] = values.map(str, na_action="ignore").astype("string")
            frames[name] = frame
    return frames
