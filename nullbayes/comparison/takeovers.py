"""Detects the values that replaced a column's other values or its NULLs, and traces them."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nullbayes.auditing.value_index import format_cell
from nullbayes.comparison.changes import TableChange, get_flag_share, is_significantly_greater
from nullbayes.comparison.row_matching import match_rows
from nullbayes.comparison.table_comparison import TableComparison
from nullbayes.comparison.table_version import MissingValueFlag, VersionCounts
from nullbayes.comparison.value_samples import ColumnSamples
from nullbayes.core.conditions import Condition, parse_value
from nullbayes.core.findings import Proportion
from nullbayes.core.immutable import immutable
from nullbayes.core.origins import CountedPath, LineageStep, TracedOrigin
from nullbayes.core.placeholders import is_typical_default
from nullbayes.lineage.column_inputs import ConstantResult
from nullbayes.stats.takeover import (
    MIN_TAKEOVER_INCREASE,
    ValueShare,
    compute_min_fill_increase,
    has_replaced_other_values,
    has_takeover_increase,
)
from nullbayes.subgroups.encoded_column import EncodedColumn
lazy from nullbayes.comparison.attribution import IncreaseAttributor

_MAX_COMMON_VALUES = 50  # per sampled column
_MIN_CHANGED_ROWS = 3  # unless the value is a default in the SQL
_MIN_RENAMED_SHARE = 0.8  # of the new value's share, which the value that disappeared must have had


@immutable
class _Candidate:
    """A value to count exactly, with the literal in the SQL that returns it, if there is one."""

    samples: ColumnSamples
    text: str
    constant: ConstantResult | None

    @property
    def is_sql_default(self) -> bool:
        return bool(self.constant and self.constant.is_default)


class TakeoverDetector:
    """Detects the takeovers and filled defaults of one table.

    Args:
        comparison: The counts and samples of both versions.
        unchanged_columns: The columns of all tables that can't be the origin of a change.
    """

    def __init__(
        self, comparison: TableComparison, unchanged_columns: Container[LineageStep]
    ) -> None:
        self._comparison, self._unchanged_columns = comparison, unchanged_columns

    def detect_changes(self, key: Sequence[str], threshold: float) -> list[TableChange]:
        """Return the changes of kind "takeover" and "filled".

        Args:
            key: The user's key, if any.
            threshold: The -ln p that a difference between unmatched rows must reach.
        """
        samples = self._comparison.samples
        if not (candidates := [c for column in samples for c in self._iter_candidates(column)]):
            return []
        columns = dict.fromkeys(candidate.samples.name for candidate in candidates)
        flags = [MissingValueFlag(c.samples.name, (c.text,), is_value=True) for c in candidates]
        flags += [MissingValueFlag(name, is_value=True) for name in columns]
        before, after = self._comparison.before, self._comparison.after
        old, new = (
            version.side.session.run_in_snapshot(partial(version.count_patterns, flags))
            for version in (before, after)
        )
        old_counts, new_counts = (c.patterns.missing_counts[: len(candidates)] for c in (old, new))
        has_gained = (new_counts > old_counts) | (
            new_counts / new.row_count > old_counts / old.row_count
        )
        if not has_gained.any():
            return []
        counted = replace(
            self._comparison,
            flags=flags,
            before_counts=old,
            after_counts=new,
            match=match_rows(before, after, flags, key, self._comparison.unchanged_columns),
        )
        changes = []
        for index in np.flatnonzero(has_gained).tolist():
            value = _CountedValue(counted, candidates[index], index, threshold)
            if change := value.classify_change():
                if change.kind == "takeover":
                    change = IncreaseAttributor(counted).attribute_change(index, change)
                changes.append(replace(change, origin=_to_origin(candidates[index].constant)))
        return changes

    def trace_placeholders(self, change: TableChange) -> TableChange:
        """Return `change` with the literal that returns one of its placeholders as its origin."""
        constants = self._find_constants(change.columns[0])
        constant = next((constants[v] for v in change.placeholders if v in constants), None)
        return replace(change, origin=_to_origin(constant))

    def _find_constants(self, column: str) -> dict[str, ConstantResult]:
        """Return the nearest literal that returns each value, by its text. Defaults come first."""
        after = self._comparison.after
        kind = after.table.get_column(column).kind
        constants: dict[str, ConstantResult] = {}
        results = after.side.column_lineage.list_constant_results(
            LineageStep(after.table.name, column), self._unchanged_columns
        )
        for result in sorted(results, key=lambda result: not result.is_default):
            if (value := parse_value(result.text, kind)) is not None:
                constants.setdefault(format_cell(value), result)
        return constants

    def _iter_candidates(self, samples: ColumnSamples) -> Iterator[_Candidate]:
        """Yield the column's defaults in the SQL, and the values that grew most in the samples."""
        constants = self._find_constants(samples.name)
        texts = [text for text, constant in constants.items() if constant.is_default]
        old_shares, new_shares = _compute_shares(samples.before), _compute_shares(samples.after)
        filled_share = samples.before.null.mean() - samples.after.null.mean()
        min_increase = MIN_TAKEOVER_INCREASE / 2
        if filled_share > samples.after.null.mean():
            min_increase = min(min_increase, filled_share / 4)
        increases = {text: share - old_shares.get(text, 0) for text, share in new_shares.items()}
        if increases and max(increases.values()) >= min_increase:
            texts.append(max(increases, key=increases.__getitem__))
            texts += [t for t in increases if increases[t] >= MIN_TAKEOVER_INCREASE / 2]
        placeholders = [
            text
            for flag in self._comparison.flags
            if flag.column == samples.name
            for text in flag.placeholders
        ]
        for text in dict.fromkeys(texts):
            if text.strip(" ") not in placeholders:
                yield _Candidate(samples, text, constants.get(text))


