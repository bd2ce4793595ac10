"""Builds the shortest DuckDB SQL that reads the user's CSV files as nullbayes does."""

from collections.abc import Callable, Sequence

from sqlglot import exp

from nullbayes.sources.csv import casts
from nullbayes.sources.csv.file import CsvFile
from nullbayes.sources.csv.type_inference import InferredColumn, InferredSchema
from nullbayes.sources.file_common.base import build_paths_literal, build_reader_call, union_by_name
from nullbayes.sql import nodes

QUERY_OPTION_NOTE = "DuckDB alone can't read this as we did, so run any printed query with --query."
_MAX_SNIFFED_BYTES = 1 << 20  # in a larger file, the rows that DuckDB samples may mislead it


def build_reproduction_origin(
    files: Sequence[CsvFile],
    schema: InferredSchema,
    is_quoting_significant: bool,
    count_rows: Callable[[], int],
) -> nodes.FromItem | None:
    """Return a FROM item that reads `files`, or None if `read_csv` cannot return their rows.

    Args:
        files: The files of the table.
        schema: The inferred types and null markers.
        is_quoting_significant: Whether a quoted null marker is a value.
        count_rows: Returns the table's row count, for a LIMIT that excludes the footer.
    """
    if not all(map(_is_readable_by_duckdb, files)):
        return None
    if len(files) == 1 and files[0].has_irregular_lines:
        (file,) = files
        settings = _build_reader_settings(
            file, schema, is_quoting_significant
        ) | _build_explicit_settings(file)
        origin = _build_origin(files, settings, schema)
        if file.data_range.last_line is None:
            return origin
        rows = (
            origin.this
            if isinstance(origin, exp.Subquery)
            else nodes.build_select([exp.Star()], origin)
        )
        return exp.Subquery(this=rows.limit(count_rows()))
    if any(file.has_irregular_lines for file in files):
        return None
    groups_by_settings: dict[str, tuple[dict[str, object], list[CsvFile]]] = {}
    for file in files:
        settings = _build_reader_settings(file, schema, is_quoting_significant)
        groups_by_settings.setdefault(repr(settings), (settings, []))[1].append(file)
    parts = [
        _build_origin(group, settings, schema) for settings, group in groups_by_settings.values()
    ]
    if len(parts) == 1:
        return parts[0]
    return union_by_name([nodes.build_select([exp.Star()], part) for part in parts])


def _is_readable_by_duckdb(file: CsvFile) -> bool:
    is_decodable = file.utf8_file.encoding == "utf-8" or file.utf8_file.duckdb_encoding is not None
    is_normalized = (
        file.layout.dialect.is_irregular
        or file.normalizer.skipped_counts
        or file.normalizer.blank_line_count
    )
    return is_decodable and not is_normalized


def _build_reader_settings(
    file: CsvFile, schema: InferredSchema, is_quoting_significant: bool
) -> dict[str, object]:
    layout, dialect, short_row_count = (
        file.layout,
        file.layout.dialect,
        file.normalizer.short_row_count,
    )
    columns = {name: column for name, column in schema.columns.items() if name in layout.names}
    text_columns = [
        name
        for name, column in columns.items()
        if _needs_conversion(file, column) or column.is_sniffed_as_typed
    ]
    null_texts = ["", *schema.markers, *(text for text in schema.null_texts if " " in text)]
    null_texts += [f" {marker}" for marker in schema.markers if dialect.has_space_after_delimiter]
    needs_explicit_layout = bool(
        layout.preamble or layout.is_header_uncertain or not layout.header or short_row_count
    )
    has_partitions = any(member.partitions for member in file.members)
    # Each argument of read_csv, with whether it is needed and its value.
    candidate_settings = {
        "delim": (
            dialect.delimiter != "," or len(layout.names) == 1 or needs_explicit_layout,
            dialect.delimiter,
        ),
        "header": (needs_explicit_layout, layout.header is not None),
        "skip": (needs_explicit_layout, len(layout.preamble)),
        "null_padding": (short_row_count, True),
        "encoding": (file.utf8_file.duckdb_encoding, file.utf8_file.duckdb_encoding),
        "nullstr": (schema.markers, list(dict.fromkeys(null_texts))),
        "allow_quoted_nulls": (is_quoting_significant and layout.has_quoted_markers, False),
        "types": (text_columns, dict.fromkeys(text_columns, "VARCHAR")),
        "sample_size": (file.utf8_file.path.stat().st_size > _MAX_SNIFFED_BYTES, -1),
        "hive_partitioning": ("=" in file.file.label and not has_partitions, False),
    }
    return {key: value for key, (is_needed, value) in candidate_settings.items() if is_needed}


def _build_explicit_settings(file: CsvFile) -> dict[str, object]:
    """Return the settings that replace auto-detection, which irregular lines would mislead."""
    layout = file.layout
    return {
        "delim": layout.dialect.delimiter,
        "header": False,
        "skip": layout.leading_record_count,
        "columns": dict.fromkeys(layout.names, "VARCHAR"),
        "auto_detect": False,
        "null_padding": True,
        "strict_mode": False,
        "parallel": False,
    }


def _needs_conversion(file: CsvFile, column: InferredColumn) -> bool:
    is_typed = column.value_format.type != "VARCHAR"
    is_irregular = column.needs_trimming or file.has_irregular_lines
    return (
        not column.value_format.is_native
        or file.layout.dialect.has_space_after_delimiter
        or (is_typed and is_irregular)
    )


def _build_origin(
    files: Sequence[CsvFile], settings: dict[str, object], schema: InferredSchema
) -> nodes.FromItem:
    first_file, labels = files[0], [member.label for file in files for member in file.members]
    if len(labels) > 1:
        settings = settings | {"union_by_name": True}
    if "columns" in settings:
        settings = {
            key: setting for key, setting in settings.items() if key not in ("types", "sample_size")
        }
    origin = build_reader_call("read_csv", build_paths_literal(labels), **settings)
    has_quoted_blanks = "allow_quoted_nulls" in settings and first_file.layout.has_quoted_blanks
    replacements = []
    for name, column in schema.columns.items():
        text = casts.build_field_text(name, column, has_quoted_blanks)
        if first_file.layout.dialect.has_space_after_delimiter:
            text = exp.Nullif(
                this=nodes.build_call("ltrim", text), expression=nodes.build_string("")
            )
        if column.value_format.type == "VARCHAR":
            value = text
        else:
            needs_conversion = _needs_conversion(first_file, column)
            value = (
                exp.Try(this=column.value_format.build_conversion(text))
                if needs_conversion
                else nodes.build_column(name)
            )
        if name in first_file.layout.names and not isinstance(value, exp.Column):
            replacements.append(nodes.build_alias(value, name))
    return (
        exp.Subquery(this=nodes.build_select([exp.Star(replace=replacements)], origin))
        if replacements
        else origin
    )
