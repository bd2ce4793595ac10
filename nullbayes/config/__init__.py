"""The schema of nullbayes.toml, and the code that loads and edits it."""

DEFAULT_CONFIG_NAME = "nullbayes.toml"
