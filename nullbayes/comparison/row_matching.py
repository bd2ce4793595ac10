"""Matches the rows of two versions by their keys, and counts the cells that lost their values."""

from collections.abc import Container, Sequence
from itertools import islice
from typing import Any

import numpy as np
from sqlglot import exp
lazy import pandas as pd

from nullbayes.comparison.row_keys import (
    are_same_rows,
    get_declared_key,
    is_shared_key,
    iter_likely_keys,
)
from nullbayes.comparison.table_version import (
    ComparedTable,
    MissingValueFlag,
    map_placeholder_flags,
    map_value_flags,
)
from nullbayes.comparison.value_samples import find_unchanged_columns
from nullbayes.core.conditions import Condition
from nullbayes.core.counts import WORD_BITS, FlagCounts, IntArray
from nullbayes.core.errors import UsageError
from nullbayes.core.formatting import format_count
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.flags import build_packed_words

# A dataclass evaluates its annotations, so naming pandas there would import it for equal tables.
type KeyFrame = pd.DataFrame

_MAX_KEY_ATTEMPTS = 3
_MIN_UNIQUE_FRACTION = 0.9  # a key is still usable if a few rows repeat it or have none
_MIN_MATCHED_ROWS = 30
_MIN_MOVED_FRACTION = 0.25
_MAX_COMPARED_ROWS = 300
_MAX_COMPARED_COLUMNS = 100
_MAX_TRACED_KEYS = 900


@immutable(eq=False)
class _KeyedRows:
    """The distinct keys of one version, each with the flags that any of its rows sets."""

    keys: KeyFrame
    packed_flags: IntArray
    duplicate_count: int
    null_count: int
    row_count: int
    keyless_flags: IntArray  # of the rows whose key is NULL

    @property
    def index(self) -> pd.Index:
        return self.keys.set_index(list(self.keys)).index

    @property
    def unique_fraction(self) -> float:
        return 1 - (self.duplicate_count + self.null_count) / max(self.row_count, 1)


@immutable(eq=False)
class RowMatch:
    """The result of matching rows. Each array of counts has one entry per flag.

    Attributes:
        key: The columns by which the rows were matched.
        lost_counts: The matched rows that set the flag now, and had a real value before.
        filled_counts: The matched rows that no longer set it.
        defaulted_counts: For an ordinary value, the matched rows in which it replaced a NULL.
        new_row_count: The number of rows whose key is new.
        new_row_missing_counts: Those of them that set the flag.
        packed_losses: The lost flags of each row that lost any value.
        loss_keys: The keys of those rows.
    """

    key: tuple[str, ...]
    lost_counts: IntArray
    filled_counts: IntArray
    defaulted_counts: IntArray
    new_row_count: int
    new_row_missing_counts: IntArray
    packed_losses: IntArray
    loss_keys: KeyFrame

    def build_lost_rows_predicate(self, version: ComparedTable, flag_index: int) -> exp.Expr:
        """Return a predicate for the rows that lost this flag's value, or a sample of them."""
        keys = self._select_loss_keys(flag_index)
        is_lost = [build_key_predicate(version, sample_evenly(keys, _MAX_TRACED_KEYS))]
        if keys.empty:  # the lost value is the key itself
            is_lost = [
                version.relation.build_missing_predicate(version.resolve_column(name))
                for name in self.key
            ]
        return nodes.build_or(is_lost)

    def count_lost_rows(
        self,
        after: ComparedTable,
        before: ComparedTable,
        flag_index: int,
        conditions: Sequence[Condition],
    ) -> int:
        """Count the rows that lost this flag's value, and satisfy `conditions` in `after`."""
        where = after.relation.build_predicate(conditions)
        rows = _fetch_keyed_rows(after, before, self.key, [MissingValueFlag(self.key[0])], where)
        lost_keys = self._select_loss_keys(flag_index).set_index(list(self.key)).index
        return int(lost_keys.isin(rows.index).sum())

    def _select_loss_keys(self, flag_index: int) -> KeyFrame:
        word, bit = divmod(flag_index, WORD_BITS)
        return self.loss_keys[(self.packed_losses[:, word] >> bit) & 1 == 1]


