"""Applies the limits and severities of a configuration to the changes of a comparison."""

from dataclasses import replace

from nullbayes.comparison.changes import SEVERITY_ORDER, TableChange
from nullbayes.comparison.messages import get_alert_kind
from nullbayes.comparison.table_matching import TablePair
from nullbayes.config.schema import ColumnConfig, Config, TableConfig
from nullbayes.core.formatting import format_percent
from nullbayes.core.names import match_pattern


def apply_thresholds(change: TableChange, pair: TablePair, config: Config) -> TableChange | None:
    """Return `change` with the severity of its strictest column, or None if it is turned off."""
    table_config = _get_table_config(config, pair)
    per_column = [
        _apply_column_thresholds(
            change, _get_column_config(table_config, name), table_config, config
        )
        for name in change.columns or [""]
    ]
    enabled = filter(None, per_column)
    return min(enabled, key=lambda result: SEVERITY_ORDER.index(result.severity), default=None)


def _get_table_config(config: Config, pair: TablePair) -> TableConfig:
    for name in pair.candidate_names:
        if matches := match_pattern(name, list(config.tables)):
            return config.tables[matches[0]]
    return TableConfig()


def _get_column_config(table_config: TableConfig, name: str) -> ColumnConfig:
    matches = match_pattern(name, list(table_config.columns))
    return table_config.columns[matches[0]] if matches else ColumnConfig()


def _apply_column_thresholds(
    change: TableChange, column_config: ColumnConfig, table_config: TableConfig, config: Config
) -> TableChange | None:
    severity = (
        column_config.severity
        or table_config.severity
        or config.checks.get(get_alert_kind(change))
        or config.severity
    )
    if severity == "off":
        return None
    if change.kind == "filled" and severity == config.checks.get("filled") == "fail":
        return replace(change, severity="fail")
    if change.severity != "fail":
        return change
    if change.kind == "rose" and not change.violated_rule:
        assert change.before and change.after
        old_rate, new_rate = change.before.rate or 0, change.after.rate or 0
        max_missing = column_config.max_missing
        if max_missing and new_rate <= max_missing and not change.placeholders:
            exemption = f"Your configuration allows {format_percent(max_missing)}."
            return replace(change, severity="info", exemption=exemption)
        sections = (column_config, table_config, config)
        min_change = next((s.min_change for s in sections if s.min_change is not None), 0)
        if min_change and new_rate - old_rate < min_change:
            exemption = f"That is less than your min_change of {format_percent(min_change)}."
            return replace(change, severity="info", exemption=exemption)
    return replace(change, severity="warn") if severity == "warn" else change
