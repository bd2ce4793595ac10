"""SQLite, from a file that an application may be writing to or a caller-owned connection."""

from nullbayes.sources.databases.sqlite.file import open_file

__all__ = ["open_file"]
