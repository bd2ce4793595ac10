"""Parse and classify DuckDB types."""

import re
from functools import cache

from sqlglot import exp

from nullbayes.core.schema import ColumnKind

_KIND_PATTERNS = frozendict(
    {
        ColumnKind.BOOLEAN: "BOOLEAN",
        ColumnKind.INTEGER: "U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER",
        ColumnKind.DECIMAL: r"DECIMAL\(\d+,\d+\)",
        ColumnKind.FLOAT: "FLOAT|DOUBLE",
        ColumnKind.TEXT: r"VARCHAR|UUID|ENUM\(.*\)",
        ColumnKind.DATE: "DATE",
        ColumnKind.TIMESTAMP: "TIMESTAMP(TZ)?(_[MN]?S| WITH TIME ZONE)?",
    }
)


@cache
def parse_data_type(name: str) -> exp.DataType:
    """Parse the DuckDB type `name` into a sqlglot type."""
    return exp.DataType.build(name, dialect="duckdb")


@cache
def classify_duckdb_type(type_: str) -> ColumnKind:
    """Return the column kind of the DuckDB type `type_`."""
    return next(
        (kind for kind, pattern in _KIND_PATTERNS.items() if re.fullmatch(pattern, type_)),
        ColumnKind.OTHER,
    )
