"""Rendering of results as terminal text, JSON, HTML, CI formats and row files."""
