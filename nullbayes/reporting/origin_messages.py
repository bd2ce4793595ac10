"""The wording of NULL origins, shared by the terminal, JSON and HTML outputs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from nullbayes.core.findings import ColumnCells, Finding
from nullbayes.core.formatting import format_count, format_list, format_value
from nullbayes.scanning.inheritance import list_upstream_chain
lazy from nullbayes.core.origins import (
    LineageStep,
    NullOrigin,
    OriginKind,
    OriginReason,
    TracedOrigin,
)

_MAX_EXPRESSION_LENGTH = 110
_MAX_NAMES = 6
_KIND_PHRASES = {
    OriginKind.CASE: ", where no branch applies",
    OriginKind.WINDOW: ", at the edge of its window",
    OriginKind.ARITHMETIC: ", where the result is undefined",
    OriginKind.OTHER: ", for a reason that the trace can't tell",
}
_REASON_PHRASES = {
    OriginReason.NULL_KEY: ", where the key is itself missing",
    OriginReason.NO_MATCH: ", where the key has no match",
    OriginReason.CONDITION: ", where the key has a match that fails the rest of the condition",
    OriginReason.NO_ROWS: ", where it has no row to work on",
    OriginReason.UNDEFINED: ", where its values give no result",
    OriginReason.SUBTOTAL: ", in the rows that total over it",
    OriginReason.ABSENT: ", where one side has no such column",
}
STOP_PHRASES = {
    OriginReason.PLACEHOLDER: "where a value stands for missing",
    OriginReason.STALE: "which is stale: it no longer agrees with its SQL, so build it again",
    OriginReason.INCREMENTAL: (
        "which is incremental, and whose compiled SQL does not give its rows. Run `dbt compile "
        "--full-refresh`; if that changes nothing, the table is stale or keeps older rows"
    ),
    OriginReason.UNREADABLE: "whose SQL is not at hand or can't be followed",
    OriginReason.UNREPEATABLE: (
        "whose SQL can't be followed: run again, it fails or gives another result"
    ),
}


def describe_origin(origin: NullOrigin, untruncated: bool = False) -> str:
    """Return the phrase that follows a NULL count, such as "stored in orders.amount"."""
    if origin.kind is OriginKind.STORED:
        return f"stored in {origin.table}.{origin.column}"
    if origin.reason in STOP_PHRASES:
        return f"found in {origin.table}.{origin.column}, {STOP_PHRASES[origin.reason]}"
    return f"created in {origin.table}, at {describe_expression(origin, untruncated)}"


def describe_expression(origin: NullOrigin, untruncated: bool = False) -> str:
    """Return the origin's SQL expression, followed by the reason why it yields NULL."""
    expression = origin.expression if untruncated else truncate_expression(origin.expression)
    if origin.kind is OriginKind.LITERAL and not origin.reason:
        return "a literal NULL" if expression == "NULL" else f"a literal NULL in {expression}"
    return expression + (
        _REASON_PHRASES[origin.reason] if origin.reason else _KIND_PHRASES.get(origin.kind, "")
    )


def truncate_expression(expression: str) -> str:
    """Omit the middle of a long SQL expression."""
    if len(expression) <= _MAX_EXPRESSION_LENGTH:
        return expression
    half = _MAX_EXPRESSION_LENGTH // 2
    return f"{expression[:half].rstrip()} … {expression[-half:].lstrip()}"


def format_examples(origin: TracedOrigin) -> str:
    """Format the origin's example values.

    They are row data, so HTML reports and notifications must not include them.
    """
    is_key = origin.kind is OriginKind.JOIN
    values = [text if is_key and text.isdigit() else format_value(text) for text in origin.examples]
    return f": for example {format_list(values)}" if values else ""


def describe_traced_origin(origin: TracedOrigin, untruncated: bool = False) -> str:
    """Describe an origin with its row count and example values."""
    return f"{origin.rows:,} {describe_origin(origin, untruncated)}{format_examples(origin)}."


def format_path(steps: Sequence[LineageStep]) -> str:
    """Format a lineage path as "table.column → table.column"."""
    return " → ".join(f"{step.table}.{step.column}" for step in steps)


def describe_origin_finding(finding: Finding, describe_finding: Callable[[Finding], str]) -> str:
    """Describe a derived table's finding by the origin of its NULLs.

    Args:
        finding: A finding of kind ORIGIN.
        describe_finding: Describes the upstream finding that `finding` inherits from.
    """
    verb = "are" if len(finding.columns) > 1 else "is"
    rows = format_count(finding.rows, "row")
    prefix = f"{format_list(finding.columns, _MAX_NAMES)} {verb} missing in {rows}"
    if finding.follows:
        root = list_upstream_chain(finding)[-1]
        return f"{prefix}, from finding {root.id} of {root.table}: {describe_finding(root)}"
    assert finding.origin
    if finding.origin.table == finding.table and finding.origin.expression:
        return f"{prefix}, created at {describe_expression(finding.origin)}."
    return f"{prefix}, {describe_origin(finding.origin)}."


def describe_downstream_tables(finding: Finding) -> str:
    """Return a sentence on the views and models that inherit a finding's NULLs, or ""."""
    cells_by_table = defaultdict(list)
    for cells in (cells for cells in finding.downstream if cells.via):
        cells_by_table[cells.table].append(cells)
    tables = [
        f"{table} ({format_count(count_downstream_rows(table_cells), 'row')})"
        for table, table_cells in cells_by_table.items()
    ]
    return f"The gap reaches {format_list(tables, _MAX_NAMES)}." if tables else ""


def count_downstream_rows(cells: Sequence[ColumnCells]) -> int:
    """Return the largest per-column total among one table's inherited cells."""
    rows_by_column: Counter[str] = Counter()
    for column_cells in cells:
        rows_by_column[column_cells.column] += column_cells.rows
    return max(rows_by_column.values())
