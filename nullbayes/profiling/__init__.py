"""Statistics derived from missing-value counts: patterns, pairs, blocks and predictors."""
