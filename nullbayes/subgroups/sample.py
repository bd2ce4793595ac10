"""A stratified sample of a table's rows, in which rare missing values are oversampled."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nullbayes.core.conditions import Condition
from nullbayes.core.counts import BoolArray, FloatArray
from nullbayes.core.immutable import immutable
from nullbayes.subgroups.encoded_column import EncodedColumn


class MissingTarget(NamedTuple):
    """The cells of `column` that hold one of `placeholders`, or its NULLs if there are none."""

    column: str
    placeholders: tuple[str, ...] = ()


@immutable(eq=False)
class RowSample:
    """Sampled rows, in ascending order of a deterministic pseudorandom number, their draw.

    A row is included if its draw is below `sampling_rate`, or below `target_sampling_rates[i]`
    and `targets[i]` is missing in it. Each target thus has one uniform sample of its missing rows
    and another of its present rows.

    Attributes:
        targets: The missing values for which causes are sought.
        missing: Targets by rows: whether the cell is missing.
        explained: Targets by rows: whether an already known cause covers the cell.
        columns: The encoded values of each column.
        unmatched: For each related table, the rows that match none of its rows.
        draws: Each row's draw, from 0 to 1. It exceeds 1 for a row included only for a marker.
        sampling_rate: The inclusion probability of an arbitrary row.
        target_sampling_rates: For each target, that of a row in which it is missing.
        has_markers: Whether every row with a well-known text placeholder is included.
    """

    targets: tuple[MissingTarget, ...]
    missing: BoolArray
    explained: BoolArray
    columns: dict[str, EncodedColumn]
    unmatched: dict[str, BoolArray]
    draws: FloatArray
    sampling_rate: float
    target_sampling_rates: FloatArray
    has_markers: bool = False

    @property
    def is_complete(self) -> bool:
        """Whether the sample contains every row of the table."""
        return self.sampling_rate >= 1

    @cached_property
    def is_uniform(self) -> BoolArray:
        """Whether each row belongs to the uniform sample of the table."""
        return self.draws < self.sampling_rate

    @cached_property
    def target_indices(self) -> dict[MissingTarget, int]:
        """Each target's index in `targets`."""
        return {target: index for index, target in enumerate(self.targets)}

    def evaluate(self, conditions: Sequence[Condition]) -> BoolArray:
        """Return the rows that satisfy all `conditions`, ignoring those on unsampled columns."""
        mask = np.ones(len(self.draws), bool)
        for condition in conditions:
            name = condition.column
            if condition.op == "has no match in":
                mask &= self.unmatched[str(condition.value)]
            elif name in self.columns:
                mask &= self.columns[name].evaluate(condition)
            elif (index := self.target_indices.get(MissingTarget(name))) is not None:
                mask &= self.missing[index] == (condition.op == "is null")
        return mask

    def add_placeholder_targets(self, placeholders: Mapping[str, tuple[str, ...]]) -> RowSample:
        """Return a copy in which each column's `placeholders` are a target instead of values."""
        if not placeholders:
            return self
        masks = {
            name: self.columns[name].match_texts(texts) for name, texts in placeholders.items()
        }
        masked_columns = {name: self.columns[name].mask_rows(mask) for name, mask in masks.items()}
        missing = np.array(list(masks.values()))
        rates = [self.sampling_rate] * len(placeholders)
        return replace(
            self,
            targets=(*self.targets, *(MissingTarget(*item) for item in placeholders.items())),
            missing=np.vstack([self.missing, missing]),
            explained=np.vstack([self.explained, np.zeros_like(missing)]),
            columns=self.columns | masked_columns,
            target_sampling_rates=np.append(self.target_sampling_rates, rates),
        )
