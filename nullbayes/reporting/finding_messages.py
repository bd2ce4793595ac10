"""The wording of findings, shared by the terminal, JSON and HTML outputs."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from nullbayes.core.column_roles import get_row_nouns
from nullbayes.core.conditions import Condition
from nullbayes.core.findings import Finding, FindingKind, Lead, Verdict
from nullbayes.core.formatting import (
    format_conditions,
    format_count,
    format_list,
    format_percent,
    format_value,
)
from nullbayes.core.schema import Relationship
from nullbayes.reporting import origin_messages
from nullbayes.reporting.absent_row_messages import describe_absent_rows, summarize_absent_rows
lazy from nullbayes.core.rules import VERDICT_PHRASES
lazy from nullbayes.profiling.predictors import PredictorEvidence
lazy from nullbayes.scanning.ranking import count_cells_by_verdict

BLANK_CONVENTION_NOTE = "Your verdict covers blank text in every table, also in future ones."
_MAX_NAMES = 6  # columns or values listed before "and 3 more"
_MIN_BLANK_COLUMNS = 3
_COMPLETE_SUMMARY = "No cell is missing."
_RATE_TOLERANCE = 0.02  # per-column rates within this range are reported as one rate
_AMOUNT_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


def summarize_verdicts(findings: Sequence[Finding]) -> str:
    """Summarize the missing cells by verdict, then the placeholders and the absent rows."""
    text, absent = _summarize_cells(findings), summarize_absent_rows(findings)
    if text == _COMPLETE_SUMMARY and absent:
        return f"{absent}. The other rows have no NULL."
    return f"{text} {absent}." if absent else text


def _summarize_cells(findings: Sequence[Finding]) -> str:
    cells = count_cells_by_verdict(findings)
    has_nulls = cells.total() > 0
    text = _COMPLETE_SUMMARY
    if has_nulls:
        has_origins = any(finding.origin for finding in findings)
        origin_note = ", with those created in SQL" if has_origins else ""
        mistakes = format_count(
            cells[Verdict.MISTAKE], "looks like a mistake", "look like mistakes"
        )
        text = (
            f"Of {format_count(cells.total(), 'missing cell')}{origin_note}, {mistakes}, "
            f"{format_count(cells[Verdict.INTENDED], 'looks', 'look')} intended and "
            f"{format_count(cells[Verdict.UNEXPLAINED], 'is', 'are')} unexplained."
        )
    if blank_count := count_blanks_used_as_null(findings):
        return (
            f"{text if has_nulls else 'No cell is NULL.'} This source writes a blank in place "
            f"of NULL, in {format_count(blank_count, 'cell')}. They are judged as gaps below, and "
            "--missing '' counts them as missing."
        )
    placeholder_findings = [
        finding
        for finding in findings
        if finding.placeholders and finding.verdict is not Verdict.POSSIBLE
        if finding.verdict is Verdict.MISTAKE or not finding.assessment.is_stand_in
    ]
    placeholder_count = sum(finding.total_cells for finding in placeholder_findings)
    if placeholder_count and not has_nulls:
        subject = format_count(placeholder_count, "holds", "hold")
        text = f"No cell is NULL, but {subject} a placeholder instead."
    elif placeholder_count:
        text += f" {format_count(placeholder_count, 'more holds', 'more hold')} a placeholder."
    if any({"", "\0"} & finding.placeholders.keys() for finding in placeholder_findings):
        text += " --missing '' counts blanks as missing."
    return text


def count_blanks_used_as_null(findings: Sequence[Finding]) -> int:
    """Return the blank cell count if the source evidently writes blanks for NULL, else 0.

    That is the case when blanks occur in several columns and outnumber the NULLs.
    """
    blank_findings = [finding for finding in findings if "" in finding.placeholders]
    similar = [other for finding in blank_findings for other in finding.similar]
    columns = {(finding.table, name) for finding in blank_findings for name in finding.columns}
    columns |= {(other.table, name) for other in similar for name in other.columns}
    blank_count = sum(finding.placeholders[""] for finding in blank_findings)
    blank_count += sum(other.cells for other in similar)
    null_count = count_cells_by_verdict(findings).total()
    return blank_count if len(columns) >= _MIN_BLANK_COLUMNS and blank_count > null_count else 0


def describe_finding(finding: Finding, max_names: int | None = _MAX_NAMES) -> str:
    """Return the message of a finding: what is missing, where, and what it propagates to.

    Args:
        finding: The finding to describe.
        max_names: How many columns or values are listed before "and N more"; None lists all.
    """
    own_cells = {name: finding.cells_by_column[name] for name in finding.own_columns}
    text = _describe_by_kind(replace(finding, cells_by_column=own_cells), max_names)
    if fields := finding.details.enclosed_fields:
        text += f" That includes the {format_count(len(fields), 'field')} inside."
    if lead := finding.details.lead:
        text += f" {_describe_lead(lead)}"
    for donor in finding.details.donors[:max_names]:
        subject = "the value" if len(finding.own_columns) == 1 else donor.target
        share = "all" if donor.rows == finding.rows else f"{donor.rows:,}"
        if donor.is_rename:
            name = "It" if len(finding.own_columns) == 1 else donor.target
            text += f" {name} looks renamed to {donor.label}, which has a value in {share} of them."
        else:
            text += f" {donor.label} has {subject} in {share} of them."
    if finding.similar:
        text += f" {_describe_similar_findings(finding)}"
    stated_reasons = finding.details.stated_reasons
    if reasons := [f"{reason} ({count:,})" for reason, count in stated_reasons.items()]:
        text += f" The file says why: {format_list(reasons, max_names)}."
    for copy in finding.downstream:
        if not copy.via:
            rows = format_count(copy.rows, "row")
            text += f" {copy.table}.{copy.column} copies the gap into {rows}."
    return f"{text} {origin_messages.describe_downstream_tables(finding)}".rstrip()


def _describe_by_kind(finding: Finding, max_names: int | None) -> str:
    if finding.details.absent_rows:
        return describe_absent_rows(finding.details.absent_rows)
    match finding.kind:
        case FindingKind.ORIGIN:
            return origin_messages.describe_origin_finding(finding, describe_finding)
        case FindingKind.RULE | FindingKind.SEGMENT if finding.details.copied_from:
            return _describe_copy(finding)
        case FindingKind.RULE:
            return _describe_rule(finding, max_names)
        case FindingKind.SEGMENT:
            return _describe_segment(finding, max_names)
        case FindingKind.EXCEPTION:
            return _describe_exception(finding, max_names)
        case FindingKind.PLACEHOLDER:
            return _describe_placeholder(finding, max_names)
        case FindingKind.BLOCK:
            return _describe_block(finding, max_names)
        case FindingKind.EMPTY:
            return f"{_format_subject(finding.columns, max_names)} empty: missing in every row."
        case _:
            return _describe_residual(finding, max_names)


def _describe_exception(finding: Finding, max_names: int | None) -> str:
    subject = _format_subject(finding.columns, max_names, "or")
    rows = format_count(finding.rows, "row")
    rule = _format_segment(finding, max_names, finding.broken_rule)
    return f"{subject} missing in {rows} outside its rule (missing where {rule})."


def _describe_residual(finding: Finding, max_names: int | None) -> str:
    """Describe missing values that no condition explains."""
    rows = _format_uncovered_rows(finding)
    if len(finding.columns) > 1 and finding.shape is FindingKind.SCATTERED and finding.outside:
        subject = _format_subject(finding.columns, max_names)
        rate = format_percent(finding.outside.rate)
        return f"{subject} sparse keys, missing in {rate} of their objects on average."
    if not finding.details.outages:
        return f"{finding.columns[0]} is missing in {rows}{_format_no_cause_suffix(finding)}."
    subject = _format_subject(finding.columns, max_names)
    together = " together" if len(finding.columns) > 1 else ""
    return f"{subject} missing{together} in {rows}{_describe_outages(finding)}."


def summarize_cause(finding: Finding) -> str:
    """Return a short label for the cause of a finding, or "" if no cause is known."""
    if finding.origin:
        return f"created in {finding.origin.table}"
    if finding.follows:
        return f"from {finding.follows.table}"
    if finding.details.donors:
        return f"values in {finding.details.donors[0].label}"
    if finding.details.copied_from:
        return f"copied from {finding.details.copied_from.table}"
    if finding.kind in (FindingKind.RULE, FindingKind.SEGMENT):
        is_short = all(len(condition.values) <= 1 for condition in finding.conditions)
        columns = format_list(list(dict.fromkeys(c.column for c in finding.conditions)))
        return format_conditions(finding.conditions) if is_short else f"by {columns}"
    if finding.kind is FindingKind.BLOCK:
        return f"with {format_count(len(finding.own_columns) - 1, 'other column')}"
    if finding.details.outages:
        return format_count(finding.details.outages.count, "outage")
    default_label = "optional" if finding.verdict is Verdict.INTENDED else ""
    if finding.kind is FindingKind.ABSENT_ROWS:
        return "absent rows"
    label_by_kind = {FindingKind.EMPTY: "empty", FindingKind.EXCEPTION: "exceptions"}
    return label_by_kind.get(finding.kind, default_label)


def describe_impact(finding: Finding) -> str:
    """Describe the size of a finding and how many rows its repair would complete."""
    if finding.kind is FindingKind.ABSENT_ROWS:
        return format_count(finding.rows, "absent row")
    size = f"{format_count(finding.rows, 'row')}, {format_count(finding.cells, 'cell')}"
    if not finding.completes or finding.verdict in (Verdict.INTENDED, Verdict.POSSIBLE):
        return size
    text = f"{size}. Fixing it would make {format_count(finding.completes, 'row')} complete"
    if finding.completes_so_far != finding.completes:
        text += f", or {finding.completes_so_far:,} together with this table's earlier fixes"
    return text


def format_mark_note(finding: Finding) -> str:
    """Return the clause that says who marked a finding, or "" if it is not marked."""
    if not finding.marked:
        return ""
    return f", as {'an agent' if finding.marked_by_agent else 'you'} marked it"


def format_verdict_label(finding: Finding) -> str:
    """Return the verdict with its confidence, or with a note that says who set it."""
    if (phrase := VERDICT_PHRASES.get(finding.verdict)) is None:
        probability = _format_confidence(finding.assessment.defect_probability)
        return f"Unsure · {probability} likely a mistake"
    if finding.declared:
        return f"{phrase.capitalize()}, as declared"
    note = format_mark_note(finding) or f" · {_format_confidence(finding.confidence)} sure"
    return phrase.capitalize() + note


def _format_confidence(probability: float) -> str:
    """Format a probability within 1% to 99%, because an inferred verdict is never certain."""
    return f"{min(max(probability, 0.01), 0.99):.0%}"


def describe_price(finding: Finding) -> str:
    """Describe the value of a finding's rows, as in "Hides 1.46M of 12.6M in price (12%)"."""
    price = finding.price
    assert price
    if price.rows_without_value == finding.rows:
        return f"Can't be priced: {price.measure} is missing in all of its rows."
    verb = "Covers" if finding.verdict is Verdict.INTENDED else "Hides"
    text = f"{verb} {format_amount(price.value)} of {format_amount(price.total)} in {price.measure}"
    if 0 < price.value <= price.total:
        text += f" ({format_percent(price.value / price.total)})"
    if price.rows_without_value:
        text += f", besides {format_count(price.rows_without_value, 'row')} without a value"
    return f"{text}."