def match_rows(
    before: ComparedTable,
    after: ComparedTable,
    flags: Sequence[MissingValueFlag],
    requested_key: Sequence[str],
    unchanged_columns: Sequence[str] = (),
) -> RowMatch | None:
    """Match the rows by `requested_key`, a primary key or an inferred key.

    `unchanged_columns` hold the same values in both versions. They reveal renumbered rows.

    Returns:
        The match, or None if there is no key, or if equal keys don't identify the same rows.

    Raises:
        UsageError: `requested_key` repeats or is NULL in too many rows.
    """
    is_requested = is_shared_key(before, after, requested_key)
    for key in islice(iter_likely_keys(before, after, requested_key), _MAX_KEY_ATTEMPTS):
        old_rows = _fetch_keyed_rows(before, after, key, flags)
        new_rows = _fetch_keyed_rows(after, before, key, flags)
        worst = min(new_rows, old_rows, key=lambda rows: rows.unique_fraction)
        # The change itself may have duplicated or erased keys.
        if old_rows.unique_fraction >= _MIN_UNIQUE_FRACTION:
            if match := _build_match(
                before, after, flags, old_rows, new_rows, is_requested, unchanged_columns
            ):
                return match
            continue
        if is_requested:
            table_name = (after if worst is new_rows else before).table.name
            raise UsageError(
                f"Invalid --key {', '.join(requested_key)} for table '{table_name}': keys must be "
                f"unique and not NULL (found {format_count(worst.duplicate_count, 'duplicate')} "
                f"and {format_count(worst.null_count, 'NULL')})."
            )
    return None


def _build_match(
    before: ComparedTable,
    after: ComparedTable,
    flags: Sequence[MissingValueFlag],
    old_rows: _KeyedRows,
    new_rows: _KeyedRows,
    is_trusted_key: bool,
    unchanged_columns: Sequence[str],
) -> RowMatch | None:
    old_indexes = old_rows.index.get_indexer(new_rows.index)
    is_matched = old_indexes >= 0
    matched_keys = new_rows.keys[is_matched]
    # A few equal keys among many may be a coincidence.
    if len(matched_keys) < min(_MIN_MATCHED_ROWS, len(old_rows.keys) / 2, len(new_rows.keys) / 2):
        return None
    old_flags = old_rows.packed_flags[old_indexes[is_matched]]
    new_flags = new_rows.packed_flags[is_matched]
    losses, fills = new_flags & ~old_flags, old_flags & ~new_flags
    filled_counts = _sum_flags(fills, len(flags))
    moved_counts = np.minimum(_sum_flags(losses, len(flags)), filled_counts)
    is_renumbered = False
    if not is_trusted_key:
        if not are_same_rows(
            fetch_value_pairs(before, after, sample_evenly(matched_keys, _MAX_COMPARED_ROWS)),
            len(matched_keys),
            _sum_flags(losses, len(flags)),
            filled_counts,
            _sum_flags(old_flags & new_flags, len(flags)),
            is_declared_key=bool(get_declared_key(before, after, ())),
        ):
            return None
        if moved_counts.any():
            moved_keys = matched_keys[(losses | fills).any(axis=1)]
            moved_flags = [flags[index] for index in np.flatnonzero(moved_counts).tolist()]
            is_renumbered = _are_renumbered(
                before, after, moved_keys, moved_flags, unchanged_columns
            )
    gained_counts = _sum_flags(losses, len(flags))
    # A placeholder that became NULL is no loss, and nor is a NULL that became a value.
    for index, old_index in (map_placeholder_flags(flags) | map_value_flags(flags)).items():
        word, bit = divmod(index, WORD_BITS)
        old_word, old_bit = divmod(old_index, WORD_BITS)
        losses[:, word] &= ~(((old_flags[:, old_word] >> old_bit) & 1) << bit)
    lost_counts = _sum_flags(losses, len(flags))
    defaulted_counts = gained_counts - lost_counts
    if is_renumbered:  # only the net change is real
        lost_counts = np.maximum(lost_counts - moved_counts, 0)
        defaulted_counts = np.maximum(defaulted_counts - moved_counts, 0)
        filled_counts = filled_counts - moved_counts
    # A row whose key became NULL can't be matched, but its key is absent from the new version.
    is_key_flag = np.array([flag.column in new_rows.keys for flag in flags], bool)
    keyless_gains = _sum_flags(new_rows.keyless_flags, len(flags)) - _sum_flags(
        old_rows.keyless_flags, len(flags)
    )
    lost_counts += is_key_flag * np.clip(keyless_gains, 0, len(old_rows.keys) - len(matched_keys))
    has_loss = losses.any(axis=1)
    return RowMatch(
        key=tuple(new_rows.keys),
        lost_counts=lost_counts,
        defaulted_counts=defaulted_counts,
        filled_counts=filled_counts,
        new_row_count=int((~is_matched).sum()),
        new_row_missing_counts=_sum_flags(new_rows.packed_flags[~is_matched], len(flags)),
        packed_losses=losses[has_loss],
        loss_keys=matched_keys[has_loss],
    )


