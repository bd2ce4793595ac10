"""Selects the rows whose target is missing, and the columns that can describe them."""

from collections.abc import Sequence

from nullbayes.core.column_roles import is_key_name
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.sources.base import Source
from nullbayes.sql.relation import Relation
from nullbayes.sql.states import build_missing_or_nan_predicate

_MIN_CO_MISSING_RATE = 0.9


def filter_missing_target(relation: Relation, target: str) -> Relation:
    """Restrict `relation` to the rows where `target` is missing or NaN."""
    return relation.add_filter(build_missing_or_nan_predicate(relation, target))


def find_co_missing_columns(source: Source, relation: Relation, target: str) -> dict[str, str]:
    """Map each column that is usually missing with `target` to its exclusion reason.

    Such columns would raise the held-out accuracy, but are unavailable for the rows to predict.
    """
    candidates = [
        name
        for name in relation.table.column_names
        if name != target and relation.can_be_missing(name)
    ]
    counts = count_flags(
        source,
        filter_missing_target(relation, target),
        [relation.build_missing_predicate(name) for name in candidates],
    )
    return {
        name: f"missing where {target} is"
        for name, missing_count in zip(candidates, counts.sum_flags(), strict=True)
        if missing_count >= _MIN_CO_MISSING_RATE * counts.row_count > 0
    }


def choose_identifying_columns(
    relation: Relation, target: str, unique_columns: Sequence[str]
) -> list[str]:
    """Return the columns that identify a row in the output, in addition to its row number.

    These are the primary key or one of `unique_columns`, and otherwise all columns but `target`.
    """
    table = relation.table
    if table.key:
        return list(table.key)
    # The output may be shared, so avoid unique columns with personal data, such as emails.
    keys = [
        name
        for name in unique_columns
        if is_key_name(name) or table.get_column(name).kind.is_number
    ]
    if keys or (unique_columns and relation.dialect.preserves_row_order):
        return keys[:1]
    return [*unique_columns[:1]] or [name for name in table.column_names if name != target]
