"""Repairs that the data determines. A sample proposes each, and a query verifies it.

`planning.plan_repairs` is the entry point. Each kind of repair is a subclass of
`method.RepairMethod`, and `statements` translates it to SQL. A donor is the row or group of rows
from which a repair takes a new value.
"""
