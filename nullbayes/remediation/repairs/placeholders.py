"""Replaces placeholders by NULL, and decides which of them cannot be real values."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, Self

from sqlglot import exp

from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.formatting import format_list, format_value
from nullbayes.core.immutable import immutable
from nullbayes.core.placeholders import NULL_LITERALS, is_blank
from nullbayes.core.schema import ColumnKind
from nullbayes.core.settings import TableSettings
from nullbayes.remediation.repairs.context import (
    RepairContext,
    build_exact_value,
    build_present_predicate,
    collect_placeholders,
)
from nullbayes.remediation.repairs.method import RepairMethod
from nullbayes.rules.id_migration import get_id_verdict
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.relation import Relation

type _Basis = Literal["declared", "marked", "marker", "suspected"]

_DESCRIPTION_BY_BASIS: Mapping[_Basis, str] = frozendict(
    {
        "declared": "you count as missing",
        "marked": "you marked as a mistake",
        "marker": "stands for a missing value",
        "suspected": "may stand for a missing value",
    }
)


@immutable(eq=False, kw_only=True)
class PlaceholderRemoval(RepairMethod):
    """Sets the cells that hold `values` to NULL.

    Attributes:
        values: The placeholders.
        basis: Why they count as placeholders. A suspected one needs the user's confirmation.
        findings: If not empty, only the rows of these findings are changed.
    """

    name = "placeholder"

    values: tuple[str, ...]
    basis: _Basis
    findings: Sequence[Finding] = ()

    @property
    def fills_missing(self) -> bool:
        """Whether the cells already count as missing, so that a fill takes precedence."""
        return self.basis == "declared"

    @property
    def origin(self) -> str:
        """The new value, NULL."""
        return "NULL"

    @property
    def evidence(self) -> str:
        """A sentence that states the values, and why they count as placeholders."""
        values = format_list([format_value(value) for value in self.values], 5, "or")
        return f"They hold {values}, which {_DESCRIPTION_BY_BASIS[self.basis]}."

    def build_target_predicate(self, context: RepairContext) -> exp.Expr:
        """Return a predicate for the missing cells that the user has not marked as intended."""
        marked = [rule for rule in context.list_intended_findings(self.column) if rule.marked]
        return nodes.build_and(
            [
                context.relation.build_missing_predicate(self.column),
                *context.build_exclusion_predicates(marked),
            ]
        )

    def verify(self, source: Source, context: RepairContext) -> Self | None:
        """Return the method, or None if the column has a NOT NULL constraint."""
        relation = context.relation
        if source.has_not_null_constraint(relation, self.column):
            return None
        # If the findings have every cell with these values, their predicates are redundant.
        cell_count = sum(finding.cells_by_column[self.column] for finding in self.findings)
        count = nodes.build_count_if(relation.build_placeholder_predicate(self.column, self.values))
        covers_all_cells = (
            cell_count and source.fetch_rows(relation.build_select(count))[0][0] == cell_count
        )
        return replace(self, findings=()) if covers_all_cells else self

    def build_value(self, context: RepairContext, donor_value: exp.Expr) -> exp.Expr:
        """Return NULL."""
        return exp.Null()

    def build_predicates(self, context: RepairContext, donor_value: exp.Expr) -> list[exp.Expr]:
        """Return conditions that the cell holds one of the values, in the findings' rows."""
        matching = (
            [nodes.build_or([*map(context.build_finding_predicate, self.findings)])]
            if self.findings
            else []
        )
        return [context.relation.build_placeholder_predicate(self.column, self.values), *matching]


def find_certain_markers(
    source: Source, relation: Relation, findings: Sequence[Finding]
) -> dict[str, tuple[str, ...]]:
    """Return, for each column, the placeholders of `findings` that cannot be real values.

    Inferred verdicts are ignored. Values that the user marked as intended are excluded.
    """
    findings = [finding for finding in findings if finding.placeholders]
    intended = collect_placeholders(
        [f for f in findings if f.marked and f.verdict is Verdict.INTENDED]
    )
    markers = {}
    for column, values in collect_placeholders(findings).items():
        candidates = [value for value in values if value not in intended.get(column, ())]
        if certain := select_certain_markers(source, relation, column, candidates):
            markers[column] = tuple(certain)
    return markers


def propose_placeholder_removals(
    context: RepairContext, settings: TableSettings
) -> Iterator[PlaceholderRemoval]:
    """Yield unverified methods for the declared, certain, marked and suspected placeholders."""
    for column, missing_count in context.missing_counts.items():
        if missing_count and (values := context.relation.missing_values.get(column)):
            yield PlaceholderRemoval(column=column, values=values, basis="declared")
    for column, values in context.certain_markers.items():
        yield PlaceholderRemoval(column=column, values=values, basis="marker")
    findings = [f for f in context.findings if f.placeholders and f.verdict is not Verdict.INTENDED]
    marked = [finding for finding in findings if _is_marked_as_missing(finding, settings)]
    yield from _propose_for_findings(context, marked, "marked")
    yield from _propose_for_findings(context, [f for f in findings if f not in marked], "suspected")