class _CountedValue:
    """The exact counts of a candidate, whose flag in `counted` has the position `index`."""

    def __init__(
        self, counted: TableComparison, candidate: _Candidate, index: int, threshold: float
    ) -> None:
        self._counted, self._candidate, self._threshold = counted, candidate, threshold
        self._index = index
        self._null_index = counted.flags.index(
            MissingValueFlag(candidate.samples.name, is_value=True)
        )
        self._old = _get_value_share(counted.before_counts, index, self._null_index)
        self._new = _get_value_share(counted.after_counts, index, self._null_index)

    def classify_change(self) -> TableChange | None:
        """Return the takeover or the filled default that the counts show, if any."""
        counted, text, match = self._counted, self._candidate.text, self._counted.match
        column = counted.after.table.get_column(self._candidate.samples.name)
        value = parse_value(text, column.kind)
        change = TableChange(
            "takeover",
            counted.name,
            (column.name,),
            "fail",
            *self._get_proportions([self._index]),
            value=Condition(column.name, "=", text if value is None else value),
        )
        if match:
            lost_count = int(match.lost_counts[self._index])
            filled_count = int(match.defaulted_counts[self._index])
            change = replace(change, lost=lost_count, filled=filled_count, key=match.key)
        if self._is_takeover():
            return change
        return replace(change, kind="filled", severity="warn") if self._is_filled() else None

    def _is_takeover(self) -> bool:
        old, new, match = self._old, self._new, self._counted.match
        # Counting the NULLs too ignores the rows in which the value only replaced a NULL.
        has_replaced = self._has_increased([self._index, self._null_index])
        has_replaced &= has_replaced_other_values(old, new)
        if match:
            lost_count = int(match.lost_counts[self._index])
            # Rows that move in both directions show a change in the data, not in the SQL.
            is_one_way = lost_count > 0 and not match.filled_counts[self._index]
            if self._candidate.is_sql_default and is_one_way:
                return True
            gained_count = (new.share - old.share) * new.row_count * (1 - new.missing_rate)
            has_replaced |= lost_count >= max(_MIN_CHANGED_ROWS, gained_count / 2)
        if not has_replaced or self._candidate.is_sql_default:
            return has_replaced
        filled_rate = max(old.missing_rate - new.missing_rate, 0)
        old_rate = old.share * (1 - old.missing_rate)
        share_if_filled = (old_rate + filled_rate) / (1 - old.missing_rate + filled_rate or 1)
        return has_takeover_increase(share_if_filled, new.share) and not _is_renamed(
            self._candidate, new.share
        )

    def _is_filled(self) -> bool:
        match = self._counted.match
        filled_count = match.defaulted_counts[self._index] if match else 0
        if self._candidate.is_sql_default and filled_count:
            return True
        min_increase = compute_min_fill_increase(self._old, self._new, min_filled_share=0)
        if min_increase is None or self._new.share - self._old.share < min_increase:
            return False
        return filled_count >= _MIN_CHANGED_ROWS or self._has_increased([self._index])

    def _has_increased(self, indexes: list[int]) -> bool:
        """Return whether more rows set one of these mutually exclusive flags than before."""
        before, after = self._get_proportions(indexes)
        if self._counted.has_same_rows:
            min_rows = 1 if self._candidate.is_sql_default else _MIN_CHANGED_ROWS
            return after.part - before.part >= min_rows
        return is_significantly_greater(after, before, self._threshold)

    def _get_proportions(self, indexes: list[int]) -> tuple[Proportion, Proportion]:
        return (
            get_flag_share(self._counted.before_counts.patterns, indexes),
            get_flag_share(self._counted.after_counts.patterns, indexes),
        )


def _is_renamed(candidate: _Candidate, share: float) -> bool:
    """Return whether a new value stands in for one that disappeared, as a batch id does."""
    samples = candidate.samples
    has_same_kind = samples.before.column.kind is samples.after.column.kind
    if has_same_kind and is_typical_default(candidate.text):
        return False
    old_shares, new_shares = _compute_shares(samples.before), _compute_shares(samples.after)
    return candidate.text not in old_shares and any(
        text not in new_shares and old_share >= _MIN_RENAMED_SHARE * share
        for text, old_share in old_shares.items()
    )


def _get_value_share(counts: VersionCounts, index: int, null_index: int) -> ValueShare:
    value_count, null_count = counts.patterns.missing_counts[[index, null_index]].tolist()
    share = value_count / max(counts.row_count - null_count, 1)
    return ValueShare(share, null_count / counts.row_count, counts.row_count)


def _compute_shares(data: EncodedColumn) -> dict[str, float]:
    """Return the share of each common value among the sampled values, by its text."""
    present_count = max(int((~data.null).sum()), 1)
    counts = data.counts[: data.nameable_count]
    codes = np.argsort(-counts, kind="stable")[:_MAX_COMMON_VALUES].tolist()
    return {format_cell(data.decode(code)): int(counts[code]) / present_count for code in codes}


def _to_origin(constant: ConstantResult | None) -> TracedOrigin | None:
    if constant is None:
        return None
    step, routes = constant.path[0], (CountedPath(constant.path),)
    return TracedOrigin(constant.kind, step.table, step.column, constant.expression, routes=routes)
