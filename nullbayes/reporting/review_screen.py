"""The terminal screen of `review`, and its closing summary."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.formatting import format_count, format_list, format_percent
from nullbayes.core.immutable import immutable
from nullbayes.core.rules import VERDICT_PHRASES
from nullbayes.reporting import finding_messages, terminal
from nullbayes.reporting.evidence import build_evidence_bars
from nullbayes.reporting.findings_text import render_finding_details

_VERDICT_STYLES = frozendict({Verdict.MISTAKE: "red", Verdict.INTENDED: "green"})
_BAR_WIDTH = 16
_MAX_LISTED_FINDINGS = 4


@immutable
class ReviewQuestion:
    """One finding that awaits a verdict.

    Attributes:
        finding: The finding, as the user may see it.
        table_row_count: The number of rows in its table.
        is_convention: Whether its verdict is recorded as one mark for every table.
    """

    finding: Finding
    table_row_count: int
    is_convention: bool


@immutable
class ReviewScreen:
    """A Rich renderable that fills the terminal. If space is short, it drops the last details.

    Attributes:
        title: The source and the progress.
        question: The current question, or None after the last one.
        related: The open questions that are like it.
        status: The outcome of the previous key.
        can_undo: Whether there is an answer to undo.
    """

    title: str
    question: ReviewQuestion | None
    related: Sequence[ReviewQuestion]
    status: str
    can_undo: bool

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        options = options.reset_height()
        body, footer = (
            console.render_lines(Group(*parts), options, pad=False, new_lines=True)
            for parts in (self._render_body(), self._render_footer())
        )
        body_height = max(console.height - len(footer) - 1, 1)
        if len(body) > body_height:
            body[body_height - 1 :] = [[Segment("…"), Segment.line()]]
        for line in (*body, *footer):
            yield from line

    def _render_body(self) -> Iterator[RenderableType]:
        yield terminal.render_text(self.title, "dim")
        if not self.question:
            yield terminal.render_heading("No finding is left to review.")
            return
        finding = self.question.finding
        style = _VERDICT_STYLES.get(finding.verdict, "yellow")
        heading = terminal.render_heading(finding.table)
        yield heading.append(f"  {finding_messages.format_verdict_label(finding)}", style)
        yield terminal.render_indented(finding_messages.describe_finding(finding))
        yield from ("", _render_bars(self.question, style), "")
        yield from render_finding_details(finding, 2, max_reasons=None)
        impact = f"{finding_messages.describe_impact(finding)}. Id {finding.id}."
        yield terminal.render_indented(impact, style="dim")

    def _render_footer(self) -> Iterator[RenderableType]:
        yield ""
        if self.question and self.question.is_convention:
            yield terminal.render_text(finding_messages.BLANK_CONVENTION_NOTE)
        if self.related:
            names = [_format_subject(question.finding) for question in self.related]
            yield terminal.render_text(f"Like it: {format_list(names, _MAX_LISTED_FINDINGS)}")
        keys = {"i": "intended", "m": "mistake", "s": "skip"} if self.question else {}
        yield _render_keys(keys | ({"u": "undo"} if self.can_undo else {}) | {"q": "quit"})
        if self.related:
            yield _render_keys(
                {"I M S": f"the same for this and the {len(self.related):,} like it"}
            )
        yield terminal.render_text(self.status, "dim")


def _render_bars(question: ReviewQuestion, style: str) -> RenderableType:
    finding_bars, reference_bars = build_evidence_bars(question.finding, question.table_row_count)
    unit = " cells" if question.finding.inside and question.finding.columns[1:] else ""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(overflow="fold")
    grid.add_column(width=_BAR_WIDTH, no_wrap=True)
    grid.add_column(justify="right", no_wrap=True)
    grid.add_column(justify="right", overflow="fold")
    for bars, bar_style in ((finding_bars, style), (reference_bars, "dim")):
        for label, proportion in bars:
            grid.add_row(
                terminal.render_text(label),
                Text(terminal.format_bar(proportion.rate, _BAR_WIDTH), bar_style),
                format_percent(proportion.rate),
                Text(f"{proportion.part:,} of {proportion.whole:,}{unit}", "dim"),
            )
    return terminal.render_indented(grid)


def _render_keys(actions: dict[str, str]) -> Text:
    return Text("  ").join(
        Text.assemble((f"[{key}]", "bold cyan"), f"\xa0{action}") for key, action in actions.items()
    )


def _format_subject(finding: Finding) -> str:
    more = f" +{len(finding.columns) - 1}" if finding.columns[1:] else ""
    return f"{finding.table}.{finding.columns[0]}{more}"


def describe_answer(findings: Sequence[Finding], verdict: Verdict | None) -> str:
    """Describe what one key did to `findings`. A `verdict` of None is a skip."""
    subject = (
        format_count(len(findings), "finding") if findings[1:] else _format_subject(findings[0])
    )
    return f"marked {subject} as {VERDICT_PHRASES[verdict]}" if verdict else f"skipped {subject}"


def render_review_summary(
    verdicts: Sequence[Verdict], open_count: int, path: Path
) -> Iterator[RenderableType]:
    """Render how many findings got each verdict in `path`, and how many have none."""
    counts = [
        f"{format_count(count, 'finding')} as {VERDICT_PHRASES[verdict]}"
        for verdict, count in sorted(Counter(verdicts).items())
    ]
    if counts:
        yield terminal.render_text(f"Marked {format_list(counts)} in {path}.")
    if open_count:
        subject = format_count(open_count, "finding is", "findings are")
        yield terminal.render_text(f"{subject} left. Run the command again to continue.")
    else:
        yield terminal.render_text("No finding is left to review.")
