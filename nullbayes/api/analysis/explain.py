"""`explain`: why one column is missing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Unpack

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.command_context import create_command_builder
from nullbayes.api.configuration import apply_config
from nullbayes.api.redaction import redact_explanation
from nullbayes.api.result import (
    HtmlResult,
    build_frame,
    collect_input_paths,
    save_html_if_requested,
)
from nullbayes.core.discretization import to_optional_text
from nullbayes.core.errors import UsageError
from nullbayes.core.findings import Proportion
from nullbayes.core.names import match_pattern
from nullbayes.core.options import PathLike, ReadOptions, to_string_tuple
from nullbayes.core.redaction import Redactor
from nullbayes.core.schema import Table
from nullbayes.diagnostics.explain import apply_evidence, explain_column
from nullbayes.diagnostics.joint_counts import MAX_JOINT_COLUMNS, JointCounts, count_joint_patterns
from nullbayes.diagnostics.missingness_model import Explanation, StateLikelihood
from nullbayes.diagnostics.table_detail import count_daily_missing, select_predictor_columns
from nullbayes.lineage.foreign_keys import RelationshipFinder
from nullbayes.lineage.tracer import Tracer
from nullbayes.profiling.time_series import DailyCounts
from nullbayes.reporting.html.output_path import check_html_path
from nullbayes.reporting.json_output import (
    JSON_FORMAT_VERSION,
    JsonObject,
)
from nullbayes.reporting.result_json import serialize_explanation
from nullbayes.reporting.suggested_commands import ScanCommandBuilder
from nullbayes.scanning.scanner import TableScanner
from nullbayes.scanning.table_scan import TableScan, scan_table
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import open_session
from nullbayes.stats.naive_bayes import check_alpha
lazy from nullbayes.reporting.explanation_text import render_explanation
lazy from nullbayes.reporting.html.explanation_page import (
    build_explanation_figures,
    render_explanation_page,
)
lazy from nullbayes.reporting.html.figure import Figure


class ExplainResult(HtmlResult):
    """The Naive Bayes model of one column's missingness, and its posterior given evidence.

    Attributes:
        source: The label of the source.
        explanation: The column's findings, predictors and likelihoods.
        show_all: Whether lists are shown in full.
    """

    def __init__(
        self,
        source: str,
        explanation: Explanation,
        show_all: bool,
        daily_counts: DailyCounts | None = None,
        commands: ScanCommandBuilder | None = None,
        joint_counts: JointCounts | None = None,
    ) -> None:
        self._daily_counts, self._joint_counts = daily_counts, joint_counts
        self._commands = commands
        self.source, self.explanation, self.show_all = source, explanation, show_all

    @property
    def prior(self) -> float | None:
        """The share of rows in which the column is missing, or None for an empty table."""
        return self.explanation.prior

    @property
    def posterior(self) -> float | None:
        """The probability that the column is missing, given only the evidence."""
        what_if = self.explanation.what_if
        if what_if is None or self.prior is None:
            return self.prior
        return float(what_if.prediction.posteriors[0])

    @property
    def observed(self) -> Proportion:
        """The exact missing count among the rows that match the evidence."""
        if what_if := self.explanation.what_if:
            return what_if.observed
        return Proportion(self.explanation.missing, self.explanation.profile.rows)

    def to_dict(self) -> JsonObject:
        """Return the `explain` document."""
        explanation = self.explanation
        return {
            "format": JSON_FORMAT_VERSION,
            "source": self.source,
            "table": explanation.profile.name,
            "target": explanation.target,
            "prior": self.prior,
            "posterior": self.posterior,
            "observed": {"rows": self.observed.whole, "missing": self.observed.part},
            **serialize_explanation(explanation, self.show_all),
        }

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the explanation as Rich renderables."""
        return render_explanation(self.explanation, self.show_all)

    def to_frame(self) -> pd.DataFrame:
        """Return one row per state of each predictive attribute, with its likelihoods."""
        return build_frame(
            map(vars, self.explanation.state_likelihoods), list(StateLikelihood.__annotations__)
        )

    def to_html(self) -> str:
        """Return the explanation as a self-contained HTML page."""
        return render_explanation_page(
            self.source,
            self.explanation,
            self._daily_counts,
            self.show_all,
            self._commands,
            self._joint_counts,
        )

    def _build_figures(self, table: str | None, column: str | None) -> list[Figure]:
        return build_explanation_figures(self.explanation, self._daily_counts)


