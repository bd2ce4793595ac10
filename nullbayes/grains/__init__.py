"""Finds a table's regular grain, and the rows that are absent from it.

`screening` proposes a grain from a sample, and `presence` counts which of its keys have a row.
`schedule` decides which keys should have one, and `absences` groups those that don't. A slot is
the index of one step in the table's time range.
"""
