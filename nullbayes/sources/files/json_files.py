"""Reads JSON arrays of objects, and JSON Lines. An absent key is a missing value."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from sqlglot import exp

from nullbayes.core.errors import NullbayesError, SourceError
from nullbayes.core.formatting import format_list, format_value
from nullbayes.core.schema import Column, Table
from nullbayes.sources import limits
from nullbayes.sources.csv.encoding import transcode_to_utf8
from nullbayes.sources.csv.reproduction_sql import QUERY_OPTION_NOTE
from nullbayes.sources.csv.type_inference import ObservedValues, infer_schema
from nullbayes.sources.databases.duckdb.types import parse_data_type
from nullbayes.sources.file_common import json_text
from nullbayes.sources.file_common.base import (
    DataFile,
    FileSource,
    build_constant,
    build_paths_literal,
    build_reader_call,
)
from nullbayes.sources.file_common.compression import extract_data_files, is_readable_by_duckdb
from nullbayes.sources.files import json_types
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation

# By default, DuckDB samples the records, folds rare keys into maps and takes 01-02-03 for a date.
_FULL_INFERENCE_SETTINGS = {
    "sample_size": -1,
    "map_inference_threshold": limits.MAX_COLUMNS,
    "field_appearance_threshold": 0,
    "dateformat": "none",  # a format that nothing matches
    "timestampformat": "none",
}
_LIST_OF_RECORDS = re.compile(r"STRUCT\(.*\)\[\]", re.DOTALL)
_FILE_INDEX_COLUMN = "nullbayes_file"


class JsonSource(FileSource):
    """A source of one table that is stored in JSON or JSON Lines files."""

    def describe_table(self, name: str) -> Relation:
        """Load the table, and return its relation."""
        return self._relation

    @cached_property
    def _normalized_files(self) -> list[DataFile]:
        """The files, decompressed, transcoded to UTF-8 and with NaN replaced by null."""
        if not any(file.path.stat().st_size for file in self.members):
            raise SourceError(f"{self.label} is empty.")
        copies, self._had_nan, self._was_decoded = [], False, False
        for file in (
            file
            for member in self.members
            for file in extract_data_files(member, self.create_temp_path)
        ):
            utf8_path = transcode_to_utf8(
                file, self.options.get("encoding"), self.create_temp_path
            ).path
            path = json_text.replace_nan_with_null(utf8_path, self.create_temp_path)
            self._had_nan |= path != utf8_path
            self._was_decoded |= utf8_path != file.path
            copies.append(replace(file, path=path))
        return copies

    @cached_property
    def _relation(self) -> Relation:
        inferred_columns = self._retry_with_record_size(
            lambda size: self.describe_columns(
                self._build_read_json(size, maximum_sample_files=-1, **_FULL_INFERENCE_SETTINGS)
            )
        )
        self._check_records(inferred_columns)
        may_be_wrapper = all(
            json_text.is_single_object(file.path, file.label) for file in self._normalized_files
        )
        types = {
            column.name: self._choose_column_type(column, may_be_wrapper)
            for column in inferred_columns
        }
        raw_table = self._load_records(types)
        key = self._find_wrapper_key(inferred_columns, raw_table) if may_be_wrapper else None
        origin = (
            _unnest_records(raw_table, key, [nodes.build_column(_FILE_INDEX_COLUMN)])
            if key
            else raw_table
        )
        columns = [
            column for column in self.describe_columns(origin) if column.name != _FILE_INDEX_COLUMN
        ]
        limits.check_column_count(len(columns), self.label)
        date_conversions, zero_dates = json_types.build_date_conversions(
            self, origin, [column.name for column in columns if column.type == "VARCHAR"]
        )
        conversions = {
            column.name: text
            for column in columns
            if (text := json_types.build_text_conversion(column))
        } | date_conversions
        replacements = [nodes.build_alias(value, name) for name, value in conversions.items()]
        rows = self._add_partition_columns(
            nodes.build_select([exp.Star(replace=replacements)], origin)
        )

        missing = ["nulls", *["NaN"] * self._had_nan, *map(format_value, zero_dates), "absent keys"]
        notes = [f"Counted as missing: {format_list(missing)}.", *self.build_file_set_notes()]
        notes += [f"Read the records under '{key}'."] if key else []
        display_origin = self._build_reproduction_origin(types, inferred_columns, key)
        if display_origin is None:
            display_origin, notes = nodes.build_table(self.name), [*notes, QUERY_OPTION_NOTE]
        elif replacements:
            display_origin = exp.Subquery(
                this=nodes.build_select([exp.Star(replace=replacements)], display_origin)
            )
        relation = self.materialize_relation(
            Table(self.name, (), notes=tuple(notes)), rows, display_origin
        )
        self.fetch_rows(exp.Drop(tables=[raw_table], kind="TABLE"))
        return relation

    def _build_read_json(self, size: int, **settings: object) -> exp.Table:
        paths = build_paths_literal([file.path for file in self._normalized_files])
        settings |= {"hive_partitioning": False, "compression": "uncompressed"}
        return build_reader_call("read_json", paths, **settings, maximum_object_size=size)

    def _retry_with_record_size[T](self, run_read: Callable[[int], T]) -> T:
        # DuckDB allocates several times the size for each thread, so it starts small.
        try:
            return run_read(limits.MAX_LINE_BYTES)
        except SourceError as error:
            if "maximum_object_size" not in str(error):
                raise
        return run_read(self._max_record_size)

    @cached_property
    def _max_record_size(self) -> int:
        return max(
            json_text.check_record_size(file.path, file.label) for file in self._normalized_files
        )

    def _load_records(self, types: Mapping[str, str]) -> exp.Table:
        name = self.create_temp_path().name
        file_index = nodes.build_alias(nodes.build_column("file_index"), _FILE_INDEX_COLUMN)
        items = [exp.Star(), file_index]
        self._retry_with_record_size(
            lambda size: self.create_table(
                name,
                nodes.build_select(
                    items, self._build_read_json(size, **_build_schema_settings(types))
                ),
            )
        )
        return nodes.build_table(name)

    def _choose_column_type(self, column: Column, may_be_wrapper: bool) -> str:
        """Return the column's type, with a map for each object whose keys are data.

        As a struct, such an object would have a field in every row for the keys of all rows.
        """
        if column.type.count(",") < json_types.MAX_STRUCT_FIELDS:
            return column.type
        type_ = self.connection.type(column.type)
        is_row_list = may_be_wrapper and bool(_LIST_OF_RECORDS.fullmatch(column.type))
        return str(json_types.replace_sparse_structs(type_, self._bytes_per_object, is_row_list))

    @cached_property
    def _bytes_per_object(self) -> float:
        paths = [file.path for file in self._normalized_files]
        return sum(path.stat().st_size for path in paths) / sum(map(json_text.count_objects, paths))

    def _build_reproduction_origin(
        self, types: Mapping[str, str], inferred_columns: Sequence[Column], key: str | None
    ) -> nodes.FromItem | None:
        """Return a FROM item for printed queries, or None if `read_json` cannot return the rows."""
        is_flat = not any(type_.endswith((")", "]")) for type_ in types.values())
        is_readable = all(is_readable_by_duckdb(file.path) for file in self.members)
        has_partitions = any(file.partitions for file in self.members)
        if self._was_decoded or not is_readable or (self._had_nan and not is_flat):
            return None
        if key and has_partitions:
            return None
        paths = build_paths_literal([file.label for file in self.members])
        hive_settings = (
            {"hive_partitioning": has_partitions} if "=" in self.members[0].label else {}
        )
        if self._had_nan:
            origin = build_reader_call(
                "read_json",
                paths,
                **_build_schema_settings(dict.fromkeys(types, "JSON")),
                **hive_settings,
            )
            items = [
                nodes.build_alias(json_types.build_nan_to_null(name, type_), name)
                for name, type_ in types.items()
            ]
            return exp.Subquery(this=nodes.build_select([exp.Star(replace=items)], origin))
        is_inferred = all(types[column.name] == column.type for column in inferred_columns)
        origin = build_reader_call(
            "read_json",
            paths,
            **(_FULL_INFERENCE_SETTINGS if is_inferred else _build_schema_settings(types)),
            **hive_settings,
        )
        return _unnest_records(origin, key, []) if key else origin

    def _find_wrapper_key(self, columns: Sequence[Column], raw_table: exp.Table) -> str | None:
        """Return the key of the records in a file such as {"count": 2, "results": [...]}."""
        ((row_count,),) = self.fetch_rows(nodes.build_select([nodes.COUNT_ROWS], raw_table))
        if row_count != len(self._normalized_files):
            return None
        keys = [column.name for column in columns if _LIST_OF_RECORDS.fullmatch(column.type)]
        if len(keys) > 1:
            raise SourceError(
                f"{self.label} contains several lists of records: {format_list(keys, 5)}.\n"
                f"Pipe in one of them, as in: jq '.{keys[0]}' FILE | nullbayes scan -"
            )
        if not keys and all(column.type.endswith((")", "]")) for column in columns):
            raise self._build_not_records_error("one object of columns")
        return keys[0] if keys else None

    def _check_records(self, columns: Sequence[Column]) -> None:
        limits.check_column_count(len(columns), self.label)
        if [column.name for column in columns] != ["json"]:
            return
        probe_query = nodes.build_select([nodes.build_number(1)], None).limit(1)
        values = {"columns": {"json": "JSON"}, "records": False, "format": "auto"}
        if not self._retry_with_record_size(
            lambda size: self.fetch_rows(probe_query.from_(self._build_read_json(size, **values)))
        ):
            raise self._build_not_records_error("no records")
        raise self._build_not_records_error(
            "values that are not objects, keys that are blank or differ only in case, or more keys "
            f"than the limit of {limits.MAX_COLUMNS:,}"
        )

    def _add_partition_columns(self, rows: exp.Select) -> exp.Select:
        """Add the partition values to `rows`. A file's own key takes precedence."""
        origin, files = exp.Subquery(this=rows), self._normalized_files
        file_index = nodes.build_column(_FILE_INDEX_COLUMN)
        keys = dict.fromkeys(key for member in files for key in member.partitions)
        values = {key: [member.partitions.get(key) or None for member in files] for key in keys}
        observations = {
            key: ObservedValues(values=Counter(filter(None, texts)))
            for key, texts in values.items()
        }
        columns_by_name = (
            {column.name.lower(): column for column in self.describe_columns(origin)}
            if keys
            else {}
        )
        list_position = exp.Add(
            this=nodes.build_cast(file_index, exp.DType.BIGINT), expression=nodes.build_number(1)
        )
        additions, replacements = [], []
        for key, inferred in infer_schema(observations, self.options).columns.items():
            text = nodes.build_cast(
                nodes.build_call("list_extract", build_constant(values[key]), list_position),
                exp.DType.TEXT,
            )
            if not (column := columns_by_name.get(key.lower())):
                additions.append(
                    nodes.build_alias(
                        exp.Try(this=inferred.value_format.build_conversion(text)), key
                    )
                )
                continue
            cell = nodes.build_column(column.name)
            files_with_values = nodes.build_select(
                [file_index], origin, nodes.build_not(nodes.build_is_null(cell))
            ).distinct()
            has_file_value = exp.In(
                this=file_index,
                expressions=[
                    nodes.build_number(index)
                    for (index,) in [(-1,), *self.fetch_rows(files_with_values)]
                ],
            )
            partition_value = exp.TryCast(this=text, to=parse_data_type(column.type))
            replacements.append(
                nodes.build_alias(
                    nodes.build_case([(has_file_value, cell)], partition_value), column.name
                )
            )
        return nodes.build_select(
            [exp.Star(except_=[file_index], replace=replacements), *additions], origin
        )

    def _build_not_records_error(self, description: str) -> SourceError:
        return SourceError(
            f"{self.label} contains {description}.\nSave one object per row; in pandas, that is "
            "to_json(orient='records')."
        )

    def translate_error(self, error: Exception) -> NullbayesError:
        """Translate a DuckDB error, with the file's label and the line of a syntax error."""
        translated = super().translate_error(error)
        message = str(translated)
        if "recursion depth" in message:
            return SourceError(
                f"{self.label} nests deeper than the limit of {limits.MAX_NESTING_DEPTH}."
            )
        if "JSON" not in message or "maximum_object_size" in message:
            return translated
        for file in self._normalized_files:
            if f'"{file.path}"' not in message:
                continue
            # DuckDB reports a wrong line number, and none inside an array.
            if "Malformed" in message and (
                syntax_error := json_text.find_first_syntax_error(file.path)
            ):
                cause = syntax_error[1].lower().removesuffix(" at").removesuffix(" starting")
                message = f"Malformed JSON in {file.label}, line {syntax_error[0]:,}: {cause}."
            message = message.replace(str(file.path), file.label)
        return SourceError(message[:300].rstrip() + "\nRepair the file, or get a new copy.")


def _build_schema_settings(types: Mapping[str, str]) -> dict[str, object]:
    return {"columns": dict(types), "format": "auto", "records": True}


def _unnest_records(origin: nodes.FromItem, key: str, other_items: list[exp.Expr]) -> exp.Subquery:
    depth = exp.PropertyEQ(this=exp.Var(this="max_depth"), expression=nodes.build_number(2))
    records = nodes.build_call("unnest", nodes.build_column(key), depth)
    return exp.Subquery(this=nodes.build_select([records, *other_items], origin))
