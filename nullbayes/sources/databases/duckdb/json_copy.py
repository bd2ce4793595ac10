"""Copies a table with its JSON fields extracted, so that a scan parses each value once."""

from collections.abc import Container
from dataclasses import replace

from sqlglot import exp

from nullbayes.core.schema import ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_inner_column, select_from_subquery
from nullbayes.sql.dialects import DUCKDB
from nullbayes.sql.fields import FieldPath
from nullbayes.sql.relation import Relation


def build_json_copy(
    relation: Relation, copy_table: exp.Table, compared_columns: Container[str]
) -> tuple[exp.Select, Relation]:
    """Return the query for the rows of `copy_table`, and the relation over that table.

    Args:
        relation: A table with JSON fields.
        copy_table: The table that will hold the result of the query.
        compared_columns: The objects whose text a condition reads. The others are copied as blanks.
    """
    table, paths = relation.table, dict(relation.field_paths)
    prefix = "_" * max(map(len, (*table.column_names, *(p.column for p in paths.values()))))

    def shorten_object(name: str, value: exp.Expr) -> exp.Expr:
        is_read = name in compared_columns or relation.missing_values.get(name)
        is_object = (
            name in table.fields_by_object or table.get_column(name).kind is ColumnKind.OTHER
        )
        if is_read or not is_object:
            return value
        is_present = nodes.build_not(nodes.build_is_null(value))
        return nodes.build_case([(is_present, nodes.build_string(""))])

    fields_by_document: dict[FieldPath, list[str]] = {}
    for name in table.column_names:
        if (path := paths.get(name)) and path.document:
            fields_by_document.setdefault(replace(path, json_keys=()), []).append(name)
    structs = {
        path.column
        for name in table.column_names
        if (path := paths.get(name)) and not path.document
    }
    stored = dict.fromkeys([*(n for n in table.column_names if n not in paths), *sorted(structs)])
    inner_items, items = [], []
    for name in stored:
        inner_items.append(nodes.build_alias(relation.build_raw_value(name), name))
        value = build_inner_column(name)
        is_document = name in table.fields_by_object and name not in structs
        items.append(nodes.build_alias(shorten_object(name, value) if is_document else value, name))
    row_id = relation.row_id and f"{prefix}row"
    if relation.row_id and row_id:
        row_number = nodes.build_column(relation.row_id, relation.qualifier)
        inner_items.append(nodes.build_alias(row_number, row_id))
        items.append(build_inner_column(row_id))
    for index, (path, names) in enumerate(fields_by_document.items()):
        assert path.document
        container = path.build_container(DUCKDB, relation.qualifier)
        texts = DUCKDB.extract_json_texts(
            container, path.document, [paths[n].json_keys for n in names]
        )
        inner_items.append(nodes.build_alias(texts, list_name := f"{prefix}{index}"))
        for position, name in enumerate(names, 1):
            text = nodes.build_call(
                "list_extract", build_inner_column(list_name), nodes.build_number(position)
            )
            paths[name] = FieldPath(f"{list_name}_{position}", is_extracted=True)
            items.append(nodes.build_alias(shorten_object(name, text), paths[name].column))
    copy = replace(
        relation,
        origin=copy_table,
        row_id=row_id,
        filter=None,
        field_paths=paths,
        has_filter_barrier=False,
    )
    return select_from_subquery(relation.build_select(*inner_items), *items), copy
