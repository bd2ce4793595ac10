"""Decides which tables lost or duplicated rows, and reports each loss once, at its origin."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

from nullbayes.comparison.changes import TableChange
from nullbayes.comparison.row_edits import TableLineage, find_old_name
from nullbayes.comparison.row_overlap import RowOverlap, compare_rows
from nullbayes.comparison.table_comparison import TableComparison, compare_table
from nullbayes.comparison.table_matching import ComparisonSide, TablePair
from nullbayes.comparison.table_version import ComparedTable
from nullbayes.core.alerts import ChangeKind
from nullbayes.core.errors import SourceError
from nullbayes.core.findings import Proportion
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.row_origins import RowDifference, RowEffect, RowOrigin
from nullbayes.lineage.row_tracer import list_upstream_tables
from nullbayes.stats.significance import compute_neg_log_p_value
lazy from nullbayes.comparison.row_segments import find_row_segment

# The largest share of comparisons between healthy samples that report rows in any table.
_FALSE_ALARM_RATE = 0.002
# Two versions with more new rows than this may be overlapping samples, or a moving window.
_MAX_NEW_ROW_SHARE = 0.1


@immutable
class _Evidence:
    """The rows that one table lost or duplicated.

    Attributes:
        is_edit: Whether the table's own SQL is known to cause it, whatever happened upstream.
        is_by_identity: Whether `row_count` comes from matching rows, not from row totals.
    """

    row_count: int
    is_edit: bool = False
    is_by_identity: bool = False


class RowChangeDetector:
    """Finds lost and duplicated rows. It also examines unselected tables upstream of a loss."""

    def __init__(
        self,
        before: ComparisonSide,
        after: ComparisonSide,
        comparisons: Mapping[TablePair, TableComparison],
        key: Sequence[str],
    ) -> None:
        self._before, self._after, self._key = before, after, key
        self._comparisons = {pair.after: value for pair, value in comparisons.items()}
        self._tables: dict[str, _TableRows | None] = {}
        self._roots: dict[tuple[str, RowEffect], list[str]] = {}
        self._threshold = math.log(2 * max(len(comparisons), 1) / _FALSE_ALARM_RATE)

    def add_row_changes(self, pair: TablePair, changes: Sequence[TableChange]) -> list[TableChange]:
        """Return a table's `changes` with those of its rows, unless they are reported upstream.

        Shares of cells that moved only because rows were lost or duplicated are removed.
        """
        assert pair.after
        table = self._require_table(pair.after)
        if not table.evidence:
            # A filter behind an outer join is reported by the NULLs that it causes.
            has_failure = any(change.severity == "fail" for change in changes)
            return list(changes) if has_failure else [*changes, *table.detect_aggregated_loss()]
        result = [change for change in changes if not table.is_side_effect(change)]
        for effect, evidence in table.evidence.items():
            roots = self._find_roots(pair.after, effect)
            if pair.after in roots or not any(root in self._comparisons for root in roots):
                result.append(self._build_change(pair.after, effect, evidence, roots))
        return result

    def _build_change(
        self, name: str, effect: RowEffect, evidence: _Evidence, roots: Sequence[str]
    ) -> TableChange:
        table = self._require_table(name)
        comparison, overlap = table.comparison, table.overlap
        origins = [o for root in roots for o in self._require_table(root).find_origins(effect)]
        downstream = [
            other.name
            for other_name, other in self._comparisons.items()
            if other_name and other_name != name and self._inherits(other_name, name, effect)
        ]
        segment = find_row_segment(comparison, overlap, effect) if overlap else None
        kind: ChangeKind = "rows_lost" if effect == "dropped" else "rows_duplicated"
        return TableChange(
            kind if comparison.after_counts.row_count else "emptied",
            comparison.name,
            (),
            "fail",
            Proportion(0, comparison.before_counts.row_count),
            Proportion(0, comparison.after_counts.row_count),
            key=overlap.key if overlap and evidence.is_by_identity else (),
            segments=(segment,) if segment else (),
            row_difference=RowDifference(evidence.row_count, tuple(origins), tuple(downstream)),
        )

    def _inherits(self, name: str, root: str, effect: RowEffect) -> bool:
        """Return whether the rows of `name` changed because those of `root` did."""
        with tolerate(f"compare the rows of {name}", SourceError):
            table = self._get_table(name)
            if table and table.has_changed:
                return root in list_upstream_tables(self._after.tracer.definitions, name)
        return False

    def _find_roots(self, name: str, effect: RowEffect) -> list[str]:
        """Return the tables in which the change of `name` originates."""
        if (name, effect) not in self._roots:
            self._roots[name, effect] = [name]  # ends the recursion if models read each other
            if not self._require_table(name).evidence[effect].is_edit:
                upstream = list_upstream_tables(self._after.tracer.definitions, name)[:-1]
                roots = [
                    root
                    for other in upstream
                    if (table := self._get_table(other)) and effect in table.evidence
                    for root in self._find_roots(other, effect)
                ]
                self._roots[name, effect] = list(dict.fromkeys(roots)) or [name]
        return self._roots[name, effect]

    def _require_table(self, name: str) -> _TableRows:
        table = self._get_table(name)
        assert table
        return table

    def _get_table(self, name: str) -> _TableRows | None:
        if name not in self._tables:
            comparison = self._comparisons.get(name)
            if comparison is None and (old_name := find_old_name(self._before, self._after, name)):
                with tolerate(f"compare {name}", SourceError):
                    old, new = (
                        ComparedTable(self._before, old_name),
                        ComparedTable(self._after, name),
                    )
                    comparison = compare_table(name, old, new, ())
            has_new_inputs = partial(self._has_new_inputs, name)
            self._tables[name] = (
                _TableRows(comparison, self._key, self._threshold, has_new_inputs)
                if comparison
                else None
            )
        return self._tables[name]

    def _has_new_inputs(self, name: str) -> bool:
        """Return whether a stored table upstream of `name` has rows that it did not have before."""
        upstream = list_upstream_tables(self._after.tracer.definitions, name)[:-1]
        tables = filter(None, map(self._get_table, upstream))
        return any(not table.lineage.inputs and table.has_new_rows for table in tables)


class _TableRows:
    """The evidence on the rows of one table. `has_new_inputs` is called only when it matters."""

    def __init__(
        self,
        comparison: TableComparison,
        key: Sequence[str],
        threshold: float,
        has_new_inputs: Callable[[], bool],
    ) -> None:
        self.comparison, self._key = comparison, key
        self._threshold, self._has_new_inputs = threshold, has_new_inputs
        self._old_count = comparison.before_counts.row_count
        self._new_count = comparison.after_counts.row_count

    @cached_property
    def has_changed(self) -> bool:
        """Whether the row counts or the fingerprints show that the rows may differ."""
        old, new = (
            self.comparison.before_counts.fingerprint,
            self.comparison.after_counts.fingerprint,
        )
        has_other_rows = bool(old and new and old[0] == new[0] and old != new)
        return self._old_count != self._new_count or has_other_rows

    @cached_property
    def lineage(self) -> TableLineage:
        before, after = self.comparison.before, self.comparison.after
        return TableLineage(before.side, after.side, after.table.name, before.table.name)

    @cached_property
    def overlap(self) -> RowOverlap | None:
        if not (self.has_changed and self._old_count and self._new_count):
            return None
        return compare_rows(self.comparison, self._key)

    @property
    def has_new_rows(self) -> bool:
        overlap = self.overlap
        if overlap and overlap.is_same_rows:
            return overlap.new_count > 0
        return self.has_changed and self._new_count > 0

    @cached_property
    def evidence(self) -> dict[RowEffect, _Evidence]:
        """The lost and the duplicated rows, if there are any."""
        if not (self.has_changed and self._old_count):
            return {}
        found: dict[RowEffect, _Evidence | None] = {
            "dropped": self._detect_loss(),
            "multiplied": self._detect_duplicates(),
        }
        return {effect: evidence for effect, evidence in found.items() if evidence}

    def is_side_effect(self, change: TableChange) -> bool:
        """Return whether a share of cells changed only because rows were lost or duplicated."""
        if change.kind == "takeover" and not change.origin and self.lineage.has_aggregate:
            return True  # such as a count that is now mostly 1
        if change.kind in ("added", "removed") or change.lost or change.filled:
            return False
        if self.comparison.match:
            return not self.comparison.match.new_row_count
        assert change.before and change.after
        return change.after.part <= change.before.part

    def detect_aggregated_loss(self) -> list[TableChange]:
        """Return the loss of rows that no longer reach the table's aggregates, if there is one."""
        comparison = self.comparison
        if not (comparison.samples and (origin := self.lineage.find_aggregated_loss())):
            return []
        shares = Proportion(0, self._old_count), Proportion(0, self._new_count)
        difference = RowDifference(origin.rows, (origin,), is_aggregated=True)
        return [
            TableChange(
                "rows_lost", comparison.name, (), "fail", *shares, row_difference=difference
            )
        ]

    def find_origins(self, effect: RowEffect) -> tuple[RowOrigin, ...]:
        """Return the steps behind the change, or else the table itself."""
        lineage, row_count = self.lineage, self.evidence[effect].row_count
        origins = lineage.find_origins(effect, row_count)
        if not origins and effect == "dropped":
            origins = lineage.find_narrowed_join()
        return origins or (RowOrigin("other", lineage.name, effect=effect, rows=row_count),)

    @property
    def _edit_effect(self) -> int | None:
        """The effect of the edit. It is on the whole table, so `--where` makes it unknown."""
        is_filtered = self.comparison.after.base_relation.filter is not None
        return None if is_filtered else self.lineage.edit_effect

    def _detect_loss(self) -> _Evidence | None:
        overlap, lineage, effect = self.overlap, self.lineage, self._edit_effect
        matched = overlap if overlap and overlap.is_same_rows else None
        if (
            effect
            and matched
            and lineage.has_same_inputs
            and (matched.key or not matched.new_count)
        ):
            evidence = _Evidence(matched.lost_count, is_edit=True, is_by_identity=True)
        elif effect and effect < 0:
            is_deduplicated = overlap and not overlap.lost_count and not lineage.baseline_plan
            is_deduplicated = is_deduplicated and not lineage.find_origins("dropped", -effect)
            evidence = _Evidence(0 if is_deduplicated else -effect, is_edit=True)
        elif not self._new_count:
            evidence = _Evidence(self._old_count)
        elif matched and self._is_loss(matched) and not self._has_new_inputs():
            evidence = _Evidence(matched.lost_count, is_by_identity=True)
        else:
            evidence = _Evidence(self._count_collapsed_rows())
        if not evidence.row_count:
            return None
        has_lost_keys = bool(matched and matched.is_named_key and matched.lost_count)
        shrinkage = self._old_count - self._new_count
        is_merged = shrinkage > 0 and effect != 0 and lineage.is_merged(shrinkage, has_lost_keys)
        return None if is_merged else evidence

    def _is_loss(self, overlap: RowOverlap) -> bool:
        """Return whether the lost rows are more than turnover, as two samples would show."""
        lost, new = overlap.lost_count, overlap.new_count - overlap.null_key_count
        if not new:
            return lost > 0
        # Hoeffding's bound on the probability of this imbalance, if both were equally likely.
        is_unbalanced = lost > new and (lost - new) ** 2 / (2 * (lost + new)) >= self._threshold
        return is_unbalanced and new <= _MAX_NEW_ROW_SHARE * self._new_count

    def _count_collapsed_rows(self) -> int:
        """Return the excess drops of a step that now keeps less than half of its former share."""
        if self._new_count >= self._old_count or not self.lineage.baseline_plan:
            return 0
        pairs = self.lineage.pair_steps()
        for pair in pairs:
            new, old = pair.current, pair.baseline
            if old is None or new.step.kind not in ("join", "filter"):
                continue
            old_kept, new_kept = old.input_rows - old.removed, new.input_rows - new.removed
            if 2 * new_kept * old.input_rows < old_kept * new.input_rows:
                totals = old.removed + new.removed, old.input_rows + new.input_rows
                score = compute_neg_log_p_value(new.removed, new.input_rows, *totals)
                if score >= self._threshold + math.log(len(pairs)):
                    return round(pair.count_excess("dropped"))
        return 0

    def _detect_duplicates(self) -> _Evidence | None:
        overlap, effect = self.overlap, self._edit_effect
        is_edit = bool(effect)
        if overlap and overlap.key:
            repeated = overlap.repeated_count
            has_only_old_keys = overlap.is_same_rows and overlap.new_count == overlap.null_key_count
            # New rows may repeat a value that was unique only by chance.
            score = compute_neg_log_p_value(
                repeated, self._new_count, repeated, self._old_count + self._new_count
            )
            is_significant = overlap.is_named_key and score >= self._threshold
            if repeated and (has_only_old_keys or is_significant):
                return _Evidence(repeated, is_edit, is_by_identity=True)
            if overlap.is_same_rows and not repeated:
                return None
        elif overlap and overlap.is_same_rows and overlap.added_count:
            has_other_rows = overlap.new_count or overlap.lost_count
            if not (has_other_rows or self._is_unfiltered(effect)):
                return _Evidence(overlap.added_count, is_edit, is_by_identity=True)
        if effect and effect > 0 and self.lineage.has_same_inputs:
            origins = self.lineage.find_origins("multiplied", effect)
            is_known = self.lineage.baseline_plan is not None and not self._is_unfiltered(effect)
            if origins and (is_known or origins[0].rows == effect):
                return _Evidence(effect, is_edit=True)
        return None

    def _is_unfiltered(self, effect: int | None) -> bool:
        """Return whether the edit adds rows by dropping fewer, as far as the old SQL shows."""
        if not (effect and effect > 0 and self.lineage.baseline_plan):
            return False
        return self.lineage.drops_fewer_rows()
