"""DuckDB as the engine for database files, data files and DataFrames."""
