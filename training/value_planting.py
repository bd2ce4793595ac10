"""Plants stand-ins and misplaced values in a real table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nullbayes.core.findings import Finding

_MIN_CELL_COUNT = 20
_CONSTANTS = ("__unchanged_toast_datum", "[REDACTED]", "00000000", "see source", "test@test.com")


@dataclass(frozen=True)
class PlantedValues:
    """Tables in which `facts` has lost `cell_count` values of `column`."""

    tables: dict[str, pd.DataFrame]
    column: str
    cell_count: int
    stand_in: str | None = None

    def is_reported_by(self, finding: Finding) -> bool:
        """Return whether the finding names the stand-in or a donor, for half of the cells."""
        if finding.table != "facts" or self.column not in finding.columns:
            return False
        if self.stand_in:
            return 2 * finding.placeholders.get(self.stand_in, 0) >= self.cell_count
        donors = finding.details.donors
        return any(d.target == self.column and 2 * d.rows >= self.cell_count for d in donors)


class Planter:
    """Plants each kind of fault in one table. A method returns None if no column suits it."""

    def __init__(self, frame: pd.DataFrame, rng: np.random.Generator) -> None:
        self._frame, self._rng = frame, rng
        self._distinct_counts = frame.nunique()
        complete = [name for name in frame if frame[name].notna().all()]
        times = [n for n in complete if frame[n].dtype.kind == "M"]
        self._time = next((n for n in times if self._distinct_counts[n] > 50), None)
        order = frame[self._time] if self._time else frame.index.to_series()
        self._ranks = order.rank(pct=True)
        self._segments = [
            (name, value)
            for name in complete
            if frame[name].dtype == "string" and self._distinct_counts[name] <= 100
            for value, share in frame[name].value_counts(normalize=True).items()
            if 0.03 <= share <= 0.3
        ]

    def plant_constant(self) -> PlantedValues | None:
        """Write a constant into a text column of which 90% of the values are distinct."""
        rows, constant = self._draw_rows(), self._choose(_CONSTANTS)
        column = self._draw_column(
            rows, lambda v: v.dtype == "string" and v.nunique() >= 0.9 * len(v)
        )
        return self._overwrite(self._frame, column, rows, constant) if column else None

    def plant_zero(self) -> PlantedValues | None:
        """Write 0 into a column whose minimum exceeds its interquartile range."""
        rows = self._draw_rows()
        column = self._draw_column(
            rows,
            lambda v: (
                v.dtype.kind in "if"
                and v.nunique() >= 30
                and v.min() > v.quantile(0.75) - v.quantile(0.25)
            ),
        )
        return self._overwrite(self._frame, column, rows, 0) if column else None

    def plant_unknown_key(self) -> PlantedValues | None:
        """Move a category into a dimension, and point some rows to its "Unknown" row."""
        rows = self._draw_rows()
        column = self._draw_column(rows, lambda v: v.dtype == "string" and 5 <= v.nunique() <= 500)
        if not column:
            return None
        codes, names = pd.factorize(self._frame[column])
        key = int(self._choose((-1, 0, 99999, len(names) + 1)))
        label = self._choose(("Unknown", "(not set)", "Unknown member", "Unassigned"))
        dimension = pd.DataFrame(
            {"member_key": [*range(1, len(names) + 1), key], "member_name": [*names, label]}
        )
        keys = pd.Series(codes + 1, dtype="Int64").mask(codes < 0)
        frame = self._frame.drop(columns=column).assign(member_key=keys)
        planted = self._overwrite(frame, "member_key", rows, key)
        planted.tables["dim_member"] = dimension
        return planted

    def plant_moved_values(self) -> PlantedValues | None:
        """Move some or all of a column's newest values to a column with a like or another name."""
        is_rename = self._rng.random() < 0.5
        rows = self._ranks > self._rng.uniform(0.6, 0.95)
        rows &= is_rename or self._rng.random(len(rows)) < 0.7
        column = self._draw_column(rows, lambda values: values.nunique() > 2)
        if not (column and self._time):
            return None
        sibling = self._choose(("replacement", f"{column}_v2")) if is_rename else f"{column}__v_new"
        values = self._frame[column]
        frame = self._frame.assign(**{column: values.mask(rows), sibling: values.where(rows)})
        return PlantedValues({"facts": frame}, column, int(values[rows].count()))

    def plant_missing_backfill(self) -> PlantedValues | None:
        """Empty a column in the oldest rows, and keep it in an upstream copy of the table."""
        rows = self._ranks <= self._rng.uniform(0.2, 0.9)
        if not (column := self._draw_column(rows, lambda values: values.nunique() > 2)):
            return None
        upstream = self._frame.copy()
        upstream.insert(0, "fact_id", self._rng.permutation(len(rows)))
        frame = upstream.assign(**{column: upstream[column].mask(rows)})
        tables = {"facts": frame, "raw_facts": upstream}
        return PlantedValues(tables, column, int(upstream[column][rows].count()))

    def _choose[T](self, options: Sequence[T]) -> T:
        return options[self._rng.integers(len(options))]

    def _draw_rows(self) -> pd.Series:
        """Return the newest rows, most or all of a category, or rows at random."""
        draws = pd.Series(self._rng.random(len(self._frame)))
        options = [draws < self._rng.uniform(0.03, 0.2)]
        if self._time:
            options.append(self._ranks > self._rng.uniform(0.75, 0.95))
        if self._segments:
            name, value = self._choose(self._segments)
            options.append((self._frame[name] == value) & (draws < self._choose((0.6, 1))))
        return self._choose(options).astype(bool)

    def _draw_column(self, rows: pd.Series, suits: Callable[[pd.Series], bool]) -> str | None:
        names = [
            str(name)
            for name, values in self._frame.items()
            if name != self._time
            if min(values[rows].count(), values[~rows].count() / 2) >= _MIN_CELL_COUNT
            if suits(values.dropna())
        ]
        return self._choose(names) if names else None

    def _overwrite(
        self, frame: pd.DataFrame, column: str, rows: pd.Series, value: str | int
    ) -> PlantedValues:
        rows = rows & frame[column].notna()
        frame = frame.assign(**{column: frame[column].mask(rows, value)})
        return PlantedValues({"facts": frame}, column, int(rows.sum()), str(value))
