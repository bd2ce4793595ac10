"""Delta and Iceberg tables. Their libraries list the live files and rows, and DuckDB reads them."""
