"""The keys under which a history stores counts and accepted violations.

If a key changes, its baseline is silently lost. So each key is built here from primitive values
only, and tests compare it with files that earlier releases wrote.
"""

import hashlib
from collections.abc import Sequence

from nullbayes.core.conditions import Condition
from nullbayes.core.rules import Rule

# Digests of the placeholder lists that stored keys imply. These lists add nothing to a key.
_IMPLICIT_PLACEHOLDER_LIST_DIGESTS = [
    "02495023ca0b33ce",
    "68463865a8672c10",
    "9d0f320fec7e7567",
    "f216aca1b11ab793",
]


def compute_digest(*parts: object) -> str:
    """Return a stable digest of strings, numbers, None, and lists or tuples of those."""
    return _hash_text(repr(parts))


def compute_flag_key(
    kind: str,
    column: str,
    when: Sequence[Condition],
    unless: Sequence[Sequence[Condition]],
    where: str | None,
    placeholders: tuple[str, ...] | None,
    marks: Sequence[tuple[Sequence[Condition], tuple[str, ...]]] = (),
    common_placeholders: tuple[str, ...] = (),
) -> str:
    """Return the key under which the counts of a flag are stored.

    Args:
        kind: What the flag counts, such as "missing".
        column: The column that it tests.
        when: The conditions under which the column is required.
        unless: The alternative conditions under which it is exempt.
        where: The table's row filter.
        placeholders: The values that are configured as missing in the column.
        marks: The conditions and values of each mark on the column.
        common_placeholders: The built-in placeholders that the flag looks for.
    """
    exemptions = _format_tuple([_format_conditions(conditions) for conditions in unless])
    requirement = _format_conditions(when)
    flag = f"Flag(what={kind!r}, column={column!r}, when={requirement}, unless={exemptions})"
    extensions = [(_format_conditions(conditions), values) for conditions, values in marks]
    extensions += (
        [("known", common_placeholders)]
        if common_placeholders
        and compute_digest(common_placeholders) not in _IMPLICIT_PLACEHOLDER_LIST_DIGESTS
        else []
    )
    return _hash_text(f"({flag}, {where!r}, {placeholders!r}){extensions or ''}")


def compute_check_key(kind: str, column: str, rule: Rule) -> str:
    """Return the key under which the accepted violation of a check is stored."""
    return compute_digest(
        kind, column, 0 if kind == "required" else float(rule.max_missing), rule.condition_phrase
    )


def _format_conditions(conditions: Sequence[Condition]) -> str:
    return _format_tuple(
        [f"Condition(column={c.column!r}, op={c.op!r}, value={c.value!r})" for c in conditions]
    )


def _format_tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
