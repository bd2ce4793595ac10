"""Tells whether a local source can still give the same results, without reading its data."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from nullbayes.core.options import ReadOptions, list_contract_paths
from nullbayes.sources.storage.base import has_wildcard
from nullbayes.sources.storage.local import LOCAL_STORE
lazy from nullbayes.sources.base import Source

# A second write within one tick of the file system's clock leaves the timestamps as they are.
_FINE_TICK_NANOSECONDS, _COARSE_TICK_NANOSECONDS = 20 * 10**6, 2 * 10**9
_JOURNAL_SUFFIXES = (".wal", "-wal", "-journal")
_VOLATILE_SQL = re.compile(
    r"""\b(?:current_\w+|localtime\w*|(?:table)?sample)\b | 'now'
    | \b(?:now|today|age|ago|random\w*|\w*uuid\w*|\w+_timestamp|get_current_time|getenv)"?\s*\(
    | \b(?:date|time|datetime|julianday|unixepoch)\s*\(\s*\) | \bstrftime\s*\(\s*'[^']*'\s*\)""",
    re.IGNORECASE | re.VERBOSE,
)


def compute_source_fingerprint(location: str, options: ReadOptions) -> Sequence[object] | None:
    """Return a value that changes whenever a file of the source or a contract does.

    Returns:
        None if a change could go unnoticed: the source is remote, reads files that are not its own,
        or was written within the current clock tick.

    Raises:
        OSError: A file can't be listed.
    """
    if "://" in location or options.get("allow_folder") or options.get("dbt"):
        return None
    path, journals = Path(os.path.expanduser(location)), []  # noqa: PTH111 (it may be ~$book.xlsx)
    if path.is_file():
        catalogs = path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat")
        paths = [path, *filter(Path.is_file, catalogs)]
        journals = [f"{path.resolve()}{suffix}" for suffix in _JOURNAL_SUFFIXES]
    elif path.is_dir() or has_wildcard(location):
        list_files = LOCAL_STORE.list_files if path.is_dir() else LOCAL_STORE.glob_files
        # A configuration in the directory is no data, and `mark` rewrites it.
        paths = [Path(f.key) for f in list_files(path.as_posix()) if not f.key.endswith(".toml")]
    else:
        return None
    # A reader may leave an empty journal behind.
    paths += (file for file in map(Path, journals) if file.is_file() and file.stat().st_size)
    statuses = {str(file): file.stat() for file in (*paths, *list_contract_paths(options))}
    if any(map(_is_in_current_tick, statuses.values())):
        return None
    return sorted(describe_file(name, status) for name, status in statuses.items())


def describe_file(name: str, status: os.stat_result) -> tuple[str, int, int, int, int]:
    """Return what a write changes. The ctime reveals a copy that preserved the size and mtime."""
    return name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def has_volatile_sql(source: Source, options: ReadOptions) -> bool:
    """Return whether a view, `where` or `query` may depend on the time or on random numbers.

    A user-defined function counts as volatile.
    """
    statements: Iterable[str] = filter(None, [options.get("where"), options.get("query")])
    sql = "\n".join([*statements, *source.list_view_statements()])
    functions = set(re.findall(r'(\w+)"?\s*\(', sql))
    return bool(_VOLATILE_SQL.search(sql)) or any(map(source.get_function_qualifiers, functions))


def _is_in_current_tick(status: os.stat_result) -> bool:
    return any(
        abs(time.time_ns() - timestamp)
        < (_FINE_TICK_NANOSECONDS if timestamp % 10**7 else _COARSE_TICK_NANOSECONDS)
        for timestamp in (status.st_mtime_ns, status.st_ctime_ns)
    )
