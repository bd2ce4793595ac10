"""Builds the columns that are constant within a file, such as Hive's year=2024."""

import re
from collections.abc import Sequence, Set

from sqlglot import exp

from nullbayes.core.schema import Column
from nullbayes.sources.databases.duckdb.types import parse_data_type
from nullbayes.sources.file_common.base import DataFile, build_constant
from nullbayes.sql import nodes

# The zero-based index of a row's file within one call of a reader function.
FILE_INDEX = nodes.build_cast(nodes.build_column("file_index"), exp.DType.BIGINT)
MAX_ROWS_PER_FILE = 1 << 40  # keeps the row numbers of different files disjoint

_DATE_PATTERN = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_PATTERNS_BY_TYPE = frozendict(
    {
        "BIGINT": r"-?(0|[1-9]\d{0,17})",
        "DATE": _DATE_PATTERN,
        "TIMESTAMP": rf"{_DATE_PATTERN}([ T]\d\d:\d\d:\d\d(\.\d+)?)?",
    }
)


def build_per_file_value(
    values: Sequence[object], type_: str, file_index: exp.Expr = FILE_INDEX
) -> exp.Expr:
    """Return the element of `values` for each row's file, cast to `type_`."""
    if len(set(values)) == 1:
        return exp.Cast(this=build_constant(values[0]), to=parse_data_type(type_))
    typed_values = exp.Cast(this=build_constant(values), to=parse_data_type(f"{type_}[]"))
    return nodes.build_call(
        "list_extract", typed_values, nodes.build_sum([file_index, nodes.build_number(1)])
    )


def build_row_number(file_index: exp.Expr) -> exp.Expr:
    """Return a row number that is unique across the files of one reader call."""
    row_offset = exp.Mul(this=file_index, expression=nodes.build_number(MAX_ROWS_PER_FILE))
    return nodes.build_sum([row_offset, nodes.build_column("file_row_number")])


class HivePartitions:
    """The partition columns of a set of files. A file's own column takes precedence."""

    def __init__(
        self, files: Sequence[DataFile], names: Sequence[Set[str]], file_columns: Sequence[Column]
    ) -> None:
        """Take the lowercase column `names` of each file, and the `file_columns` of all."""
        self._files, self._file_columns = (
            files,
            {column.name.lower(): column for column in file_columns},
        )
        self._names_by_path = {
            file.path: file_names for file, file_names in zip(files, names, strict=True)
        }
        keys = {key.lower(): key for file in files for key in file.partitions}
        self.types: dict[str, str] = {}
        for lowercase_key, key in sorted(keys.items()):
            if not (column := self._file_columns.get(lowercase_key)):
                self.types[key] = _infer_type(
                    {value for value in self.get_values(key, files) if value}
                )
            elif any(self.get_values(key, files)):
                self.types[column.name] = column.type

    def get_values(self, key: str, files: Sequence[DataFile]) -> list[str | None]:
        """Return each file's value for `key`, or None if it is NULL or the file has that column."""

        def get_value(file: DataFile) -> str | None:
            partition_value = {name.lower(): text for name, text in file.partitions.items()}.get(
                key.lower()
            )
            return (
                None
                if key.lower() in self._names_by_path[file.path] or partition_value in ("", "NULL")
                else partition_value
            )

        return list(map(get_value, files))

    def build_projections(self, files: Sequence[DataFile], file_index: exp.Expr) -> list[exp.Expr]:
        """Return the select list, starting with a star, that adds the partition columns."""
        replacements, additions = [], []
        for key, type_ in self.types.items():
            value = build_per_file_value(self.get_values(key, files), type_, file_index)
            if any(key.lower() in self._names_by_path[file.path] for file in files):
                coalesced = exp.Coalesce(this=nodes.build_column(key), expressions=[value])
                replacements.append(nodes.build_alias(coalesced, key))
            else:
                additions.append(nodes.build_alias(value, key))
        return [exp.Star(replace=replacements or None), *additions]

    def is_duckdb_compatible(self) -> bool:
        """Return whether DuckDB's `hive_partitioning` gives the same columns.

        DuckDB uses every directory in a path, requires the same keys for all files, and gives
        partitions precedence over a file's columns.
        """
        keys = self._files[0].partitions.keys()
        return not self._file_columns.keys() & set(map(str.lower, keys)) and all(
            file.partitions.keys() == keys and file.label.count("=") == len(keys)
            for file in self._files
        )


def _infer_type(values: Set[str]) -> str:
    matching_types = (
        type_
        for type_, pattern in _PATTERNS_BY_TYPE.items()
        if all(re.fullmatch(pattern, value) for value in values)
    )
    return next(matching_types, "VARCHAR") if values else "VARCHAR"
