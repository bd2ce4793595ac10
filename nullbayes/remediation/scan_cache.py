"""A per-user cache of the findings of recent scans, so that a follow-up need not scan again.

An entry holds only what the privacy policy lets the output show. Every failure to read or write it
is a cache miss.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from datetime import date
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

from nullbayes.core.cache_directory import get_cache_directory
from nullbayes.core.errors import NullbayesError
from nullbayes.core.immutable import immutable
from nullbayes.core.logs import tolerate
from nullbayes.core.options import ReadOptions, to_string_tuple
from nullbayes.core.schema import Table
from nullbayes.core.settings import Settings
from nullbayes.sources.fingerprint import compute_source_fingerprint, describe_file
lazy from nullbayes.core.findings import Finding
lazy from nullbayes.core.object_codec import decode_object, encode_object
lazy from nullbayes.core.summaries import ScanSummary
lazy from nullbayes.sources.databases.servers.address import redact_secrets

CACHE_VARIABLE = "NULLBAYES_SCAN_CACHE"  # a directory, or "off"
MAX_ENTRY_COUNT = 20
_ENTRY_PREFIX = "scan-"
_NEUTRAL_OPTIONS = ("progress", "show_values", "settings", "lock_wait", "statement_timeout")
_DECODING_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ImportError)


@immutable
class CachedScan:
    """What one scan found. Only `table_by_id` is set if changes to the source are undetectable.

    Attributes:
        table_by_id: The table of every finding. It is a hint, which may be stale.
        state_digest: Identifies the state of the source's files and of the program.
        settings_digest: Identifies the settings of the scan.
        summary: The redacted findings as the scan reported them.
        value_expression: The `value` by which they were ranked.
        findings: By id, as the scan of their own table gives them. None has a hidden value.
        input_paths: The files of the source.
        marked_config_digest: Identifies the configuration's text after the marks on these findings.
        affected_ids: The findings that those marks could change, and whether a person's could.
    """

    table_by_id: Mapping[str, str]
    state_digest: str | None = None
    settings_digest: str = ""
    summary: ScanSummary | None = None
    value_expression: str | None = None
    findings: Mapping[str, Finding] = field(default_factory=dict)
    input_paths: tuple[str, ...] = ()
    marked_config_digest: str | None = None
    affected_ids: Mapping[str, bool] = field(default_factory=dict)

    def get_table(self, name: str) -> Table:
        """Return the schema of the table `name`."""
        assert self.summary
        return next(t.table for t in self.summary.tables if t.table.name == name)


class ScanCache:
    """The cache entry of one source and its read options.

    Args:
        location: The path or URL of the source. None, for a pipe or an object, disables the cache.
        options: The read options, with the configuration applied.
        follow_keys: Whether causes are sought in tables that are one join away.
    """

    def __init__(self, location: str | None, options: ReadOptions, follow_keys: bool) -> None:
        self._location, self._options = location or "", options
        self._path: Path | None = None
        setting = os.environ.get(CACHE_VARIABLE)
        directory = Path(setting).expanduser() if setting else get_cache_directory("scans")
        if location and directory and setting != "off":
            with tolerate("name the scan's cache entry", OSError, ValueError, NullbayesError):
                key = _identify_source(location), _normalize_options(options), follow_keys
                self._path = directory / f"{_ENTRY_PREFIX}{_compute_digest(key)}.json"

    @property
    def is_writable(self) -> bool:
        """Whether a scan with these options may be cached."""
        return self._path is not None and not self._options.get("show_values")

    @cached_property
    def settings_digest(self) -> str:
        """Identifies the settings that the options hold."""
        return _compute_digest(encode_object(self._options.get("settings") or Settings()))

    def compute_state_digest(self) -> str | None:
        """Return a digest of all else that a scan depends on, or None if that is unknown."""
        with tolerate("list the source's files", OSError, ValueError):
            if self.is_writable and (
                files := compute_source_fingerprint(self._location, self._options)
            ):
                return _compute_digest((files, _describe_program(), date.today(), time.tzname))
        return None

    @cached_property
    def _entry(self) -> CachedScan | None:
        if self._path:
            with tolerate("read the cached scan", OSError, *_DECODING_ERRORS):
                entry = decode_object(self._path.read_text("utf-8"))
                return entry if isinstance(entry, CachedScan) else None
        return None

    def list_likely_tables(self, ids: Iterable[str]) -> set[str]:
        """Return the tables in which the last scan found `ids`, whatever has changed since."""
        table_by_id = self._entry.table_by_id if self._entry else {}
        return {table_by_id[finding_id] for finding_id in ids if finding_id in table_by_id}

    def load(self, config_text: str | None = None) -> CachedScan | None:
        """Return the entry if its source, program and settings are the current ones.

        Args:
            config_text: The current configuration. With it, the entry is also returned if the only
                changes are marks on its own findings. Its `affected_ids` then say what they affect.
        """
        entry = self._entry
        if not (entry and entry.state_digest) or entry.state_digest != self.compute_state_digest():
            return None
        with tolerate("compare the settings", TypeError):
            if entry.settings_digest == self.settings_digest:
                return replace(entry, marked_config_digest=None, affected_ids={})
        has_only_own_marks = entry.marked_config_digest == _compute_digest(config_text)
        return entry if has_only_own_marks else None

    def record_marks(
        self,
        entry: CachedScan,
        marked: Sequence[Finding],
        config_text: str,
        has_convention: bool,
        is_by_agent: bool,
    ) -> None:
        """Keep `entry` usable now that the configuration has marks on the `marked` findings."""
        assert entry.summary
        marked_columns = {(finding.table, name) for finding in marked for name in finding.columns}
        derived_tables = {t.table.name for t in entry.summary.tables if t.table.is_view}

        def is_affected(finding: Finding) -> bool:
            names = (*finding.columns, *(condition.column for condition in finding.conditions))
            shares_column = any((finding.table, name) in marked_columns for name in names)
            is_derived = finding.table in derived_tables or finding.origin or finding.follows
            return bool(has_convention or shares_column or is_derived)

        affected_ids = {
            finding.id: entry.affected_ids.get(finding.id, False) or not is_by_agent
            for finding in filter(is_affected, entry.findings.values())
        }
        self.save(
            replace(
                entry,
                marked_config_digest=_compute_digest(config_text),
                affected_ids={**entry.affected_ids, **affected_ids},
            )
        )

    def save(self, entry: CachedScan) -> None:
        """Replace the entry atomically, and remove the oldest entries beyond `MAX_ENTRY_COUNT`."""
        assert self._path
        directory = self._path.parent
        with tolerate("cache the scan", OSError, TypeError, RecursionError):
            text = encode_object(entry)
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The file has mode 0600. If the write fails, it is evicted like an entry.
            descriptor, name = tempfile.mkstemp(".json", _ENTRY_PREFIX, directory)
            with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                file.write(text)
            Path(name).replace(self._path)
            paths = directory.glob(f"{_ENTRY_PREFIX}*.json")
            for path in sorted(paths, key=os.path.getmtime)[:-MAX_ENTRY_COUNT]:
                path.unlink()


def _identify_source(location: str) -> tuple[str, ...]:
    if "://" in location:
        return (redact_secrets(location),)
    return str(Path(location)), os.path.realpath(location)  # the output repeats the first


def _normalize_options(options: ReadOptions) -> list[tuple[str, tuple[str, ...]]]:
    return sorted(
        (name, to_string_tuple(value))
        for name, value in options.items()
        if value is not None and name not in _NEUTRAL_OPTIONS
    )


def _compute_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


@cache
def _describe_program() -> list[object]:
    """Identify the code and the engine. A version number would miss an edited checkout."""
    engine = find_spec("duckdb")
    paths = [engine.origin] if engine and engine.origin else []
    for directory, subdirectories, names in os.walk(Path(__file__).parent.parent):
        subdirectories[:] = (name for name in subdirectories if name != "__pycache__")
        paths += (f"{directory}/{name}" for name in names)
    return [describe_file(path, os.stat(path)) for path in sorted(paths)]  # noqa: PTH116 (faster)
