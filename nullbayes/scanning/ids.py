"""The ids of findings. Users store them in nullbayes.toml, so they must not change."""

import hashlib
from collections.abc import Collection
from datetime import date
from itertools import count

from nullbayes.core.conditions import Condition
from nullbayes.core.findings import Finding, FindingKind
from nullbayes.core.grains import AbsenceShape

_FAMILIES = {
    FindingKind.SEGMENT: "cause",
    FindingKind.BLOCK: "block",
    FindingKind.EXCEPTION: "exception",
    FindingKind.EMPTY: "empty",
    FindingKind.SCATTERED: "scattered",
    FindingKind.ORIGIN: "origin",
    FindingKind.ABSENT_ROWS: "absent_rows",
}


def compute_finding_id(
    finding: Finding, used_ids: Collection[str] = (), include_lists: bool = True
) -> str:
    """Return an id that ignores what varies from run to run: counts, thresholds and the verdict.

    Args:
        finding: The finding. Its current `id` is not used.
        used_ids: The ids of the table's earlier findings, which the result differs from.
        include_lists: Whether the values of `in` and `not in` conditions are part of the id. The
            first release omitted them, and configurations may still hold those ids.
    """
    include_lists &= finding.shape is not FindingKind.EXCEPTION
    conditions = [
        _get_stable_parts(condition, finding.awaits_event, include_lists)
        for condition in finding.conditions
    ]
    if absent := finding.details.absent_rows:  # a run keeps its id while it grows, and once it ends
        is_run = absent.shape in (AbsenceShape.RUN, AbsenceShape.TRAILING)
        starts = [(c.column, c.values) for c in finding.conditions if c.op != "<="]
        conditions = [*starts] if is_run else [absent.shape.value]
    parts = (
        finding.table,
        "placeholder" if finding.placeholders else _FAMILIES[finding.shape],
        sorted(finding.own_columns),
        sorted(map(repr, conditions)),
        finding.assessment.is_doubtful_placeholder,
    )
    candidates = (hash_to_id((parts, attempt)) for attempt in count())
    return next(candidate for candidate in candidates if candidate not in used_ids)


def list_current_and_former_ids(finding: Finding) -> list[str]:
    """Return the finding's id and, for a stand-in, the id that it had as a doubtful placeholder."""
    if not finding.assessment.is_stand_in:
        return [finding.id]
    parts = finding.table, "placeholder", sorted(finding.columns), list[str](), True
    return [finding.id, hash_to_id((parts, 0))]


def compute_segment_id(
    table: str, columns: Collection[str], conditions: Collection[Condition]
) -> str:
    """Return the id that a scan gives to the NULLs of `columns` in the segment of `conditions`."""
    parts = sorted(repr(_get_stable_parts(condition, False, True)) for condition in conditions)
    return hash_to_id(((table, _FAMILIES[FindingKind.SEGMENT], sorted(columns), parts, False), 0))


def hash_to_id(parts: object) -> str:
    """Return the id for the `repr` of `parts`. Its letter keeps it from being read as a number."""
    return "f" + hashlib.sha256(repr(parts).encode()).hexdigest()[:6]


def _get_stable_parts(condition: Condition, moves_with_time: bool, include_lists: bool) -> object:
    if include_lists and condition.op in ("in", "not in"):
        return condition.column, condition.op, sorted(map(str, condition.values))
    is_date = isinstance(condition.value, date) and not moves_with_time
    if condition.op in ("=", "has no match in") or (is_date and condition.op == ">="):
        return condition.column, str(condition.value)[:10] if is_date else condition.value
    return condition.column
