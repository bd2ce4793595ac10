"""The wording and JSON of absent rows, shared by scans, audits and comparisons."""

from collections.abc import Sequence

from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.formatting import format_conditions, format_count, format_list
from nullbayes.core.grains import SECONDS_PER_DAY, AbsenceShape, AbsentRows, AbsentRun, Grain

_UNIT_SECONDS = frozendict(
    week=7 * SECONDS_PER_DAY, day=SECONDS_PER_DAY, hour=3600, minute=60, second=1
)
_UNIT_MONTHS = frozendict(year=12, quarter=3, month=1)
_MAX_LISTED_RUNS = 3


def format_step(grain: Grain) -> str:
    """Return the grain's step in words, such as "day" or "15 minutes"."""
    length = grain.step_months or grain.step_seconds
    units = _UNIT_MONTHS if grain.step_months else _UNIT_SECONDS
    unit = next(unit for unit, size in units.items() if length % size == 0)
    return unit if length == units[unit] else f"{length // units[unit]} {unit}s"


def describe_absent_rows(absent: AbsentRows) -> str:
    """Return the sentences that say which rows are absent, and from which grain."""
    grain, run = absent.grain, absent.runs[0]
    subject = format_count(absent.row_count, "row is", "rows are")
    steps = _format_steps(absent.step_count, grain)
    match absent.shape:
        case AbsenceShape.RUN if absent.run_count == 1:
            detail = f": {steps} {_format_interval(run)}{_format_entities(run, absent)}"
        case AbsenceShape.TRAILING:
            detail = f": {steps} from {run.first} to the newest time{_format_entities(run, absent)}"
        case AbsenceShape.HOLIDAYS | AbsenceShape.REPEATED:
            dates = list(dict.fromkeys(sorted(run.first for run in absent.runs)))
            kind = (
                "on holidays"
                if absent.shape is AbsenceShape.HOLIDAYS
                else "at times when the table has none"
            )
            runs = format_count(absent.run_count, "run")
            detail = f" {kind}: {steps} in {runs}, from {format_list(dates, _MAX_LISTED_RUNS)}"
        case _:
            detail = (
                f" in {format_count(absent.run_count, 'run')}. The largest lasts "
                f"{_format_steps(run.step_count, grain)} {_format_interval(run)}"
                f"{_format_entities(run, absent)}"
            )
    keys = format_list([*grain.entity_columns, format_step(grain)])
    return f"{subject} absent{detail}. Otherwise there is one row per {keys}."


def _format_steps(count: int, grain: Grain) -> str:
    step = format_step(grain)
    return (
        f"{format_count(count, 'step')} of {step}"
        if step[0].isdigit()
        else format_count(count, step)
    )


def _format_interval(run: AbsentRun) -> str:
    return f"({run.first})" if run.first == run.last else f"from {run.first} to {run.last}"


def _format_entities(run: AbsentRun, absent: AbsentRows) -> str:
    if not absent.grain.entity_columns:
        return ""
    values = f"{run.entity_count:,} values of {format_list(absent.grain.entity_columns)}"
    if not run.entity:
        return f", for {'all ' * absent.is_shared}{values}"
    where = f"where {format_conditions(run.entity)}"
    return f", for {values} {where}" if run.entity_count > 1 and run.entity[1:] else f", {where}"


def summarize_absent_rows(findings: Sequence[Finding]) -> str:
    """Return the clause that counts the absent rows which do not look intended, or ""."""
    row_count = sum(
        f.rows for f in findings if f.details.absent_rows and f.verdict is not Verdict.INTENDED
    )
    return (
        f"{format_count(row_count, 'row is', 'rows are')} absent from a regular series"
        if row_count
        else ""
    )
