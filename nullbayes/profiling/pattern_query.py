"""Counts a table's patterns of missing columns."""

from nullbayes.profiling.patterns import PatternCounts
from nullbayes.sources.base import Source
from nullbayes.sql.flags import list_nullable_columns
from nullbayes.sql.relation import Relation


def count_patterns(source: Source, relation: Relation) -> PatternCounts:
    """Count the rows of `relation` by their set of missing columns."""
    return PatternCounts(
        relation.table, list_nullable_columns(relation), source.count_patterns(relation)
    )
