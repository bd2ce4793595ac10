"""A database of file tables that share one DuckDB connection, so that queries can join them."""

from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from sqlglot import exp

from nullbayes.core.counts import FlagCounts, MissingCounts
from nullbayes.core.errors import SourceError
from nullbayes.core.logs import tolerate
from nullbayes.core.options import ReadOptions
from nullbayes.sources.file_common.base import FileSet, FileSource
from nullbayes.sql.relation import Relation

type TableOpener = Callable[[FileSource], FileSource]  # takes the host source


class MultiTableFileSource(FileSource):
    """Opens each table on first use, so that an error in one does not affect the others."""

    def __init__(
        self,
        files: FileSet,
        openers: Mapping[str, TableOpener],
        options: ReadOptions,
        workbooks: Set[str] = frozenset(),
    ) -> None:
        super().__init__(files, options)
        self._openers, self._workbook_names = openers, workbooks
        self._table_sources: dict[str, FileSource] = {}
        self._relations: dict[str, Relation] = {}

    def _can_read_remotely(self, file: object) -> bool:
        return True

    @cached_property
    def _tables(self) -> dict[str, tuple[str, str]]:
        """The opener's name and the name inside the opened source, by table name."""
        tables: dict[str, tuple[str, str]] = {}
        for name in self._openers:
            sheets = [name]
            if name in self._workbook_names:
                # The error is reported when the workbook is processed as a table.
                with tolerate(f"list the sheets of {name}", SourceError):
                    sheets = self._open_table_source(name).list_table_names()
            tables |= {
                name if len(sheets) == 1 else f"{name}.{sheet}": (name, sheet) for sheet in sheets
            }
        return tables

    def list_table_names(self) -> list[str]:
        """Return the table names. A workbook with several sheets has one for each sheet."""
        return list(self._tables)

    def describe_table(self, name: str) -> Relation:
        """Open the table `name`, and return its relation."""
        if name not in self._relations:
            opener_name, inner_name = self._tables[name]
            relation = self._open_table_source(opener_name).describe_table(inner_name)
            notes = (*(() if self._relations else self._notes), *relation.table.notes)
            table = replace(relation.table, name=name, notes=notes, source_notes=self._notes)
            self._relations[name] = replace(relation, table=table)
        return self._relations[name]

    def count_patterns(self, relation: Relation) -> FlagCounts:
        """Count the missing-value patterns with the table's own source."""
        table_source = self._find_table_source(relation)
        return (
            table_source.count_patterns(relation)
            if table_source
            else super().count_patterns(relation)
        )

    def get_metadata_null_counts(self, relation: Relation) -> MissingCounts | None:
        """Return the NULL counts in the metadata of the table's own source."""
        table_source = self._find_table_source(relation)
        return table_source.get_metadata_null_counts(relation) if table_source else None

    def split_by_file(self, relation: Relation) -> Mapping[Path | str, Relation] | None:
        """Return a relation for each file, if the table's own source can split it."""
        table_source = self._find_table_source(relation)
        return table_source.split_by_file(relation) if table_source else None

    def build_row_index(self, relation: Relation) -> exp.Expr | None:
        """Return the row index from the table's own source."""
        table_source = self._find_table_source(relation)
        return table_source.build_row_index(relation) if table_source else None

    def _find_table_source(self, relation: Relation) -> FileSource | None:
        name = relation.table.name
        return self._open_table_source(self._tables[name][0]) if name in self._relations else None

    def _open_table_source(self, name: str) -> FileSource:
        if name not in self._table_sources:
            self._table_sources[name] = self._openers[name](self)
        return self._table_sources[name]
