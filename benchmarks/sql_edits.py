"""Seeded edits to a model's compiled SQL: mistakes, and rewrites that preserve its meaning.

An edit function changes `query` in place. It returns None if the query has nothing that it
applies to, and otherwise the step that a report should name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from duckdb import DuckDBPyConnection
from sqlglot import exp

_DEFAULTS = {"VARCHAR": "'unknown'", "DATE": "DATE '1970-01-01'", "BOOLEAN": "FALSE"}


@dataclass(frozen=True)
class EditedStep:
    """The edited step. An origin names it if its SQL contains every one of `words`."""

    words: tuple[str, ...] = ()


type Edit = Callable[[exp.Query, Random, DuckDBPyConnection], EditedStep | None]


def _describe_join(join: exp.Join) -> EditedStep:
    return EditedStep(("join", join.this.name or join.this.alias))


def _list_left_joins(query: exp.Query) -> list[exp.Join]:
    return [join for join in query.find_all(exp.Join) if join.side == "LEFT"]


def _list_join_keys(query: exp.Query) -> list[exp.EQ]:
    conditions = [join.args["on"] for join in query.find_all(exp.Join) if join.args.get("on")]
    equalities = [equality for condition in conditions for equality in condition.find_all(exp.EQ)]
    return [e for e in equalities if all(isinstance(s, exp.Column) for s in (e.left, e.right))]


def make_join_inner(query, rng, connection):
    if not (joins := _list_left_joins(query)):
        return None
    join = rng.choice(joins)
    join.set("side", None)
    join.set("kind", "INNER")
    return _describe_join(join)


def add_stray_condition(query, rng, connection):
    """Exclude one value of a selected column, in WHERE or in a left join's condition."""
    columns = [
        column
        for select in query.find_all(exp.Select)
        for item in select.expressions
        if isinstance(column := item.unalias(), exp.Column) and not column.is_star
    ]
    if not columns:
        return None
    column = rng.choice(columns)
    select = column.parent_select
    probe = select.select(exp.cast(column.copy(), "VARCHAR"), append=False)
    for clause in ("group", "having", "qualify", "order", "distinct"):
        probe.set(clause, None)
    if query.args.get("with_") and not probe.args.get("with_"):
        probe.set("with_", query.args["with_"].copy())
    rows = connection.execute(probe.sql("duckdb")).fetchall()
    if not (values := sorted(value for (value,) in rows if value is not None)):
        return None
    condition = column.copy().neq(exp.Literal.string(rng.choice(values)))
    joins = [j for j in _list_left_joins(select) if j.parent is select and j.args.get("on")]
    if joins and rng.random() < 0.5:
        join = joins[-1]  # every column of the SELECT is in scope there
        join.on(condition, copy=False)
        return _describe_join(join)
    select.where(condition, copy=False)
    return EditedStep((column.name, "<>"))


def use_wrong_key(query, rng, connection):
    """Replace one side of a join's key with another column of the same table."""
    if not (keys := _list_join_keys(query)):
        return None
    key = rng.choice(keys)
    side = rng.choice([key.left, key.right])
    names = {c.name for c in key.parent_select.find_all(exp.Column) if c.table == side.table}
    if not (others := sorted(names - {side.name, "*"})):
        return None
    side.set("this", exp.to_identifier(rng.choice(others)))
    return _describe_join(key.find_ancestor(exp.Join))


def drop_when(query, rng, connection):
    if not (cases := [case for case in query.find_all(exp.Case) if len(case.args["ifs"]) > 1]):
        return None
    rng.choice(rng.choice(cases).args["ifs"]).pop()
    return EditedStep(("case",))


def add_default(query, rng, connection):
    """Wrap an output column that has both NULLs and values in COALESCE."""
    if not isinstance(query, exp.Select) or query.is_star:
        return None
    result = connection.sql(query.sql("duckdb"))
    row_count, *value_counts = result.aggregate("count(*), count(COLUMNS(*))").fetchall()[0]
    if not (indexes := [i for i, count in enumerate(value_counts) if 0 < count < row_count]):
        return None
    index = rng.choice(indexes)
    item, default = query.expressions[index], _DEFAULTS.get(str(result.types[index]), "0")
    coalesce = exp.Coalesce(this=item.unalias().copy(), expressions=[exp.maybe_parse(default)])
    item.replace(coalesce.as_(result.columns[index]))
    return EditedStep(("coalesce",))


def swap_key_sides(query, rng, connection):
    if not (keys := _list_join_keys(query)):
        return None
    key = rng.choice(keys)
    key.replace(exp.EQ(this=key.right.copy(), expression=key.left.copy()))
    return EditedStep()


def add_true_condition(query, rng, connection):
    rng.choice(list(query.find_all(exp.Select))).where("1 = 1", copy=False)
    return EditedStep()


def reverse_row_order(query, rng, connection):
    if query.args.get("limit"):
        return None
    query.order_by("1 DESC", append=False, copy=False)
    return EditedStep()


def add_column(query, rng, connection):
    if not isinstance(query, exp.Select):
        return None
    query.select("'v2' AS model_version", copy=False)
    return EditedStep()


def move_table_to_subquery(query, rng, connection):
    if not (tables := [table for table in query.find_all(exp.Table) if table.db]):
        return None
    table = rng.choice(tables)
    source = exp.table_(table.this, table.args["db"], table.args.get("catalog"))
    table.replace(exp.select("*").from_(source).subquery(table.alias_or_name))
    return EditedStep()


BAD_EDITS: tuple[Edit, ...] = (
    make_join_inner,
    add_stray_condition,
    use_wrong_key,
    drop_when,
    add_default,
)
HARMLESS_EDITS: tuple[Edit, ...] = (
    swap_key_sides,
    add_true_condition,
    reverse_row_order,
    add_column,
    move_table_to_subquery,
)
