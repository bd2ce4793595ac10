"""Merges the changes that have one cause into one change, at the table where it originates."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nullbayes.comparison.changes import SEVERITY_ORDER, TableChange
from nullbayes.comparison.edited_steps import EditLocator
from nullbayes.comparison.table_matching import ComparisonSide
from nullbayes.core.origins import LineageStep, OriginKind, TracedOrigin
from nullbayes.lineage.row_tracer import list_upstream_tables

_CELL_KINDS = ("rose", "fell", "takeover", "filled")


def merge_downstream_changes(
    changes: Sequence[TableChange],
    after: ComparisonSide,
    full_names: Mapping[str, str],
    edits: EditLocator,
) -> list[TableChange]:
    """Return the changes that no other one explains, each with its `effects`.

    Args:
        changes: The changes of all tables.
        after: The new version, whose SQL gives the lineage.
        full_names: The name of each compared table in `after`, by its name in a change.
        edits: Tells whether a table's own SQL causes a change.
    """
    causes = _CauseFinder(changes, after, full_names, edits)
    roots: dict[int, TableChange] = {}
    root_indexes: dict[int, int] = {}
    for index in causes.list_indexes_upstream_first():
        change, cause_index = causes.find_cause(index, list(root_indexes))
        root_indexes[index] = index if cause_index is None else root_indexes[cause_index]
        if root := roots.get(root_indexes[index]):
            roots[root_indexes[index]] = replace(root, effects=(*root.effects, change))
        else:
            roots[index] = change
    return [roots[index] for index in sorted(roots)]


class _CauseFinder:
    """Finds the change that explains another one. Changes are identified by their indexes."""

    def __init__(
        self,
        changes: Sequence[TableChange],
        after: ComparisonSide,
        full_names: Mapping[str, str],
        edits: EditLocator,
    ) -> None:
        self._changes, self._lineage, self._edits = changes, after.column_lineage, edits
        self._tables = [full_names.get(change.table, "") for change in changes]
        self._upstream_tables: dict[str, list[str]] = defaultdict(list)
        for table in filter(None, dict.fromkeys(self._tables)):
            self._upstream_tables[table] = list_upstream_tables(after.tracer.definitions, table)

    def list_indexes_upstream_first(self) -> list[int]:
        """Order the changes so that a cause precedes its effects, and larger ones come first."""

        def get_sort_key(index: int) -> tuple[int, int, bool, int]:
            change = self._changes[index]
            depth = len(self._upstream_tables[self._tables[index]])
            severity = SEVERITY_ORDER.index(change.severity)
            return depth, severity, not change.row_difference, -change.size

        return sorted(range(len(self._changes)), key=get_sort_key)

    def find_cause(self, index: int, candidates: Sequence[int]) -> tuple[TableChange, int | None]:
        """Return the change, and the one of `candidates` that explains it, if any.

        A change that is explained only in part is returned with its unexplained origin.
        """
        change = self._changes[index]
        severity = SEVERITY_ORDER.index(change.severity)
        candidates = [
            i for i in candidates if SEVERITY_ORDER.index(self._changes[i].severity) <= severity
        ]
        if change.row_difference:
            return change, next(self._iter_row_causes(index, candidates), None)
        if change.kind not in _CELL_KINDS:
            return change, None
        causes = {
            origin: next((i for i in candidates if self._is_cell_cause(i, index, origin)), None)
            for origin in change.origins or [change.origin]
        }
        unexplained = [origin for origin, cause in causes.items() if cause is None]
        if not unexplained:
            return change, next(iter(causes.values()))
        steps = [o for o in unexplained if o and not o.is_terminal]
        if steps and len(unexplained) < len(causes):  # the segments may be those of the other part
            change = replace(change, origin=steps[0], segments=())
        return change, None

    def _iter_row_causes(self, index: int, candidates: Sequence[int]) -> Iterator[int]:
        """Yield the changes to a column that each step which dropped the rows tests."""
        difference = self._changes[index].row_difference
        assert difference
        for candidate in candidates if difference.origins else ():
            if all(self._is_read_by(candidate, index, o.expression) for o in difference.origins):
                yield candidate

    def _is_cell_cause(self, cause_index: int, index: int, origin: TracedOrigin | None) -> bool:
        cause, change = self._changes[cause_index], self._changes[index]
        cause_table = self._tables[cause_index]
        cause_origins = filter(None, [cause.origin, *cause.origins])
        if origin and _get_step_key(origin) in map(_get_step_key, cause_origins):
            return True
        is_join = origin is not None and origin.kind is OriginKind.JOIN
        if origin and is_join and self._is_read_by(cause_index, index, origin.expression):
            return True
        # A step can only be affected by what lies upstream of it.
        step = LineageStep(self._tables[index], change.columns[0])
        upstream = self._lineage.list_upstream_columns(step)
        if origin and not origin.is_terminal:
            upstream = self._lineage.list_upstream_columns(origin.path[0])
        if cause.row_difference:
            is_input = any(column.table == cause_table for column in upstream)
            return self._is_effect_of_rows(cause_index, index, origin, is_input)
        if is_join or not self._is_change_of(cause_index, upstream):
            return False
        if origin is None or origin.is_terminal:
            return (cause.kind == "fell") == (change.kind == "fell") or cause.kind == "filled"
        # A step that loses more than its input did has a fault of its own.
        return cause.kind != "fell" and change.size <= cause.size

    def _is_effect_of_rows(
        self, cause_index: int, index: int, origin: TracedOrigin | None, is_input: bool
    ) -> bool:
        """Return whether lost or duplicated rows explain a change to a column.

        `is_input` says whether the column is computed from a column of the table with those rows.
        """
        cause, change = self._changes[cause_index], self._changes[index]
        assert cause.row_difference and change.before and change.after
        if origin and any(step.is_step_of(origin) for step in cause.row_difference.origins):
            return True
        table = self._tables[index]
        if origin and origin.is_terminal:
            if change.after.part > change.before.part:
                return False
        elif origin and origin.table in self._upstream_tables:
            table = origin.table
        if not (is_input or self._tables[cause_index] in self._upstream_tables[table][:-1]):
            return False
        # Rows also act through join keys and filters, but then the table's SQL must be unedited.
        is_edited = self._edits.is_edited(change)
        if is_edited is None:
            return is_input and not (origin and origin.is_terminal)
        return not is_edited

    def _is_change_of(self, index: int, columns: Sequence[LineageStep]) -> bool:
        change = self._changes[index]
        steps = (LineageStep(self._tables[index], name) for name in change.columns)
        return change.kind in _CELL_KINDS and any(step in columns for step in steps)

    def _is_read_by(self, cause_index: int, index: int, expression: str) -> bool:
        """Return whether `expression` names a column that lost values upstream of `index`."""
        cause = self._changes[cause_index]
        names = set(re.findall(r"\w+", expression.casefold()))
        return (
            cause.kind in ("rose", "takeover")
            and self._tables[cause_index] in self._upstream_tables[self._tables[index]][:-1]
            and any(column.casefold() in names for column in cause.columns)
        )


def _get_step_key(origin: TracedOrigin) -> tuple[str, str, str]:
    """Return a key that is equal for all columns that one step empties."""
    return origin.table, origin.expression, "" if origin.kind is OriginKind.JOIN else origin.column
