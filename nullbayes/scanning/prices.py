"""Sums the user's `--value` expression over the rows of each finding, in one query."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sqlglot import exp

from nullbayes.core.counts import WORD_BITS
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.core.findings import Finding, Price
from nullbayes.core.names import match_pattern
from nullbayes.scanning.row_predicates import RowLocator
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.flags import build_packed_words, group_by_leading_items
from nullbayes.sql.relation import Relation

# Engines order NaN above every number, so this bound excludes NaN as well as the infinities.
_MAX_FINITE_VALUE = 1e300
_SIGNIFICANT_DIGITS = 14  # further digits of a floating-point sum are rounding error


def compute_prices(
    source: Source, locator: RowLocator, findings: Sequence[Finding], measure: str | None
) -> list[Finding]:
    """Return `findings`, each with the sum of the SQL expression `measure` over its rows.

    Without a `measure`, they are returned unchanged.

    Raises:
        UsageError: `measure` is invalid for the table.
    """
    if not (findings and measure):
        return list(findings)
    relation = locator.relation
    value = parse_measure(source, relation, measure)
    words = build_packed_words([locator.build_predicate(finding) for finding in findings])
    count_nulls = exp.Sub(this=nodes.COUNT_ROWS, expression=exp.Count(this=value))
    query = group_by_leading_items(
        relation.build_select(*words, exp.Sum(this=value), count_nulls), len(words)
    )
    table_sum = 0.0
    totals = np.zeros((len(findings), 2))  # each finding's sum, and its rows without a value
    for batch in source.iter_batches(query):
        flags = np.array([row[:-2] for row in batch], np.int64)
        aggregates = np.array([(row[-2] or 0, row[-1]) for row in batch], float)
        table_sum += aggregates[:, 0].sum()
        for index in range(len(findings)):
            word, bit = divmod(index, WORD_BITS)
            is_selected = ((flags[:, word] >> bit) & 1) == 1
            totals[index] += aggregates[is_selected].sum(axis=0)
    table_sum = _round_sum(table_sum)
    return [
        replace(finding, price=Price(measure, _round_sum(amount), table_sum, int(null_count)))
        for finding, (amount, null_count) in zip(findings, totals, strict=True)
    ]


def parse_measure(source: Source, relation: Relation, text: str) -> exp.Expr:
    """Parse and validate the SQL expression `text`, which gives the value of one row.

    Returns:
        An expression on `relation` that is NULL where the value is missing or not finite.

    Raises:
        UsageError: `text` is not a numeric row-level expression on the table's columns.
    """
    tree, table = relation.dialect.parse(text, f'The value "{text}"'), relation.table
    outer_nodes = [node for node in tree.walk() if not node.find_ancestor(exp.Select)]
    has_aggregate = any(isinstance(node, exp.AggFunc | exp.Window) for node in outer_nodes)
    if has_aggregate or not isinstance(tree, exp.Condition | exp.Subquery):
        raise UsageError(
            f'Invalid --value "{text}": expected an expression for one row, such as "qty * price".'
        )
    if isinstance(tree, exp.Column) and match_pattern(tree.name, table.column_names):
        column = table.get_column(tree.name)
        if not column.kind.is_number:
            raise UsageError(
                f'Invalid --value "{text}": column {table.name}.{column.name} is not numeric '
                f"(its type is {column.type})."
            )
    value = exp.Paren(this=tree)
    unknown_names = []
    for node in outer_nodes:
        if isinstance(node, exp.Column) and node.table.lower() in ("", table.name.lower()):
            if match_pattern(node.name, table.column_names):
                node.replace(_build_operand(relation, table.get_column(node.name).name))
            else:  # the column may exist but be excluded from the scan
                unknown_names.append(node.name)
                node.set("table", nodes.build_identifier(relation.qualifier or table.name))
    is_finite = exp.LT(this=exp.Abs(this=value), expression=nodes.build_number(_MAX_FINITE_VALUE))
    measure = nodes.build_case([(is_finite, value)])
    try:
        source.fetch_rows(relation.build_select(measure).limit(0, copy=False))
    except SourceError as error:
        for name in unknown_names:
            table.get_column(name)  # raises an error that suggests a similar name
        raise UsageError(f'Invalid --value "{text}" for table {table.name}: {error}') from error
    return measure


def _build_operand(relation: Relation, name: str) -> exp.Expr:
    """Return the column's value, with NULL in place of its configured placeholders."""
    column, value = relation.get_column(name), relation.build_raw_value(name)
    if column.kind.is_number:
        value = relation.dialect.normalize_value(value, column)
    if relation.missing_values.get(name):
        return nodes.build_case([(relation.build_missing_predicate(name), exp.Null())], value)
    return value


def _round_sum(value: float) -> float:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
