"""The history file: its store, its stored keys, its migrations and its maintenance commands."""
