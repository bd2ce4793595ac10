"""Wording, terminal rendering and JSON serialization of repairs."""

from collections.abc import Iterator, Sequence
from itertools import groupby

lazy from rich.console import RenderableType

from nullbayes.core.formatting import format_count
from nullbayes.remediation.repairs.repair import Repair
from nullbayes.reporting.json_output import JsonObject, pick_attributes
lazy from nullbayes.reporting import terminal

_UNPRINTABLE_NOTE = "A name in the statement holds a control character. Take it from --format json."


def describe_repair(repair: Repair) -> str:
    """Describe what a repair changes, in one imperative sentence."""
    column, rows = repair.column, repair.rows
    if repair.method == "placeholder":
        return f"Set {format_count(rows, 'placeholder')} in {column} to NULL."
    if repair.method == "key":
        return f"Spell {format_count(rows, 'orphaned key')} in {column} as in {repair.origin}."
    preposition = "with" if repair.method == "arithmetic" else "from"
    return f"Fill {format_count(rows, 'gap')} in {column} {preposition} {repair.origin}."


def serialize_repair(repair: Repair) -> JsonObject:
    """Serialize a repair with its SQL statement."""
    keys = "table column method rows sql is_update origin support evidence"
    document = {**pick_attributes(repair, keys), "message": describe_repair(repair)}
    # A script would run an empty statement without an error, but fails on null.
    return document if repair.sql else {**document, "sql": None, "requirement": repair.requirement}


def build_withheld_document(repair: Repair) -> JsonObject:
    """Serialize a repair that needs confirmation, with its requirement in place of SQL."""
    keys = "table column method rows origin support evidence requirement"
    return {**pick_attributes(repair, keys), "message": describe_repair(repair)}


def render_withheld(repairs: Sequence[Repair], limit: int | None) -> Iterator[RenderableType]:
    """Yield at most `limit` of the repairs that need confirmation, grouped by table."""
    shown_repairs = repairs[:limit]
    for table, table_repairs in groupby(shown_repairs, lambda repair: repair.table):
        yield terminal.render_heading(table, "possible, if you confirm it")
        for repair in table_repairs:
            yield terminal.render_list_item("•", describe_repair(repair))
            yield terminal.render_indented(repair.evidence, 4, "dim")
            yield terminal.render_indented(repair.requirement, 4)
    yield from terminal.render_truncation_note(len(shown_repairs), len(repairs), "possible repairs")


def render_repairs(repairs: Sequence[Repair], limit: int | None) -> Iterator[RenderableType]:
    """Yield at most `limit` numbered repairs with their SQL, grouped by table."""
    shown_repairs = repairs[:limit]
    for table, numbered in groupby(enumerate(shown_repairs, 1), lambda entry: entry[1].table):
        yield terminal.render_heading(table)
        for number, repair in numbered:
            marker = f"{number}."
            indent = len(marker) + 3
            yield terminal.render_list_item(marker, describe_repair(repair))
            yield terminal.render_indented(repair.evidence, indent, "dim")
            if repair.is_update and not repair.sql:
                yield terminal.render_indented(repair.requirement, indent, "yellow")
            elif repair.is_update and not repair.is_printable:
                yield terminal.render_indented(_UNPRINTABLE_NOTE, indent, "yellow")
            elif repair.is_update:
                yield ""
                lines = f"{repair.sql};".split("\n")
                yield from (terminal.render_code(line, indent) for line in lines)
            yield ""
    yield from terminal.render_truncation_note(len(shown_repairs), len(repairs), "repairs")
