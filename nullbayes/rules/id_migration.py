"""Supports the ids of findings under `expected` and `broken`, as earlier releases wrote them.

An id does not say which rows it covers, so it can't be converted on loading. It keeps working while
a scan finds it, and `nullbayes mark` replaces it with a mark.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nullbayes.core.findings import Verdict
from nullbayes.core.options import to_string_tuple
from nullbayes.core.settings import TableSettings

_ID_PATTERN = re.compile("f[0-9a-f]{6}", re.IGNORECASE)


def is_finding_id(entry: str) -> bool:
    """Return whether an entry of `expected` or `broken` has the form of a finding's id."""
    return bool(_ID_PATTERN.fullmatch(entry))


def list_finding_ids(entries: Iterable[str]) -> list[str]:
    """Return the ids among the entries of `expected` or `broken`, in lower case."""
    return [entry.casefold() for entry in entries if is_finding_id(entry)]


def map_id_verdicts(settings: TableSettings) -> dict[str, Verdict]:
    """Return the verdict of each listed id. `broken` takes precedence over `expected`."""
    return {
        **dict.fromkeys(list_finding_ids(settings.expected), Verdict.INTENDED),
        **dict.fromkeys(list_finding_ids(settings.broken), Verdict.MISTAKE),
    }


def get_id_verdict(settings: TableSettings, finding_id: str) -> Verdict | None:
    """Return the verdict under which `finding_id` is listed, if it is."""
    return map_id_verdicts(settings).get(finding_id)


def describe_unused_ids(
    settings: TableSettings, used_ids: Collection[str], current_ids: Mapping[str, str], source: str
) -> list[str]:
    """Return a note, with the command that replaces it, for each listed id that matched nothing.

    Args:
        settings: The table's section of the configuration.
        used_ids: The listed ids that matched a finding.
        current_ids: Each finding's id, by the id that the first release gave it.
        source: The source, as a command names it.
    """
    notes = []
    for listed_id, verdict in map_id_verdicts(settings).items():
        if listed_id in used_ids:
            continue
        current_id = current_ids.get(listed_id)
        option = "--intended" if verdict is Verdict.INTENDED else "--mistake"
        command = shlex.join(["nullbayes", "mark", source, current_id or "ID", option])
        if current_id:
            problem = f"does not say which rows it covers. Check finding {current_id}, and"
        else:
            problem = "matches no finding. Delete it or, if its gap remains,"
        notes.append(f"The mark {listed_id} {problem} renew it with: {command}")
    return notes


def remove_listed_ids(section: Any, finding_ids: Collection[str]) -> bool:
    """Remove ids from a table's tomlkit `section` in place, and return whether it had any."""
    entries = [
        (key, entry)
        for key in ("expected", "broken")
        for entry in to_string_tuple(section.get(key))
        if entry.casefold() in finding_ids
    ]
    for key, entry in entries:
        if isinstance(section[key], str):
            section[key] = []
        else:
            section[key].remove(entry)
        has_comment = "#" in section[key].as_string() + section[key].trivia.comment
        if not (section[key] or has_comment):
            del section[key]
    return bool(entries)
