"""Plants faults in real tables. Labels cover whole columns, so they miss a fault in part of one."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

import nullbayes
from nullbayes.core.findings import Finding
from training.examples import Example, SourceExamples, build_example
from training.real_sources import LabelledSource, load_frames
from training.value_planting import Planter

FAULT_KINDS = ("stops", "outage", "segment")
_MIN_ROW_COUNT = 1000
_MIN_LOST_CELL_COUNT = 20
_TRAINING_ROW_COUNT = 4000
_TRAINING_SEED = 1000  # the benchmark uses others


@dataclass(frozen=True)
class PlantedFault:
    """A table in which one column has lost its values in some rows."""

    kind: str
    column: str
    prior_missing_rate: float
    lost_count: int  # the values that the fault removed
    frame: pd.DataFrame
    cause_column: str

    def is_reported_by(self, finding: Finding) -> bool:
        """Return whether the finding has a cause, and at least half as many cells as were lost."""
        has_cells = 2 * finding.cells_by_column.get(self.column, 0) >= self.lost_count
        return has_cells and bool(finding.inside or finding.details.outages)


def load_largest_frame(source: LabelledSource, max_row_count: int) -> pd.DataFrame | None:
    """Return the source's largest table, or None if that is too small to plant faults in."""
    frame = max(load_frames(source.path, max_row_count).values(), key=len)
    return frame if len(frame) >= _MIN_ROW_COUNT else None


def plant_faults(
    frame: pd.DataFrame, rng: np.random.Generator, stray_rate: float = 0
) -> Iterator[PlantedFault]:
    """Yield a fault of each kind for which the table has a time column or a category.

    The column is drawn from all that have values to lose in the fault's rows. It also loses a
    random share `stray_rate` of its other values.
    """
    distinct_counts = frame.nunique()
    complete = [name for name in frame if frame[name].notna().all() and distinct_counts[name] > 2]
    times = [n for n in complete if frame[n].dtype.kind == "M" and distinct_counts[n] > 50]
    categories = [
        (name, value)
        for name in complete
        if frame[name].dtype == "string" and distinct_counts[name] <= 100
        for value, share in frame[name].value_counts(normalize=True).items()
        if 0.03 <= share <= 0.2
    ]
    for kind in FAULT_KINDS:
        if kind == "segment" and categories:
            cause_column, value = categories[rng.integers(len(categories))]
            rows = frame[cause_column] == value
        elif kind != "segment" and times:
            cause_column = times[0]
            start = rng.uniform(0.75, 0.95) if kind == "stops" else rng.uniform(0.2, 0.7)
            bounds = frame[cause_column].quantile([start, 1 if kind == "stops" else start + 0.05])
            rows = frame[cause_column].between(*bounds)
        else:
            continue
        lost_counts = frame[rows].count().drop(cause_column)
        if columns := list(lost_counts.index[lost_counts >= _MIN_LOST_CELL_COUNT]):
            column = columns[rng.integers(len(columns))]
            values = frame[column].mask(rows | (rng.random(len(frame)) < stray_rate))
            yield PlantedFault(
                kind,
                column,
                float(frame[column].isna().mean()),
                int(lost_counts[column]),
                frame.assign(**{column: values}),
                cause_column,
            )


def scan_planted_faults(source: LabelledSource) -> SourceExamples:
    """Plant faults in a source, and return the findings that name their causes as examples."""
    rng = np.random.default_rng([_TRAINING_SEED, zlib.crc32(source.name.encode())])
    frame, examples = load_largest_frame(source, _TRAINING_ROW_COUNT), []
    for fault in () if frame is None else plant_faults(frame, rng, rng.choice([0, 0.01])):
        result = nullbayes.fixes(fault.frame, examples=0, threads=1, show_values=True)
        examples += [
            build_example(finding, "defect")
            for finding in result.findings
            if finding.columns == (fault.column,) and fault.is_reported_by(finding)
            if any(condition.column == fault.cause_column for condition in finding.conditions)
        ][:1]
    examples += () if frame is None else iter_stand_in_examples(frame, source.name)
    return SourceExamples(source.name, "planted", source.group, [], examples)


def iter_stand_in_examples(frame: pd.DataFrame, source_name: str) -> Iterator[Example]:
    """Plant a constant and a zero, the stand-ins that their value alone does not decide."""
    planter = Planter(
        frame, np.random.default_rng([_TRAINING_SEED, zlib.crc32(source_name.encode())])
    )
    for planted in filter(None, (planter.plant_constant(), planter.plant_zero())):
        findings = nullbayes.fixes(planted.tables, examples=0, threads=1, show_values=True).findings
        for finding in filter(planted.is_reported_by, findings):
            if finding.assessment.is_stand_in:
                yield build_example(finding, "defect")
