"""Detects a table's placeholders, for scans, audits and comparisons.

A sample shows the frequent ones. An optional pass over the table finds well-known values that are
too rare for the sample.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched, compress

from nullbayes.core.conditions import Value, parse_value
from nullbayes.core.counts import BoolArray
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation
from nullbayes.subgroups.encoded_column import EncodedColumn, to_number
from nullbayes.subgroups.placeholders import (
    PlaceholderCandidate,
    find_placeholder_candidates,
    list_unseen_placeholders,
    promote_shared_sentinels,
)
from nullbayes.subgroups.stand_ins import StandIn, StandInKind, find_stand_ins

_MIN_ROWS_FOR_SEPARATE_QUERIES = 1_000_000

type _ValuesByText = dict[str, Value]
type KeyLookup = Callable[[EncodedColumn], Mapping[str, StandIn | None]]


@immutable
class FullTableSearch:
    """The `columns` of a table of `row_count` rows in which to look for rare placeholders."""

    source: Source
    relation: Relation
    columns: Sequence[Column]
    row_count: int


def detect_placeholders(
    sample: Collection[EncodedColumn],
    search: FullTableSearch | None = None,
    joined_rows: Mapping[str, BoolArray] = frozendict(),
    look_up_keys: KeyLookup | None = None,
) -> list[PlaceholderCandidate]:
    """Return the likely and the possible placeholders of each sampled column.

    Args:
        sample: The sampled columns.
        search: Where to look for well-known placeholders that the sample lacks.
        joined_rows: Per foreign key, the sampled rows that have a parent. Their values are real.
        look_up_keys: Returns a column's keys that have a parent row, with None for each real one.
    """
    candidates = [
        candidate
        for data in sample
        for candidate in find_placeholder_candidates(data, joined_rows.get(data.column.name))
    ]
    candidates = promote_shared_sentinels(candidates)
    likely = {candidate.column: candidate for candidate in candidates if candidate.is_likely}
    for name, text in _iter_rare_placeholders(search, sample) if search else ():
        candidate = likely.get(name, PlaceholderCandidate(name, (), is_likely=True))
        likely[name] = replace(candidate, values=(*candidate.values, text))
    possible = {candidate.column: candidate for candidate in candidates if not candidate.is_likely}
    for data in sample:
        name, keys = data.column.name, look_up_keys(data) if look_up_keys else {}
        candidate = likely.get(name, PlaceholderCandidate(name, (), is_likely=True))
        stand_ins = (
            *filter(None, keys.values()),
            *(
                stand_in
                for stand_in in find_stand_ins(data, candidate.values)
                if stand_in.text not in keys
                if not _is_real(stand_in, data, sample, joined_rows.get(name))
            ),
        )
        texts = [stand_in.text for stand_in in stand_ins]
        if stand_ins:
            values = tuple(dict.fromkeys([*candidate.values, *texts]))
            likely[name] = replace(candidate, values=values, stand_ins=stand_ins)
        if doubtful := possible.get(name):
            values = tuple(text for text in doubtful.values if text not in {*texts, *keys})
            possible[name] = replace(doubtful, values=values)
    return [*likely.values(), *(candidate for candidate in possible.values() if candidate.values)]


def _is_real(
    stand_in: StandIn,
    data: EncodedColumn,
    sample: Collection[EncodedColumn],
    has_parent: BoolArray | None,
) -> bool:
    """Return whether the value has a parent row, or is a zero that explains another's NULLs."""
    rows = data.match_texts([stand_in.text])
    if has_parent is not None and has_parent[rows].any():
        return True
    return stand_in.kind is StandInKind.ZERO and any(
        other.null[rows].mean() > 0.9 and other.null[data.known & ~rows].mean() < 0.1
        for other in sample
    )


def _iter_rare_placeholders(
    search: FullTableSearch, sample: Collection[EncodedColumn]
) -> Iterator[tuple[str, str]]:
    """Yield the column and text of each well-known placeholder that only the table holds."""
    source, relation = search.source, search.relation
    values_by_column = _list_search_values(search, sample)
    predicates = {
        name: relation.build_in_predicate(name, list(values.values()))
        for name, values in values_by_column.items()
    }
    # With statistics, a columnar engine skips most of a column that is queried alone.
    is_separate = (
        relation.dialect.is_columnar and search.row_count >= _MIN_ROWS_FOR_SEPARATE_QUERIES
    )
    for names in batched(predicates, 1 if is_separate else max(len(predicates), 1), strict=False):
        if len(names) > 1:
            match_counts = count_flags(source, relation, [predicates[n] for n in names]).sum_flags()
            names = tuple(compress(names, match_counts))
        if not names:
            continue
        pairs = [(name, text) for name in names for text in values_by_column[name]]
        flags = [relation.build_in_predicate(n, [values_by_column[n][text]]) for n, text in pairs]
        counts = count_flags(
            source, relation, flags, nodes.build_or([predicates[n] for n in names])
        )
        yield from compress(pairs, counts.sum_flags())


def _list_search_values(
    search: FullTableSearch, sample: Collection[EncodedColumn]
) -> dict[str, _ValuesByText]:
    """Return the values to look for in each column, except those that its metadata rules out."""
    sampled = {data.column.name: data for data in sample}
    values_by_column = {
        column.name: _list_unsampled_values(
            column, sampled[column.name], search.relation.missing_values.get(column.name, ())
        )
        for column in search.columns
        if column.name in sampled
    }
    # The bounds of timestamps can't be fetched without a time zone library.
    bounded_columns = [
        column.name
        for column in search.columns
        if values_by_column.get(column.name)
        and (column.kind.is_number or column.kind is ColumnKind.DATE)
    ]
    for name, bounds in search.source.get_metadata_ranges(search.relation, bounded_columns).items():
        minimum, maximum = map(to_number, bounds)
        values_by_column[name] = {
            text: value
            for text, value in values_by_column[name].items()
            if not (to_number(value) < minimum or to_number(value) > maximum)  # keeps NaN
        }
    return {name: values for name, values in values_by_column.items() if values}


def _list_unsampled_values(
    column: Column, data: EncodedColumn, confirmed_texts: Sequence[str]
) -> _ValuesByText:
    """Return the well-known placeholders that are neither sampled nor counted as missing."""
    confirmed = {repr(parse_value(text.strip(" "), column.kind)) for text in confirmed_texts}
    values = {text: parse_value(text, column.kind) for text in list_unseen_placeholders(data)}
    return {
        text: value
        for text, value in values.items()
        if value is not None and repr(value) not in confirmed
    }
