"""The counting queries of a scan: missing values, and then all proposals in one pass."""

from collections.abc import Iterator

from sqlglot import exp

from nullbayes.core.conditions import build_not_null_conditions
from nullbayes.core.counts import MissingCounts
from nullbayes.core.errors import SourceError
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.profiling.pattern_query import count_patterns
from nullbayes.profiling.patterns import PatternCounts
from nullbayes.rules.table_rules import build_known_predicate
from nullbayes.scanning.allocation import FlagCountTable
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.flags import list_nullable_columns
from nullbayes.sql.joins import JoinedRelation
from nullbayes.sql.relation import Relation
from nullbayes.subgroups.cause import Cause
from nullbayes.subgroups.placeholders import PlaceholderCandidate
from nullbayes.subgroups.proposals import Proposals


def count_missing_values(
    source: Source, relation: Relation
) -> tuple[PatternCounts | None, MissingCounts]:
    """Return a table's patterns of missing values, and its number of NULLs per column.

    The patterns are None if the source's metadata has the numbers of NULLs. They are then counted
    in the same pass as the proposals.
    """
    missing = source.get_metadata_null_counts(relation)
    if missing is not None and missing.row_count:
        return None, missing
    patterns = count_patterns(source, relation)
    return patterns, patterns.missing_by_column


def count_proposals(
    source: Source,
    relation: Relation,
    joined: JoinedRelation,
    proposals: Proposals,
    patterns: PatternCounts | None,
) -> tuple[PatternCounts, FlagCountTable]:
    """Count the rows of every proposed cause and placeholder exactly.

    Args:
        source: The open source.
        relation: The table, without joins.
        joined: The table, joined to its related tables.
        proposals: The causes and placeholders to count.
        patterns: The table's patterns. If None, they are derived from the same query.

    Returns:
        The patterns, and the counts of all combinations of NULLs and proposals.

    Raises:
        SourceError: A query failed, or the table's row count changed between two queries.
    """
    candidates: list[Cause | PlaceholderCandidate] = [*proposals.causes, *proposals.placeholders]
    if not candidates:
        patterns = patterns or count_patterns(source, relation)
        return patterns, FlagCountTable(patterns.columns, (), (), patterns.counts)
    columns = list_nullable_columns(relation)
    joined = joined.prune_links([c for candidate in candidates for c in candidate.conditions])
    # A column that is known to be complete gets a constant flag, so that it is not read again.
    null_counts = patterns.missing_by_column.missing if patterns else {}
    flags = [
        exp.false() if null_counts.get(name) == 0 else joined.build_missing_predicate(name)
        for name in columns
    ]
    counts = count_flags(source, joined, [*flags, *_iter_proposal_flags(joined, proposals)])
    if patterns is None and (null_flag_counts := counts.marginalize_to_prefix(len(columns))):
        patterns = PatternCounts(relation.table, columns, null_flag_counts)
    patterns = patterns or count_patterns(source, relation)
    if counts.row_count != patterns.row_count:
        raise SourceError(
            f"The table changed during the scan: one query counted {patterns.row_count:,} rows "
            f"and another {counts.row_count:,}. Try again."
        )
    causes, placeholders = tuple(proposals.causes), tuple(proposals.placeholders)
    return patterns, FlagCountTable(columns, causes, placeholders, counts)


def build_placeholder_predicate(
    relation: Relation, candidate: PlaceholderCandidate, values: tuple[str, ...]
) -> exp.Expr:
    """Return a predicate for the rows in the candidate's segment that hold one of `values`."""
    segment = [relation.build_predicate(candidate.conditions)] if candidate.conditions else []
    has_value = relation.build_placeholder_predicate(candidate.column, values)
    return nodes.build_and([*segment, has_value])


def _iter_proposal_flags(relation: JoinedRelation, proposals: Proposals) -> Iterator[exp.Expr]:
    """Yield the flags of the causes and placeholders, in the order that FlagCountTable expects."""
    for cause in proposals.causes:
        yield relation.build_predicate(cause.conditions)
        if cause.is_declared:
            yield build_known_predicate(relation, cause.conditions)
        else:
            yield relation.build_predicate(build_not_null_conditions(cause.conditions))
    for candidate in proposals.placeholders:
        for value in candidate.values:
            yield build_placeholder_predicate(relation, candidate, (value,))
