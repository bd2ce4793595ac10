"""One version of a compared table, and the counts of its missing values."""

from collections.abc import Iterator, Sequence

import numpy as np
from sqlglot import exp

from nullbayes.comparison.table_matching import ComparisonSide
from nullbayes.core.counts import FlagCounts, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.profiling.patterns import PatternCounts
from nullbayes.rules.condition_parser import ConditionParser
from nullbayes.rules.declarations import Declarations
from nullbayes.rules.table_rules import TableRules
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
from nullbayes.sql.flags import build_flag_query
from nullbayes.sql.joins import JoinedRelation, JoinLink
from nullbayes.sql.relation import Relation

_PRIME = 2_147_483_647
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@immutable
class MissingValueFlag:
    """Selects the rows in which `column` is missing or, given `placeholders`, holds one of them.

    With `is_value`, `placeholders` is an ordinary value that may have replaced others. If there is
    none, the flag selects all missing values, including those that a rule or mark exempts.
    """

    column: str
    placeholders: tuple[str, ...] = ()
    is_value: bool = False


@immutable(eq=False)
class VersionCounts:
    """The counts of one version.

    Attributes:
        patterns: The row count of each combination of the requested flags.
        fingerprint: The dialect, and a hash of which rows set which flags. None if the dialect
            can't hash the key.
        checksum: The sum of the rows' hashes, if it was requested and the dialect has them.
    """

    patterns: PatternCounts
    fingerprint: tuple[str, int] | None
    checksum: int | None = None

    @property
    def row_count(self) -> int:
        """The number of rows in the version."""
        return self.patterns.row_count

    def has_same_flags(self, other: VersionCounts) -> bool:
        """Return whether the fingerprints show that the same rows set the same flags."""
        is_comparable = self.fingerprint is not None and self.row_count == other.row_count
        return is_comparable and self.fingerprint == other.fingerprint


class ComparedTable:
    """One version of a table. Its methods accept a column's name as either version spells it.

    Attributes:
        base_relation: The table without joins.
        relation: The table with the joins that its rules and marks need.
        rules: Its compiled rules and marks.
    """

    def __init__(self, side: ComparisonSide, name: str) -> None:
        self.side, self.source = side, side.session.source
        self.base_relation = side.get_relation(name)
        self.table = self.base_relation.table
        self.rules, self.relation = compile_rules(side.session, self.base_relation)
        self._casefolded_names = {column.casefold() for column in self.table.column_names}

    def has_column(self, column: str) -> bool:
        """Return whether this version has `column`, in any case."""
        return column.casefold() in self._casefolded_names

    def resolve_column(self, column: str) -> str:
        """Return the name of `column` as this version spells it."""
        return self.table.get_column(column).name

    def build_flag_predicate(
        self, flag: MissingValueFlag, relation: Relation | None = None
    ) -> exp.Expr:
        """Return a predicate for the rows that set `flag`, and that no rule or mark exempts.

        `relation` may be another form of `self.relation`, such as its display form.
        """
        column, relation = self.resolve_column(flag.column), relation or self.relation
        is_missing = relation.build_missing_predicate(column)
        if flag.placeholders:
            is_placeholder = relation.build_placeholder_predicate(column, flag.placeholders)
            is_unmarked = self.rules.build_placeholder_scope(column).build_predicates(
                relation, column
            )
            return nodes.build_and([is_placeholder, nodes.build_not(is_missing), *is_unmarked])
        if not relation.can_be_missing(column):
            return exp.false()
        if flag.is_value:
            return is_missing
        return nodes.build_and(
            [is_missing, *self.rules.build_unexempt_predicates(relation, column)]
        )

    def count_patterns(
        self,
        flags: Sequence[MissingValueFlag],
        key: str | None = None,
        checksum_columns: Sequence[str] = (),
    ) -> VersionCounts:
        """Count each combination of `flags` in one pass.

        With a `key` column, the fingerprint also changes when flags move between rows. The
        checksum covers `checksum_columns`.
        """
        query = build_flag_query(self.relation, [self.build_flag_predicate(flag) for flag in flags])
        key_hash = self._build_key_hash(self.resolve_column(key)) if key else None
        values = [self.relation.build_raw_value(self.resolve_column(n)) for n in checksum_columns]
        row_hash = self.relation.dialect.build_row_hash(values) if values else None
        for value in (key_hash, row_hash):
            total = exp.Coalesce(
                this=exp.Sum(this=value or nodes.build_number(0)),
                expressions=[nodes.build_number(0)],
            )
            query.append("expressions", nodes.build_cast(total, exp.DType.BIGINT))
        batch_hashes, batch_checksums = [], []

        def iter_batches() -> Iterator[IntArray]:
            for batch in self.source.iter_integer_batches(query):
                words, row_counts, hash_sums = batch[:, :-3], batch[:, -3], batch[:, -2]
                batch_hashes.append(_compute_weighted_hash(words, row_counts + hash_sums))
                batch_checksums.append(int(batch[:, -1].sum()))
                yield batch[:, :-2]

        counts = FlagCounts(len(flags), iter_batches())
        patterns = PatternCounts(self.table, tuple(flag.column for flag in flags), counts)
        fingerprint = self.source.dialect.name, sum(batch_hashes) % 2**64
        return VersionCounts(
            patterns,
            None if key is not None and key_hash is None else fingerprint,
            sum(batch_checksums) if row_hash else None,
        )

    def _build_key_hash(self, key: str) -> exp.Expr | None:
        """Return the dialect's hash of `key`, else the modular square of an integer, else None."""
        value = self.relation.build_raw_value(key)
        key_hash = self.relation.dialect.build_hash(value)
        if key_hash is None and self.table.get_column(key).kind is ColumnKind.INTEGER:
            residue = exp.Paren(this=exp.Mod(this=value, expression=nodes.build_number(_PRIME)))
            square = exp.Mul(this=residue, expression=residue)
            return exp.Mod(this=square, expression=nodes.build_number(_PRIME))
        return key_hash


