"""Matches the names that users type to the names in the data."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from nullbayes.core.errors import UsageError

_MAX_SUGGESTED_NAMES = 8


def resolve_name(name: str, known_names: Sequence[str], noun: str, location: str = "") -> str:
    """Return the known name that equals `name`, ignoring case unless there is an exact match.

    Args:
        name: The name that the user gave.
        known_names: The valid names.
        noun: What the name denotes, such as "column", for error messages.
        location: Where it was searched for, for error messages.

    Raises:
        UsageError: No name matches, or several do.
    """
    matches = match_name(name, known_names)
    if len(matches) > 1:
        raise UsageError(f"The {noun} '{name}' could be {' or '.join(matches)}. Spell it exactly.")
    if not matches:
        raise build_not_found_error(name, known_names, noun, location)
    return matches[0]


def resolve_patterns(patterns: Iterable[str], known_names: Sequence[str], noun: str) -> list[str]:
    """Return the known names that match any name or wildcard pattern, in their original order.

    Raises:
        UsageError: A pattern matches nothing.
    """
    selected: set[str] = set()
    for pattern in patterns:
        matches = match_pattern(pattern, known_names)
        if not matches:
            raise build_not_found_error(pattern, known_names, noun)
        selected.update(matches)
    return [name for name in known_names if name in selected]


def match_pattern(pattern: str, known_names: Sequence[str]) -> list[str]:
    """Return the known names that match one name or wildcard pattern, which may be none."""
    return match_name(pattern, known_names) or [
        name for name in known_names if fnmatchcase(name.casefold(), pattern.casefold())
    ]


def is_wildcard(pattern: str) -> bool:
    """Return whether `pattern` can match other names than itself."""
    return any(character in pattern for character in "*?[")


def is_path_below(name: str, known_names: Iterable[str]) -> bool:
    """Return whether `name` could be a nested field of one of the columns `known_names`."""
    return name.casefold().startswith(tuple(f"{known}.".casefold() for known in known_names))


def reject_misspelled_names(names: Collection[str], known_names: Sequence[str], noun: str) -> None:
    """Check the `names` of a configuration, which may be absent from the source.

    Raises:
        UsageError: An absent name is close to a known name that is not among `names`.
    """
    unreferenced = [name for name in known_names if not match_name(name, list(names))]
    for name in names:
        if not match_name(name, known_names) and get_close_matches(
            name, unreferenced, n=1, cutoff=0.8
        ):
            raise build_not_found_error(
                name, unreferenced, noun, "the source, though the configuration names it"
            )


def build_not_found_error(
    name: str, known_names: Sequence[str], noun: str, location: str = ""
) -> UsageError:
    """Return the error for an unknown name, with the closest known name or a list of choices."""
    by_folded_name = {candidate.casefold(): candidate for candidate in known_names}
    suggestions = get_close_matches(name.casefold(), by_folded_name, n=1)
    if suggestions:
        hint = f" Did you mean '{by_folded_name[suggestions[0]]}'?"
    elif known_names:
        ending = ", …" if len(known_names) > _MAX_SUGGESTED_NAMES else "."
        hint = f" Choose from: {', '.join(known_names[:_MAX_SUGGESTED_NAMES])}{ending}"
    else:
        hint = ""
    return UsageError(f"No {noun} '{name}'{f' in {location}' if location else ''}.{hint}")


def match_name(name: str, known_names: Sequence[str]) -> list[str]:
    """Return the known name that equals `name`, or else those that differ from it only in case."""
    if name in known_names:
        return [name]
    return [candidate for candidate in known_names if candidate.casefold() == name.casefold()]
