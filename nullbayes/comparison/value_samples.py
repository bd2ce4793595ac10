"""Finds the columns whose values may differ between two versions, and samples them."""

from collections.abc import Sequence
from itertools import batched

from nullbayes.comparison.table_version import ComparedTable, MissingValueFlag
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.sampling import build_sample_query, build_sample_value
from nullbayes.subgroups.encoded_column import MAX_CATEGORY_LENGTH, EncodedColumn, encode_column

_SAMPLE_CELL_COUNT = 100_000
_MIN_SAMPLE_SIZE = 2_000
_COLUMNS_PER_QUERY = 1_000


@immutable(eq=False)
class ColumnSamples:
    """A column's sampled values in both versions. `name` is as the new version spells it."""

    name: str
    before: EncodedColumn
    after: EncodedColumn


def find_unchanged_columns(
    before: ComparedTable,
    after: ComparedTable,
    columns: Sequence[str],
    flag: MissingValueFlag | None = None,
) -> list[str]:
    """Return the columns that hold the same values in both versions, in any order.

    This compares checksums, so it finds none if the engines differ or have no hash function.
    With `flag`, only the rows that set it are compared.
    """
    if before.source.dialect.name != after.source.dialect.name:
        return []
    names = select_comparable_columns(before, after, columns)
    old, new = (_compute_checksums(version, names, flag) for version in (before, after))
    return [name for name in old if old[name] == new[name]]


def sample_columns(
    before: ComparedTable,
    after: ComparedTable,
    columns: Sequence[str],
    row_counts: tuple[int, int],
) -> list[ColumnSamples]:
    """Sample `columns` in both versions, which have `row_counts` rows."""
    names = select_comparable_columns(before, after, columns)
    old, new = map(_draw_sample, (before, after), (names, names), row_counts, strict=True)
    return list(map(ColumnSamples, names, old, new, strict=True))


def select_comparable_columns(
    before: ComparedTable, after: ComparedTable, columns: Sequence[str]
) -> list[str]:
    """Return those of `columns` whose type can be hashed and sampled in both versions."""
    return [
        name
        for name in columns
        if all(v.table.get_column(name).kind is not ColumnKind.OTHER for v in (before, after))
    ]


def _compute_checksums(
    version: ComparedTable, names: Sequence[str], flag: MissingValueFlag | None
) -> dict[str, object]:
    relation = version.base_relation
    checksums: dict[str, object] = {}
    if flag:
        relation = version.relation.add_filter(version.build_flag_predicate(flag))
    for batch in batched(names, _COLUMNS_PER_QUERY, strict=False):
        values = (relation.build_raw_value(version.resolve_column(name)) for name in batch)
        if not (items := list(filter(None, map(relation.dialect.build_checksum, values)))):
            break
        query = relation.build_select(nodes.COUNT_ROWS, *items)
        ((row_count, *sums),) = version.source.fetch_rows(query)
        checksums |= {name: (row_count, total) for name, total in zip(batch, sums, strict=True)}
    return checksums


def compute_sampling_rate(column_count: int, row_count: int) -> float:
    """Return the share of rows that a sample of so many columns has. It may exceed 1."""
    return max(_SAMPLE_CELL_COUNT // max(column_count, 1), _MIN_SAMPLE_SIZE) / row_count


def _draw_sample(
    version: ComparedTable, names: Sequence[str], row_count: int
) -> list[EncodedColumn]:
    """Return a deterministic sample of the columns, so that equal tables give equal samples."""
    relation = version.base_relation
    sample: list[EncodedColumn] = []
    for batch in batched(map(relation.get_column, names), _COLUMNS_PER_QUERY, strict=False):
        items = [build_sample_value(relation, column.name, MAX_CATEGORY_LENGTH) for column in batch]
        query = build_sample_query(
            relation, items, compute_sampling_rate(len(names), row_count), []
        )
        sample += map(encode_column, batch, version.source.fetch_arrays(query)[1:], strict=True)
    return sample
