"""Exports the configured rules as dbt tests or as SQL constraints."""
