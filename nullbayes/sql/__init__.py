"""Builders of sqlglot expression trees. A dialect renders a tree to SQL just before it runs."""
