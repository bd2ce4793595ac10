"""The rates that are the evidence for a finding, as terminals and HTML reports draw them."""

from nullbayes.core.findings import Finding, FindingKind, Proportion
from nullbayes.core.formatting import format_value, truncate_value

type EvidenceBar = tuple[str, Proportion]  # a label and its value

_MAX_PLACEHOLDER_BARS = 3


def build_evidence_bars(
    finding: Finding, row_count: int
) -> tuple[list[EvidenceBar], list[EvidenceBar]]:
    """Return the finding's bars and the reference bars that they are compared with."""
    if finding.kind is FindingKind.PLACEHOLDER and not finding.inside:
        return _build_placeholder_bars(finding, row_count), []
    if finding.kind is FindingKind.ABSENT_ROWS:
        return [("Absent rows", Proportion(finding.rows, row_count + finding.rows))], []
    affected = Proportion(finding.rows, row_count)
    if finding.kind is FindingKind.BLOCK:
        expected = Proportion(round(finding.details.expected_joint_rows), row_count)
        return [("Rows with these gaps", affected)], [("By chance", expected)]
    if not (finding.inside and finding.inside.whole):
        return [("Rows of the table affected", affected)], []
    measure = "Placeholders" if finding.placeholders else "Missing"
    inside_label, outside_label = f"{measure} in these rows", f"{measure} elsewhere"
    if finding.segment and finding.segment.has_other_causes:
        outside_label = f"{measure} in the remaining rows"
    outside = finding.outside
    reference_bars = [(outside_label, outside)] if outside and outside.whole else []
    return [(inside_label, finding.inside)], reference_bars


def _build_placeholder_bars(finding: Finding, row_count: int) -> list[EvidenceBar]:
    unit = "Cells" if len(finding.columns) > 1 else "Rows"
    cell_count = row_count * len(finding.columns)
    bars = []
    for text, count in sorted(finding.placeholders.items(), key=lambda item: -item[1]):
        value = truncate_value(format_value(text)) if text else "a blank"
        bars.append((f"{unit} with {value}", Proportion(count, cell_count)))
    return bars[:_MAX_PLACEHOLDER_BARS]
