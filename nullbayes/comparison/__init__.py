"""Compares two sources, and reports how their missing values differ."""
