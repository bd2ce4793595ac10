"""Fills a column that is a copy of a column in a parent table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from operator import eq
from typing import Self

import numpy as np
from sqlglot import exp

from nullbayes.core.immutable import immutable
from nullbayes.core.placeholders import MARKERS
from nullbayes.remediation.repairs.context import (
    RepairContext,
    add_missing_values,
    build_exact_value,
    build_present_predicate,
)
from nullbayes.remediation.repairs.method import DonorQuery, RepairMethod, RepairProposal
from nullbayes.remediation.repairs.sample import (
    MIN_CONFIRMING_ROWS,
    MIN_EVIDENCE_BITS,
    RepairSample,
    RepairSampleColumn,
    compute_surprisal_bits,
)
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.joins import JoinLink, join_links
from nullbayes.sql.relation import Relation


@immutable(eq=False, kw_only=True)
class ParentFill(RepairMethod):
    """Copies the value from the parent row.

    Attributes:
        link: The foreign key.
        parent_column: The copied column of the parent.
        markers: The placeholders in that column, which are not copied.
    """

    name = "parent"

    link: JoinLink
    parent_column: str
    markers: tuple[str, ...]

    @property
    def origin(self) -> str:
        """The parent's table and column."""
        return f"{self.link.other_relation.table.name}.{self.parent_column}"

    @property
    def evidence(self) -> str:
        """A sentence that states in how many rows the two columns are equal."""
        return (
            f"Joined on {' and '.join(self.link.key)}, {self.column} equals {self.origin} "
            f"in all {self.support:,} rows that have both."
        )

    def verify(self, source: Source, context: RepairContext) -> Self | None:
        """Return the method with its support if no row differs from its parent, or else None."""
        joined = join_links(
            context.evidence_relation,
            [replace(self.link, other_relation=self._build_parent_relation(context))],
        )
        joined_name = f"{self.link.name}.{self.parent_column}"
        differs = exp.NEQ(
            this=build_exact_value(joined, self.column),
            expression=build_exact_value(joined, joined_name),
        )
        counts = nodes.COUNT_ROWS, nodes.build_count_if(differs)
        is_present = build_present_predicate(joined, self.column, joined_name)
        ((row_count, mismatch_count),) = source.fetch_rows(
            joined.build_select(*counts, where=is_present)
        )
        return (
            None
            if mismatch_count or row_count < MIN_CONFIRMING_ROWS
            else replace(self, support=int(row_count))
        )

    def build_donor_query(self, context: RepairContext) -> DonorQuery:
        """Return a lookup of the parent's present values by key."""
        parent = context.match_qualification(self._build_parent_relation(context))
        child_keys, parent_keys = self.link.build_join_keys(
            context.relation.build_raw_value, context.relation, parent
        )
        is_present = build_present_predicate(parent, self.parent_column)
        return DonorQuery(
            parent.build_select(
                *parent_keys, parent.build_raw_value(self.parent_column), where=is_present
            ),
            child_keys,
        )

    def _build_parent_relation(self, context: RepairContext) -> Relation:
        markers = (*self.markers, *context.donor_relation.missing_values.get(self.column, ()))
        return add_missing_values(
            self.link.other_relation, {self.parent_column: tuple(dict.fromkeys(markers))}
        )


def propose_parent_fills(
    sample: RepairSample, links: Sequence[JoinLink], targets: Sequence[RepairSampleColumn]
) -> Iterator[RepairProposal]:
    """Yield a proposal for each parent column that equals one of `targets` in the sample."""
    for link in links:
        for joined_name, name in link.columns.items():
            parent, markers = _remove_markers(sample.columns[joined_name])
            for target in targets:
                if target.column.name not in link.key and _is_copy(target, parent):
                    method = ParentFill(
                        column=target.column.name,
                        input_columns=link.key,
                        link=link,
                        parent_column=name,
                        markers=markers,
                    )
                    yield RepairProposal(method, ~target.present_mask & parent.present_mask)


def _remove_markers(data: RepairSampleColumn) -> tuple[RepairSampleColumn, tuple[str, ...]]:
    """Return the column with its well-known placeholders as missing, and those placeholders."""
    texts = (item for item in set(data.values) if isinstance(item, str))
    markers = {text for text in texts if text.strip().casefold() in MARKERS}
    values = [None if item in markers else item for item in data.values] if markers else data.values
    return RepairSampleColumn(data.column, values), tuple(sorted(markers))


def _is_copy(child: RepairSampleColumn, parent: RepairSampleColumn) -> bool:
    kinds = child.column.kind, parent.column.kind
    if kinds[0] is not kinds[1] and not all(kind.is_number for kind in kinds):
        return False
    both_present = child.present_mask & parent.present_mask
    if kinds[0].is_number:
        agrees = np.array_equal(child.numbers[both_present], parent.numbers[both_present])
    else:
        agrees = all(
            map(
                eq,
                compress(child.values, both_present),
                compress(parent.values, both_present),
                strict=True,
            )
        )
    return bool(
        agrees
        and both_present.any()
        and compute_surprisal_bits(child.codes[both_present]).sum() >= MIN_EVIDENCE_BITS
    )
