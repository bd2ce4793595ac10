"""`review`: shows one finding at a time, and records a verdict with one key."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from rich.console import RenderableType

from nullbayes.api.configuration import apply_config
from nullbayes.api.redaction import redact_reports
from nullbayes.api.remediation.mark_file import (
    ConfigEdit,
    FindingMark,
    MarkFile,
    build_finding_mark,
)
from nullbayes.api.result import Result
from nullbayes.core.errors import NullbayesError, UsageError
from nullbayes.core.findings import Verdict
from nullbayes.core.formatting import format_count
from nullbayes.core.immutable import immutable
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.redaction import Redactor
from nullbayes.core.schema import TableError
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject, serialize_table_errors
from nullbayes.reporting.keyboard import open_keyboard
from nullbayes.reporting.output_files import check_output_path
from nullbayes.reporting.review_screen import (
    ReviewQuestion,
    ReviewScreen,
    describe_answer,
    render_review_summary,
)
from nullbayes.reporting.terminal import create_console
from nullbayes.scanning.conventions import get_similarity_key
from nullbayes.scanning.database_scan import scan_database
from nullbayes.scanning.inheritance import FindingKey
from nullbayes.scanning.ranking import TableReport, rank_findings
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import open_session

_EXAMPLE_COUNT = 50  # the fixes that get example rows, at one query each
_INTERRUPTED_EXIT_CODE = 130
_VERDICT_KEYS = frozendict(i=Verdict.INTENDED, m=Verdict.MISTAKE, s=None)
_QUIT_KEYS = ("q", "Q", "\x04")  # the last is Ctrl-D


@dataclass(frozen=True, repr=False)
class ReviewResult(Result):
    """The verdicts of one review.

    Attributes:
        config: The configuration file that holds their marks.
        verdicts: The verdict on each finding that got one, by its table and id.
        open_count: The number of findings that were skipped or not reached.
        is_interrupted: Whether Ctrl-C or a signal ended the review.
    """

    config: Path
    verdicts: Mapping[FindingKey, Verdict]
    open_count: int
    is_interrupted: bool
    errors: Sequence[TableError] = ()
    skipped: Sequence[TableError] = ()

    @property
    def exit_code(self) -> int:
        """The exit code of the command."""
        return _INTERRUPTED_EXIT_CODE if self.is_interrupted else super().exit_code

    def to_dict(self) -> JsonObject:
        """Return the `review` document."""
        return {
            "format": JSON_FORMAT_VERSION,
            "config": str(self.config),
            "marks": [
                {"id": finding_id, "table": table, "verdict": verdict.value}
                for (table, finding_id), verdict in self.verdicts.items()
            ],
            "open": self.open_count,
            "errors": serialize_table_errors(self.errors),
        }

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the counts of verdicts as Rich renderables."""
        return render_review_summary(list(self.verdicts.values()), self.open_count, self.config)


@immutable
class _Answer:
    """The effect of one key. A skip has neither a verdict nor an edit."""

    indexes: Sequence[int]  # of the questions
    verdict: Verdict | None
    edit: ConfigEdit | None