def _are_renumbered(
    before: ComparedTable,
    after: ComparedTable,
    moved_keys: pd.DataFrame,
    moved_flags: Sequence[MissingValueFlag],
    unchanged_columns: Sequence[str],
) -> bool:
    """Return whether flags moved between `moved_keys` only because rows exchanged their keys.

    That happens where `row_number()` orders ties differently.
    """
    moved_columns = {flag.column for flag in moved_flags}
    value_columns = [name for name in unchanged_columns if name not in moved_keys]
    if moved_columns <= set(value_columns) and all(
        find_unchanged_columns(before, after, value_columns, flag) == value_columns
        for flag in moved_flags
    ):
        return True
    # A column that has the same values under other keys has moved with the flags.
    columns = set(value_columns if unchanged_columns else after.table.column_names) - moved_columns
    sampled_keys = sample_evenly(moved_keys, _MAX_COMPARED_ROWS)
    return any(
        pairs and sum(old != new for old, new in pairs) >= _MIN_MOVED_FRACTION * len(pairs)
        for pairs in fetch_value_pairs(before, after, sampled_keys, columns)
    )


def _fetch_keyed_rows(
    version: ComparedTable,
    other_version: ComparedTable,
    key: Sequence[str],
    flags: Sequence[MissingValueFlag],
    where: exp.Expr | None = None,
) -> _KeyedRows:
    items = [build_comparable_value(version, other_version, name) for name in key]
    items += build_packed_words([version.build_flag_predicate(flag) for flag in flags])
    query = version.relation.build_select(
        *(nodes.build_alias(item, f"item_{index}") for index, item in enumerate(items)), where=where
    )
    arrays = version.side.session.run_in_snapshot(lambda: version.source.fetch_arrays(query))
    has_key = ~np.any([np.ma.getmaskarray(array) for array in arrays[: len(key)]], axis=0)
    values = [np.asarray(array.data)[has_key] for array in arrays[: len(key)]]
    keys = pd.DataFrame(dict(zip(key, values, strict=True))).infer_objects()
    all_flags = np.column_stack([np.asarray(array.data, np.int64) for array in arrays[len(key) :]])
    packed_flags = all_flags[has_key]
    is_duplicate = keys.duplicated(keep=False).to_numpy()
    if is_duplicate.any():
        group_indexes = keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
        keys = keys.drop_duplicates()
        merged_flags = np.zeros((len(keys), packed_flags.shape[1]), np.int64)
        np.bitwise_or.at(merged_flags, group_indexes, packed_flags)
        packed_flags = merged_flags
    return _KeyedRows(
        keys,
        packed_flags,
        duplicate_count=int(is_duplicate.sum()),
        null_count=int((~has_key).sum()),
        row_count=len(has_key),
        keyless_flags=all_flags[~has_key],
    )


