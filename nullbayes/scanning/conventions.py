"""Finds the conventions of a database: the same missing values in many places are one question."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Finding, FindingKind, SimilarFinding, Verdict
from nullbayes.core.placeholders import is_blank
from nullbayes.core.schema import Table
lazy from nullbayes.core.rules import Mark
lazy from nullbayes.scanning.inheritance import FindingKey
lazy from nullbayes.scanning.ranking import TableReport
lazy from nullbayes.verdicts.catalog import build_feature
lazy from nullbayes.verdicts.classification import classify_finding, inherit_assessment

_MIN_BLANK_COLUMN_COUNT = 5
_MIN_BLANK_TABLE_COUNT = 2
_MIN_REPEAT_COUNT = 3  # tables that have the same finding
_BREAK_FEATURES = frozenset({"stops", "hole", "batch"})  # no convention begins on a date


def build_convention(finding: Finding, mark: Mark, table: Table) -> Mark:
    """Return the mark for every table that generalizes `mark`, which is that of `finding`.

    Placeholders generalize to every row of every column, and NULLs to the columns of that name.

    Raises:
        UsageError: The finding's cause exists in its own table only.
    """
    if mark.placeholders:
        values = dict.fromkeys(map(_normalize_blank, mark.placeholders))
        return replace(mark, columns=("*",), where=None, placeholders=tuple(values), origin=None)
    has_join = any(
        condition.column not in table.column_names or condition.op == "has no match in"
        for condition in finding.conditions
    )
    if mark.origin or (mark.where and has_join):
        raise UsageError(
            f"The cause of {finding.id} is a join or a view's SQL, which applies to no other "
            "table. Mark it without --everywhere."
        )
    return mark


def follows_convention(finding: Finding, columns: Sequence[str], convention: Mark) -> bool:
    """Return whether a convention on `columns` that has no condition covers `finding`."""
    if not set(finding.columns) <= set(columns):
        return False
    if not (finding.placeholders and convention.placeholders):
        return not (finding.placeholders or convention.placeholders or finding.inside)
    has_values = set(map(_normalize_blank, finding.placeholders)) <= set(convention.placeholders)
    return has_values and not (convention.verdict == "intended" and _is_break(finding))


def get_similarity_key(finding: Finding) -> Hashable:
    """Return a key that is equal for findings to which a person would likely give one answer.

    They have the same verdict, and the same placeholders, the same cause or the same columns, or
    are empty columns.
    """
    subject: Hashable
    if finding.is_blank_convention:
        subject = finding.id
    elif finding.placeholders:
        subject = frozenset(map(_normalize_blank, finding.placeholders))
    elif finding.origin:
        subject = finding.origin.label
    elif finding.kind is FindingKind.EMPTY:
        subject = None
    else:
        subject = finding.conditions or frozenset(map(str.casefold, finding.columns))
    return finding.verdict, finding.kind, subject


def group_conventions(reports: Sequence[TableReport]) -> dict[FindingKey, Finding]:
    """Return the findings that follow a convention, changed so that each group is listed once.

    The largest finding of a group lists the others in `similar`, and they name it in `same_as`.
    """
    tables = {r.name: r.profile.table for r in reports if not r.profile.table.is_view}
    candidates = [
        finding
        for report in reports
        for finding in report.findings
        if finding.cells
        if finding.table in tables and not (finding.follows or finding.downstream)
    ]
    candidates.sort(key=lambda finding: (-finding.cells, finding.table, finding.id))
    changed = _group_marked_conventions(candidates)
    candidates = [finding for finding in candidates if not finding.is_overridden]
    changed |= _group_blanks([f for f in candidates if _is_blank_for_null(f, tables[f.table])])
    repeats: dict[object, list[Finding]] = defaultdict(list)
    for finding in candidates:
        if (finding.table, finding.id) not in changed and not finding.overlapped:
            columns = frozenset(map(str.casefold, finding.columns))
            key = finding.kind, columns, finding.conditions, frozenset(finding.placeholders)
            repeats[key, finding.verdict].append(finding)
    for group in repeats.values():
        if len({finding.table for finding in group}) >= _MIN_REPEAT_COUNT:
            changed |= _link_group(*group)
    return changed


def _is_blank_for_null(finding: Finding, table: Table) -> bool:
    """Return whether the finding is about blanks in columns in which the schema forbids NULL."""
    return (
        bool(finding.placeholders)
        and all(map(is_blank, finding.placeholders))
        and not any(table.get_column(name).nullable for name in finding.columns)
        and not _is_break(finding)
    )


def _is_break(finding: Finding) -> bool:
    return not _BREAK_FEATURES.isdisjoint(finding.assessment.feature_values)


def _normalize_blank(text: str) -> str:
    return "" if is_blank(text) else text


def _group_marked_conventions(findings: Iterable[Finding]) -> dict[FindingKey, Finding]:
    """Link the findings that one convention of the user's calls intended."""
    groups = defaultdict(list)
    for finding in findings:
        override = finding.assessment.override
        if override and override.convention_index is not None:
            groups[override.convention_index].append(finding)
    intended = (group for group in groups.values() if group[0].verdict is Verdict.INTENDED)
    return {key: finding for group in intended for key, finding in _link_group(*group).items()}


def _group_blanks(findings: Sequence[Finding]) -> dict[FindingKey, Finding]:
    """Give all blanks one verdict, if there are enough of them to be the application's style."""
    columns = {(finding.table, name) for finding in findings for name in finding.columns}
    table_count = len({finding.table for finding in findings})
    if len(columns) < _MIN_BLANK_COLUMN_COUNT or table_count < _MIN_BLANK_TABLE_COUNT:
        return {}
    # The question is about the convention, so one column's features don't answer it.
    first = replace(findings[0], assessment=classify_finding([build_feature("blank_convention")]))
    others = (replace(f, assessment=inherit_assessment(f, first)) for f in findings[1:])
    return _link_group(first, *others)


def _link_group(first: Finding, *others: Finding) -> dict[FindingKey, Finding]:
    similar = tuple(SimilarFinding(f.table, f.id, f.columns, f.cells) for f in others)
    linked = [replace(first, similar=similar)]
    linked += [replace(finding, same_as=(first.table, first.id)) for finding in others]
    return {(finding.table, finding.id): finding for finding in linked}
