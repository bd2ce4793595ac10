"""The HTML report that explains one column's missing values."""

from nullbayes.diagnostics.joint_counts import MAX_JOINT_COLUMNS, JointCounts
from nullbayes.diagnostics.missingness_model import Explanation
from nullbayes.profiling.time_series import DailyCounts
from nullbayes.reporting.bayes_text import format_probability
from nullbayes.reporting.html.cards import FindingCard
from nullbayes.reporting.html.charts import timeline
from nullbayes.reporting.html.figure import Figure
from nullbayes.reporting.html.page import render_page
from nullbayes.reporting.html.panel import ColumnPanel, build_column_panel
from nullbayes.reporting.html.scan_page import DEFAULT_LIMITS
from nullbayes.reporting.suggested_commands import ScanCommandBuilder

_MAX_PREDICTORS = MAX_JOINT_COLUMNS - 1
_MAX_PREDICTORS_UNTRUNCATED = 900


def build_explanation_figures(
    explanation: Explanation, daily_counts: DailyCounts | None
) -> list[Figure]:
    """Return the charts of the explanation report that have data."""
    panel, timeline_figure = (
        _build_optional_panel(explanation, False, None),
        _build_timeline(explanation, daily_counts),
    )
    return [*(panel.figures if panel else ()), *([timeline_figure] if timeline_figure else ())]


def render_explanation_page(
    source: str,
    explanation: Explanation,
    daily_counts: DailyCounts | None,
    show_all: bool,
    commands: ScanCommandBuilder | None,
    joint_counts: JointCounts | None,
) -> str:
    """Render a column's findings, predictors, what-if panel and timeline."""
    return render_page(
        "explanation.html",
        source=source,
        explanation=explanation,
        cards=[
            FindingCard(finding, explanation.profile.rows, commands)
            for finding in explanation.findings
        ],
        commands=commands,
        panel=_build_optional_panel(explanation, show_all, joint_counts),
        timeline=_build_timeline(explanation, daily_counts),
        format_probability=format_probability,
    )


def _build_optional_panel(
    explanation: Explanation, show_all: bool, joint_counts: JointCounts | None
) -> ColumnPanel | None:
    """Return None if the column is never or always missing, as nothing can then predict it."""
    if not 0 < explanation.missing < explanation.profile.rows:
        return None
    max_predictors = _MAX_PREDICTORS_UNTRUNCATED if show_all else _MAX_PREDICTORS
    return build_column_panel(explanation, max_predictors, joint_counts)


def _build_timeline(explanation: Explanation, daily_counts: DailyCounts | None) -> Figure | None:
    return timeline.build_timeline_figure(
        daily_counts, [(explanation.target,)], explanation.profile, DEFAULT_LIMITS.max_periods
    )
