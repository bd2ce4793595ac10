"""`mark`: records the user's verdict on findings in the configuration."""

import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Unpack

lazy from rich.console import RenderableType

from nullbayes.api.command_context import get_path_or_url
from nullbayes.api.configuration import apply_config
from nullbayes.api.remediation.mark_file import FindingMark, MarkFile, build_finding_mark
from nullbayes.api.result import Result
from nullbayes.config import DEFAULT_CONFIG_NAME
from nullbayes.core.alerts import Alert
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.options import PathLike, ReadOptions, to_string_tuple
from nullbayes.core.rules import Mark
from nullbayes.core.schema import Table
from nullbayes.remediation.finding_lookup import AUDIT_ID_PATTERN, visit_findings
from nullbayes.remediation.scan_cache import ScanCache
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject, pick_attributes
from nullbayes.reporting.output_files import check_output_path
lazy from nullbayes.auditing.marks import open_alert_marks
lazy from nullbayes.reporting.action_text import render_marks
lazy from nullbayes.sources.opening import SourceLike
lazy from nullbayes.sources.session import open_session

_ID_ARGUMENT = re.compile(
    r"(?P<id>[^=]+)(?:=(?P<verdict>intended|mistake)(?P<scope>:everywhere)?)?"
)


class _MarkRequest(NamedTuple):
    verdict: Verdict
    is_convention: bool


