"""The value types, errors and formatting that all other packages share."""
