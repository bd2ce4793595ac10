"""The part of a scan that follow-up commands need: its findings, without patterns or predictors."""

from collections.abc import Mapping

from nullbayes.core.findings import Finding
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Table, TableError


@immutable
class TableSummary:
    """The schema, counts and findings of one table."""

    table: Table
    row_count: int
    missing_counts: Mapping[str, int]  # by column
    findings: tuple[Finding, ...]


@immutable
class ScanSummary:
    """The tables of one scan. `ranked_findings` omits those that repeat another."""

    source: str
    tables: tuple[TableSummary, ...]
    ranked_findings: tuple[Finding, ...]
    errors: tuple[TableError, ...]
    skipped: tuple[TableError, ...]
