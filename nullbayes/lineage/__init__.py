"""Relationships between tables: foreign keys, and the origins of NULLs in views and dbt models."""
