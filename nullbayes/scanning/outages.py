"""Counts exactly, on the whole table, the outages that were detected in a sample."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from nullbayes.core.conditions import Condition
from nullbayes.core.counts import IntArray
from nullbayes.core.findings import Finding, Outages
from nullbayes.scanning.row_predicates import RowLocator
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.subgroups.encoded_column import EncodedColumn, encode_column
from nullbayes.subgroups.time_series import EntityTimeSeries, find_outage_runs

_MAX_RESULT_CELLS = 40_000_000


def count_outages(
    source: Source,
    locator: RowLocator,
    series: EntityTimeSeries | None,
    findings: Sequence[Finding],
    ids: Collection[str],
) -> list[Finding]:
    """Return `findings`, with exact outages added to those whose id is in `ids`.

    One query counts the rows and each finding's missing cells at every time of every entity. If
    its result would exceed _MAX_RESULT_CELLS, the findings are returned unchanged.
    """
    selected = [finding for finding in findings if finding.id in ids]
    if not (selected and series):
        return list(findings)
    relation, has_entity = locator.relation, series.entity is not None
    key_names = [attribute.name for attribute in (series.entity, *series.times) if attribute]
    items = [*map(relation.build_value, key_names), nodes.COUNT_ROWS]
    items += (nodes.build_count_if(locator.build_predicate(finding)) for finding in selected)
    aliased = [nodes.build_alias(item, f"item_{index}") for index, item in enumerate(items)]
    query = group_by_leading_items(relation.build_select(*aliased), len(key_names))
    row_limit = _MAX_RESULT_CELLS // len(items)
    arrays = source.fetch_arrays(query.limit(row_limit, copy=False))
    if len(arrays[0]) == row_limit:
        return list(findings)

    keys = [
        encode_column(relation.table.get_column(name), array, min_count=1)
        for name, array in zip(key_names, arrays, strict=False)
    ]
    has_keys = np.logical_and.reduce([key.codes < key.nameable_count for key in keys])
    order = np.lexsort([key.codes for key in reversed(keys)])
    order = order[has_keys[order]]
    row_counts, *count_arrays = (
        np.asarray(array.data, np.int64)[order] for array in arrays[len(keys) :]
    )
    entities = keys[0].codes[order].astype(np.int64) if has_entity else np.zeros_like(order)
    updated = {}
    for finding, missing_counts in zip(selected, count_arrays, strict=True):
        runs = find_outage_runs(entities, row_counts, missing_counts)
        if not len(runs.row_counts):
            continue
        longest = int(runs.row_counts.argmax())
        endpoints = order[[runs.first_indices[longest], runs.last_indices[longest]]]
        outages = Outages(
            len(runs.row_counts),
            int(runs.row_counts.sum()),
            int(runs.row_counts[longest]),
            _build_outage_conditions(keys, endpoints, has_entity),
        )
        updated[finding.id] = replace(finding, details=replace(finding.details, outages=outages))
    return [updated.get(finding.id, finding) for finding in findings]


def _build_outage_conditions(
    keys: Sequence[EncodedColumn], endpoints: IntArray, has_entity: bool
) -> tuple[Condition, ...]:
    """Return the conditions of the outage whose first and last result rows are `endpoints`."""
    time = keys[1] if has_entity else keys[0]
    start, end = (time.decode(int(code)) for code in time.codes[endpoints])
    interval = Condition(time.column.name, ">=", start), Condition(time.column.name, "<=", end)
    if not has_entity:
        return interval
    entity = keys[0]
    value = entity.decode(int(entity.codes[endpoints[0]]))
    return Condition(entity.column.name, "=", value), *interval
