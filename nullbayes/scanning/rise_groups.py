"""Fetches the rows or grouped counts in which the segments behind a rise are searched."""

from collections.abc import Mapping, Sequence

import numpy as np
from sqlglot import exp

from nullbayes.core.counts import BoolArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sources.base import Array, Source
from nullbayes.sql import nodes
from nullbayes.sql.flags import group_by_leading_items
from nullbayes.sql.relation import Relation
from nullbayes.sql.sampling import build_sample_query, build_sample_value
from nullbayes.subgroups.encoded_column import MAX_CATEGORY_LENGTH, EncodedColumn, encode_column


@immutable
class Population:
    """The rows of `relation` in `source`. `predicate` is true for the affected ones."""

    source: Source
    relation: Relation
    predicate: exp.Expr


@immutable(eq=False)
class FetchedGroups:
    """Groups of rows of one population. A sampled row is a group of size 1.

    Attributes:
        row_counts: The size of each group.
        is_affected: Whether the rows of each group are affected.
        arrays: For each key, its value in each group.
    """

    row_counts: IntArray
    is_affected: BoolArray
    arrays: Sequence[Array]


def build_column_key(relation: Relation, name: str) -> exp.Expr:
    """Return the value of the column `name`, which may be spelled in another case."""
    return build_sample_value(relation, relation.get_column(name).name, MAX_CATEGORY_LENGTH)


def build_indicator(predicate: exp.Expr) -> exp.Expr:
    """Return an expression that is 1 where `predicate` is true, and 0 elsewhere."""
    return nodes.build_case([(predicate, nodes.build_number(1))], nodes.build_number(0))


def fetch_sample(
    population: Population, keys: Sequence[exp.Expr], sampling_rate: float, affected_rate: float
) -> FetchedGroups:
    """Fetch `sampling_rate` of the rows, and at least `affected_rate` of the affected ones."""
    items = [build_indicator(population.predicate), *keys]
    strata = [(population.predicate, affected_rate)]
    query = build_sample_query(population.relation, items, sampling_rate, strata)
    _, flags, *arrays = population.source.fetch_arrays(query)
    return FetchedGroups(np.ones(len(flags), np.int64), np.asarray(flags.data) == 1, arrays)


def fetch_grouped_counts(population: Population, keys: Sequence[exp.Expr]) -> FetchedGroups:
    """Count all rows by `keys` and by whether they are affected."""
    items = [build_indicator(population.predicate), *keys, nodes.COUNT_ROWS]
    aliased = [nodes.build_alias(item, f"item_{index}") for index, item in enumerate(items)]
    query = group_by_leading_items(population.relation.build_select(*aliased), len(items) - 1)
    flags, *arrays, row_counts = population.source.fetch_arrays(query)
    return FetchedGroups(np.asarray(row_counts.data, np.int64), np.asarray(flags.data) == 1, arrays)


def encode_keys(
    columns: Sequence[Column], parts: Sequence[FetchedGroups], min_count: int
) -> Mapping[str, EncodedColumn]:
    """Encode each key over the concatenated `parts`, so that they share one dictionary."""
    encoded = {}
    for index, column in enumerate(columns):
        arrays = [part.arrays[index] for part in parts]
        if len({array.dtype for array in arrays}) > 1:  # the parts come from different drivers
            arrays = [_convert_to_objects(array, column.kind) for array in arrays]
        encoded[column.name] = encode_column(column, np.ma.concatenate(arrays), min_count)
    return encoded


def _convert_to_objects(array: Array, kind: ColumnKind) -> Array:
    if kind.is_time and array.dtype.kind == "M":
        array = array.astype("datetime64[us]")  # nanoseconds would convert to integers
    return array.astype(object)
