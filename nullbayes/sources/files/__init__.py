"""Data files, read individually or from directories."""
