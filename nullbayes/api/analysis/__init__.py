"""The functions that count and explain missing values."""
