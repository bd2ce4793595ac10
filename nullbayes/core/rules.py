"""The user's declarations: rules that require values, and marks that set verdicts."""

from typing import Literal

from nullbayes.core.findings import Finding, FindingKind, Override, Verdict
from nullbayes.core.immutable import immutable

type SeveritySetting = Literal["fail", "warn", "off"]

VERDICT_PHRASES = frozendict(intended="intended", mistake="a mistake")  # they follow "marked as"


@immutable
class Rule:
    """Requires columns in every row, when a condition is true, or unless a condition is true."""

    columns: tuple[str, ...]
    required_when: str | None = None
    required_unless: str | None = None
    max_missing: float = 0.0  # the tolerated share of those rows with a missing value
    severity: SeveritySetting | None = None

    @property
    def condition(self) -> str:
        """The SQL of `required_when` or `required_unless`, or "" if the rule is unconditional."""
        return self.required_when or self.required_unless or ""

    @property
    def condition_phrase(self) -> str:
        """The words that follow "is required", such as "when status = 'paid'"."""
        return self.condition and f"{'when' if self.required_when else 'unless'} {self.condition}"

    @property
    def tolerance_phrase(self) -> str:
        """The words for its tolerance, such as "in all but 5% of rows", or ""."""
        return f"in all but {self.max_missing * 100:g}% of rows" if self.max_missing else ""

    def is_violated(self, missing_count: int, row_count: int) -> bool:
        """Return whether `missing_count` of the `row_count` rows that it applies to is too many."""
        return missing_count > 0 and missing_count / row_count > self.max_missing


@immutable
class Mark:
    """A verdict on the missing values of `columns` in the rows that `where` selects.

    Without `where`, it covers the missing values for which no cause is found. With
    `placeholders`, it covers those values and not NULLs.
    """

    verdict: Literal["intended", "mistake"]
    columns: tuple[str, ...]
    where: str | None = None
    placeholders: tuple[str, ...] = ()
    reason: str | None = None
    origin: str | None = None  # the label of the origin in a view's SQL whose NULLs it covers
    by: Literal["agent"] | None = None  # None for a person's mark
    kind: Literal["absent_rows"] | None = None  # None if it covers cells

    def to_override(self, default_reason: str) -> Override:
        """Return its verdict, with a reason that says whether an agent made the mark."""
        verdict = Verdict(self.verdict)
        if self.by:
            reason = f"An agent marked it: {self.reason or verdict}"
            return Override(verdict, reason, is_by_agent=True)
        return Override(verdict, self.reason or default_reason)


def is_rule_dropped(finding: Finding, mark: Mark) -> bool:
    """Return whether `mark` can excuse `finding` only if the rule that it breaks is dropped."""
    is_violation = finding.shape is FindingKind.EXCEPTION and finding.marked
    return bool(is_violation and mark.verdict == "intended" and not mark.where)
