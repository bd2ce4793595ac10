"""Reads CSV files as one typed table.

Types and null markers are inferred from a sample, and every value is checked as it is loaded.
Values that contradict the inference are added to the sample, and the load restarts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from sqlglot import exp

from nullbayes.core.counts import IntArray
from nullbayes.core.errors import SourceError
from nullbayes.core.formatting import format_count
from nullbayes.core.logs import tolerate
from nullbayes.core.options import ReadOptions, to_string_tuple
from nullbayes.core.schema import Column, Table
from nullbayes.core.settings import Settings
from nullbayes.sources import limits
from nullbayes.sources.column_names import deduplicate_names
from nullbayes.sources.csv import casts
from nullbayes.sources.csv.file import CsvFile, count_values_by_column
from nullbayes.sources.csv.header_rows import has_total_label
from nullbayes.sources.csv.null_markers import DUMP_NULL
from nullbayes.sources.csv.type_inference import InferredColumn, ObservedValues, infer_schema
from nullbayes.sources.csv.value_formats import EMPTY, NUMERIC_TEXT, TEXT
from nullbayes.sources.databases.duckdb.engine import get_row_id_column
from nullbayes.sources.databases.duckdb.types import classify_duckdb_type
from nullbayes.sources.file_common.base import DataFile, FileSource
from nullbayes.sources.file_common.compression import extract_data_files, is_readable_by_duckdb
from nullbayes.sql import nodes
lazy from nullbayes.sources.csv.concatenation import FileConcatenator
lazy from nullbayes.sources.csv.notes import build_file_notes, build_outlier_notes
lazy from nullbayes.sources.csv.reproduction_sql import QUERY_OPTION_NOTE, build_reproduction_origin
lazy from nullbayes.sql.relation import Relation

_MAX_SAMPLED_ROWS = 2000  # beyond this, only about ten more files are sampled
_MAX_SMALL_FILE_BYTES = 8 << 20
_PARSER_ERRORS = ("CSV Error", "CSV Parser", "CSV File", "Parallel CSV")


class CsvTable:
    """One table that is read from CSV files into the private database of `source`."""

    def __init__(
        self, source: FileSource, name: str, members: Sequence[DataFile], options: ReadOptions
    ) -> None:
        self._source, self._name, self._options = source, name, options
        self._files: list[CsvFile] = []
        self._observed_values: dict[str, ObservedValues] = {}
        self._names_by_lowercase: dict[str, str] = {}  # files may differ in the case of a name
        self._sampled_row_count = 0
        self._open_files(
            [
                file
                for member in members
                for file in extract_data_files(member, source.create_temp_path)
            ]
        )
        source.check_shared_columns(
            frozenset(map(str.lower, file.layout.names)) for file in self._files
        )
        limits.check_column_count(len(self._observed_values), source.label)
        self._has_quoted_markers = False  # markers are quoted even in numeric columns
        self._is_fully_sampled = all(file.is_fully_sampled for file in self._files)
        self._infer_schema()

    def _open_files(self, members: Sequence[DataFile]) -> None:
        concatenator: FileConcatenator | None = None
        for file_index, member in enumerate(members):
            if not concatenator or (rows := concatenator.append_file(member)) is None:
                self._files.append(CsvFile(member, self._options, self._source.create_temp_path))
                rows = self._files[-1].take_sample()
                concatenator = (
                    FileConcatenator(self._files[-1]) if file_index + 1 < len(members) else None
                )
            file = self._files[-1]
            if self._sampled_row_count > _MAX_SAMPLED_ROWS and file_index % (
                len(members) // 10 + 1
            ):
                rows, file.is_fully_sampled = [], False
            self._sampled_row_count += len(rows)
            if rows or member is file.file:
                self._add_observations(count_values_by_column(file.layout.names, rows))
            self._add_observations(
                {key: Counter([member.partitions[key]]) for key in file.partition_keys}
            )

    def _add_observations(self, columns: Mapping[str, Counter[str]]) -> None:
        for column_name, values in columns.items():
            name = self._names_by_lowercase.setdefault(column_name.lower(), column_name)
            if name in self._observed_values:
                self._observed_values[name].values.update(values)
                continue
            placeholders = (
                (self._options.get("settings") or Settings())
                .get_table_settings(self._name)
                .placeholders
            )
            declared_markers = frozenset(
                (*to_string_tuple(self._options.get("missing")), *placeholders.get(name, ()))
            )
            force_text = name.lower() in map(str.lower, self._options.get("text_columns", ()))
            self._observed_values[name] = ObservedValues(
                declared_markers, values, force_text=force_text
            )

    def _infer_schema(self) -> None:
        quoted_words = set[str]().union(*(file.layout.quoted_words for file in self._files))
        for observed in self._observed_values.values():
            observed.has_quoted_markers = not (
                self._has_quoted_markers or observed.values.keys().isdisjoint(quoted_words)
            )
        self._schema = infer_schema(self._observed_values, self._options, self._is_fully_sampled)

    def get_streaming_relation(self) -> Relation | None:
        """Return a relation that reads the file without loading it, or None.

        It supports one query that counts the missing values of all columns. That query fails if a
        value contradicts the inferred schema.
        """
        rows = self._build_single_pass_query()
        if rows is None or self._find_padding_columns() or self._schema.unresolved_columns:
            return None
        return Relation(self._build_table(), self._source.dialect, exp.Subquery(this=rows))

    @cached_property
    def loaded_relation(self) -> Relation:
        """The relation over the rows, which are loaded in file order on first access."""
        if self._schema.unresolved_columns:
            self._collect_mismatches(self._files)
            self._infer_schema()
        if not self._load_in_single_pass():
            while not all(self._load_file(file_index) for file_index in range(len(self._files))):
                self._infer_schema()
        table, origin = self._build_table(), nodes.build_table(self._table_name)
        reproduction_origin = None
        is_sheet = self._files[0].file.is_sheet  # which DuckDB cannot read directly
        if not is_sheet and all(
            is_readable_by_duckdb(member.path) for member in self._source.members
        ):
            reproduction_origin = build_reproduction_origin(
                self._files, self._schema, self._is_quoting_significant(), self._count_rows
            )
        if not (reproduction_origin or is_sheet):
            table = replace(table, notes=(*table.notes, QUERY_OPTION_NOTE))
        display_origin = reproduction_origin or nodes.build_table(self._name)
        return Relation(
            table, self._source.dialect, origin, get_row_id_column(table), display_origin
        )

    @cached_property
    def _table_name(self) -> str:
        return self._source.create_temp_path().name

    def _count_rows(self) -> int:
        ((row_count,),) = self._source.fetch_rows(
            nodes.build_select([nodes.COUNT_ROWS], nodes.build_table(self._table_name))
        )
        return int(row_count)

    def get_raw_text_columns(self, relation: Relation) -> Mapping[str, str]:
        """Map each column of `relation` to a column with its unconverted text, if there is one."""
        is_base_relation = (
            "loaded_relation" in vars(self) and relation.origin == self.loaded_relation.origin
        )
        return self._raw_text_columns if is_base_relation else {}

    @cached_property
    def _raw_text_columns(self) -> dict[str, str]:
        """The names of the unconverted text columns, which are loaded on first access."""
        names = list(self._schema.columns)
        raw_names = deduplicate_names([*names, *(f"{name} as written" for name in names)])[
            len(names) :
        ]
        raw_names_by_column = dict(zip(names, raw_names, strict=True))
        raw_table_name = self._source.create_temp_path().name
        for file_index, file in enumerate(self._files):
            cells = {
                name: nodes.build_column(name)
                if file.has_column(name)
                else _build_text_or_null(file.get_partition_value(name))
                for name in names
            }
            items = [
                nodes.build_alias(cell, raw_names_by_column[name]) for name, cell in cells.items()
            ]
            self._append_rows(
                raw_table_name, nodes.build_select(items, file.build_read_csv({})), file_index
            )
        joined_query = nodes.build_select([exp.Star()], nodes.build_table(self._table_name))
        joined_query.set(
            "joins", [exp.Join(this=nodes.build_table(raw_table_name), method="POSITIONAL")]
        )
        self._source.create_table(self._table_name, joined_query)
        self._source.fetch_rows(exp.Drop(tables=[nodes.build_table(raw_table_name)], kind="TABLE"))
        return raw_names_by_column

    def _append_rows(self, table: str, rows: exp.Select, file_index: int) -> None:
        if file_index:
            self._source.fetch_rows(exp.Insert(this=nodes.build_table(table), expression=rows))
        else:
            self._source.create_table(table, rows)

    def _build_single_pass_query(self) -> exp.Select | None:
        """Return a query in which the parser converts the values, which is faster than casts."""
        file, *other_files = self._files
        if other_files or not all(map(file.has_column, self._observed_values)):
            return None
        columns, is_fully_sampled = self._schema.columns.items(), file.is_fully_sampled
        types = {name: casts.get_parser_type(column, is_fully_sampled) for name, column in columns}
        values = {
            name: casts.build_parser_check(
                self._build_column_text(file, name), name, column, is_fully_sampled
            )
            for name, column in columns
        }
        items = [
            value if isinstance(value, exp.Column) else nodes.build_alias(value, name)
            for name, value in values.items()
        ]
        return nodes.build_select(items, self._build_read_csv(file, types))

    def _load_in_single_pass(self) -> bool:
        """Load a fully sampled file, and return whether that succeeded.

        The parser reads 007 as 7, so this is not safe for a file with unsampled values.
        """
        if self._files[0].is_fully_sampled and (rows := self._build_single_pass_query()):
            with tolerate("load the CSV file in a single pass", SourceError):
                self._source.create_table(self._table_name, rows)
                return True
        return False

    def _load_file(self, file_index: int) -> bool:
        """Load one file, and return False if it contradicts the inferred schema."""
        columns, file = self._schema.columns.items(), self._files[file_index]
        items = [
            nodes.build_alias(
                casts.build_checked_cast(self._build_column_text(file, name), column), name
            )
            for name, column in columns
        ]
        rows = nodes.build_select(items, self._build_read_csv(file, {}))
        try:
            self._append_rows(self._table_name, rows, file_index)
        except SourceError as error:
            if self._recover_from_parser_error(file, error):
                return self._load_file(file_index)
            if casts.is_mismatch_error(error) and self._collect_mismatches(
                self._files[file_index:]
            ):
                return False
            raise
        return True

    def _recover_from_parser_error(self, file: CsvFile, error: SourceError) -> bool:
        """Return whether `error` is a parser error that a retry may now avoid."""
        if not any(fragment in str(error) for fragment in _PARSER_ERRORS):
            return False
        if "Parallel" not in str(error) and file.normalize_rows():
            return True
        if not file.parallel:
            raise SourceError(f"Cannot parse {file.file.label}: {error}") from error
        file.parallel = False  # quoted line breaks keep parallel readers from finding row starts
        return True

    def _collect_mismatches(self, files: Sequence[CsvFile]) -> bool:
        """Record the values that contradict the schema, and return whether any is new."""
        columns = self._schema.columns
        checked_columns = {
            name: column for name, column in columns.items() if column.value_format != TEXT
        }
        checked_columns |= {
            name: replace(columns[name], value_format=NUMERIC_TEXT)
            for name in self._schema.unresolved_columns
        }
        has_new_evidence, mismatches_by_column = False, defaultdict[str, Counter[str]](Counter)
        for file in files:
            was_parallel = file.parallel
            mismatches = self._query_mismatches(file, checked_columns)
            # A column's name among its values may be a repeated header, and a total's label may
            # be a subtotal. Normalization removes both.
            may_need_normalization = any(
                name in values or any(has_total_label([value]) for value in values)
                for name, values in mismatches.items()
            )
            if may_need_normalization and file.normalize_rows():
                has_new_evidence, mismatches = True, self._query_mismatches(file, checked_columns)
            has_new_evidence |= file.parallel != was_parallel  # a misaligned parallel read
            for name, values in mismatches.items():
                mismatches_by_column[name].update(values)
        for name, values in mismatches_by_column.items():
            observed = self._observed_values[name]
            for value, count in values.items():
                if value in self._schema.null_texts and value.strip() in self._schema.markers:
                    has_new_evidence |= not self._has_quoted_markers
                    self._has_quoted_markers = True
                elif checked_columns[name].value_format.matches_all([value.strip(" ")]):
                    has_new_evidence |= not observed.has_unconvertible_value
                    observed.has_unconvertible_value = True
                else:
                    has_new_evidence |= value not in observed.values
                    observed.values[value] = max(count, observed.values[value])
        for name, column in columns.items():
            if column.unconfirmed_markers:
                self._observed_values[name].values.update(
                    self._find_values_in_column(name, column.unconfirmed_markers)
                )
                has_new_evidence = True
        self._is_fully_sampled = True
        return has_new_evidence

    def _find_values_in_column(self, name: str, texts: frozenset[str]) -> list[str]:
        values = [file.get_partition_value(name) for file in self._files]
        cell = nodes.build_column(name)
        predicate = exp.In(
            this=cell, expressions=[nodes.build_string(text) for text in sorted(texts)]
        )
        for file in self._files:
            if file.has_column(name):
                rows = self._source.fetch_rows(
                    nodes.build_select([cell], file.build_read_csv({}), predicate).distinct()
                )
                values += [text for (text,) in rows]
        return [text for text in values if text in texts]

    def _query_mismatches(
        self, file: CsvFile, checked_columns: Mapping[str, InferredColumn]
    ) -> dict[str, Counter[str]]:
        """Return sample mismatches by column. Only marker-like words have exact counts."""
        mismatch_expressions = [
            casts.build_mismatch_expression(self._build_column_text(file, name), column)
            for name, column in checked_columns.items()
        ]
        while mismatch_expressions:
            try:
                rows = self._source.fetch_rows(
                    casts.build_mismatch_query(mismatch_expressions, self._build_read_csv(file, {}))
                )
            except SourceError as error:
                if not self._recover_from_parser_error(file, error):
                    raise
            else:
                names = list(checked_columns)
                return {
                    names[index]: Counter[str](
                        {*frequent_values, *smallest_values, *largest_values}
                    )
                    | Counter[str](words)
                    for index, words, frequent_values, smallest_values, largest_values in rows
                }
        return {}

    def _is_quoting_significant(self) -> bool:
        return bool(self._schema.markers) and not self._has_quoted_markers

    def _build_read_csv(self, file: CsvFile, types: dict[str, str]) -> exp.Table:
        null_texts = self._schema.null_texts
        if file.layout.dialect.escape == "\\":  # which DuckDB allows in no marker
            if DUMP_NULL in self._schema.markers:
                file.normalize_rows()
            else:
                null_texts = tuple(text for text in null_texts if DUMP_NULL not in text)
        return file.build_read_csv(
            types, nullstr=null_texts, allow_quoted_nulls=not self._is_quoting_significant()
        )

    def _build_column_text(self, file: CsvFile, name: str) -> exp.Expr:
        """Return the text of column `name` in `file`, or NULL where it is missing."""
        column = self._schema.columns[name]
        if file.has_column(name):
            return casts.build_field_text(name, column, self._is_quoting_significant())
        value = file.get_partition_value(name)
        is_marker = value in self._schema.null_texts or value in column.column_markers
        return _build_text_or_null("" if is_marker else value)

    def _find_padding_columns(self) -> set[str]:
        """Return the empty, unnamed columns that leading or trailing delimiters create."""
        edge_columns = [
            (file.layout.names, file.layout.find_unnamed_edge_columns()) for file in self._files
        ]
        named = {name for names, unnamed in edge_columns for name in names if name not in unnamed}
        unnamed = {
            self._names_by_lowercase[name.lower()]
            for _, edge_names in edge_columns
            for name in edge_names
        } - named
        return {
            name
            for name in unnamed
            if self._schema.columns[name].value_format == EMPTY
            and not any(value.strip() for value in self._observed_values[name].values)
        }

    def _build_table(self) -> Table:
        padding_columns = self._find_padding_columns()
        columns = tuple(
            Column(name, column.value_format.type, classify_duckdb_type(column.value_format.type))
            for name, column in self._schema.columns.items()
            if name not in padding_columns
        )
        notes = [
            *self._schema.build_notes(),
            *build_outlier_notes(self._schema, self._files),
            *self._source.build_file_set_notes(),
        ]
        if (count := sum(len(file.members) for file in self._files)) > len(self._source.members):
            notes.append(f"Unpacked {count:,} files, and read them as one table.")
        notes += build_file_notes(self._files)
        if padding_columns:
            count_text = format_count(len(padding_columns), "column")
            notes.append(f"Left out {count_text} without a name or a value.")
        return Table(self._name, columns, notes=tuple(notes))


def _build_text_or_null(value: str) -> exp.Expr:
    return nodes.build_cast(nodes.build_string(value) if value else exp.Null(), exp.DType.TEXT)


class CsvSource(FileSource):
    """A source of one table that is stored in delimited text files."""

    has_raw_text = True

    def create_csv_table(self, name: str) -> CsvTable:
        """Return a new reader for the table `name`."""
        return CsvTable(self, name, self.members, self.options)

    @cached_property
    def _tables(self) -> dict[str, CsvTable]:
        return {}

    def _get_table(self, name: str) -> CsvTable:
        if name not in self._tables:
            self._tables[name] = self.create_csv_table(name)
        return self._tables[name]

    def describe_table(self, name: str) -> Relation:
        """Load the table `name`, and return its relation."""
        return self._get_table(name).loaded_relation

    def build_csv_expression(self, relation: Relation, column: Column) -> exp.Expr:
        """Return the cell as the file has it, or its typed value if a query computes it."""
        table = self._tables.get(relation.table.name)
        if table and (raw_column := table.get_raw_text_columns(relation).get(column.name)):
            return nodes.build_column(raw_column, relation.qualifier)
        return super().build_csv_expression(relation, column)

    @cached_property
    def _is_small(self) -> bool:
        sizes = (
            file.remote.size if file.remote else file.path.stat().st_size for file in self.members
        )
        return 0 < sum(sizes) <= _MAX_SMALL_FILE_BYTES

    def iter_integer_batches(self, query: exp.Select) -> Iterator[IntArray]:
        """Stream an integer result. That of a small file is not worth the import of pyarrow."""
        if self._is_small:
            return filter(len, [np.column_stack(self.fetch_numpy_arrays(query))])
        return super().iter_integer_batches(query)

    def get_streaming_relation(self) -> Relation | None:
        """Return a relation that reads the file without loading it, if one pass is enough."""
        return self._get_table(self.name).get_streaming_relation()