@dataclass(frozen=True, repr=False)
class MarkResult(Result):
    """The marks that were written.

    Attributes:
        config: The configuration file that holds them.
        marks: Each finding with its mark.
        convention_ids: The findings whose marks apply to every table.
    """

    config: Path
    marks: tuple[tuple[Finding | Alert, Mark], ...]
    convention_ids: frozenset[str] = frozenset()

    def to_dict(self) -> JsonObject:
        """Return the `mark` document."""
        marks = [
            pick_attributes(finding, "id table")
            | pick_attributes(
                finding_mark, "verdict kind columns where placeholders origin reason by"
            )
            | {"everywhere": finding.id in self.convention_ids}
            for finding, finding_mark in self.marks
        ]
        return {"format": JSON_FORMAT_VERSION, "config": str(self.config), "marks": marks}

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return what each mark covers as Rich renderables."""
        is_default_path = self.config == Path(DEFAULT_CONFIG_NAME)
        return render_marks(self.marks, self.convention_ids, self.config, is_default_path)


def mark(
    source: SourceLike,
    ids: str | Sequence[str],
    *,
    intended: bool = False,
    mistake: bool = False,
    everywhere: bool = False,
    agent: bool = False,
    reason: str | None = None,
    follow_keys: bool = True,
    config: PathLike | None = None,
    **options: Unpack[ReadOptions],
) -> MarkResult:
    """Record that findings are intended, or are mistakes. Either all are marked or none.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        ids: The ids of findings of a scan, or of open findings of an audit. Marking the latter as
            intended exempts their segment or, if they have none, drops the rules that they break.
            So does marking the exceptions to a `required_unless` rule.
            An id may carry its own verdict, as in "f3a9c21=mistake", and then ":everywhere".
        intended: Whether the ids without their own verdict are by design.
        mistake: Whether they are defects.
        everywhere: Whether each mark is a convention, which applies to every table.
        agent: Whether an agent makes the marks. They then need a `reason`, and can't replace a
            person's verdict.
        reason: The justification, which is stored with each mark.
        follow_keys: The value that the scan used.
        config: The file to edit, which is created if necessary. By default nullbayes.toml or, if
            that is for another source, a file beside it that is named after `source`.
        options: The read options that the scan used, since they determine its findings.

    Returns:
        The marks that were written.

    Raises:
        UsageError: An id is unknown or has no single verdict, or a mark would contain a sensitive
            value without `show_values`.
        SourceError: The source cannot be read.
    """
    if intended and mistake:
        raise UsageError("mark requires either --intended or --mistake, and not both.")
    default_verdict = "intended" if intended else "mistake" if mistake else None
    requests = _parse_requests(to_string_tuple(ids), default_verdict, everywhere)
    audit_verdicts = {
        text: request.verdict
        for text, request in requests.items()
        if AUDIT_ID_PATTERN.fullmatch(text)
    }
    if agent and audit_verdicts:  # marking them can remove a person's rules
        raise UsageError(f"--agent requires a scan's id, and {min(audit_verdicts)} is an audit's.")
    mark_file = MarkFile(source, config, options)
    config_text = mark_file.read_text()
    options = apply_config(options, mark_file.existing_path)
    scan_ids = [text for text in requests if text not in audit_verdicts]
    marks: list[FindingMark] = []

    def collect_mark(finding: Finding, table: Table) -> None:
        verdict, is_convention = requests[finding.id]
        marks.append(
            build_finding_mark(finding, table, options, verdict, reason, is_convention, agent)
        )

    cache = ScanCache(get_path_or_url(source), options, follow_keys)
    cached = None if audit_verdicts else cache.load(config_text)
    # Only a scan tells whether a person's later mark decides a finding, which an agent must obey.
    if cached and all(
        text in cached.findings and not (agent and cached.affected_ids.get(text))
        for text in scan_ids
    ):
        mark_file.input_paths = list(map(Path, cached.input_paths))
        check_output_path(mark_file.path, mark_file.input_paths)
        for finding in map(cached.findings.__getitem__, scan_ids):
            collect_mark(finding, cached.get_table(finding.table))
    else:
        with open_session(source, options) as session:
            mark_file.input_paths = session.source.files
            check_output_path(mark_file.path, mark_file.input_paths)
            visit_findings(
                session,
                scan_ids,
                follow_keys,
                lambda scan, finding: collect_mark(finding, scan.report.profile.table),
                cache.list_likely_tables(scan_ids),
            )
    marks.sort(key=lambda finding_mark: scan_ids.index(finding_mark.finding.id))
    with (
        open_alert_marks(mark_file.path, audit_verdicts, reason)
        if audit_verdicts
        else nullcontext(())
    ) as alert_marks:
        edit = mark_file.apply_edits(
            [*(m.edit_config for m in marks), *(m.edit_config for m in alert_marks)]
        )
    if cached and edit.before == config_text:
        has_convention = any(m.is_convention for m in marks)
        cache.record_marks(cached, [m.finding for m in marks], edit.after, has_convention, agent)
    return MarkResult(
        mark_file.path,
        (*((m.finding, m.mark) for m in marks), *((m.incident.alert, m.mark) for m in alert_marks)),
        frozenset(m.finding.id for m in marks if m.is_convention),
    )


def _parse_requests(
    arguments: Sequence[str], default_verdict: str | None, everywhere: bool
) -> dict[str, _MarkRequest]:
    """Return the request for each id in `arguments`, which are `ID[=VERDICT[:everywhere]]`."""
    if not arguments:
        raise UsageError("Name the id of a finding. `nullbayes fixes` lists them.")
    requests: dict[str, _MarkRequest] = {}
    for argument in arguments:
        if not (match := _ID_ARGUMENT.fullmatch(argument)):
            raise UsageError(
                f"Invalid id {argument!r}: expected ID, ID=intended or ID=mistake. "
                "A verdict may be followed by :everywhere."
            )
        finding_id = match["id"]
        if not (verdict := match["verdict"] or default_verdict):
            raise UsageError(
                f"mark requires either --intended or --mistake, or a verdict after each id, as in "
                f"{finding_id}=intended."
            )
        request = _MarkRequest(Verdict(verdict), everywhere or bool(match["scope"]))
        if requests.setdefault(finding_id, request) != request:
            raise UsageError(f"Finding {finding_id} is given twice, with different verdicts.")
        if request.is_convention and AUDIT_ID_PATTERN.fullmatch(finding_id):
            raise UsageError(f"--everywhere requires a scan's id, and {finding_id} is an audit's.")
    return requests
