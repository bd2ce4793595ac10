"""Delimited text files. DuckDB parses them; this package infers their layout and types."""
