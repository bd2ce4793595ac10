"""Reads a table through a source session, for assertions on its rows, types and notes."""

from dataclasses import dataclass, replace

import duckdb

import nullbayes
from nullbayes.sources.session import open_session
from nullbayes.sql.relation import Relation


@dataclass
class LoadedTable:
    relation: Relation
    rows: list

    @property
    def names(self):
        return list(self.relation.table.column_names)

    @property
    def kinds(self):
        return [column.kind.value for column in self.relation.table.columns]

    @property
    def notes(self):
        return " ".join(self.relation.table.notes)

    @property
    def missing(self):
        return {
            name: sum(row[index] is None for row in self.rows)
            for index, name in enumerate(self.names)
        }

    def get_column(self, name):
        return [row[self.names.index(name)] for row in self.rows]

    def run_display_query(self):
        """Return the rows that the printed query gives in a new DuckDB connection."""
        relation = self.relation.to_display_form()
        query = relation.build_select(*map(relation.build_raw_value, self.names))
        with duckdb.connect() as connection:
            return connection.execute(query.sql("duckdb")).fetchall()


def load_table(source, **options):
    """Return the source's only table, and assert that `cooccur` reports the same counts."""
    options = {"flatten": False, **options}
    with open_session(source, options) as session, session.open_single_table() as relation:
        table = relation.table
        leaves = tuple(c for c in table.columns if c.name not in table.fields_by_object)
        relation = replace(relation, table=replace(table, columns=leaves))
        rows = session.source.fetch_rows(
            relation.build_select(*map(relation.build_value, relation.table.column_names))
        )
    loaded = LoadedTable(relation, rows)
    (table,) = nullbayes.cooccur(source, **options).to_dict()["tables"]
    assert (table["rows"], get_missing_counts(table)) == (len(rows), loaded.missing)
    return loaded


def get_missing_counts(table):
    return {column["name"]: column["missing"] for column in table["columns"]}
