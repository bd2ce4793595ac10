"""The per-user cache directory, as the XDG Base Directory specification defines it."""

import os
from pathlib import Path


def get_cache_directory(*parts: str) -> Path | None:
    """Return the path `parts` below the cache directory, or None if the user has no home."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    path = Path(cache_home, "nullbayes", *parts)
    return path if path.is_absolute() else None
