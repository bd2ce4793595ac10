"""Infer the kinds of SQLite columns.

Declared types are only hints: dates are stored as text, and a column may declare no type.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from nullbayes.core.schema import ColumnKind
from nullbayes.sources.base import Row
from nullbayes.sql.relation import Relation

# The first match wins, as in SQLite's own rules of affinity.
_KIND_PATTERNS = frozendict(
    {
        ColumnKind.INTEGER: "INT",
        ColumnKind.TEXT: "CHAR|CLOB|TEXT|STRING|UUID|GUID",
        ColumnKind.OTHER: "BLOB|BINARY|JSON",
        ColumnKind.FLOAT: "REAL|FLOA|DOUB",
        ColumnKind.BOOLEAN: "BOOL|^BIT$",
        ColumnKind.DECIMAL: "NUM|DEC|MONEY",
    }
)
_TYPE_INFERENCE_ROWS = 2000
_KIND_BY_RANK = (
    ColumnKind.INTEGER,
    ColumnKind.FLOAT,
    ColumnKind.DATE,
    ColumnKind.TIMESTAMP,
    ColumnKind.TEXT,
    ColumnKind.OTHER,
)
# The maximum index into _KIND_BY_RANK over a column's values, ignoring NULLs and blanks.
_KIND_RANK_SQL = """
max(CASE typeof({0}) WHEN 'integer' THEN 0 WHEN 'real' THEN 1 WHEN 'blob' THEN 5 ELSE CASE
    WHEN {0} GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*' AND date({0}) IS NOT NULL
        THEN 2 + (length({0}) > 10)
    WHEN trim({0}) <> '' THEN 4 END END)
"""


def infer_column_kinds(fetch_sql: Callable[[str], list[Row]], relation: Relation) -> Relation:
    """Infer the kind of each text or untyped column of `relation` from its first rows.

    Args:
        fetch_sql: Runs a statement and returns its rows.
        relation: Has the kinds from `classify_declared_type`.
    """
    text_names = [c.name for c in relation.table.columns if c.kind is ColumnKind.TEXT]
    if not text_names:
        return relation
    first_rows = relation.build_select(*map(relation.build_raw_value, text_names)).limit(
        _TYPE_INFERENCE_ROWS, copy=False
    )
    aliases = [f"c{index}" for index in range(len(text_names))]
    (ranks,) = fetch_sql(
        f'WITH "first rows" ({", ".join(aliases)}) AS ({relation.dialect.render(first_rows)}) '
        f'SELECT {", ".join(map(_KIND_RANK_SQL.format, aliases))} FROM "first rows"'
    )
    kinds = {
        name: _KIND_BY_RANK[rank]
        for name, rank in zip(text_names, ranks, strict=True)
        if rank is not None
    }
    columns = tuple(replace(c, kind=kinds.get(c.name, c.kind)) for c in relation.table.columns)
    return replace(relation, table=replace(relation.table, columns=columns))


@cache
def classify_declared_type(type_: str) -> ColumnKind:
    """Return the column kind for the declared type `type_`. The default is text."""
    return next(
        (kind for kind, pattern in _KIND_PATTERNS.items() if re.search(pattern, type_.upper())),
        ColumnKind.TEXT,
    )
