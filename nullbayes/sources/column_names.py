"""Generates names for unnamed, duplicate and internal columns."""

from collections import Counter
from collections.abc import Sequence

ROW_NUMBER_COLUMN = "nullbayes_row"  # added where the engine has no row id


def deduplicate_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Return unique names for the header `cells`, with DuckDB's rules for blanks and repeats."""
    digit_count = len(str(len(cells) - 1))
    requested_names = [
        cell.replace("\0", "") or f"column{index:0{digit_count}}"
        for index, cell in enumerate(cells)
    ]
    reserved_names, used_names, names = {name.lower() for name in requested_names}, set[str](), []
    duplicate_counts = Counter[str]()
    for name in requested_names:
        unique_name = name
        while unique_name.lower() in used_names or (
            unique_name != name and unique_name.lower() in reserved_names
        ):
            duplicate_counts[name.lower()] += 1
            unique_name = f"{name}_{duplicate_counts[name.lower()]}"
        used_names.add(unique_name.lower())
        names.append(unique_name)
    return tuple(names)
