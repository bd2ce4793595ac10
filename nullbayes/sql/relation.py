"""A table as the input of queries: its FROM clause, its filter and its missing values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Self

from sqlglot import exp

from nullbayes.core.conditions import Condition, Value, parse_value
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Dialect
lazy from nullbayes.sql.fields import FieldPath

TABLE_ALIAS = "t"
QUERY_TABLE_NAME = "query"  # the table name of the result of --query
_COMPARISONS = {"=": exp.EQ, "<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE}


@immutable
class Relation:
    """An immutable description of a table, which builds expressions over its columns."""

    table: Table
    dialect: Dialect
    origin: nodes.FromItem  # the operand of FROM, without an alias
    row_id: str | None = None  # a pseudo-column that numbers the rows, where there is one
    display_origin: nodes.FromItem | None = None  # the origin shown to users, if different
    filter: exp.Expr | None = None  # the user's --where
    missing_values: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # per column
    # SQLite reads an unknown bare name as a string, so executed queries qualify every column.
    qualifier: str | None = TABLE_ALIAS
    field_paths: Mapping[str, FieldPath] = field(default_factory=dict)  # of the nested fields
    has_filter_barrier: bool = False  # pushing a filter into `origin` would blow up the plan
    blank_matches_nul: bool = False  # the missing value "" also matches a NUL, as bcp writes it

    def to_display_form(self) -> Self:
        """Return a copy for SQL that is shown to users, without a table alias."""
        return replace(self, origin=self.display_origin or self.origin, qualifier=None)

    def to_export_form(self, dialect: Dialect) -> Self:
        """Return a copy for SQL that the user runs in `dialect`.

        File reader calls are replaced by the table name if `dialect` is another engine.
        """
        origin = self.display_origin or self.origin
        reads_files = any(isinstance(table.this, exp.Func) for table in origin.find_all(exp.Table))
        if (
            reads_files
            and dialect.name != self.dialect.name
            and self.table.name != QUERY_TABLE_NAME
        ):
            origin = nodes.build_table(self.table.name)
        return replace(self, origin=origin, dialect=dialect)

    def get_column(self, name: str) -> Column:
        """Return the column `name`, or raise UsageError if there is none."""
        return self.table.get_column(name)

    def can_be_missing(self, name: str) -> bool:
        """Return whether the column is nullable or has placeholders that count as missing."""
        return self.get_column(name).nullable or bool(self._build_placeholder_predicates(name))

    def build_raw_value(self, name: str) -> exp.Expr:
        """Return the column as it is stored, including placeholders."""
        if path := self.field_paths.get(name):
            return path.build_value(self.dialect, self.qualifier, self.get_column(name).kind)
        return nodes.build_column(name, self.qualifier)

    def build_json_text(self, name: str) -> exp.Expr | None:
        """Return a JSON field as text, whatever the type of its value. None for other columns."""
        path = self.field_paths.get(name)
        return path.build_text(self.dialect, self.qualifier) if path else None

    def build_value(self, name: str) -> exp.Expr:
        """Return the column in comparable form, with placeholders replaced by NULL."""
        value = self.dialect.to_comparable(self.build_raw_value(name), self.get_column(name))
        placeholders = self._build_placeholder_predicates(name)
        if placeholders:
            return nodes.build_case([(nodes.build_or(placeholders), exp.Null())], value)
        return value

    def build_missing_predicate(self, name: str) -> exp.Expr:
        """Return a predicate for NULL or a placeholder. It never evaluates to NULL."""
        if (json_text := self.build_json_text(name)) is not None:
            is_null = nodes.build_is_null(json_text)
        else:
            is_null = self.dialect.build_is_null(self.build_raw_value(name), self.get_column(name))
        placeholders = self._build_placeholder_predicates(name)
        if placeholders:
            is_placeholder = exp.Coalesce(
                this=nodes.build_or(placeholders), expressions=[exp.false()]
            )
            return exp.Paren(this=nodes.build_or([is_null, is_placeholder]))
        return is_null

    def build_placeholder_predicate(self, name: str, texts: tuple[str, ...]) -> exp.Expr:
        """Return a predicate that matches `texts` in the way that `--missing` does."""
        return nodes.build_or(
            replace(self, missing_values={name: texts})._build_placeholder_predicates(name)
        )

    def build_missing_or_placeholder_predicate(
        self, name: str, placeholders: tuple[str, ...] = ()
    ) -> exp.Expr:
        """Return a predicate for `placeholders`, or for missing values if none is given."""
        return (
            self.build_placeholder_predicate(name, placeholders)
            if placeholders
            else self.build_missing_predicate(name)
        )

    def build_predicate(self, conditions: Sequence[Condition]) -> exp.Expr:
        """Return the conjunction of `conditions`. It is false or NULL for other rows."""
        return nodes.build_and([self._build_condition(condition) for condition in conditions])

    def build_in_predicate(self, name: str, values: Sequence[Value]) -> exp.Expr:
        """Return a predicate for stored values that are in `values`. NaN matches NaN."""
        column, raw_value = self.get_column(name), self.build_raw_value(name)
        nans = [value for value in values if isinstance(value, float) and math.isnan(value)]
        predicates = [self.dialect.build_is_nan(raw_value)] if nans else []
        # Text in a column of numbers or dates can't be converted, so it is compared raw.
        mistyped_values = [
            value
            for value in values
            if isinstance(value, str) and column.kind is not ColumnKind.TEXT
        ]
        typed_values = [
            value for value in values if value not in mistyped_values and value not in nans
        ]
        for subject, group in (
            (raw_value, mistyped_values),
            (self.dialect.to_comparable(raw_value, column), typed_values),
        ):
            if group:
                predicates.append(
                    nodes.build_in(subject, [self.dialect.build_literal(v, column) for v in group])
                )
        return nodes.build_or(predicates)

    def build_max_length_predicate(self, name: str, max_length: int) -> exp.Expr:
        """Return a text length check, which is far cheaper than IN over short ASCII values."""
        text = self.dialect.to_comparable(self.build_raw_value(name), self.get_column(name))
        return exp.LTE(
            this=self.dialect.build_length(text), expression=nodes.build_number(max_length)
        )

    def build_select(self, *items: exp.Expr, where: exp.Expr | None = None) -> exp.Select:
        """Return a SELECT of `items` over the rows that satisfy the filter and `where`."""
        origin = self.origin
        if self.has_filter_barrier:
            origin = exp.Subquery(this=self.dialect.add_filter_barrier(origin))
        if self.qualifier or isinstance(origin, exp.Subquery):
            alias = self.qualifier or self.origin.name or TABLE_ALIAS
            origin = nodes.set_table_alias(origin.copy(), alias)
        return nodes.build_select(
            items, origin, (self if where is None else self.add_filter(where)).filter
        )

    def add_filter(self, predicate: exp.Expr) -> Self:
        """Return a copy whose filter also requires `predicate`."""
        return replace(self, filter=nodes.build_and([*filter(None, [self.filter]), predicate]))

    def _build_condition(self, condition: Condition) -> exp.Expr:
        name, op = condition.column, condition.op
        if op == "is null":
            return self.build_missing_predicate(name)
        if op == "is not null":
            return nodes.build_not(self.build_missing_predicate(name))
        column, value = self.get_column(name), self.build_value(name)
        literals = [self.dialect.build_literal(item, column) for item in condition.values]
        if op in ("in", "not in"):
            membership = exp.In(this=value, expressions=literals)
            return membership if op == "in" else exp.Not(this=membership)
        predicate = _COMPARISONS[op](this=value, expression=literals[0])
        is_orderable = (
            self.dialect.build_orderable_predicate(self.build_raw_value(name), column)
            if ">" in op
            else None
        )
        return predicate if is_orderable is None else nodes.build_and([predicate, is_orderable])

    def _build_placeholder_predicates(self, name: str) -> list[exp.Expr]:
        texts = self.missing_values.get(name)
        if not texts:
            return []
        column, raw_value = self.get_column(name), self.build_raw_value(name)
        matches_nul = self.blank_matches_nul and self.dialect.allows_nul_in_text
        if matches_nul and "" in texts and column.kind is ColumnKind.TEXT:
            texts = (*texts, "\0")
        parsed = {text.strip(" "): parse_value(text, column.kind) for text in texts}
        typed = [v for v in parsed.values() if v is not None and not isinstance(v, str)]
        predicates = [self.build_in_predicate(name, typed)] if typed else []
        text_values = [text for text, value in parsed.items() if value is None or value in texts]
        json_text = self.build_json_text(name)
        can_hold_text = json_text is not None or self.dialect.can_hold_invalid_values(column)
        if text_values and (column.kind is ColumnKind.TEXT or can_hold_text):
            trimmed = self.dialect.build_trim(json_text or raw_value)
            if column.kind is ColumnKind.TEXT:
                trimmed = self.dialect.build_trim(self.dialect.to_comparable(raw_value, column))
            predicates.append(
                nodes.build_in(trimmed, [*map(self.dialect.build_string, text_values)])
            )
        return predicates
