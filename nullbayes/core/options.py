"""The options for reading a source, declared once for the Python API and the command line."""

import os
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypedDict

from nullbayes.core.immutable import immutable
from nullbayes.core.settings import Settings

type PathLike = str | os.PathLike[str]

_DEFAULT_LOCK_TIMEOUT_SECONDS = 3.0


class HelpSection(StrEnum):
    """The heading under which `--help` lists an option, in the order of the headings."""

    GENERAL = "Options"
    SELECTION = "What to read"
    TEXT = "Text files and sheets"
    SOURCES = "Other kinds of source"
    LIMITS = "Limits"


@immutable
class CliOption:
    """Metadata that makes a key of `ReadOptions` a command-line option of the same name.

    The key's type decides how the option is parsed. One that accepts a sequence is repeatable.
    """

    section: HelpSection
    metavar: str | None  # None for a boolean flag
    help: str
    minimum: int | None = None
    is_negatable: bool = False  # whether a boolean flag also has a --no- form


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of every function that reads a source. None selects the default."""

    table: Annotated[
        str | Sequence[str] | None,
        CliOption(HelpSection.SELECTION, "NAME", "Read only this table; * and ? are wildcards."),
    ]
    ignore_table: Annotated[
        str | Sequence[str] | None,
        CliOption(HelpSection.SELECTION, "NAME", "Leave out this table, or those that match."),
    ]
    only_column: Annotated[
        str | Sequence[str] | None,
        CliOption(HelpSection.SELECTION, "NAME", "Read only this column, or those that match."),
    ]
    ignore_column: Annotated[
        str | Sequence[str] | None,
        CliOption(HelpSection.SELECTION, "NAME", "Leave out this column, or those that match."),
    ]
    query: Annotated[
        str | None,
        CliOption(
            HelpSection.SELECTION, "SQL", "Read the result of this SELECT in place of the tables."
        ),
    ]
    flatten: Annotated[
        bool | None,
        CliOption(
            HelpSection.SELECTION,
            None,
            "Whether each field of JSON or of a struct is a column.",
            is_negatable=True,
        ),
    ]
    where: Annotated[
        str | None,
        CliOption(
            HelpSection.SELECTION, "SQL", "Read only the rows for which this condition holds."
        ),
    ]
    missing: Annotated[
        str | float | Sequence[str | float] | None,
        CliOption(HelpSection.SELECTION, "VALUE", "Also count this value as missing."),
    ]
    table_version: Annotated[
        str | int | None,
        CliOption(
            HelpSection.SOURCES,
            "VERSION",
            "Read a Delta or Iceberg table as of a version, snapshot, tag or time.",
        ),
    ]
    folder_as: Annotated[
        str | None,
        CliOption(
            HelpSection.SOURCES,
            "table|database",
            "Read a folder's files as one table, or as a table each.",
        ),
    ]
    allow_folder: Annotated[
        str | Sequence[str] | None,
        CliOption(
            HelpSection.SOURCES, "DIR", "DuckDB files: let views read the files in this folder."
        ),
    ]
    delimiter: Annotated[
        str | None, CliOption(HelpSection.TEXT, "CHAR", "What separates the fields, or 'tab'.")
    ]
    header: Annotated[
        bool | None,
        CliOption(HelpSection.TEXT, None, "Whether the first row holds names.", is_negatable=True),
    ]
    header_rows: Annotated[
        int | None,
        CliOption(HelpSection.TEXT, "N", "Rows of the header, with units or labels.", minimum=1),
    ]
    skip: Annotated[
        int | None, CliOption(HelpSection.TEXT, "N", "Lines above the table.", minimum=0)
    ]
    footer: Annotated[
        int | None,
        CliOption(HelpSection.TEXT, "N", "Lines of totals or notes below the table.", minimum=0),
    ]
    keep: Annotated[
        str | Sequence[str] | None,
        CliOption(HelpSection.TEXT, "VALUE", "Never take this value for a missing one."),
    ]
    encoding: Annotated[
        str | None, CliOption(HelpSection.TEXT, "NAME", "The encoding, such as cp1250.")
    ]
    decimal: Annotated[
        str | None, CliOption(HelpSection.TEXT, "MARK", "The decimal mark, '.' or ','.")
    ]
    date_order: Annotated[
        str | None, CliOption(HelpSection.TEXT, "ORDER", "Whether 01/02/2024 is dmy or mdy.")
    ]
    dbt: Annotated[
        PathLike | None,
        CliOption(
            HelpSection.SOURCES,
            "DIR",
            "A compiled dbt project: follow its models, and apply its tests.",
        ),
    ]
    contract: Annotated[
        PathLike | Sequence[PathLike] | None,
        CliOption(HelpSection.SOURCES, "FILE", "An ODCS data contract, whose rules are applied."),
    ]
    show_values: Annotated[
        bool | None,
        CliOption(HelpSection.GENERAL, None, "Also show values that look like secrets or people."),
    ]
    memory_limit: Annotated[
        str | None, CliOption(HelpSection.LIMITS, "SIZE", "DuckDB's memory limit, such as 1GB.")
    ]
    threads: Annotated[
        int | None, CliOption(HelpSection.LIMITS, "N", "DuckDB's threads.", minimum=1)
    ]
    lock_wait: Annotated[
        float | None,
        CliOption(
            HelpSection.LIMITS, "SECONDS", "How long to wait for a writer; 3 by default.", minimum=0
        ),
    ]
    statement_timeout: Annotated[
        float | None,
        CliOption(
            HelpSection.LIMITS, "SECONDS", "How long a server may work on one query.", minimum=0
        ),
    ]

    # These have no command-line option.
    as_spelled: bool  # keep TRUE and FALSE as text, for class labels and copied rows
    text_columns: Sequence[str]  # keep these columns as text even if all their values are numbers
    settings: Settings | None  # the rules, marks and placeholders of the configuration
    progress: bool  # draw a progress bar on standard error


def to_string_tuple(value: object) -> tuple[str, ...]:
    """Normalize an option that accepts None, one value or several values to a tuple of strings."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(str, value))
    return () if value is None else (str(value),)


def list_contract_paths(options: ReadOptions) -> tuple[Path, ...]:
    """Return the files that the `contract` option names."""
    return tuple(Path(text).expanduser() for text in to_string_tuple(options.get("contract")))


def get_lock_timeout(options: ReadOptions) -> float:
    """Return how many seconds to wait for a writer to release a file."""
    seconds = options.get("lock_wait")
    return _DEFAULT_LOCK_TIMEOUT_SECONDS if seconds is None else seconds
