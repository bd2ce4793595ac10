"""The description of a repair in results and reports."""

from typing import Literal

from nullbayes.core.immutable import immutable

type RepairMethodName = Literal[
    "lookup", "parent", "sibling", "upstream", "arithmetic", "key", "placeholder"
]


@immutable
class Repair:
    """One change that the data determines.

    Attributes:
        table: The name of the table.
        column: The name of the changed column.
        method: The kind of repair.
        origin: The source of the new values, such as "zip", "customers.city" or "qty * price".
        rows: The number of changed rows. No two repairs change the same cell.
        support: The number of rows that confirm the repair.
        evidence: A sentence that states what was verified.
        sql: The runnable statement, or an empty string if it is withheld.
        is_update: True if `sql` is an UPDATE, False if it selects the rows with their new values.
        requirement: Why `sql` is withheld, and the option or mark that allows it.
        is_printable: False if an identifier in `sql` contains a control character.
    """

    table: str
    column: str
    method: RepairMethodName
    origin: str
    rows: int
    support: int
    evidence: str
    sql: str
    is_update: bool
    requirement: str = ""
    is_printable: bool = True