def fetch_value_pairs(
    before: ComparedTable,
    after: ComparedTable,
    keys: pd.DataFrame,
    columns: Container[str] | None = None,
) -> list[list[tuple[str, str]]]:
    """Return, per non-key column, its old and new values in the rows with these keys."""
    value_columns = [
        column.name
        for column in after.table.columns
        if column.kind is not ColumnKind.OTHER
        and column.name not in keys
        and (columns is None or column.name in columns)
        and before.has_column(column.name)
    ][:_MAX_COMPARED_COLUMNS]
    key_width = keys.shape[1]

    def fetch_rows_by_key(version: ComparedTable, other_version: ComparedTable) -> dict[Any, Any]:
        items = [build_comparable_value(version, other_version, n) for n in (*keys, *value_columns)]
        query = version.relation.build_select(*items, where=build_key_predicate(version, keys))
        return {
            tuple(map(_normalize_value, row[:key_width])): row[key_width:]
            for row in version.source.fetch_rows(query)
        }

    old_rows, new_rows = fetch_rows_by_key(before, after), fetch_rows_by_key(after, before)
    row_pairs = [(old_rows[key], new_rows[key]) for key in old_rows.keys() & new_rows.keys()]
    return [
        [
            (_normalize_value(old_row[index]), _normalize_value(new_row[index]))
            for old_row, new_row in row_pairs
            if old_row[index] is not None and new_row[index] is not None
        ]
        for index in range(len(value_columns))
    ]


def build_comparable_value(
    version: ComparedTable, other_version: ComparedTable, name: str
) -> exp.Expr:
    """Return the column's value, cast to text if the other version holds it as text."""
    value = version.relation.build_value(version.resolve_column(name))
    kind, other_kind = (
        version.table.get_column(name).kind,
        other_version.table.get_column(name).kind,
    )
    if other_kind is ColumnKind.TEXT and kind is not ColumnKind.TEXT:
        return nodes.build_cast(value, exp.DType.TEXT)
    return value


def build_key_predicate(version: ComparedTable, keys: pd.DataFrame) -> exp.Expr:
    """Return a predicate for the rows with these keys."""
    relation, names = version.relation, [version.resolve_column(name) for name in keys]
    columns = [
        [_to_python_value(v, version.table.get_column(name).kind) for v in keys[name].tolist()]
        for name in keys
    ]
    if len(names) == 1:
        return relation.build_in_predicate(names[0], columns[0])
    row_predicates = []
    for row in zip(*columns, strict=True):
        equalities = [relation.build_in_predicate(n, [v]) for n, v in zip(names, row, strict=True)]
        row_predicates.append(nodes.build_and(equalities))
    return nodes.build_or(row_predicates)


def sample_evenly(keys: pd.DataFrame, max_count: int) -> pd.DataFrame:
    return keys.iloc[:: 1 + len(keys) // max_count]


def _sum_flags(packed_flags: IntArray, flag_count: int) -> IntArray:
    """Return the number of rows that set each flag."""
    flagged_rows = packed_flags[packed_flags.any(axis=1)]
    row_counts = np.ones(len(flagged_rows), np.int64)
    return FlagCounts(flag_count, [np.column_stack([flagged_rows, row_counts])]).sum_flags()


def _to_python_value(value: Any, kind: ColumnKind) -> Any:
    """Convert a pandas timestamp or a decimal to a type that SQL literals support."""
    if hasattr(value, "to_pydatetime"):
        return value.date() if kind is ColumnKind.DATE else value.to_pydatetime()
    return float(value) if hasattr(value, "quantize") else value


def _normalize_value(value: Any) -> str:
    """Format a value so that it is equal whichever engine returned it."""
    if isinstance(value, float) or hasattr(value, "quantize"):
        return str(int(value)) if value % 1 == 0 else f"{float(value):.6g}"
    return str(int(value) if isinstance(value, bool) else value).removesuffix(" 00:00:00")
