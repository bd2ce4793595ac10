"""Data sources: opening them, listing and describing their tables, and running queries."""
