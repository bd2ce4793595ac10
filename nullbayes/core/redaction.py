"""Replaces the values that the privacy policy withholds in finished results.

A withheld value becomes `(hidden LABEL)`. In SQL it becomes the parameter `:hidden_LABEL`, so that
the statement fails until a value is supplied and never selects the wrong rows.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from datetime import date
from functools import cache, lru_cache
from typing import Any

from nullbayes.core.column_roles import get_referenced_entity
from nullbayes.core.conditions import Condition, Value
from nullbayes.core.discretization import to_canonical_text
from nullbayes.core.findings import Finding
from nullbayes.core.formatting import format_value
from nullbayes.core.privacy import is_sensitive, is_sensitive_placeholder, select_sensitive
lazy from nullbayes.core.alerts import Alert
lazy from nullbayes.core.origins import TracedOrigin
lazy from nullbayes.core.row_origins import RowOrigin

SQL_FIELDS = ("where", "query")
_PROSE_FIELDS = ("message", "reason", "reasons", "scope", "exemption")
_OPAQUE_TYPES = frozenset({int, float, bool, type(None)})  # only their parents are redacted
_HIDDEN_VALUE = re.compile(r"\(hidden (\w+)\)")
_QUOTED_TEXT = re.compile(r"(?<!\w)'(.+?)'(?!\w)", re.DOTALL)
_SQL_TOKEN = re.compile(
    r"""(?P<name>(?:(?:"(?:[^"]|"")*"|`[^`]*`)\.?)+)
    | (?:\b[EeNn])?'(?P<text>(?:''|\\\\|\\'(?=\w)|[^'])*)'
    | :hidden_(?P<label>\w+)
    | (?<![\w.])(?P<number>\d+(?:\.\d+)?)\b
    | \b(?:AND|OR|LIKE|THEN|ELSE|SELECT|FROM|WHERE|LIMIT)\b""",
    re.VERBOSE,
)

type Transform = Callable[[Any, str, str], Any]  # of a value, its field's name and its table


def format_hidden_value(label: str) -> str:
    """Return the text that replaces the withheld value with this label."""
    return f"(hidden {label})"


def parse_hidden_value(value: object) -> str | None:
    """Return the label if `value` stands for a withheld value."""
    match = _HIDDEN_VALUE.fullmatch(str(value))
    return match[1] if match else None


def bind_hidden_parameters(sql: str, render_literal: Callable[[str, str], str]) -> str:
    """Replace each `:hidden_LABEL` in `sql` with `render_literal(column, label)`."""
    return _rewrite_sql(
        sql,
        lambda token, column: render_literal(column, token["label"]) if token["label"] else None,
    )


def has_sensitive_predicate(predicate: str) -> bool:
    """Return whether the `where` of a mark compares a column with a sensitive value."""
    columns = re.findall(r"([\w.]+) (?:[<>]?=|[<>]|(?:not )?in) ", predicate)
    return Redactor().redact_sql(predicate, "", columns) != predicate


def has_sensitive_condition(conditions: Sequence[Condition], table: str) -> bool:
    """Return whether any of `conditions` on `table` contains a sensitive value."""
    return Redactor().redact(tuple(conditions), table) != tuple(conditions)


def list_sensitive_placeholders(finding: Finding) -> list[str]:
    """Return the finding's placeholders that may be a person or a secret."""
    return [
        text
        for text in finding.placeholders
        if any(is_sensitive_placeholder(text, name, finding.table) for name in finding.columns)
    ]


class Redactor:
    """Redacts the results of one command. A value has the same label in all of them.

    `create_label` maps a value's text to its label. By default the values are numbered.
    """

    def __init__(self, create_label: Callable[[str], str] | None = None) -> None:
        self._create_label = create_label or (lambda _: str(len(self._labels) + 1))
        self._labels: dict[str, str] = {}  # by the text of the value
        self._values: dict[str, Value] = {}  # by label
        self._literals: dict[str, str] = {}  # by label, as the SQL had them
        # A view's finding holds the findings upstream, so queries and literals repeat many times.
        self._redacted_sql: dict[tuple[str, str, tuple[str, ...], int], str] = {}
        self._is_sensitive = lru_cache(maxsize=None, typed=True)(is_sensitive)

    def redact[T](self, result: T, table: str = "") -> T:
        """Return a copy of `result`, a tree of dataclasses and containers, with values hidden."""
        # Prose comes second: it is searched for the values that the first pass has found.
        result = self._transform_tree(result, self._redact_structure, table)
        return self._transform_tree(result, self._redact_prose_field, table)

    def restore[T](self, result: T) -> T:
        """Return a copy of `result` with the values that this redactor has hidden."""
        return self._transform_tree(result, self._restore_field, "")

    def redact_values[T](self, values: Collection[T], column: str, table: str) -> list[T | str]:
        """Return the `values` of one column, with each sensitive one replaced by its label."""
        sensitive = set(select_sensitive(values, column, table))
        return [format_hidden_value(self._hide(v)) if v in sensitive else v for v in values]

    def redact_sql(self, sql: str, table: str, columns: Sequence[str] = ()) -> str:
        """Replace sensitive literals with parameters.

        Each literal is classified as a value of the column that precedes it, and of `columns`.
        """

        def redact_literal(token: re.Match[str], column: str) -> str | None:
            value: Value
            if token["number"]:
                value = float(token["number"]) if "." in token["number"] else int(token["number"])
            elif token["text"]:
                value = token["text"].replace("''", "'").replace("\\'", "'")
            else:
                return None
            is_known = to_canonical_text(value) in self._labels
            is_time = bool(re.match(r"\d{4}-\d\d-\d\d\b", to_canonical_text(value)))
            names = () if is_time else (column, *columns)
            if not (is_known or any(self._is_sensitive(value, name, table) for name in names)):
                return None
            label = self._hide(value)
            self._literals[label] = token[0]
            return f":hidden_{label}"

        # A result is valid until another value is hidden.
        key = sql, table, tuple(columns), len(self._labels)
        if key not in self._redacted_sql:
            self._redacted_sql[key] = _rewrite_sql(sql, redact_literal)
        return self._redacted_sql[key]

    def redact_prose(self, text: str, table: str = "", columns: Sequence[str] = ()) -> str:
        """Hide the values found so far, and quoted texts that would be sensitive in `columns`."""
        for label, value in self._values.items():
            if (spelling := format_value(value)) in text:
                pattern = rf"(?<![\w.]){re.escape(spelling)}(?!\w)"
                text = re.sub(pattern, format_value(format_hidden_value(label)), text)

        def redact_quoted(match: re.Match[str]) -> str:
            is_hidden = parse_hidden_value(match[1])
            if is_hidden or not any(is_sensitive(match[1], c, table) for c in columns or [""]):
                return match[0]
            return format_value(format_hidden_value(self._hide(match[1])))

        return _QUOTED_TEXT.sub(redact_quoted, text)

    def _transform_tree[T](self, root: T, transform: Transform, root_table: str) -> T:
        """Apply `transform` to each node, parents first. Unchanged subtrees are not copied."""
        # Findings share their upstream findings. A result is valid until another value is hidden.
        # It is stored with its node, so that no other object can get the node's id.
        results: dict[tuple[int, str, int], tuple[object, object]] = {}

        def visit(node: Any, field: str, table: str) -> Any:
            node_type: Any = type(node)
            if node_type in _OPAQUE_TYPES:
                return node
            if not _list_child_fields(node_type):
                return visit_children(transform(node, field, table), field, table)
            if isinstance(table_name := getattr(node, "table", None), str):
                table = table_name
            if (key := (id(node), table, len(self._labels))) not in results:
                results[key] = node, visit_children(transform(node, field, table), field, table)
            return results[key][1]

        def visit_children(node: Any, field: str, table: str) -> Any:
            if type(node) in (tuple, list):
                items = [visit(item, field, table) for item in node]
                return (
                    node if all(map(operator.is_, items, node, strict=True)) else type(node)(items)
                )
            if type(node) is dict:
                items = visit_children(values := list(node.values()), field, table)
                return node if items is values else dict(zip(node, items, strict=True))
            node_type: Any = type(node)
            changes = {
                name: result
                for name in _list_child_fields(node_type)
                if (result := visit(child := getattr(node, name), name, table)) is not child
            }
            return replace(node, **changes) if changes else node

        transformed: T = visit(root, "", root_table)
        return transformed

    def _hide(self, value: Any) -> str:
        if label := parse_hidden_value(value):
            return label
        text = to_canonical_text(value)
        if text not in self._labels:
            self._labels[text] = self._create_label(text)
            self._values[self._labels[text]] = value
        return self._labels[text]

    def _redact_structure(self, node: Any, field: str, table: str) -> Any:
        match node:
            case Condition(op="has no match in") | Condition(value=None):
                return node
            case Condition(op="<" | "<=" | ">" | ">=", value=date()):
                return node
            case Condition():
                return _replace_values(node, self.redact_values(node.values, node.column, table))
            case Finding():
                return self._redact_finding(node)
            case TracedOrigin():
                names = [node.column, *re.findall(r"[^\W\d][\w.]*", node.expression)]
                examples = (
                    example
                    for example in node.examples
                    if not any(is_sensitive(example, name, table) for name in names)
                )
                return replace(node, examples=tuple(examples))
            case str() if field in SQL_FIELDS:
                return self.redact_sql(node, table)
        return node

    def _redact_finding(self, finding: Finding) -> Finding:
        table = finding.table
        rows = (
            {name: cell for name, cell in row.items() if not is_sensitive(cell, name, table)}
            for row in finding.examples
        )
        key_columns = [c.column for c in finding.conditions if c.op == "has no match in"]
        orphans = list(finding.details.orphans)
        for column in key_columns or [""]:
            orphans = self.redact_values(orphans, column, table)
        labels = {
            column: dict(_select_public_labels(column, names, table))
            for column, names in finding.details.labels.items()
        }
        details = replace(finding.details, orphans=tuple(orphans), labels=labels)
        defaults = {
            column: self.redact_sql(sql, table, [column])
            for column, sql in finding.context.defaults.items()
        }
        context = replace(finding.context, defaults=defaults)
        hidden = list_sensitive_placeholders(finding)
        placeholders = {
            format_hidden_value(self._hide(text)) if text in hidden else text: cell_count
            for text, cell_count in finding.placeholders.items()
        }
        examples = tuple(filter(None, rows))
        return replace(
            finding, examples=examples, details=details, context=context, placeholders=placeholders
        )

    def _redact_prose_field(self, node: Any, field: str, table: str) -> Any:
        if isinstance(node, Alert) and node.kind in ("takeover", "filled"):  # it quotes a value
            return replace(node, message=self.redact_prose(node.message, table, node.columns))
        if isinstance(node, RowOrigin):
            names = re.findall(r"[^\W\d][\w.]*", _QUOTED_TEXT.sub("", node.expression))
            expression, summary = (
                self.redact_prose(text, table, names) for text in (node.expression, node.summary)
            )
            return replace(node, expression=expression, summary=summary)
        is_prose = type(node) is str and field in _PROSE_FIELDS
        return self.redact_prose(node, table) if is_prose else node

    def _restore_field(self, node: Any, field: str, table: str) -> Any:
        if isinstance(node, Condition) and node.values:
            values = [self._values.get(parse_hidden_value(v) or "", v) for v in node.values]
            return _replace_values(node, values)
        if isinstance(node, str) and field in SQL_FIELDS:
            return bind_hidden_parameters(
                node, lambda _, label: self._literals.get(label, f":hidden_{label}")
            )
        if type(node) is str and field in _PROSE_FIELDS:
            for label, value in self._values.items():
                node = node.replace(format_value(format_hidden_value(label)), format_value(value))
        return node


def _replace_values(condition: Condition, values: Sequence[Value]) -> Condition:
    is_list = isinstance(condition.value, tuple)
    return replace(condition, value=tuple(values) if is_list else values[0])


def _select_public_labels(
    column: str, names: Mapping[Value, str], table: str
) -> Iterator[tuple[Value, str]]:
    """`names` are those of the parent rows that the keys in `column` refer to."""
    sensitive = select_sensitive(names.values(), " ".join([*get_referenced_entity(column), "name"]))
    for key, name in names.items():
        if name not in sensitive and not is_sensitive(key, column, table):
            yield key, name


def _rewrite_sql(sql: str, rewrite: Callable[[re.Match[str], str], str | None]) -> str:
    """Call `rewrite` with each literal or parameter and the column that it is compared with."""
    name = ""

    def visit_token(token: re.Match[str]) -> str:
        nonlocal name
        if token.lastgroup in ("name", None):
            name = token["name"] or ""
            return token[0]
        column = re.sub(r"""(["`])(\1?)""", r"\2", name)
        return rewrite(token, column) or token[0]

    return _SQL_TOKEN.sub(visit_token, sql)


@cache
def _list_child_fields(node_type: Any) -> tuple[str, ...]:
    """Return the fields that `_transform_tree` descends into."""
    has_children = not issubclass(node_type, Condition) and is_dataclass(node_type)
    return tuple(field.name for field in fields(node_type) if field.init) if has_children else ()