def format_amount(value: float) -> str:
    """Format an amount to about three significant digits, such as 1.46M, 12.6k or 0.25."""
    rounded = float(f"{value:.3g}")
    if abs(rounded) < 10_000:
        return f"{value:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"
    scale, suffix = next(entry for entry in _AMOUNT_SUFFIXES if abs(rounded) >= entry[0])
    return f"{rounded / scale:,g}{suffix}"


def format_placeholder_option(finding: Finding) -> str:
    """Return the option or setting that counts a finding's placeholders as missing.

    A possible placeholder or a stand-in may be real in other columns, so it is set per column.
    """
    if finding.verdict is Verdict.POSSIBLE or finding.assessment.is_stand_in:
        table, column = (_quote_toml_key(name) for name in (finding.table, finding.columns[0]))
        values = json.dumps(list(finding.placeholders), ensure_ascii=False)
        return f"placeholders = {values} under [tables.{table}.columns.{column}] in nullbayes.toml"
    return " ".join(
        f"--missing{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"
        # An argument cannot contain NUL, so --missing '' also matches it.
        for text in dict.fromkeys("" if text == "\0" else text for text in finding.placeholders)
    )


def _quote_toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def describe_prediction(target: str, evidence: PredictorEvidence) -> str:
    """Compare the missing rate of `target` when a predictor is missing and when it is present."""
    return (
        f"When {evidence.column} is missing, {target} is missing in "
        f"{format_percent(evidence.rate_if_missing)} of rows; "
        f"otherwise in {format_percent(evidence.rate_if_present)}."
    )


