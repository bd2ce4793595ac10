"""The SQL that lets a user look at the rows of a change."""

from sqlglot import exp

from nullbayes.comparison.changes import TableChange
from nullbayes.comparison.table_version import ComparedTable, MissingValueFlag
from nullbayes.sql import nodes


def render_change_query(change: TableChange, after: ComparedTable) -> str:
    """Return a query on the new version for the affected rows, or "" if `change` has none.

    For missing values, those are the rows of its segment that lack them now, old gaps included.
    """
    if change.row_difference:
        return next((origin.query for origin in change.row_difference.origins if origin.query), "")
    if not (change.columns and change.after and change.after.part):
        return ""
    relation = after.relation.to_display_form()
    if change.value:
        predicates = [relation.build_predicate([change.value])]
    else:
        flags = (MissingValueFlag(column, change.placeholders) for column in change.columns)
        predicates = [after.build_flag_predicate(flag, relation) for flag in flags]
    combine = nodes.build_and if change.kind == "pattern" else nodes.build_or
    segment = [relation.build_predicate(change.conditions)] if change.conditions else []
    where = nodes.build_and([*segment, combine(predicates)])
    return relation.dialect.render(relation.build_select(exp.Star(), where=where))
