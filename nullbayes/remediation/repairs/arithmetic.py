"""Fills a column that is the sum, difference, product or ratio of two others."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from sqlglot import exp

from nullbayes.core.counts import FloatArray
from nullbayes.core.formatting import format_count
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.remediation.repairs.context import RepairContext, build_present_predicate
from nullbayes.remediation.repairs.method import RepairMethod, RepairProposal
from nullbayes.remediation.repairs.sample import (
    MIN_CONFIRMING_ROWS,
    MIN_EVIDENCE_BITS,
    RepairSampleColumn,
    combine_codes,
    compute_surprisal_bits,
    select_nearest_indices,
)
from nullbayes.sources.base import Source
from nullbayes.sql import nodes
from nullbayes.sql.dialects import Type
from nullbayes.sql.relation import Relation
from nullbayes.sql.states import build_double

_OPERATIONS = frozendict(
    {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
)
_SQL_OPERATORS = frozendict({"+": exp.Add, "-": exp.Sub, "*": exp.Mul})
_MAX_OPERANDS = 60
_PROBE_ROW_COUNT = 24
_MAX_DECIMALS = 9
# In units of the last decimal: above floating-point error, and below any real remainder.
_LAST_DECIMAL_TOLERANCE = 1e-4
_DOUBLE_RELATIVE_TOLERANCE = 1e-12
_FLOAT32_RELATIVE_TOLERANCE = 1e-6


@immutable(eq=False, kw_only=True)
class FormulaFill(RepairMethod):
    """Computes the column from its two `input_columns`.

    Attributes:
        operator_symbol: One of +, -, * and /.
        decimals: The column's number of decimals, or None if it has full floating-point precision.
        is_rounded: Whether the formula's results have more decimals than the column.
        has_unrepresentable_results: Whether the result for some missing cell has no unambiguous
            representation with `decimals`.
    """

    name = "arithmetic"

    operator_symbol: str
    decimals: int | None
    is_rounded: bool
    has_unrepresentable_results: bool = False

    @property
    def origin(self) -> str:
        """The formula, such as "qty * price"."""
        return f" {self.operator_symbol} ".join(self.input_columns)

    @property
    def evidence(self) -> str:
        """A sentence that states in how many rows the formula holds."""
        rounded = f", to {format_count(self.decimals or 0, 'decimal')}," if self.is_rounded else ""
        return f"{self.column} equals {self.origin}{rounded} in all {self.support:,} filled rows."

    def verify(self, source: Source, context: RepairContext) -> Self | None:
        """Return the method with its support if the formula holds in every row, or else None."""
        relation = context.evidence_relation
        actual, is_present = (
            relation.build_raw_value(self.column),
            build_present_predicate(relation, self.column),
        )
        if self.decimals is None:
            relative_tolerance = build_double(
                _get_relative_tolerance(relation.get_column(self.column))
            )
            tolerance: exp.Expr = exp.Mul(this=exp.Abs(this=actual), expression=relative_tolerance)
        else:
            tolerance = build_double(_compute_absolute_tolerance(self.decimals, self.is_rounded))
        matches = exp.LTE(this=self._build_absolute_error(context, actual), expression=tolerance)
        is_unrepresentable = nodes.build_and(
            [
                relation.build_missing_predicate(self.column),
                nodes.build_not_true(self._build_representable_predicate(context)),
            ]
        )
        counts = map(
            nodes.build_count_if,
            (is_present, nodes.build_and([is_present, matches]), is_unrepresentable),
        )
        has_operands = nodes.build_and(self._build_operand_predicates(relation))
        ((row_count, match_count, unrepresentable_count),) = source.fetch_rows(
            relation.build_select(*counts, where=has_operands)
        )
        if match_count < row_count:
            return None
        return replace(
            self, support=int(row_count), has_unrepresentable_results=bool(unrepresentable_count)
        )

    def build_value(self, context: RepairContext, donor_value: exp.Expr) -> exp.Expr:
        """Return the formula's result, rounded to the column's decimals."""
        result = self._build_result(context)
        if self.decimals is None or self._has_integer_result(context):
            return result
        return exp.Round(this=result, decimals=nodes.build_number(self.decimals))

    def build_predicates(self, context: RepairContext, donor_value: exp.Expr) -> list[exp.Expr]:
        """Return conditions that the operands are usable and the result is representable."""
        return [
            *self._build_operand_predicates(context.donor_relation),
            *(
                [self._build_representable_predicate(context)]
                if self.has_unrepresentable_results
                else []
            ),
        ]

    def _build_operand_predicates(self, relation: Relation) -> list[exp.Expr]:
        predicates = [build_present_predicate(relation, *self.input_columns)]
        for name in self.input_columns:
            predicates += filter(
                None,
                [
                    relation.dialect.build_orderable_predicate(
                        relation.build_raw_value(name), relation.get_column(name)
                    )
                ],
            )
        if self.operator_symbol == "/":
            predicates.append(
                exp.NEQ(
                    this=relation.build_raw_value(self.input_columns[1]),
                    expression=nodes.build_number(0),
                )
            )
        return predicates

    def _build_representable_predicate(self, context: RepairContext) -> exp.Expr:
        """Return a predicate that excludes results such as 2.4 items, or a rounding tie."""
        if self.decimals is None:
            return exp.true()
        limit = (
            0.5 - _LAST_DECIMAL_TOLERANCE if self.is_rounded else _LAST_DECIMAL_TOLERANCE
        ) / 10**self.decimals
        distance = self._build_absolute_error(context, self.build_value(context, exp.Null()))
        return exp.LT(this=distance, expression=build_double(float(f"{limit:.4g}")))

    def _build_absolute_error(self, context: RepairContext, value: exp.Expr) -> exp.Expr:
        double_value = nodes.build_cast(value, Type.DOUBLE)
        return exp.Abs(this=exp.Sub(this=self._build_result(context), expression=double_value))

    def _has_integer_result(self, context: RepairContext) -> bool:
        kinds = {context.relation.get_column(name).kind for name in self.input_columns}
        return kinds == {ColumnKind.INTEGER} and self.operator_symbol != "/"

    def _build_result(self, context: RepairContext) -> exp.Expr:
        relation = context.relation
        columns = [relation.get_column(name) for name in self.input_columns]
        left, right = (_widen_operand(context, column) for column in columns)
        if self.operator_symbol == "/":
            left = nodes.build_cast(relation.build_raw_value(self.input_columns[0]), Type.DOUBLE)
            result: exp.Expr = exp.Div(this=left, expression=right, typed=True, safe=True)
        else:
            result = _SQL_OPERATORS[self.operator_symbol](this=left, expression=right)
        is_float = self.operator_symbol == "/" or any(
            column.kind is ColumnKind.FLOAT for column in columns
        )
        # sqlglot uses the type to add a cast where an engine's ROUND needs one.
        result.type = exp.DataType(this=Type.DOUBLE if is_float else Type.DECIMAL)
        return result


def _widen_operand(context: RepairContext, column: Column) -> exp.Expr:
    """Return the column in a type that neither overflows nor loses precision."""
    relation = context.relation
    raw_value = relation.build_raw_value(column.name)
    if relation.dialect.has_dynamic_types:
        return raw_value
    if column.kind is ColumnKind.INTEGER and column.type.upper() not in ("BIGINT", "HUGEINT"):
        return nodes.build_cast(raw_value, Type.BIGINT)
    return relation.dialect.normalize_value(raw_value, column)


def propose_formulas(
    columns: Sequence[RepairSampleColumn], targets: Sequence[RepairSampleColumn]
) -> Iterator[RepairProposal]:
    """Yield the formulas on two of `columns` that equal one of `targets` in the sample."""
    numeric_indices = [
        i for i, c in enumerate(columns) if c.column.kind.is_number and c.distinct_count > 1
    ]
    if len(numeric_indices) < 3:
        return
    numbers = np.stack([columns[index].numbers for index in numeric_indices])
    for target in (target for target in targets if target.column.kind.is_number):
        index = columns.index(target)
        operand_indices = select_nearest_indices(
            [other for other in numeric_indices if other != index], index, _MAX_OPERANDS
        )
        decimals = _infer_decimals(target)
        operands = [columns[other] for other in operand_indices]
        with np.errstate(all="ignore"):
            proposals = [
                _check_formula_on_sample(operands[left], symbol, operands[right], target, decimals)
                for left, symbol, right in _probe_formulas(
                    numbers[np.searchsorted(numeric_indices, operand_indices)], target, decimals
                )
                if operands[left].distinct_count * operands[right].distinct_count
                >= MIN_CONFIRMING_ROWS
            ]
        yield from filter(None, proposals)


def _probe_formulas(
    operands: FloatArray, target: RepairSampleColumn, decimals: int | None
) -> Iterator[tuple[int, str, int]]:
    """Yield the left index, operator and right index of each formula that holds in a few rows.

    The rows are those with the fewest missing operands, preferably with distinct target values.
    """
    usable_rows = np.flatnonzero(np.isfinite(target.numbers) & (target.numbers != 0))
    missing_counts = np.isnan(operands[:, usable_rows]).sum(axis=0)
    usable_rows = usable_rows[np.argsort(missing_counts, kind="stable")]
    first_occurrences = np.sort(np.unique(target.codes[usable_rows], return_index=True)[1])
    rows = np.r_[usable_rows[first_occurrences], usable_rows][:_PROBE_ROW_COUNT]
    probes, expected = operands[:, rows], target.numbers[rows]
    tolerances = _compute_row_tolerances(expected, target.column, decimals, True)
    for symbol, operation in _OPERATIONS.items():
        distances = np.abs(operation(probes[:, None], probes[None]) - expected)
        matches = (distances <= tolerances).any(axis=2)
        matches &= ~(np.isfinite(distances) & (distances > tolerances)).any(axis=2)
        for left, right in zip(*np.nonzero(matches), strict=True):
            if left < right or (left > right and symbol in "-/"):
                yield int(left), symbol, int(right)


def _check_formula_on_sample(
    left: RepairSampleColumn,
    symbol: str,
    right: RepairSampleColumn,
    target: RepairSampleColumn,
    decimals: int | None,
) -> RepairProposal | None:
    """Return a proposal if the formula holds in the whole sample, with enough evidence."""
    results = _OPERATIONS[symbol](left.numbers, right.numbers)
    is_comparable = np.isfinite(results) & target.present_mask
    actual = target.numbers[is_comparable]
    distances = np.abs(results[is_comparable] - actual)
    tolerances = _compute_row_tolerances(actual, target.column, decimals, True)
    if not (distances <= tolerances).all():
        return None
    # A row in which the formula only adds 0 or multiplies by 1 fits other formulas too.
    is_informative = np.abs(actual) > tolerances
    for operand in (left, right):
        is_informative &= (
            np.abs(np.abs(actual) - np.abs(operand.numbers[is_comparable])) > tolerances
        )
    _, distinct_rows = np.unique(
        combine_codes(left.codes, right.codes)[is_comparable][is_informative], return_index=True
    )
    if (
        len(distinct_rows) < MIN_CONFIRMING_ROWS
        or compute_surprisal_bits(target.codes[is_comparable])[is_informative][distinct_rows].sum()
        < MIN_EVIDENCE_BITS
    ):
        return None
    method = FormulaFill(
        column=target.column.name,
        input_columns=(left.column.name, right.column.name),
        operator_symbol=symbol,
        decimals=decimals,
        is_rounded=bool(
            (distances > _compute_row_tolerances(actual, target.column, decimals, False)).any()
        ),
    )
    return RepairProposal(method, ~target.present_mask & np.isfinite(results))


def _infer_decimals(data: RepairSampleColumn) -> int | None:
    """Return the fewest decimals that represent every value, or None if that is too many."""
    numbers = data.numbers[np.isfinite(data.numbers)]
    exact_decimals = (
        d for d in range(_MAX_DECIMALS + 1) if (np.round(numbers, d) == numbers).all()
    )
    with np.errstate(over="ignore"):
        return next(exact_decimals, None)


def _compute_row_tolerances(
    values: FloatArray, column: Column, decimals: int | None, is_rounded: bool
) -> FloatArray:
    if decimals is None:
        return np.abs(values) * _get_relative_tolerance(column)
    return np.full(len(values), _compute_absolute_tolerance(decimals, is_rounded))


def _compute_absolute_tolerance(decimals: int, is_rounded: bool) -> float:
    return float((0.5 * is_rounded + _LAST_DECIMAL_TOLERANCE) / 10**decimals)


def _get_relative_tolerance(column: Column) -> float:
    return (
        _DOUBLE_RELATIVE_TOLERANCE
        if "DOUBLE" in column.type.upper()
        else _FLOAT32_RELATIVE_TOLERANCE
    )
