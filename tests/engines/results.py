"""Helpers that extract and normalize results for comparison across engines."""

from nullbayes.sources.opening import open_source
from nullbayes.sql import nodes


def get_missing_counts(payload):
    return {column["name"]: column["missing"] for column in payload["columns"]}


def count_matching_rows(engine, table, condition):
    """Return the number of rows that the generated SQL for `condition` selects."""
    with open_source(engine.source, {}) as source:
        relation = source.describe_table(table)
        ((row_count,),) = source.fetch_rows(
            relation.build_select(nodes.COUNT_ROWS, where=relation.build_predicate([condition]))
        )
    return row_count


def normalize_payload(payload, *ignored):
    """Return `payload` with floats rounded and without engine-specific or `ignored` keys.

    Spark has no declared keys, so the `basis` of its relationships differs.
    """
    if isinstance(payload, dict):
        skipped = {"source", "type", "where", "sql", "query", "basis", *ignored}
        return {k: normalize_payload(v, *ignored) for k, v in payload.items() if k not in skipped}
    if isinstance(payload, list):
        return [normalize_payload(item, *ignored) for item in payload]
    return round(payload, 9) if isinstance(payload, float) else payload