def format_relationship(relationship: Relationship) -> str:
    """Format a foreign key as "child.column → parent", with its basis unless it is declared."""
    key = relationship.key
    basis = "" if relationship.basis == "declared" else f" ({relationship.basis})"
    return f"{relationship.child}.{'+'.join(key.columns)} → {key.parent}{basis}"


def _format_subject(columns: Sequence[str], max_names: int | None, conjunction: str = "and") -> str:
    """Return the column list with its verb, such as "a is" or "a and b are"."""
    verb = "are" if len(columns) > 1 and conjunction == "and" else "is"
    return f"{format_list(columns, max_names, conjunction)} {verb}"


def _format_segment(
    finding: Finding, max_names: int | None, conditions: Sequence[Condition] = ()
) -> str:
    return format_conditions(conditions or finding.conditions, max_names, finding.details.labels)


def _format_uncovered_rows(finding: Finding) -> str:
    rows = format_count(finding.rows, "row")
    return f"{rows} that no other finding covers" if finding.overlapped else rows


def _describe_lead(lead: Lead) -> str:
    return (
        f"A lead: that is {format_percent(lead.inside.rate)} of the rows where "
        f"{format_conditions([lead.condition])}, against {format_percent(lead.outside.rate)} "
        "elsewhere."
    )


