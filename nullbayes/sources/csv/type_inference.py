"""Infers each column's type and null markers from the values observed so far."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse, islice

from nullbayes.core.errors import UsageError
from nullbayes.core.formatting import format_list, format_value
from nullbayes.core.immutable import immutable
from nullbayes.core.options import ReadOptions, to_string_tuple
from nullbayes.sources.csv import null_markers
from nullbayes.sources.csv.value_formats import (
    EMPTY,
    NUMERIC_TEXT,
    TEXT,
    ValueFormat,
    is_number_or_date,
    iter_matching_formats,
)

_ALTERNATIVE_CONVENTIONS = frozendict({".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy"})
_SNIFFED_AS_TYPED = re.compile(r" *(\W*\d[^a-df-z]*|0x.*|yes|no|true|false|t|f|) *", re.IGNORECASE)
_CONVENTION_DESCRIPTIONS = frozendict(
    {
        ",": "with a decimal comma",
        "dmy": "as dates with the day first",
        "mdy": "as dates with the month first",
    }
)
_MAX_DISTINCT_CODES = 200  # a column with more distinct values holds amounts, not codes
_TRAILING_ZERO_DECIMAL = re.compile(r"\d+\.\d*[1-9]0+")


@dataclass
class ObservedValues:
    """The sampled values of one column, and the options that apply to it."""

    declared_markers: frozenset[str] = frozenset()  # from --missing and the configuration
    values: Counter[str] = field(default_factory=Counter)  # as written
    has_unconvertible_value: bool = False  # such as 30 February
    force_text: bool = False  # the column is in the `text_columns` option
    has_quoted_markers: bool = False  # quoting distinguishes a value from a marker


@immutable
class InferredColumn:
    """The inferred type and null markers of one column.

    Attributes:
        value_format: The format that all values match.
        missing_tokens: The observed tokens that are not values of the column's type.
        parser_markers: Markers that the parser converts to NULL, unless they are quoted.
        column_markers: Markers that SQL converts to NULL, in this column only.
        retained_markers: Markers of other columns that are values in this one.
        unconfirmed_markers: Markers that would be retained if they occurred in unsampled rows.
        ambiguity_hint: Why the column stays text, and the option that would convert it.
        outlier_words: The one or two words that keep the column from being numbers or dates.
        needs_trimming: Whether the column has blanks or markers that the parser does not know.
        is_sniffed_as_typed: Whether DuckDB would detect this text as numbers or booleans.
    """

    value_format: ValueFormat
    missing_tokens: frozenset[str]
    parser_markers: frozenset[str] = frozenset()
    column_markers: frozenset[str] = frozenset()
    retained_markers: frozenset[str] = frozenset()
    unconfirmed_markers: frozenset[str] = frozenset()
    ambiguity_hint: str = ""
    outlier_words: tuple[str, ...] = ()
    needs_trimming: bool = False
    is_sniffed_as_typed: bool = False


@immutable
class InferredSchema:
    """The inferred columns of a table, and the null markers that they share."""

    columns: Mapping[str, InferredColumn]
    markers: tuple[str, ...]  # missing in every column
    null_texts: tuple[str, ...]  # the markers with any padding, and the empty field
    unresolved_columns: tuple[str, ...]  # have a word that is a marker if unsampled rows repeat it

    def build_notes(self) -> list[str]:
        """Return notes on the null markers, the value formats and the ambiguous columns."""
        columns = self.columns
        retained = sorted(
            {marker for column in columns.values() for marker in column.retained_markers}
        )
        missing = ["empty fields", *map(format_value, [*self.markers, *retained])]
        notes = [f"Counted as missing: {format_list(missing, 8)}."]
        if words := sorted(
            {word for column in columns.values() for word in column.column_markers} - {*retained}
        ):
            notes.append(
                f"Counted {format_list([*map(format_value, words)], 5)} as missing among numbers "
                "or dates; --keep makes one a value."
            )
        for marker in retained:
            names = [name for name, column in columns.items() if marker in column.retained_markers]
            notes.append(
                f"Kept {format_value(marker)} as a value in {format_list(names, 3)}, where the "
                f"other values look like it; --missing={marker} counts it as missing "
                "there too."
            )
        for convention, description in _CONVENTION_DESCRIPTIONS.items():
            if names := [
                name
                for name, column in columns.items()
                if column.value_format.convention == convention
            ]:
                notes.append(f"Read {format_list(names, 3)} {description}.")
        if names := [name for name, column in columns.items() if column.value_format.has_affixes]:
            notes.append(f"Read {format_list(names, 3)} as numbers, without any unit or currency.")
        for option in sorted({column.ambiguity_hint for column in columns.values()} - {""}):
            names = [name for name, column in columns.items() if column.ambiguity_hint == option]
            notes.append(f"Kept {format_list(names, 3)} as text: {option}.")
        return notes


@dataclass
class _ColumnTokens:
    """A column's distinct values, split into missing tokens, marker-like words and others."""

    observed: ObservedValues
    missing_tokens: frozenset[str]
    words: set[str]
    other_values: set[str]
    candidate_formats: list[ValueFormat]  # the formats that match `other_values`

    def to_mixed_column(self) -> null_markers.MixedColumn:
        """Return the column's word frequencies and its other values."""
        counts = Counter[str]()
        for value, count in self.observed.values.items():
            if (word := value.strip(" ")) in self.words:
                counts[word] += count
        return null_markers.MixedColumn(counts, self.other_values)


