"""Row counts by pattern of missing columns, and the statistics derived from them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nullbayes.core.counts import FlagCounts, IntArray, MissingCounts, count_words, unpack_flags
from nullbayes.core.flag_pairs import count_flag_pairs
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Table


@immutable
class Pattern:
    """A set of missing columns, and the number of rows that have exactly that set."""

    missing: tuple[str, ...]
    rows: int


@immutable(eq=False)
class PatternCounts:
    """The number of rows of a table for each pattern of missing columns."""

    table: Table
    columns: tuple[str, ...]  # flag i is set where columns[i] is missing; the others never are
    counts: FlagCounts

    @property
    def row_count(self) -> int:
        """The total number of rows."""
        return self.counts.row_count

    @cached_property
    def joint_missing_counts(self) -> IntArray:
        """For each pair of columns, the rows missing both. The diagonal is `missing_counts`."""
        return count_flag_pairs(self.counts)

    @property
    def missing_counts(self) -> IntArray:
        """The missing count of each of `columns`."""
        return self.joint_missing_counts.diagonal()

    @property
    def missing_by_column(self) -> MissingCounts:
        """The row count and the missing counts by column name."""
        return MissingCounts(
            self.row_count, dict(zip(self.columns, self.missing_counts.tolist(), strict=True))
        )

    @cached_property
    def complete_row_count(self) -> int:
        """The number of rows without a missing value."""
        chunks = self.counts.iter_packed_chunks()
        return sum(int(counts[~words.any(axis=1)].sum()) for words, counts in chunks)

    def count_rows_missing_all(self, groups: Sequence[Sequence[int]]) -> list[int]:
        """Return, for each group of flag indices, the number of rows with all of them set."""
        totals = [0] * len(groups)
        for flags, counts in self.counts.iter_chunks() if groups else ():
            for index, group in enumerate(groups):
                totals[index] += int(counts[flags[:, group].all(axis=1)].sum())
        return totals

    def list_most_frequent(self, limit: int | None) -> tuple[Pattern, ...]:
        """Return the `limit` most frequent patterns. Ties are ordered by their packed flags."""
        words = np.zeros((0, count_words(len(self.columns))), np.int64)
        row_counts = np.zeros(0, np.int64)
        for new_words, new_row_counts in self.counts.iter_packed_chunks():
            if len(row_counts) == limit:
                ties = (new_row_counts == row_counts[-1]) & (new_words[:, -1] <= words[-1, -1])
                is_candidate = (new_row_counts > row_counts[-1]) | ties
                new_words, new_row_counts = new_words[is_candidate], new_row_counts[is_candidate]
            words, row_counts = (
                np.vstack([words, new_words]),
                np.concatenate([row_counts, new_row_counts]),
            )
            order = np.lexsort([*words.T, -row_counts])[:limit]
            words, row_counts = words[order], row_counts[order]
        names = np.array(self.columns, object)
        flags = unpack_flags(words, len(self.columns))
        return tuple(
            Pattern(tuple(names[mask]), int(count))
            for mask, count in zip(flags, row_counts, strict=True)
        )
