"""The enrich stage of a scan: adds what a person needs to act on a finding."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from nullbayes.core.column_roles import (
    ROW_NUMBER_LABEL,
    is_key_name,
    select_identity_columns,
    select_label_columns,
)
from nullbayes.core.conditions import Condition, Value
from nullbayes.core.findings import ColumnCells, Finding, FindingDetails, RepairUnits
from nullbayes.core.schema import Table
from nullbayes.scanning.allocation import CellAllocation
from nullbayes.scanning.row_predicates import RowLocator, RowPredicateBuilder
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.joins import JoinedRelation, JoinLink
from nullbayes.verdicts.classification import add_features
from nullbayes.verdicts.features import extract_stated_features
lazy from nullbayes.sql.aggregates import select_from_subquery

NO_REASON = "no reason given"
_MAX_LABEL_COUNT = 50
_MAX_ORPHAN_COUNT = 10
_EXAMPLE_COUNT = 3


def enrich_findings(
    source: Source, relation: JoinedRelation, locator: RowLocator, findings: Sequence[Finding]
) -> list[Finding]:
    """Return the findings with their SQL, the labels of their values, and their parent rows.

    Args:
        source: The open source.
        relation: The table, with all its links.
        locator: Selects the rows of each finding.
        findings: The table's classified findings.
    """
    display_builder = RowPredicateBuilder(
        locator.relation.to_display_form(), locator.builder.complete_columns
    )
    enriched = []
    for finding in findings:
        where, query = _render_sql(display_builder, locator.allocations[finding.id])
        details = replace(
            finding.details,
            labels=_find_value_labels(locator, finding),
            stated_reasons=_count_stated_reasons(source, locator, finding),
        )
        details = _add_key_details(source, relation, locator, finding, details)
        finding = add_features(finding, extract_stated_features(details.stated_reasons))
        enriched.append(replace(finding, where=where, query=query, details=details))
    return enriched


def fetch_example_rows(
    source: Source, locator: RowLocator, table: Table, finding: Finding
) -> tuple[dict[str, object], ...]:
    """Return a few of a finding's rows, by their key and name.

    Rows of a file that have neither also get their row number.
    """
    names = select_identity_columns(table, finding.columns)
    query = locator.select(names, finding).limit(_EXAMPLE_COUNT, copy=False)
    if position := source.build_row_index(locator.relation):
        query.append("expressions", position)
    rows = source.fetch_rows(query)
    examples = [dict(zip(names, row, strict=False)) for row in rows]
    is_identifying = is_key_name(names[0]) or names[0] in select_label_columns(table)
    if position and not (is_identifying and len({repr(row[:-1]) for row in rows}) == len(rows)):
        pairs = zip(rows, examples, strict=True)
        return tuple({ROW_NUMBER_LABEL: row[-1] + 1, **example} for row, example in pairs)
    return tuple(examples)


def _render_sql(builder: RowPredicateBuilder, allocation: CellAllocation) -> tuple[str, str]:
    """Return the WHERE condition and the query that select an allocation's rows."""
    relation = builder.relation
    query = relation.build_select(exp.Star(), where=builder.build_predicate(allocation))
    where = relation.dialect.render(query.args["where"].this)
    query.set("where", exp.Where(this=exp.Var(this=where)))
    return where, relation.dialect.render(query)


def _find_value_labels(locator: RowLocator, finding: Finding) -> dict[str, dict[Value, str]]:
    """Return the labels that a statistics file declares for the values in the conditions."""
    labels: dict[str, dict[Value, str]] = {}
    for condition in (c for c in finding.conditions if c.op != "has no match in"):
        column = locator.relation.get_column(condition.column)
        for value in condition.values:
            if label := column.get_value_label(value):
                labels.setdefault(column.name, {})[value] = label
    return labels


def _count_stated_reasons(source: Source, locator: RowLocator, finding: Finding) -> dict[str, int]:
    """Return the finding's cells by the reason that a statistics file gives, such as "Refused"."""
    relation, cell_counts = locator.relation, Counter[str]()
    for column in map(relation.get_column, finding.columns):
        if not column.missing_reason_column:
            cell_counts[NO_REASON] += finding.cells_by_column[column.name]
            continue
        where = nodes.build_and(
            [locator.build_predicate(finding), relation.build_missing_predicate(column.name)]
        )
        query = relation.build_select(
            relation.build_raw_value(column.missing_reason_column), nodes.COUNT_ROWS, where=where
        )
        for reason, count in source.fetch_rows(group_by_leading_items(query, 1)):
            cell_counts[reason or NO_REASON] += count
    ranked = sorted((+cell_counts).items(), key=lambda item: (-item[1], item[0]))
    return dict(ranked) if cell_counts.keys() - {NO_REASON} else {}


def _add_key_details(
    source: Source,
    relation: JoinedRelation,
    locator: RowLocator,
    finding: Finding,
    details: FindingDetails,
) -> FindingDetails:
    """Return `details` with what the foreign keys in the finding's conditions lead to."""
    link_by_key = {link.key: link for link in reversed(relation.links) if link.is_parent}
    for condition in finding.conditions:
        link = relation.find_link(condition)
        if link is None and (link := link_by_key.get((condition.column,))) and condition.values:
            labels = _fetch_parent_labels(source, link, condition)
            details = replace(details, labels={**details.labels, condition.column: labels})
            if condition.op == "=":
                continue
        if link is None or not link.is_parent or finding.inside is None:
            continue
        keys = group_by_leading_items(locator.select(link.key, finding), len(link.key))
        parent, key_count = (
            link.other_relation.table.name,
            source.fetch_rows(select_from_subquery(keys, nodes.COUNT_ROWS))[0][0],
        )
        if condition.op == "is null":
            cells = ColumnCells(parent, link.columns[condition.column], int(key_count))
            return replace(details, copied_from=cells)
        details = replace(details, units=RepairUnits(parent, int(key_count)))
        if condition.op == "has no match in":
            details = replace(details, orphans=_fetch_common_keys(source, keys))
    return details


def _fetch_parent_labels(source: Source, link: JoinLink, condition: Condition) -> dict[Value, str]:
    parent, (key,) = link.other_relation, link.other_key
    names = [name for name in select_label_columns(parent.table) if name != key]
    if not names:
        return {}
    where = parent.build_in_predicate(key, condition.values[:_MAX_LABEL_COUNT])
    rows = source.fetch_rows(
        parent.build_select(
            parent.build_value(key), *map(parent.build_raw_value, names), where=where
        )
    )
    labels = {row[0]: " ".join(str(part) for part in row[1:] if part) for row in rows}
    return {value: labels[value] for value in condition.values if labels.get(value)}


def _fetch_common_keys(source: Source, keys: exp.Select) -> tuple[Value, ...]:
    order = [exp.Ordered(this=nodes.COUNT_ROWS, desc=True), exp.Ordered(this=keys.expressions[0])]
    keys.set("order", exp.Order(expressions=order))
    rows = source.fetch_rows(keys.limit(_MAX_ORPHAN_COUNT, copy=False))
    return tuple(
        row[0] if len(row) == 1 and isinstance(row[0], int | str) else ", ".join(map(str, row))
        for row in rows
    )
