"""Queries a table for the stratified sample in which causes are sought."""

from collections.abc import Mapping, Sequence

import numpy as np
from sqlglot import exp

from nullbayes.core.conditions import Condition
from nullbayes.core.counts import IntArray, unpack_flags
from nullbayes.core.placeholders import COMMON_PLACEHOLDERS
from nullbayes.core.schema import ColumnKind
from nullbayes.sources.base import Array, Source
from nullbayes.sql import nodes
from nullbayes.sql.flags import build_packed_words
from nullbayes.sql.joins import JoinedRelation
from nullbayes.sql.sampling import DRAW_MODULUS, build_sample_query, build_sample_value
from nullbayes.subgroups.cause import Cause
from nullbayes.subgroups.encoded_column import MAX_CATEGORY_LENGTH, encode_column
from nullbayes.subgroups.sample import MissingTarget, RowSample
lazy from nullbayes.sql.aggregates import build_order_by

_MAX_COLUMNAR_CELLS = 3_000_000
_MAX_ROW_DRIVER_CELLS = 600_000  # a row-based driver creates a Python object for every cell
_ROW_COUNT_BOUNDS = (4_000, 150_000)
_MIN_QUOTA = 50
_MAX_SORTED_COLUMNS = 200  # including marker rows requires a sort, which is slow for wide rows
_ITEMS_PER_QUERY = 1_500  # PostgreSQL allows 1,664 and SQLite 2,000


