"""Collects what data contracts, dbt and the database declare about the tables of a source."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from nullbayes.core.declarations import (
    ColumnMetadata,
    DeclarationBasis,
    TableDeclarations,
)
from nullbayes.core.errors import SourceError
from nullbayes.core.findings import FindingContext
from nullbayes.core.logs import tolerate
from nullbayes.core.schema import Table
from nullbayes.lineage.definitions import ViewDefinitions
from nullbayes.rules.constraints import CompiledConstraints, compile_constraints
from nullbayes.sources.session import SourceSession
from nullbayes.sql.relation import QUERY_TABLE_NAME
lazy from nullbayes.lineage.dbt import DbtNode

ALL_BASES: tuple[DeclarationBasis, ...] = ("contract", "dbt", "database")  # by precedence


class Declarations:
    """The declarations of one session. Get it with `session.get_shared(Declarations)`."""

    def __init__(self, session: SourceSession) -> None:
        self._session = session
        self._by_table: dict[tuple[str, DeclarationBasis], TableDeclarations] = {}

    @cached_property
    def dbt_nodes(self) -> dict[str, DbtNode]:
        """The dbt node of each table that has one."""
        return self._session.get_shared(ViewDefinitions).dbt_nodes

    def compile_constraints(
        self, table: Table, bases: Sequence[DeclarationBasis] = ALL_BASES
    ) -> CompiledConstraints:
        """Return what the constraints of these `bases` say about the NULLs of `table`."""
        constraints = [
            constraint
            for basis in bases
            for constraint in self._get_declarations(table.name, basis).constraints
        ]
        compiled = compile_constraints(constraints, table, self._session.source.dialect)
        if not compiled.unsupported or self._is_query(table.name):
            return compiled
        # An option may have excluded a constraint's columns, which is no fault of the constraint.
        whole_table = self._session.source.describe_table(table.name).table
        if whole_table.column_names != table.column_names:
            recompiled = compile_constraints(
                compiled.unsupported, whole_table, self._session.source.dialect
            )
            return replace(compiled, unsupported=recompiled.unsupported)
        return compiled

    def has_constraints(self, table: str, bases: Sequence[DeclarationBasis]) -> bool:
        """Return whether any of `bases` declares a constraint on `table`."""
        return any(self._get_declarations(table, basis).constraints for basis in bases)

    def get_column_metadata(self, table: str, column: str) -> ColumnMetadata:
        """Return each field of the column's metadata from the first basis that has it."""
        entries = [self._get_declarations(table, b).get_column_metadata(column) for b in ALL_BASES]
        return ColumnMetadata(
            next((entry.description for entry in entries if entry.description), None),
            next((entry.default for entry in entries if entry.default), None),
            next((entry.owner for entry in entries if entry.owner), None),
        )

    def get_owner(self, table: str, columns: Sequence[str] = ()) -> str | None:
        """Return the declared owner of the first of `columns` that has one, or else of `table`."""
        owners = [self.get_column_metadata(table, column).owner for column in columns]
        owners += [self._get_declarations(table, basis).owner for basis in ALL_BASES]
        return next(filter(None, owners), None)

    def build_context(self, table: str, columns: Sequence[str], origin: str) -> FindingContext:
        """Return the context of missing values in `columns` that originate in table `origin`."""
        metadata = {column: self.get_column_metadata(table, column) for column in columns}
        configured_owner = self._session.settings.get_table_settings(table).get_owner(columns)
        return FindingContext(
            configured_owner or self.get_owner(table, columns),
            self._find_file(origin),
            {name: entry.description for name, entry in metadata.items() if entry.description},
            {name: entry.default for name, entry in metadata.items() if entry.default},
        )

    def _find_file(self, name: str) -> str | None:
        """Return the file that builds the table or the ephemeral model `name`."""
        project = self._session.get_shared(ViewDefinitions).project
        ephemerals = (
            node
            for node in (project.nodes.values() if project else ())
            if node.relation is None and node.name.casefold() == name.casefold()
        )
        node = self.dbt_nodes.get(name) or next(ephemerals, None)
        return node.file if node and node.resource_type != "source" else None

    def _is_query(self, table: str) -> bool:
        return table == QUERY_TABLE_NAME and self._session.options.get("query") is not None

    def _get_declarations(self, table: str, basis: DeclarationBasis) -> TableDeclarations:
        if (table, basis) not in self._by_table:
            self._by_table[table, basis] = self._load_declarations(table, basis)
        return self._by_table[table, basis]

    def _load_declarations(self, table: str, basis: DeclarationBasis) -> TableDeclarations:
        if basis == "contract":
            return self._session.get_contract_declarations(table)
        if basis == "dbt" and (node := self.dbt_nodes.get(table)):
            return node.declarations
        if basis == "database" and not self._is_query(table):
            with tolerate(f"read the constraints and comments of {table}", SourceError):
                return self._session.source.get_declarations(table)
        return TableDeclarations()