class _Review:
    """The questions of one scan, and the answers so far. Each answer is saved at once."""

    def __init__(
        self, reports: Sequence[TableReport], options: ReadOptions, mark_file: MarkFile
    ) -> None:
        self._options, self._mark_file = options, mark_file
        self._profiles = {report.name: report.profile for report in reports}
        self._unredacted = {(f.table, f.id): f for report in reports for f in report.findings}
        if not options.get("show_values"):
            reports = redact_reports(Redactor(), reports)
        findings = [f for f in rank_findings(reports) if not f.marked or f.marked_by_agent]
        # A constraint has settled these. Its violations are shown, since the user may accept them.
        findings = [f for f in findings if not (f.declared and f.verdict is Verdict.INTENDED)]
        self.questions = [
            ReviewQuestion(
                finding,
                self._profiles[finding.table].rows,
                finding.is_blank_convention and not options.get("where"),
            )
            for finding in sorted(findings, key=lambda f: f.verdict is Verdict.INTENDED)
        ]
        self._answers: list[_Answer] = []

    @property
    def verdicts(self) -> dict[FindingKey, Verdict]:
        """The verdicts that have been saved."""
        return {
            (finding.table, finding.id): answer.verdict
            for answer in self._answers
            if answer.verdict
            for finding in (self.questions[index].finding for index in answer.indexes)
        }

    def build_screen(self, source: str, status: str) -> ReviewScreen:
        """Return the screen of the first unanswered question."""
        questions = [self.questions[index] for index in self._list_current_indexes()]
        answered_count = sum(len(answer.indexes) for answer in self._answers)
        total = len(self.questions)
        progress = f"Finding {answered_count + 1:,} of {total:,}" if questions else "Done"
        return ReviewScreen(
            f"{progress} · {source}",
            questions[0] if questions else None,
            questions[1:],
            status,
            can_undo=bool(self._answers),
        )

    def handle_key(self, key: str) -> str | None:
        """Apply `key`, and return its outcome, or None if it has no meaning now.

        Raises:
            NullbayesError: The mark can't be built or saved, or the undo is refused.
        """
        if key in ("u", "U") and self._answers:
            if edit := self._answers[-1].edit:
                self._mark_file.revert_edit(edit)
            return f"Undone: {self._describe(self._answers.pop())}."
        indexes = self._list_current_indexes()[: None if key.isupper() else 1]
        if key.lower() not in _VERDICT_KEYS or not indexes:
            return None
        edit = None
        if verdict := _VERDICT_KEYS[key.lower()]:
            marks = [m for i in indexes for m in self._build_marks(self.questions[i], verdict)]
            edit = self._mark_file.apply_edits([mark.edit_config for mark in marks])
        self._answers.append(_Answer(indexes, verdict, edit))
        saved_note = f" in {self._mark_file.path}" if edit else ""
        return f"You {self._describe(self._answers[-1])}{saved_note}."

    def _list_current_indexes(self) -> list[int]:
        """Return the index of the first unanswered question, then those of the ones like it."""
        answered = {index for answer in self._answers for index in answer.indexes}
        keys = {
            index: get_similarity_key(question.finding)
            for index, question in enumerate(self.questions)
            if index not in answered
        }
        first_key = next(iter(keys.values()), None)
        return [index for index, key in keys.items() if key == first_key]

    def _build_marks(self, question: ReviewQuestion, verdict: Verdict) -> list[FindingMark]:
        finding, is_convention = question.finding, question.is_convention
        keys = [(finding.table, finding.id)]
        keys += [(other.table, other.id) for other in finding.similar if not is_convention]
        return [
            build_finding_mark(
                self._unredacted[table, finding_id],
                self._profiles[table].table,
                self._options,
                verdict,
                is_convention=is_convention,
            )
            for table, finding_id in keys
        ]

    def _describe(self, answer: _Answer) -> str:
        return describe_answer([self.questions[i].finding for i in answer.indexes], answer.verdict)


def review(
    source: SourceLike,
    *,
    follow_keys: bool = True,
    config: PathLike | None = None,
    **options: Unpack[ReadOptions],
) -> ReviewResult:
    """Scan once, then ask on the terminal about each finding that no person has marked.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        follow_keys: Whether to search for causes in the tables that foreign keys refer to.
        config: The file that gets each mark at once. The default is that of `mark`.
        options: How to read the source; see `ReadOptions`.

    Returns:
        The verdicts that were saved, also after Ctrl-C.

    Raises:
        UsageError: Standard input or output is not a terminal, or an option is invalid.
        SourceError: The source cannot be read.
    """
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(
            "review requires a terminal as its standard input and output. In a script, list the "
            "findings with `nullbayes fixes`, and record verdicts with `nullbayes mark`."
        )
    mark_file = MarkFile(source, config, options)
    with open_session(source, apply_config(options, mark_file.existing_path)) as session:
        mark_file.input_paths = session.source.files
        check_output_path(mark_file.path, mark_file.input_paths)
        results = scan_database(session, 1.0, follow_keys, False, _EXAMPLE_COUNT)
    # The source is closed, so that it stays unlocked while the user thinks.
    state, is_interrupted = _Review(results.tables, session.options, mark_file), False
    errors = (
        results.errors if session.options.get("show_values") else Redactor().redact(results.errors)
    )
    try:
        if state.questions:
            status = f"{format_count(len(errors), 'table')} could not be read." if errors else ""
            _run_key_loop(state, results.source, status)
    except KeyboardInterrupt:
        is_interrupted = True
    open_count = len(state.questions) - len(state.verdicts)
    return ReviewResult(
        mark_file.path, state.verdicts, open_count, is_interrupted, errors, results.skipped
    )


def _run_key_loop(state: _Review, source: str, status: str) -> None:
    console = create_console()
    with open_keyboard() as keys, console.screen():
        while True:
            console.width = create_console().width  # the terminal may have been resized
            with console:  # one write, so that the screen does not flicker
                console.clear()
                console.print(state.build_screen(source, status))
            if (key := next(keys, "q")) in _QUIT_KEYS:
                return
            try:
                status = state.handle_key(key) or "That key does nothing here."
            except NullbayesError as error:
                status = f"Nothing was changed. {error}"
