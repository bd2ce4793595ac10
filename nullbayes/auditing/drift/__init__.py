"""Statistical drift detection over counts. This package is pure: it runs no query."""
