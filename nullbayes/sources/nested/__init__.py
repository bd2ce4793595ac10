"""Finds the fields inside structs and JSON values, and adds them to a relation as columns."""