class StratifiedSampler:
    """Draws samples within a row budget that depends on the table's width and the driver.

    A third of the budget is a uniform sample. The rest is divided equally among the columns with
    missing values. A table of up to 1.5 times the budget is read completely.

    Args:
        source: The open source.
        relation: The table, joined to its related tables.
        row_count: The table's number of rows.
    """

    def __init__(self, source: Source, relation: JoinedRelation, row_count: int) -> None:
        self._source, self._relation = source, relation
        self._names = [column.name for column in relation.table.scalar_columns]
        max_cells = _MAX_COLUMNAR_CELLS if relation.dialect.is_columnar else _MAX_ROW_DRIVER_CELLS
        min_rows, max_rows = _ROW_COUNT_BOUNDS
        self._budget = min(max(max_cells // max(len(self._names), 1), min_rows), max_rows)
        is_small = row_count <= 1.5 * self._budget
        self.sampling_rate = 1.0 if is_small else self._budget / 3 / row_count

    def compute_quota(self, target_count: int) -> float:
        """Return the expected number of sampled cases for each of `target_count` targets."""
        return max(2 * self._budget / 3 / max(target_count, 1), _MIN_QUOTA)

    def draw(
        self,
        missing_counts: Mapping[str, float],
        causes: Sequence[Cause],
        with_markers: bool = True,
    ) -> RowSample:
        """Fetch and encode a sample.

        Args:
            missing_counts: For each target column, its NULLs that `causes` do not cover.
            causes: The known causes. Their cells are not oversampled, and are marked as explained.
            with_markers: Whether to add all rows with a well-known text placeholder, which saves
                a second pass over the text columns.
        """
        relation, targets = self._relation, tuple(map(MissingTarget, missing_counts))
        quota = self.compute_quota(len(targets))
        rates = np.clip([quota / count for count in missing_counts.values()], self.sampling_rate, 1)
        cause_predicates = {cause: relation.build_predicate(cause.conditions) for cause in causes}
        strata = [
            (self._build_stratum_predicate(target, cause_predicates), rate)
            for target, rate in zip(targets, rates.tolist(), strict=True)
        ]
        flags = [relation.build_missing_predicate(name) for name in missing_counts]
        flags += (cause_predicates[cause] for cause in causes)
        flags += (
            relation.build_predicate([Condition(link.key[0], "has no match in", link.name)])
            for link in relation.links
        )
        words = build_packed_words(flags)
        values = [build_sample_value(relation, name, MAX_CATEGORY_LENGTH) for name in self._names]
        marker_predicate = None
        if with_markers and self.sampling_rate < 1 and len(values) <= _MAX_SORTED_COLUMNS:
            marker_predicate = self._build_marker_predicate()
        draws, arrays, has_markers = self._fetch_rows([*words, *values], strata, marker_predicate)

        packed = np.array([array.data for array in arrays[: len(words)]], np.int64)
        flags_by_row = unpack_flags(packed.reshape(len(words), len(draws)).T, len(flags))
        missing, cause_masks, unmatched_masks = np.split(
            np.ascontiguousarray(flags_by_row.T), [len(targets), len(targets) + len(causes)]
        )
        explained = np.zeros_like(missing)
        for cause, mask in zip(causes, cause_masks, strict=True):
            explained[[target in cause.targets for target in targets]] |= mask
        columns = {
            name: encode_column(relation.table.get_column(name), array)
            for name, array in zip(self._names, arrays[len(words) :], strict=True)
        }
        link_names = [link.name for link in relation.links]
        return RowSample(
            targets,
            missing,
            explained,
            columns,
            unmatched=dict(zip(link_names, unmatched_masks, strict=True)),
            draws=draws / DRAW_MODULUS,
            sampling_rate=self.sampling_rate,
            target_sampling_rates=rates,
            has_markers=has_markers,
        )

    def _build_stratum_predicate(
        self, target: MissingTarget, cause_predicates: Mapping[Cause, exp.Expr]
    ) -> exp.Expr:
        """Return a predicate for the rows in which `target` is missing and has no known cause."""
        is_missing = self._relation.build_missing_or_placeholder_predicate(*target)
        exclusions = (
            nodes.build_not_true(predicate)
            for cause, predicate in cause_predicates.items()
            if target in cause.targets
        )
        return nodes.build_and([is_missing, *exclusions])

    def _build_marker_predicate(self) -> exp.Expr | None:
        """Return a predicate for the rows with a well-known placeholder in any text column."""
        relation, markers = self._relation, COMMON_PLACEHOLDERS[ColumnKind.TEXT]
        max_length = max(map(len, markers))
        predicates = []
        for name in self._names:
            if relation.get_column(name).kind is ColumnKind.TEXT:
                # CASE makes the engine skip the costlier IN test for long texts.
                is_short = relation.build_max_length_predicate(name, max_length)
                is_marker = relation.build_in_predicate(name, markers)
                predicates.append(nodes.build_case([(is_short, is_marker)]))
        return nodes.build_or(predicates) if predicates else None

    def _fetch_rows(
        self,
        items: list[exp.Expr],
        strata: Sequence[tuple[exp.Expr, float]],
        marker_predicate: exp.Expr | None,
    ) -> tuple[IntArray, list[Array], bool]:
        """Return the sorted draws, an array per item, and whether the marker rows are included.

        If the marker rows do not all fit within the row limit, all of them are dropped.
        """
        row_limit = int(self._budget + 1.5 * self.compute_quota(len(strata)) * len(strata))
        arrays: list[Array] = []
        for start in range(0, max(len(items), 1), _ITEMS_PER_QUERY):
            batch = items[start : start + _ITEMS_PER_QUERY]
            query = build_sample_query(
                self._relation, batch, self.sampling_rate, strata, marker_predicate
            )
            if marker_predicate:
                order_by = build_order_by(nodes.build_column("sort_key"))
                query.limit(row_limit, copy=False).set("order", order_by)
            draw_array, *batch_arrays = self._source.fetch_arrays(query)
            draws = np.asarray(draw_array.data, np.int64)
            has_markers = marker_predicate is not None and len(draws) < row_limit
            # Sorting by draw aligns the rows of the separate queries.
            order = np.argsort(draws, kind="stable")
            if not has_markers:
                order = order[: (draws < DRAW_MODULUS).sum()]
            arrays += [array[order] for array in batch_arrays]
        return draws[order], arrays, has_markers