def _describe_similar_findings(finding: Finding) -> str:
    columns = [f"{other.table}.{name}" for other in finding.similar for name in other.columns]
    cells = format_count(finding.total_cells - finding.cells, "cell")
    subject = "mark" if finding.marked else "question"
    return f"The same {subject} applies to {cells} in {format_list(columns, 3)}."


def _format_no_cause_suffix(finding: Finding) -> str:
    omits_suffix = finding.downstream or finding.details.lead or finding.verdict is Verdict.INTENDED
    return "" if omits_suffix else ", with no cause found"


def _describe_outages(finding: Finding) -> str:
    assert finding.details.outages
    outages = finding.details.outages
    share = "all" if outages.rows == finding.rows else format_percent(outages.rows / finding.rows)
    text = f", {share} of them in {format_count(outages.count, 'outage')}"
    duration = format_count(outages.longest_rows, "row")
    longest = f"{duration}, where {format_conditions(outages.longest)}"
    return f"{text}. {'The longest' if outages.count > 1 else 'It'} lasts {longest}"


def _describe_segment(finding: Finding, max_names: int | None) -> str:
    assert finding.segment
    outside_rate = finding.outside.rate if finding.outside else None
    size = format_count(finding.rows, "row")
    if finding.details.orphans and finding.details.units:
        keys = [format_value(key) for key in finding.details.orphans[:max_names]]
        keys += (
            [f"{omitted_count:,} more"]
            if (omitted_count := finding.details.units.count - len(keys))
            else []
        )
        orphan_count = format_count(finding.details.units.count, "orphaned key")
        size += f", with {orphan_count} ({format_list(keys)})"
    elif finding.details.units:
        parents = format_count(
            finding.details.units.count, *get_row_nouns(finding.details.units.table)
        )
        size = f"{format_count(finding.rows, *get_row_nouns(finding.table))}, in {parents}"
    subject = _format_subject(finding.columns, max_names)
    rows = f"{_format_segment_rate(finding)} the rows where {_format_segment(finding, max_names)}"
    if finding.segment.is_remainder:
        rows += " and that no other finding covers"
    text = f"{subject} missing in {rows}"
    if outside_rate is None:
        return f"{text}: {size}."
    if finding.segment.has_other_causes:
        return (
            f"{text}: {size}. The rate elsewhere is {format_percent(outside_rate)}, not counting "
            "rows with another known cause."
        )
    return f"{text}, against {format_percent(outside_rate)} elsewhere: {size}."


def _format_segment_rate(finding: Finding) -> str:
    """Format the missing rate inside the segment, or its range if the columns' rates differ."""
    assert finding.inside and finding.segment
    low, high = finding.segment.min_rate, finding.segment.max_rate
    if high - low > _RATE_TOLERANCE:
        return f"{format_percent(low)} to {format_percent(high)} of"
    return "all" if low == 1 else f"{format_percent(finding.inside.rate)} of"


