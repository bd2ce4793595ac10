"""The functions that follow NULLs through SQL and across versions."""
