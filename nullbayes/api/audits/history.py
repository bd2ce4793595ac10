"""`history`, `accept` and `prune`: reading and maintaining the audit history."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.result import (
    BriefResult,
    HtmlResult,
    Result,
    build_frame,
    save_html_if_requested,
)
from nullbayes.auditing.history.maintenance import (
    accept_findings,
    load_trends,
    open_existing_store,
    prune_runs,
)
from nullbayes.auditing.lifecycle import list_unchecked_alerts
from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.config.loading import ConfigLike, get_history_path, resolve_config
from nullbayes.config.schema import parse_duration
from nullbayes.core import names
from nullbayes.core.alerts import Acceptance, Alert, RunSummary, Trend
from nullbayes.core.errors import UsageError
from nullbayes.core.options import PathLike, to_string_tuple
from nullbayes.reporting.audit_formats import serialize_alert
from nullbayes.reporting.html.output_path import check_html_path
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject, pick_attributes
from nullbayes.reporting.suggested_commands import AuditCommandBuilder
from nullbayes.sources.databases.servers.address import is_url
lazy from nullbayes.auditing.follow_up_commands import build_audit_commands
lazy from nullbayes.reporting.action_text import render_accepted, render_pruned
lazy from nullbayes.reporting.audit_text import render_history
lazy from nullbayes.reporting.brief import BriefListing
lazy from nullbayes.reporting.brief_listings import list_audit
lazy from nullbayes.reporting.html.audit_pages import build_trend_figures, render_history_page
lazy from nullbayes.reporting.html.figure import Figure
lazy from nullbayes.reporting.result_json import serialize_history

DEFAULT_RUN_COUNT = 20


@dataclass(frozen=True, repr=False)
class HistoryResult(HtmlResult, BriefResult):
    """The recorded audit runs, and the trend of each rate.

    Attributes:
        runs: The selected runs, oldest first.
        trends: Each rate over those runs.
        total: The number of runs in the history.
        show_all: Whether lists are shown in full.
        source: The name of the history file.
        accepted: The latest acceptances, oldest first.
        commands: Builds the commands that the HTML report suggests.
        unchecked: The open findings that the latest run could not check, because it had an error.
    """

    runs: tuple[RunSummary, ...] = ()
    trends: tuple[Trend, ...] = ()
    total: int = 0
    show_all: bool = False
    source: str = ""
    input_paths: Sequence[Path] = ()
    accepted: tuple[Acceptance, ...] = ()
    commands: AuditCommandBuilder | None = None
    unchecked: tuple[Alert, ...] = ()

    def to_dict(self) -> JsonObject:
        """Return the `history` document."""
        document = serialize_history(self.runs, self.total, self.trends, self.accepted)
        return document | {"unchecked": [serialize_alert(alert) for alert in self.unchecked]}

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the runs and trends as Rich renderables."""
        return render_history(
            self.runs, self.total, self.trends, self.show_all, self.accepted, self.unchecked
        )

    def to_frame(self) -> pd.DataFrame:
        """Return one row per trend and run."""
        records = (trend | point for trend in self.to_dict()["trends"] for point in trend["points"])
        fields = "table column measure at rows rate low high failed"
        return build_frame(records, fields.split())

    def to_html(self) -> str:
        """Return the runs and trends as a self-contained HTML page."""
        return render_history_page(
            self.source,
            self.runs,
            self.total,
            self.trends,
            self.show_all,
            self.commands,
            self.accepted,
            self.unchecked,
        )

    def _build_brief_listing(self) -> BriefListing:
        """Return the findings of the latest run, as its audit listed them."""
        if not self.runs:
            raise UsageError("No audit is recorded. Run it without --offset and --finding first.")
        run = self.to_dict()["runs"][-1]
        return list_audit(run | {"run": run["number"]})

    def _build_figures(self, table: str | None, column: str | None) -> list[Figure]:
        return build_trend_figures(self.trends, table, column)