def compile_rules(session: SourceSession, relation: Relation) -> tuple[TableRules, JoinedRelation]:
    """Return the table's rules, and the table with the joins that their conditions need."""
    table = relation.table

    def find_links() -> list[JoinLink]:
        links = RelationshipFinder(session).find_links(table.name)
        return [link for group in links.values() for link in group]

    parser = ConditionParser(relation, find_links)
    settings = session.settings.get_table_settings(table.name)
    # A condition may name a column that only the other version has.
    constraints = session.get_shared(Declarations).compile_constraints(table)
    rules = TableRules(
        settings,
        table.column_names,
        parser.try_parse,
        fields_by_object=table.fields_by_object,
        constraints=constraints,
    )
    return rules, parser.build_joined_relation()


def map_placeholder_flags(flags: Sequence[MissingValueFlag]) -> dict[int, int]:
    """Map the index of each column's missing flag to that of its placeholder flag, if any."""
    placeholder_indexes = {
        flag.column: i for i, flag in enumerate(flags) if flag.placeholders and not flag.is_value
    }
    return {
        index: placeholder_indexes[flag.column]
        for index, flag in enumerate(flags)
        if not flag.placeholders and flag.column in placeholder_indexes
    }


def map_value_flags(flags: Sequence[MissingValueFlag]) -> dict[int, int]:
    """Map the index of each flag for an ordinary value to that of its column's missing flag."""
    return {
        index: flags.index(MissingValueFlag(flag.column, is_value=True))
        for index, flag in enumerate(flags)
        if flag.is_value and flag.placeholders
    }


def _compute_weighted_hash(words: IntArray, weights: IntArray) -> int:
    """Return the sum of each row's weight times the hash of its words, modulo 2**64."""
    hashes = np.ones(len(words), np.uint64)
    for word in words.astype(np.uint64).T:
        hashes = (hashes ^ word) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return int((hashes * weights.astype(np.uint64)).sum())