def _describe_copy(finding: Finding) -> str:
    assert finding.details.copied_from
    parent = finding.details.copied_from
    return (
        f"{finding.columns[0]} copies {parent.table}.{parent.column}, which is missing in "
        f"{format_count(parent.rows, 'row')} of {parent.table}: "
        f"{format_count(finding.rows, 'row')} here."
    )


def _describe_rule(finding: Finding, max_names: int | None) -> str:
    """Describe a rule. An unmarked rule is phrased as a question, as data cannot prove intent."""
    assert finding.segment
    columns, is_plural = finding.columns, len(finding.columns) > 1
    exact = [name for name in columns if name in finding.segment.exact_columns]
    names = format_list([*exact, *(name for name in columns if name not in exact)], max_names)
    where, rows = _format_segment(finding, max_names), format_count(finding.rows, "row")
    if finding.is_overridden:
        return f"{names} {'are' if is_plural else 'is'} missing where {where}: {rows}."
    verb, subject = ("Are", "They are") if is_plural else ("Is", "It is")
    if finding.awaits_event:
        rate_sentence = (
            f"{subject} missing in {_format_segment_rate(finding)} these rows ({finding.rows:,})."
        )
        return f"{verb} {names} still to come where {where}? {rate_sentence}"
    share = _format_segment_rate(finding)
    text = f"{verb} {names} meant to be missing where {where}? {subject} missing in "
    text += (
        f"all {finding.rows:,} such rows"
        if share == "all"
        else f"{share} such rows ({finding.rows:,})"
    )
    if len(exact) == len(columns) and finding.outside and not finding.segment.has_other_causes:
        text += ", and hardly anywhere else" if finding.outside.part else ", and nowhere else"
    return text + (" that no other rule covers." if finding.overlapped else ".")


def _describe_placeholder(finding: Finding, max_names: int | None) -> str:
    has_multiple_values = len(finding.placeholders) > 1
    values = [
        _format_placeholder_value(text) + (f" ({rows:,})" if has_multiple_values else "")
        for text, rows in finding.placeholders.items()
    ]
    verb = "hold" if len(finding.columns) > 1 else "holds"
    subject = f"{format_list(finding.columns, max_names)} {verb}"
    rows = _format_uncovered_rows(finding)
    if finding.inside:
        where = _format_segment(finding, max_names)
        rows = f"{_format_segment_rate(finding)} the rows where {where} ({finding.rows:,})"
    elif finding.conditions and not finding.broken_rule:
        rows += f" where {_format_segment(finding, max_names)}"
    text = f"{subject} {format_list(values, max_names, 'or')} in {rows}"
    is_unconfirmed = finding.assessment.is_stand_in and finding.verdict is not Verdict.MISTAKE
    if finding.verdict is Verdict.POSSIBLE or is_unconfirmed:
        return f"{text}, which may stand for missing."
    if finding.details.outages:
        return f"{text}{_describe_outages(finding)}."
    return (
        f"{text}." if list(finding.placeholders) == [""] else f"{text}, which stands for missing."
    )


def _format_placeholder_value(text: str) -> str:
    if not text:
        return "a blank"
    is_number_or_date = re.fullmatch(r"NaN|-?\d[\d.-]*", text)
    return text if is_number_or_date else format_value(text)


def _describe_block(finding: Finding, max_names: int | None) -> str:
    """Describe columns that are missing together, then the subsets with fewer missing rows."""
    columns_by_count: dict[int, list[str]] = {}
    for name in finding.columns:
        columns_by_count.setdefault(finding.cells_by_column[name], []).append(name)
    (_, outer_columns), *nested = sorted(columns_by_count.items(), reverse=True)
    total_rows = _format_uncovered_rows(finding)
    text = f"{format_list(outer_columns, max_names)} are missing together in {total_rows}"
    layers = [f"{rows:,} also lack {format_list(names, max_names and 3)}" for rows, names in nested]
    if max_names and len(layers) > 3:
        layers[2:] = [f"fewer lack {sum(len(names) for _, names in nested[2:])} more columns"]
    return (
        text
        + _format_no_cause_suffix(finding)
        + (f"; of those, {format_list(layers)}." if layers else ".")
    )
