"""`audit` and `schedule`: running an audit, once or daily."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import time
from pathlib import Path
from typing import Self

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.result import EXIT_CODES_BY_STATUS, BriefResult, HtmlResult, Result, build_frame
from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.config.loading import ConfigLike, load_config, resolve_config
from nullbayes.core import names
from nullbayes.core.alerts import AuditReport, Trend
from nullbayes.core.errors import AuditFailed, SourceError, UsageError
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.reporting.audit_formats import serialize_audit, serialize_notification
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject, pick_attributes
lazy from nullbayes.auditing.runner import AuditRunner
lazy from nullbayes.auditing.setup.schedule import SCHEDULERS
lazy from nullbayes.reporting.action_text import render_code_block
lazy from nullbayes.reporting.audit_text import render_audit
lazy from nullbayes.reporting.brief import BriefListing
lazy from nullbayes.reporting.brief_listings import list_audit
lazy from nullbayes.reporting.html.audit_pages import build_trend_figures
lazy from nullbayes.reporting.html.figure import Figure
lazy from nullbayes.sources.opening import SourceLike

_FRAME_COLUMNS = (
    "id state severity kind table columns conditions since rows rate expected message query"
)


class AuditResult(HtmlResult, BriefResult):
    """The outcome of one audit. It is truthy only if the audit passed.

    Attributes:
        status: "pass", "fail", or "error" if something could not be checked.
        findings: The alerts of this run, each with its state.
        undelivered: Why each notification could not be sent.
        source: The label of the source.
        report: The whole report, including a summary of each table.
    """

    def __init__(self, report: AuditReport, runner: AuditRunner, show_all: bool) -> None:
        self.report, self.source, self.status = report, report.source, report.status
        self.findings, self.undelivered = report.findings, report.undelivered
        self.errors, self.skipped = report.errors, report.skipped
        self.show_all, self.input_paths, self._runner = show_all, runner.inputs, runner

    @property
    def trends(self) -> tuple[Trend, ...]:
        """Each rate with its expected range, over the periods or runs of its baseline."""
        return self._runner.trends

    @property
    def exit_code(self) -> int:
        """The exit code for `status`: 0, 1 or 3."""
        return EXIT_CODES_BY_STATUS[self.status]

    def __bool__(self) -> bool:
        return self.status == "pass"

    def raise_for_status(self) -> Self:
        """Return this result if the audit passed.

        Raises:
            AuditFailed: The data failed the audit.
            SourceError: The data could not be checked.
        """
        if self:
            return self
        error_type = AuditFailed if self.status == "fail" else SourceError
        raise error_type(serialize_notification(self.report, self.report.failing_alerts)["text"])

    def to_dict(self) -> JsonObject:
        """Return the `audit` document."""
        return serialize_audit(self.report)

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the status and the findings as Rich renderables."""
        return render_audit(self.report, self.show_all, self._runner.commands)

    def to_frame(self) -> pd.DataFrame:
        """Return one row per finding."""
        return build_frame(self.to_dict()["findings"], _FRAME_COLUMNS.split())

    def to_html(self) -> str:
        """Return the findings and trends as a self-contained HTML page."""
        return self._runner.render_html(self.report)

    def _build_brief_listing(self) -> BriefListing:
        return list_audit(self.to_dict())

    def _build_figures(self, table: str | None, column: str | None) -> list[Figure]:
        return build_trend_figures(self.trends, table, column)


def audit(
    config: ConfigLike = DEFAULT_CONFIG_NAME,
    source: SourceLike | None = None,
    *,
    contract: PathLike | Sequence[PathLike] | None = None,
    json: PathLike | None = None,
    junit: PathLike | None = None,
    markdown: PathLike | None = None,
    metrics: PathLike | None = None,
    html: PathLike | None = None,
    all: bool = False,
    show_values: bool | None = None,
    lock_wait: float | None = None,
    memory_limit: str | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> AuditResult:
    """Check a source against its configuration and baseline, record the run, and notify.

    Each argument overrides the corresponding setting of the configuration.

    Args:
        config: The path of the configuration, or a dict with the same keys.
        source: Any source that `scan` accepts. By default, the configured one.
        contract: The ODCS data contracts whose rules are checked too.
        json: The path at which to write the JSON document.
        junit: The path at which to write JUnit XML.
        markdown: The path at which to write a Markdown summary.
        metrics: The path at which to write OpenMetrics text.
        html: The path at which to write an HTML report.
        all: Whether to lift the length limits on the lists in the output.
        show_values: Whether to output values that look like secrets or personal data.
        lock_wait: How many seconds to wait for a writer.
        memory_limit: DuckDB's memory limit, such as "1GB".
        threads: The number of DuckDB's threads.
        progress: Whether to draw a progress bar on standard error.

    Returns:
        The outcome. Failing data and an unreadable source set `status`, and raise nothing.

    Raises:
        UsageError: The configuration or an argument is invalid.
    """
    config_file = resolve_config(config)
    configured_outputs = config_file.config.output.model_dump(by_alias=True)
    output_arguments = {
        "json": json,
        "junit": junit,
        "markdown": markdown,
        "metrics": metrics,
        "html": html,
    }
    outputs = {
        kind: config_file.resolve_path(path) for kind, path in configured_outputs.items() if path
    }
    outputs |= {kind: Path(path).expanduser() for kind, path in output_arguments.items() if path}
    options = ReadOptions(
        contract=contract,
        show_values=show_values,
        lock_wait=lock_wait,
        memory_limit=memory_limit,
        threads=threads,
        progress=progress,
    )
    runner = AuditRunner(config_file, source, outputs, options, all)
    return AuditResult(runner.execute(), runner, all)


@dataclass(frozen=True, repr=False)
class ScheduleResult(Result):
    """The definition of a daily job that runs the audit.

    Attributes:
        scheduler: "cron", "systemd" or "github".
        text: The cron line, systemd units or workflow.
    """

    scheduler: str
    text: str

    def to_dict(self) -> JsonObject:
        """Return the `schedule` document."""
        return {"format": JSON_FORMAT_VERSION, **pick_attributes(self, "scheduler text")}

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return `text` as unwrapped lines."""
        return render_code_block(self.text)


def schedule(
    config: PathLike = DEFAULT_CONFIG_NAME, scheduler: str = "cron", *, at: str = "06:00"
) -> ScheduleResult:
    """Return a job definition that runs the audit daily. Nothing is installed.

    Args:
        config: The path of the audit's configuration.
        scheduler: "cron", "systemd" or "github".
        at: The time of day, as HH:MM.

    Returns:
        A cron line, a systemd timer or a GitHub Actions workflow.

    Raises:
        UsageError: The configuration, `scheduler` or `at` is invalid.
    """
    name = names.resolve_name(scheduler, list(SCHEDULERS), "scheduler")
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", at.strip())
    if not match:
        raise UsageError(f"--at takes a time of day, such as 06:30, not '{at}'.")
    return ScheduleResult(
        name, SCHEDULERS[name](load_config(config), time(int(match[1]), int(match[2])))
    )