def infer_schema(
    observations: Mapping[str, ObservedValues], options: ReadOptions, is_fully_sampled: bool = True
) -> InferredSchema:
    """Infer the type and null markers of each column.

    Args:
        observations: The sampled values by column name.
        options: The read options `keep`, `decimal`, `date_order` and `as_spelled`.
        is_fully_sampled: Whether `observations` covers every row.

    Raises:
        UsageError: The option `decimal` or `date_order` is invalid.
    """
    keep_values = frozenset(to_string_tuple(options.get("keep")))
    tokens_by_column = {
        name: _classify_tokens(observed, keep_values) for name, observed in observations.items()
    }
    mixed_columns = {
        name: tokens.to_mixed_column()
        for name, tokens in tokens_by_column.items()
        if tokens.words and _is_numeric_format(tokens.candidate_formats[0])
    }
    marker_words = null_markers.find_marker_words(mixed_columns.values())
    for name, tokens in tokens_by_column.items():
        if tokens.words and not (
            name in mixed_columns and mixed_columns[name].is_explained_by(marker_words)
        ):
            tokens.candidate_formats = [TEXT]
    preferred_conventions = _find_preferred_conventions(
        (tokens.candidate_formats for tokens in tokens_by_column.values()), options
    )
    columns = {
        name: _infer_column(tokens, preferred_conventions, options)
        for name, tokens in tokens_by_column.items()
    }
    markers = {marker for column in columns.values() for marker in column.parser_markers}
    markers.update(
        *(
            filter(null_markers.is_unambiguous_marker, tokens.missing_tokens)
            for tokens in tokens_by_column.values()
        )
    )
    for name, tokens in tokens_by_column.items():
        if columns[name].value_format == TEXT and not tokens.observed.has_quoted_markers:
            columns[name] = _retain_lookalike_markers(
                columns[name], markers, tokens, is_fully_sampled
            )
    # The parser has one marker list for all columns, so SQL handles a marker that any retains.
    retained = frozenset[str]().union(*(column.retained_markers for column in columns.values()))
    columns = {name: _move_markers_to_column(column, retained) for name, column in columns.items()}
    parser_markers = (markers | {null_markers.DUMP_NULL}) - retained - keep_values
    padded_markers = {
        value
        for tokens in tokens_by_column.values()
        if tokens.missing_tokens
        for value in tokens.observed.values
        if value.strip(" ") in parser_markers
    }
    candidate_words = (
        set()
        if is_fully_sampled
        else null_markers.find_marker_words(mixed_columns.values(), min_repeats=1) - marker_words
    )
    unresolved_columns = tuple(
        name
        for name, mixed_column in mixed_columns.items()
        if candidate_words & mixed_column.word_counts.keys()
    )
    return InferredSchema(
        columns,
        tuple(sorted(markers - retained)),
        ("", *sorted(parser_markers | padded_markers)),
        unresolved_columns,
    )


def _classify_tokens(observed: ObservedValues, keep_values: frozenset[str]) -> _ColumnTokens:
    values = {value.strip(" ") for value in observed.values} - {""}
    markers, words = null_markers.split_marker_tokens(values - keep_values)
    missing_tokens = frozenset(markers) | {
        value for value in observed.declared_markers & values if not is_number_or_date(value)
    }
    other_values = values - missing_tokens - words
    return _ColumnTokens(
        observed,
        missing_tokens,
        words - missing_tokens,
        other_values,
        _find_candidate_formats(other_values, observed.has_unconvertible_value),
    )


def _is_numeric_format(value_format: ValueFormat) -> bool:
    return value_format not in (TEXT, EMPTY)


def _infer_column(
    tokens: _ColumnTokens, preferred_conventions: set[str], options: ReadOptions
) -> InferredColumn:
    observed = tokens.observed
    column = _choose_format(tokens.candidate_formats, tokens.missing_tokens, preferred_conventions)
    if _is_numeric_format(column.value_format):
        markers = frozenset(filter(null_markers.is_marker, column.missing_tokens))
        column = replace(column, parser_markers=markers, column_markers=frozenset(tokens.words))
    if (
        column.value_format.type == "DOUBLE"
        and not options.get("decimal")
        and _has_code_values(tokens)
    ):
        hint = "values such as 1.1 and 1.10 both occur, as codes do; --decimal . reads numbers"
        column = replace(column, value_format=NUMERIC_TEXT, ambiguity_hint=hint)
    value_format = column.value_format
    is_label = value_format.type == "BOOLEAN" and options.get("as_spelled")
    if (observed.force_text or is_label) and value_format.type != "VARCHAR":
        column = replace(column, value_format=ValueFormat("VARCHAR", value_format.pattern))
    if column.value_format.type != "VARCHAR":
        has_blank = any(map(str.isspace, observed.values))
        unparsed_tokens = column.column_markers or column.missing_tokens - column.parser_markers
        return replace(column, needs_trimming=has_blank or bool(unparsed_tokens))
    values = tokens.other_values | (tokens.words - column.column_markers)
    is_sniffed_as_typed = bool(values) and all(map(_SNIFFED_AS_TYPED.fullmatch, values))
    return replace(
        column, is_sniffed_as_typed=is_sniffed_as_typed, outlier_words=_find_outlier_words(values)
    )


