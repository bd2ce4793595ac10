"""Databases: DuckDB, SQLite and servers."""
