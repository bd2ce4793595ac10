"""The view model of one finding in an HTML report. It omits example rows."""

from collections.abc import Sequence

from nullbayes.core.findings import Finding, FindingKind, Verdict
from nullbayes.core.immutable import immutable
from nullbayes.core.redaction import parse_hidden_value
from nullbayes.remediation.repairs.repair import Repair
from nullbayes.reporting import finding_messages
from nullbayes.reporting.context_messages import iter_context_items
from nullbayes.reporting.html.charts import evidence
from nullbayes.reporting.html.figure import Figure
from nullbayes.reporting.html.lineage_graph import LineageNode, build_downstream_tree
from nullbayes.reporting.suggested_commands import ScanCommandBuilder, SuggestedCommand

_MAX_REASONS = 3


@immutable(eq=False)
class FindingCard:
    """A finding with the text, commands and chart that its card displays."""

    finding: Finding
    table_row_count: int
    commands: ScanCommandBuilder | None = None
    table_repairs: Sequence[Repair] = ()

    @property
    def message(self) -> str:
        """The finding's description."""
        return finding_messages.describe_finding(self.finding)

    @property
    def hides_columns(self) -> bool:
        """Whether the message omits any of the finding's columns."""
        counts = self.finding.cells_by_column
        return any(count and name not in self.message for name, count in counts.items())

    @property
    def is_confirmed(self) -> bool:
        """Whether a person has marked the finding as intended."""
        finding = self.finding
        return (
            finding.marked and not finding.marked_by_agent and finding.verdict is Verdict.INTENDED
        )

    @property
    def verdict_label(self) -> str:
        """The verdict with its confidence, or with a note that the user set it."""
        return finding_messages.format_verdict_label(self.finding)

    @property
    def reasons(self) -> Sequence[str]:
        """The leading reasons for the verdict."""
        return self.finding.reasons[:_MAX_REASONS]

    @property
    def context_items(self) -> list[tuple[str, str]]:
        """The labels and texts of its descriptions, owner, file and exposures."""
        return list(iter_context_items(self.finding))

    @property
    def price(self) -> str:
        """The value of the affected rows, or "" if the table has no value column."""
        return finding_messages.describe_price(self.finding) if self.finding.price else ""

    @property
    def impact(self) -> str:
        """The finding's size and the number of rows that its repair would complete."""
        return finding_messages.describe_impact(self.finding)

    @property
    def placeholder_option(self) -> str:
        """The option that counts the finding's placeholders as missing, or "" if none applies."""
        finding = self.finding
        applies = (
            finding.kind is FindingKind.PLACEHOLDER and finding.verdict is not Verdict.INTENDED
        )
        return finding_messages.format_placeholder_option(finding) if applies else ""

    @property
    def repairs(self) -> list[Repair]:
        """The table's repairs that apply to this finding."""
        return [
            repair for repair in self.table_repairs if _is_repair_for_finding(repair, self.finding)
        ]

    @property
    def verdict_arguments(self) -> dict[str, str]:
        """The arguments of `mark` for each verdict button; none if the card has no buttons."""
        # `mark` refuses a hidden value, and would then record none of the page's verdicts.
        values = (value for condition in self.finding.conditions for value in condition.values)
        if not self.commands or any(map(parse_hidden_value, values)):
            return {}
        return self.commands.format_verdict_arguments(self.finding)

    @property
    def verdict_note(self) -> str:
        """What a verdict covers beyond the finding itself, or ""."""
        is_convention = self.commands and self.commands.is_convention(self.finding)
        return finding_messages.BLANK_CONVENTION_NOTE if is_convention else ""

    @property
    def suggested_commands(self) -> list[SuggestedCommand]:
        """The commands and SQL statements for the finding, with the recommended one first."""
        finding, suggestions = self.finding, []
        if self.commands:
            columns = list(dict.fromkeys(repair.column for repair in self.repairs))
            if columns:
                command = self.commands.format_column_command("repair", finding.table, columns)
                suggestions.append(SuggestedCommand("Repair it", command))
            suggestions += self.commands.suggest_commands(finding, not self.verdict_arguments)
        if finding.query:
            suggestions.append(SuggestedCommand("SQL", f"{finding.query};"))
        if statements := [f"{repair.sql};" for repair in self.repairs if repair.sql]:
            suggestions.append(SuggestedCommand("Repair SQL", "\n".join(statements)))
        return suggestions

    @property
    def downstream_tree(self) -> list[LineageNode]:
        """The tables that the finding's missing values propagate to."""
        return build_downstream_tree(self.finding)

    @property
    def figure(self) -> Figure:
        """The chart of the finding's evidence."""
        return evidence.build_evidence_figure(self.finding, self.table_row_count)


def _is_repair_for_finding(repair: Repair, finding: Finding) -> bool:
    if finding.verdict is Verdict.INTENDED or not finding.cells:
        return False
    if repair.method == "key":
        return any(
            (condition.column, condition.op) == (repair.column, "has no match in")
            for condition in finding.conditions
        )
    is_placeholder = finding.kind is FindingKind.PLACEHOLDER
    return repair.column in finding.columns and (is_placeholder or repair.method != "placeholder")
