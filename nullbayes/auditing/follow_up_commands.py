"""Chooses the source and configuration that the commands in an audit's reports name."""

from pathlib import Path

from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.config.loading import ConfigFile
from nullbayes.reporting.suggested_commands import AuditCommandBuilder, format_source_argument


def build_audit_commands(config_file: ConfigFile, source: str | None = None) -> AuditCommandBuilder:
    """Return the builder of the follow-up commands that an audit's reports suggest."""
    source = source or config_file.resolve_source(strict=False) or "SOURCE"
    config = None if config_file.path == Path(DEFAULT_CONFIG_NAME) else str(config_file.path)
    return AuditCommandBuilder(format_source_argument(source), config)
