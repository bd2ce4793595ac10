"""How often the first fix names a planted fault."""

import operator

import duckdb
import numpy as np
import pandas as pd

import nullbayes
from benchmarks.harness import Plan, print_header, print_row
from benchmarks.planted import INTENDED_COLUMNS, JOINED_SHAPES, SHAPES, PlantedCase, generate_case
from nullbayes.core.conditions import Condition
from nullbayes.core.findings import FindingKind, Verdict
from nullbayes.scanning.ranking import TableReport

_FIRST_SEED, _TABLES_PER_SHAPE = 20_000, 60

# A threshold can only be placed to within the rows that the fault happened to spare.
_MIN_OVERLAP = 0.9
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def scan_case(case: PlantedCase) -> TableReport:
    with duckdb.connect() as connection:
        for name, frame in case.tables.items():
            connection.from_df(frame).create(name)
        return nullbayes.fixes(connection, table="items", examples=0).report("items")


def is_fault_identified(case: PlantedCase, report: TableReport) -> bool:
    """Return whether the first fix has the fault's columns, its cause's columns and its rows."""
    fix = report.fixes[0]

    if set(fix.columns) != case.columns or {c.column for c in fix.conditions} != case.cause:
        return False
    if case.rows is None:
        return fix.kind is FindingKind.BLOCK
    rows = np.logical_and.reduce([_select_rows(case, condition) for condition in fix.conditions])
    is_threshold = any(condition.op in _COMPARISONS for condition in fix.conditions)
    overlap = (rows & case.rows).sum() / (rows | case.rows).sum()
    return bool(overlap >= (_MIN_OVERLAP if is_threshold else 1))


def _select_rows(case: PlantedCase, condition: Condition) -> np.ndarray:
    items, makers = case.tables["items"], case.tables["makers"].set_index("id")
    if condition.op == "has no match in":
        return ~items[condition.column].isin(makers.index).to_numpy()
    table, _, name = condition.column.rpartition(".")
    values = items["maker_id"].map(makers[name]) if table else items[name]
    operands = [pd.Timestamp(v) if hasattr(v, "year") else v for v in condition.values]
    if condition.op in _COMPARISONS:
        return _COMPARISONS[condition.op](values, operands[0]).to_numpy()
    if condition.op == "is null":
        return values.isna().to_numpy()
    return (values.isin(operands) != (condition.op == "not in")).to_numpy()


def has_most_nulls(case: PlantedCase) -> bool:
    """Return whether the fault's columns lead the list by NULL count."""
    counts = case.tables["items"].isna().sum().nlargest(len(case.columns))
    return set(counts.index) == case.columns


def has_claim(report: TableReport) -> bool:
    """Return whether there is a mistake, or a cause or block outside INTENDED_COLUMNS."""
    return any(
        finding.verdict is Verdict.MISTAKE
        or (
            finding.kind is not FindingKind.SCATTERED
            and not set(finding.columns) <= set(INTENDED_COLUMNS)
        )
        for finding in report.findings
    )


def measure_faults(plan: Plan) -> None:
    seeds = range(_FIRST_SEED, _FIRST_SEED + plan.scale_size(_TABLES_PER_SHAPE))
    print_header(
        "fault",
        "tables",
        "listed first",
        "and called a mistake",
        "has the most NULLs",
        "seeds missed",
    )
    for shape in [*SHAPES, *JOINED_SHAPES]:
        missed, mistake_count, counted = [], 0, 0
        for seed in seeds:
            case = generate_case(shape, seed)
            report = scan_case(case)
            if is_fault_identified(case, report):
                mistake_count += report.fixes[0].verdict is Verdict.MISTAKE
            else:
                missed.append(seed)
            counted += has_most_nulls(case)
        shares = (
            count / len(seeds) for count in (len(seeds) - len(missed), mistake_count, counted)
        )
        print_row(shape, len(seeds), *(f"{share:.1%}" for share in shares), missed or "")
    clean = range(seeds.start, seeds.start + 5 * len(seeds))
    claims = sum(has_claim(scan_case(generate_case(None, seed))) for seed in clean)
    print(f"\nWith no fault, {claims} of {len(clean)} tables get a claim.")
