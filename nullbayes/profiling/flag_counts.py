"""Counts of rows by arbitrary boolean flags."""

from collections.abc import Sequence

from sqlglot import exp

from nullbayes.core.counts import FlagCounts
from nullbayes.sources.base import Source
from nullbayes.sql.flags import build_flag_query
from nullbayes.sql.relation import Relation


def count_flags(
    source: Source, relation: Relation, flags: Sequence[exp.Expr], where: exp.Expr | None = None
) -> FlagCounts:
    """Count the rows that satisfy `where` by their combination of `flags`, in one query."""
    return FlagCounts(
        len(flags), source.iter_integer_batches(build_flag_query(relation, flags, where))
    )