def _propose_for_findings(
    context: RepairContext, findings: Sequence[Finding], basis: _Basis
) -> Iterator[PlaceholderRemoval]:
    """Yield one method per column, for the placeholders of `findings` that are not certain."""
    for column, values in collect_placeholders(findings).items():
        certain = context.certain_markers.get(column, ())
        if uncertain := tuple(value for value in values if value not in certain):
            matching = [
                finding
                for finding in findings
                if column in finding.columns
                and not finding.placeholders.keys().isdisjoint(uncertain)
            ]
            yield PlaceholderRemoval(
                column=column, values=uncertain, basis=basis, findings=matching
            )


def _is_marked_as_missing(finding: Finding, settings: TableSettings) -> bool:
    """Return whether the user marked the finding's id or values. Its column is not enough."""
    marked_values = {value for mark in settings.marks for value in mark.placeholders}
    is_listed = get_id_verdict(settings, finding.id) is Verdict.MISTAKE
    return finding.marked and (is_listed or marked_values.issuperset(finding.placeholders))


_MAX_COMPARED_VALUES = 10_000
_MAX_CATEGORIES = 20

# Case is significant: a program writes `NaN`, while `Nan`, `Nat` and `Null` are names.
_UNAMBIGUOUS_MARKERS = frozenset(
    {"\\N", "NaN", "NaT", "<NA>", "(null)", "(NULL)", "<null>", "<NULL>"}
    | {"0000-00-00", "0000-00-00 00:00:00"}
    | {marker.upper() for marker in NULL_LITERALS if marker.startswith("#")}
)


def _is_word(text: str) -> bool:
    """Return whether `text` could be a name or label, unlike a number, id or e-mail address."""
    return any(map(str.isalpha, text)) and not any(c.isdigit() or c == "@" for c in text)


def _has_no_lowercase_word(values: Sequence[str]) -> bool:
    return not any(_is_word(value) and value.islower() for value in values)


def _has_no_uppercase_word(values: Sequence[str]) -> bool:
    return not any(_is_word(value) and value.isupper() for value in values)


def _has_only_numerals(values: Sequence[str]) -> bool:
    return all(any(map(str.isdigit, v)) and not any(map(str.isalpha, v)) for v in values)


def _is_not_categorical(values: Sequence[str]) -> bool:
    """Return whether there are many values. Among few categories, `N/A` may be a real answer."""
    return len(values) > _MAX_CATEGORIES


# Programs write these too, but each can also be a word, a code or an answer. It is certain only
# if the column's other values pass its test.
_AMBIGUOUS_MARKERS: Mapping[str, Callable[[Sequence[str]], bool]] = frozendict(
    {
        **dict.fromkeys(("null", "nan", "undefined"), _has_no_lowercase_word),
        "NULL": _has_no_uppercase_word,
        **dict.fromkeys(("NA", "?", "."), _has_only_numerals),
        **dict.fromkeys(("N/A", "n/a"), _is_not_categorical),
    }
)


def select_certain_markers(
    source: Source, relation: Relation, column: str, candidates: Collection[str]
) -> list[str]:
    """Return the `candidates` that are blank, or that a program wrote in place of a NULL."""

    @cache
    def fetch_other_values() -> list[str]:
        query = relation.build_select(
            build_exact_value(relation, column), where=build_present_predicate(relation, column)
        )
        by_frequency = exp.Ordered(this=nodes.COUNT_ROWS.copy(), desc=True)
        query = group_by_leading_items(query, 1).order_by(by_frequency).limit(_MAX_COMPARED_VALUES)
        values = (str(value).strip() for (value,) in source.fetch_rows(query))
        return [v for v in values if not (_is_always_marker(v) or v in _AMBIGUOUS_MARKERS)]

    def is_certain(text: str) -> bool:
        if _is_always_marker(text):
            return True
        if text not in _AMBIGUOUS_MARKERS:
            return False
        if relation.get_column(column).kind is not ColumnKind.TEXT:
            return True  # NaN, or text in a SQLite column of numbers or dates
        other_values = fetch_other_values()
        return bool(other_values) and _AMBIGUOUS_MARKERS[text](other_values)

    return [text for text in candidates if is_certain(text.strip())]


def _is_always_marker(text: str) -> bool:
    return is_blank(text) or text in _UNAMBIGUOUS_MARKERS
