"""Builds the feature table of the verdict model, fits the model and cross-validates it."""

from training import hidden_values, json_keys  # noqa: F401 (importing them registers scenarios)