def explain(
    source: SourceLike,
    column: str,
    *,
    given: Mapping[str, object] | Sequence[str] = (),
    alpha: float = 1.0,
    all: bool = False,
    follow_keys: bool = True,
    config: PathLike | None = None,
    html: PathLike | None = None,
    detailed: bool = False,
    **options: Unpack[ReadOptions],
) -> ExplainResult:
    """Explain why one column is missing, and estimate how likely that is given evidence.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        column: The column to explain.
        given: Evidence about a row. It maps columns to a value, to "present", or to None or "null".
            A list of `COLUMN=VALUE` strings also works.
        alpha: The smoothing count that is added to each cell of the Naive Bayes model.
        all: Whether to lift the length limits on the lists in the output.
        follow_keys: Whether to search for causes in the tables that foreign keys refer to.
        config: The configuration file whose rules and marks apply. None applies none.
        html: The path at which to write an HTML report.
        detailed: Whether to count missing values over time for charts. `html` implies it.
        options: How to read the source; see `ReadOptions`.

    Returns:
        The column's findings and predictors, its prior and its posterior.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    check_alpha(alpha)
    with open_session(source, apply_config(options, config)) as session:
        input_paths = collect_input_paths(session.source, config)
        check_html_path(html, input_paths)
        with session.open_single_table(column) as relation:
            target = relation.get_column(column).name
            table_scan = scan_table(
                session, relation, RelationshipFinder(session) if follow_keys else None, alpha
            )
            evidence = _parse_evidence(given, table_scan.relation.table, target)
            explanation = explain_column(session.source, table_scan, target, alpha)
            if evidence:
                explanation = apply_evidence(session.source, table_scan, explanation, evidence)
            joint_counts = _count_what_if_patterns(table_scan, explanation, evidence)
            needs_timeline = explanation.missing and (detailed or html is not None)
            daily_counts = (
                count_daily_missing(session.source, table_scan, [target])
                if needs_timeline
                else None
            )
        commands = create_command_builder(
            session, source, options, follow_keys, config, [relation.table]
        )
        # Trace a derived table, so that the verdicts and ids agree with those of `scan`.
        if Tracer(session).definitions.is_derived(relation.table.name, relation):
            lineage_report = (
                TableScanner(session, follow_keys, alpha)
                .scan_with_lineage(relation.table.name)
                .report
            )
            findings = tuple(
                finding for finding in lineage_report.findings if target in finding.columns
            )
            explanation = replace(explanation, findings=findings)
    if not session.options.get("show_values"):
        explanation = redact_explanation(Redactor(), explanation)
    result = ExplainResult(
        session.source.label, explanation, all, daily_counts, commands, joint_counts
    )
    result.input_paths = input_paths
    return save_html_if_requested(result, html)


def _count_what_if_patterns(
    table_scan: TableScan, explanation: Explanation, given_columns: Iterable[str]
) -> JointCounts | None:
    """Return the patterns of the target with the given columns and its best predictors."""
    profile, target = explanation.profile, explanation.target
    if not table_scan.patterns or target not in profile.pairs.index_by_column:
        return None
    predictors = select_predictor_columns(profile, target, explanation.predictor, MAX_JOINT_COLUMNS)
    names = dict.fromkeys([target, *given_columns, *predictors])
    columns = [name for name in names if name in profile.pairs.index_by_column]
    return count_joint_patterns(table_scan.patterns, [columns])[0]


def _parse_evidence(
    given: Mapping[str, object] | Sequence[str], table: Table, target: str
) -> dict[str, str]:
    """Return `given` as text values keyed by exact column name."""
    pairs = (
        given.items()
        if isinstance(given, Mapping)
        else [_split_assignment(entry, table) for entry in to_string_tuple(given)]
    )
    evidence: dict[str, str] = {}
    for column, value in pairs:
        name, text = table.get_column(column).name, to_optional_text(value)
        text = "null" if text is None else text
        if name == target:
            raise UsageError(f"{name} is the column to explain, so it can't also be given.")
        if evidence.setdefault(name, text) != text:
            raise UsageError(f"{name} is given twice, as '{evidence[name]}' and as '{text}'.")
    return evidence


def _split_assignment(text: str, table: Table) -> tuple[str, object]:
    """Split `COLUMN=VALUE` at the end of a known column name, since both may contain "="."""
    separator_indexes = [index for index, character in enumerate(text) if character == "="]
    if not separator_indexes:
        raise UsageError(
            f"--given takes COLUMN=null, COLUMN=present or COLUMN=VALUE, not '{text}'."
        )
    split_index = next(
        (index for index in separator_indexes if match_pattern(text[:index], table.column_names)),
        separator_indexes[0],
    )
    return text[:split_index], text[split_index + 1 :]
