"""Redacts the parts of results whose types `core.redaction` cannot import."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

lazy import pyarrow as pa

from nullbayes.core.discretization import MISSING, POOLED, to_canonical_text
from nullbayes.core.redaction import Redactor
from nullbayes.scanning.ranking import TableReport
from nullbayes.stats.naive_bayes import Attribute
lazy from nullbayes.diagnostics.mcar import CompleteCaseBias
lazy from nullbayes.diagnostics.missingness_model import Explanation
lazy from nullbayes.diagnostics.table_detail import TableDetail
lazy from nullbayes.remediation.repairs.repair import Repair

_HIDDEN_STATEMENT_NOTE = (
    "Its statement holds a value that looks like a secret or a person. Add --show-values to get it."
)


def redact_reports(redactor: Redactor, reports: Sequence[TableReport]) -> tuple[TableReport, ...]:
    """Return `reports` with the sensitive values in their findings hidden."""
    findings = redactor.redact([(report.fixes, report.rules) for report in reports])
    return tuple(
        replace(report, fixes=fixes, rules=rules)
        for report, (fixes, rules) in zip(reports, findings, strict=True)
    )


def redact_explanation(redactor: Redactor, explanation: Explanation) -> Explanation:
    """Return `explanation` with the sensitive values in its findings and states hidden."""
    table = explanation.profile.name
    return replace(
        explanation,
        findings=redactor.redact(explanation.findings),
        value_attributes=_redact_attributes(redactor, explanation.value_attributes, table),
    )


def redact_details(
    redactor: Redactor, details: Mapping[str, TableDetail]
) -> dict[str, TableDetail]:
    """Return the `details` of each table with their sensitive states hidden."""
    return {
        table: replace(
            detail,
            values={
                target: _redact_attributes(redactor, attributes, table)
                for target, attributes in detail.values.items()
            },
        )
        for table, detail in details.items()
    }


def redact_repairs(
    redactor: Redactor, repairs: Mapping[str, Sequence[Repair]]
) -> dict[str, Sequence[Repair]]:
    """Return the `repairs` of each table, as `redact_repair` returns them."""
    return {
        table: [redact_repair(redactor, repair) for repair in group]
        for table, group in repairs.items()
    }


def redact_repair(redactor: Redactor, repair: Repair) -> Repair:
    """Hide sensitive values in the evidence, and withhold a statement that contains any.

    A statement that changes data is never edited: it is either the real one or absent.
    """
    # The evidence goes first, so that the redactor recognizes its values in the statement.
    evidence = redactor.redact_prose(repair.evidence, repair.table, (repair.column, repair.origin))
    if redactor.redact_sql(repair.sql, repair.table) == repair.sql:
        return replace(repair, evidence=evidence)
    return replace(repair, evidence=evidence, sql="", requirement=_HIDDEN_STATEMENT_NOTE)


def redact_suggestions(
    redactor: Redactor, suggestions: pa.Table, target: str, table: str
) -> pa.Table:
    """Return `suggestions` with sensitive values hidden, or the same object if it has none.

    A column with a hidden value becomes text. The suggested values are classified as `target`.
    """
    *identifying_columns, _suggested, _probability, _method = suggestions.column_names
    for index, name in enumerate([*identifying_columns, target]):
        cells = suggestions[index].to_pylist()
        # The keys are texts, because a list or a struct is not hashable.
        distinct = {str(cell): cell for cell in cells if cell is not None}
        values = [key if isinstance(v, list | dict) else v for key, v in distinct.items()]
        redacted = redactor.redact_values(values, name, table)
        if redacted != values:
            text_by_key = dict(zip(distinct, map(to_canonical_text, redacted), strict=True))
            texts = [None if cell is None else text_by_key[str(cell)] for cell in cells]
            suggestions = suggestions.set_column(
                index, suggestions.column_names[index], pa.array(texts, pa.string())
            )
    return suggestions


def redact_bias(redactor: Redactor, bias: CompleteCaseBias) -> CompleteCaseBias:
    """Return `bias` with the sensitive values in its shifts of shares hidden."""
    shares = tuple(
        replace(shift, value=redactor.redact_values([shift.value], shift.column, bias.table)[0])
        for shift in bias.shares
    )
    return replace(bias, shares=shares)


def _redact_attributes(
    redactor: Redactor, attributes: Sequence[Attribute], table: str
) -> tuple[Attribute, ...]:
    def redact_states(attribute: Attribute) -> Attribute:
        values = [state for state in attribute.states if state not in (MISSING, POOLED)]
        labels = redactor.redact_values(values, attribute.name, table)
        by_state = dict(zip(values, labels, strict=True))
        return replace(attribute, states=tuple(by_state.get(s, s) for s in attribute.states))

    return tuple(map(redact_states, attributes))
