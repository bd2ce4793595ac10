"""Applies a configuration to NULLs that are known by their origin, and not by their rows."""

from collections.abc import Mapping, Sequence

from nullbayes.core.findings import Override, Verdict
from nullbayes.core.settings import TableSettings
from nullbayes.rules.constraints import CompiledConstraints
from nullbayes.rules.id_migration import get_id_verdict
from nullbayes.rules.table_rules import TableRules, match_columns
lazy from nullbayes.core.origins import NullOrigin

_MARKED_REASON = "You marked it so."


def find_origin_override(
    settings: TableSettings, columns: Sequence[str], origin: NullOrigin | None, finding_id: str = ""
) -> Override | None:
    """Return the most specific configured verdict on the NULLs of one origin, if there is one.

    Args:
        settings: The section of the table or view that holds the NULLs.
        columns: The columns that hold them.
        origin: The step of a view's SQL that produces them. None if they have no known cause.
        finding_id: The id of their finding, if they have one.
    """
    column_set = set(columns)
    origin_marks = [
        mark
        for mark in settings.marks
        if origin and mark.origin == origin.label and match_columns(mark.columns, columns)
    ]
    residual_marks = [
        mark
        for mark in settings.marks
        if not (mark.where or mark.placeholders or mark.origin)
        and set(match_columns(mark.columns, columns)) == column_set
    ]
    if marks := origin_marks + residual_marks:
        return marks[0].to_override(_MARKED_REASON)
    if verdict := get_id_verdict(settings, finding_id):
        return Override(verdict, _MARKED_REASON)
    rules = TableRules(settings, columns, lambda _: None)  # conditions select rows, not origins
    for compiled in rules.marks:
        is_residual = not (compiled.mark.where or compiled.mark.placeholders)
        is_convention = compiled.convention_index is not None
        if is_convention and is_residual and column_set <= set(compiled.columns):
            return compiled.mark.to_override(_MARKED_REASON)
    if column_set <= rules.broken_columns:
        return Override(Verdict.MISTAKE, _MARKED_REASON)
    if column_set <= rules.expected_columns:
        return Override(Verdict.INTENDED, _MARKED_REASON)
    if rules.never_missing_columns:
        return Override(Verdict.MISTAKE, "You declared that it may never be missing.")
    return None


def find_required_column_override(
    constraints: CompiledConstraints, missing_counts: Mapping[str, int], row_count: int
) -> Override | None:
    """Return the verdict of the first violated constraint that requires a column in every row.

    Args:
        constraints: The table's constraints.
        missing_counts: The columns to check, each with its missing count in the whole table.
        row_count: The table's number of rows.
    """
    for rule, conditions in constraints.required:
        if not conditions and rule.is_violated(missing_counts.get(rule.columns[0], 0), row_count):
            return Override(Verdict.MISTAKE, rule.reason)
    return None


def is_intended_origin(settings: TableSettings, column: str, origin: NullOrigin | None) -> bool:
    """Return whether the NULLs that `origin` produces in `column` are configured as intended."""
    override = find_origin_override(settings, [column], origin)
    return override is not None and override.verdict is Verdict.INTENDED