def history(
    config: ConfigLike = DEFAULT_CONFIG_NAME,
    *,
    last: int | None = None,
    table: str | Sequence[str] | None = None,
    column: str | Sequence[str] | None = None,
    html: PathLike | None = None,
    all: bool = False,
) -> HistoryResult:
    """Load the latest audit runs, and the trend of each rate over them.

    Args:
        config: The path of the configuration, or a dict with the same keys.
        last: How many runs to load. By default 20, or every run with `all`.
        table: The tables whose trends to include, as names or wildcard patterns.
        column: The columns whose trends to include, as names or wildcard patterns.
        html: The path at which to write an HTML report.
        all: Whether to lift the length limits on the lists in the output.

    Returns:
        The runs, trends and acceptances, which are empty if no audit has run.

    Raises:
        UsageError: The configuration or `last` is invalid, or a table or column is unknown.
        SourceError: The history cannot be read.
    """
    if last is not None and last < 1:
        raise UsageError(f"--last must be at least 1, not {last}.")
    config_file = resolve_config(config)
    source = config_file.resolve_source(strict=False)
    input_paths = (
        config_file.path,
        config_file.history_path,
        *([Path(source)] if source and not is_url(source) else []),
    )
    check_html_path(html, input_paths)
    with open_existing_store(get_history_path(config_file)) as store:
        if not store:
            return save_html_if_requested(
                HistoryResult(source=config_file.history_path.name, input_paths=input_paths), html
            )
        runs = store.load_runs(last or (None if all else DEFAULT_RUN_COUNT))
        trends, total, states = load_trends(store, runs), store.count_runs(), store.load_states()
    if table:
        tables = names.resolve_patterns(to_string_tuple(table), list(states), "table")
        trends = [trend for trend in trends if trend.table in tables]
    if column:
        known_columns = dict.fromkeys(name for state in states.values() for name in state.schema)
        columns = names.resolve_patterns(to_string_tuple(column), list(known_columns), "column")
        trends = [trend for trend in trends if trend.column in columns]
    acceptances = sorted(
        (acceptance for state in states.values() for acceptance in state.acceptances),
        key=lambda acceptance: acceptance.at,
    )
    result = HistoryResult(
        runs=tuple(runs),
        unchecked=list_unchecked_alerts(runs[-1], states.values()) if runs else (),
        trends=tuple(trends),
        total=total,
        show_all=all,
        source=config_file.history_path.name,
        input_paths=input_paths,
        accepted=tuple(acceptances if all else acceptances[-DEFAULT_RUN_COUNT:]),
        commands=build_audit_commands(config_file),
    )
    return save_html_if_requested(result, html)


@dataclass(frozen=True, repr=False)
class AcceptResult(Result):
    """The outcome of `accept`.

    Attributes:
        findings: The alerts that were accepted.
    """

    findings: tuple[Alert, ...]

    def to_dict(self) -> JsonObject:
        """Return the `accept` document."""
        return {
            "format": JSON_FORMAT_VERSION,
            "accepted": [serialize_alert(alert) for alert in self.findings],
        }

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the accepted findings as Rich renderables."""
        return render_accepted(self.findings)


def accept(
    config: ConfigLike = DEFAULT_CONFIG_NAME,
    findings: str | Sequence[str] | None = None,
    *,
    reason: str | None = None,
    until: str | date | None = None,
) -> AcceptResult:
    """Accept open findings, so that they no longer fail the audit.

    Args:
        config: The path of the configuration, or a dict with the same keys.
        findings: Ids of findings, or table names. By default, all open findings.
        reason: The justification, which the history retains.
        until: The last day of a temporary acceptance, as a date or a duration such as "3 days".
            Without it, the current state becomes the baseline.

    Returns:
        The findings that were accepted.

    Raises:
        UsageError: No audit has run, a finding is unknown, or `until` is invalid or in the past.
        SourceError: The history cannot be updated.
    """
    last_day = None if until is None else _parse_until(until)
    with open_existing_store(get_history_path(resolve_config(config))) as store:
        if not store:
            raise UsageError("No audit has run yet, so there is nothing to accept.")
        return AcceptResult(
            tuple(accept_findings(store, to_string_tuple(findings), reason, last_day))
        )


def _parse_until(until: str | date) -> date:
    now, text = datetime.now(UTC), str(until).strip()
    try:
        day = (datetime.fromisoformat(text) if "-" in text else now + parse_duration(text)).date()
    except ValueError, OverflowError:
        raise UsageError(
            f'--until takes a date, such as {now.date()}, or a duration, such as "3 days", '
            f"not '{text}'."
        ) from None
    if day < now.date():
        raise UsageError(f"--until must not be in the past, but {day} is.")
    return day


@dataclass(frozen=True, repr=False)
class PruneResult(Result):
    """The outcome of `prune`.

    Attributes:
        dropped: The number of runs that were deleted.
        kept: The number of runs that remain.
    """

    dropped: int = 0
    kept: int = 0

    def to_dict(self) -> JsonObject:
        """Return the `prune` document."""
        return {"format": JSON_FORMAT_VERSION, **pick_attributes(self, "dropped kept")}

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return both counts as a sentence."""
        return render_pruned(self.dropped, self.kept)


def prune(
    config: ConfigLike = DEFAULT_CONFIG_NAME, *, keep: int | None = None, days: float | None = None
) -> PruneResult:
    """Delete old runs from the history. Baselines and open findings are retained.

    Args:
        config: The path of the configuration, or a dict with the same keys.
        keep: How many of the latest runs to retain.
        days: The age in days up to which runs are retained, in addition to those.

    Returns:
        The numbers of deleted and remaining runs.

    Raises:
        UsageError: Neither `keep` nor `days` is given, or one is negative.
        SourceError: The history cannot be updated.
    """
    if (keep is None and days is None) or min(keep or 0, days or 0) < 0:
        raise UsageError("prune requires a non-negative --keep RUNS, --days DAYS, or both.")
    with open_existing_store(get_history_path(resolve_config(config))) as store:
        if not store:
            return PruneResult()
        return PruneResult(prune_runs(store, keep or 0, days or 0), store.count_runs())
