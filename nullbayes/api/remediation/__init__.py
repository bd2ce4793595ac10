"""The functions that act on findings."""