def _has_code_values(tokens: _ColumnTokens) -> bool:
    values = tokens.other_values
    trailing_zero_values = filter(_TRAILING_ZERO_DECIMAL.fullmatch, values)
    return len(values) <= _MAX_DISTINCT_CODES and any(
        value.rstrip("0") in values for value in trailing_zero_values
    )


def _retain_lookalike_markers(
    column: InferredColumn, markers: set[str], tokens: _ColumnTokens, is_fully_sampled: bool
) -> InferredColumn:
    other_values = tokens.other_values | tokens.words
    if len(other_values) == 1 and tokens.observed.values[next(iter(other_values))] == 1:
        return column
    lookalikes = frozenset(
        marker for marker in markers if null_markers.is_lookalike_value(marker, other_values)
    )
    unconfirmed_markers = frozenset() if is_fully_sampled else lookalikes - tokens.missing_tokens
    return replace(
        column,
        retained_markers=(lookalikes & tokens.missing_tokens) - tokens.observed.declared_markers,
        unconfirmed_markers=unconfirmed_markers,
    )


def _move_markers_to_column(column: InferredColumn, markers: frozenset[str]) -> InferredColumn:
    column_markers = (
        markers - column.retained_markers
        if column.value_format.type == "VARCHAR"
        else markers & column.missing_tokens
    )
    if not column_markers:
        return column
    return replace(
        column,
        column_markers=column.column_markers | column_markers,
        parser_markers=column.parser_markers - column_markers,
        needs_trimming=True,
    )


def _find_outlier_words(values: set[str]) -> tuple[str, ...]:
    words = list(islice(filterfalse(is_number_or_date, values), 3))
    return tuple(sorted(words)) if len(words) < 3 and len(values) >= 6 * len(words) else ()


def _find_candidate_formats(values: set[str], has_unconvertible_value: bool) -> list[ValueFormat]:
    """Return the narrowest matching format, and one of the other convention if it matches too."""
    if not values:
        return [EMPTY]
    formats = iter(()) if has_unconvertible_value else iter_matching_formats(values)
    best_format = next(formats, None)
    if best_format is None:
        return [NUMERIC_TEXT if NUMERIC_TEXT.matches_all(values) else TEXT]
    if best_format.convention not in _ALTERNATIVE_CONVENTIONS:
        return [best_format]
    alternative = next(
        (
            candidate
            for candidate in formats
            if candidate.convention == _ALTERNATIVE_CONVENTIONS[best_format.convention]
        ),
        None,
    )
    return [best_format, alternative] if alternative else [best_format]


def _find_preferred_conventions(
    candidates: Iterable[Sequence[ValueFormat]], options: ReadOptions
) -> set[str]:
    """Return the conventions from the options, or else those of all unambiguous columns."""
    conventions = {formats[0].convention for formats in candidates if len(formats) == 1}
    preferred_conventions = {
        convention
        for convention in conventions
        if _ALTERNATIVE_CONVENTIONS.get(convention) not in conventions
    }
    for option, option_value, choices in (
        ("--decimal", options.get("decimal"), (".", ",")),
        ("--date-order", options.get("date_order"), ("dmy", "mdy")),
    ):
        if option_value is not None:
            if option_value not in choices:
                raise UsageError(
                    f"Invalid {option} '{option_value}': expected '{choices[0]}' or '{choices[1]}'."
                )
            preferred_conventions = preferred_conventions - set(choices) | {option_value}
    return preferred_conventions


def _choose_format(
    formats: Sequence[ValueFormat], missing_tokens: frozenset[str], preferred_conventions: set[str]
) -> InferredColumn:
    best_format = next(
        (
            value_format
            for value_format in formats
            if value_format.convention in preferred_conventions
        ),
        None,
    )
    if best_format or len(formats) == 1 or formats[0].is_native:
        return InferredColumn(best_format or formats[0], missing_tokens)
    if formats[0].date_formats:
        hint = "the day or the month could come first; settle it with --date-order dmy or mdy"
    else:
        hint = "a comma could mark decimals or thousands; settle it with --decimal , or ."
    return InferredColumn(
        ValueFormat("VARCHAR", formats[0].pattern, alternative_pattern=formats[1].pattern),
        missing_tokens,
        ambiguity_hint=hint,
    )
