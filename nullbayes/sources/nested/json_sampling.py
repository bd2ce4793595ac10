"""The queries that find the columns with JSON objects, and sample those objects."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched

from sqlglot import exp

from nullbayes.core.schema import ColumnKind
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation
from nullbayes.sql.sampling import build_sample_query
lazy from nullbayes.sql.aggregates import (
    MAX_ITEMS_PER_QUERY,
    build_inner_column,
    select_from_subquery,
)

type JsonObject = dict[str, object]

_BLANK, _TEXT, _BRACE = range(3)
_HEAD_ROW_COUNT = 200
_SAMPLE_SIZE_BOUNDS = (50, 4_000)
_MAX_SAMPLE_CHARACTERS = 16_000_000
_MIN_OBJECT_SHARE = 0.5  # of the values of a text column that are not blank


def find_json_texts(source: Source, relation: Relation, names: Sequence[str]) -> list[str]:
    """Return those of the text columns `names` whose first values include an opening brace.

    Only a column that is blank in all the first rows is read further.
    """
    found: list[str] = []
    for batch in batched(names, MAX_ITEMS_PER_QUERY, strict=False):
        head = relation.build_select(*(_build_text_class(relation, name) for name in batch))
        rows = source.fetch_rows(head.limit(_HEAD_ROW_COUNT, copy=False))
        classes = dict(zip(batch, map(max, zip(*rows, strict=True)), strict=False))
        blank = [name for name, text_class in classes.items() if text_class == _BLANK]
        if blank and len(rows) == _HEAD_ROW_COUNT:
            maxima = (exp.Max(this=_build_text_class(relation, name)) for name in blank)
            classes |= zip(blank, source.fetch_rows(relation.build_select(*maxima))[0], strict=True)
        found += [name for name, text_class in classes.items() if text_class == _BRACE]
    return found


def sample_json_objects(source: Source, relation: Relation, name: str) -> list[JsonObject]:
    """Return a uniform sample of the objects in the column `name`.

    The result is empty for a text column in which most values are something else.
    """
    column, dialect = relation.get_column(name), relation.dialect
    text = dialect.format_json(relation.build_raw_value(name), column)
    is_present = nodes.build_not(dialect.build_is_null(relation.build_raw_value(name), column))
    if column.kind is ColumnKind.TEXT:
        blank = nodes.build_number(_BLANK)
        is_present = exp.NEQ(this=_build_text_class(relation, name), expression=blank)
    rows = relation.add_filter(is_present)
    head = rows.build_select(nodes.build_alias(dialect.build_length(text), "length"))
    ((mean_length,),) = source.fetch_rows(
        select_from_subquery(
            head.limit(_HEAD_ROW_COUNT, copy=False), exp.Avg(this=build_inner_column("length"))
        )
    )
    if not mean_length:
        return []
    min_size, max_size = _SAMPLE_SIZE_BOUNDS
    size = min(max(int(_MAX_SAMPLE_CHARACTERS / mean_length), min_size), max_size)
    ((row_count,),) = source.fetch_rows(rows.build_select(nodes.COUNT_ROWS))
    query = build_sample_query(rows, [text], size / max(row_count, 1), ())
    texts = [text for _, text in source.fetch_rows(query.limit(2 * size, copy=False))]
    objects = [value for value in map(_parse_json, texts) if isinstance(value, dict)]
    is_json = column.kind is not ColumnKind.TEXT or len(objects) >= _MIN_OBJECT_SHARE * len(texts)
    return objects if is_json else []


def _build_text_class(relation: Relation, name: str) -> exp.Expr:
    """Return _BLANK, _TEXT or _BRACE, by the first character that is not a space."""
    raw_value, one = relation.build_raw_value(name), nodes.build_number(1)
    text = relation.dialect.to_comparable(raw_value, relation.get_column(name))
    initial = exp.Substring(this=nodes.build_call("LTRIM", text), start=one, length=one)
    branches = [
        exp.If(this=nodes.build_string(character), true=nodes.build_number(text_class))
        for character, text_class in (("", _BLANK), ("{", _BRACE))
    ]
    by_initial = exp.Case(this=initial, ifs=branches, default=nodes.build_number(_TEXT))
    return nodes.build_case(
        [(nodes.build_is_null(raw_value), nodes.build_number(_BLANK))], by_initial
    )


def _parse_json(text: str | None) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text or "")
    return None
