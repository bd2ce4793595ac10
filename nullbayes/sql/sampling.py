"""The query for a bounded, deterministic, stratified sample of rows."""

from collections.abc import Sequence

from sqlglot import exp

from nullbayes.core.counts import FloatArray, IntArray
from nullbayes.core.schema import ColumnKind
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation
lazy from nullbayes.sql.aggregates import build_inner_column, select_from_subquery

DRAW_MODULUS = 2_147_483_647  # a prime
# DRAW_MODULUS divided by the golden ratio, which spreads consecutive row numbers evenly.
_STRIDE = 1_327_217_885


def build_sample_value(relation: Relation, name: str, max_length: int) -> exp.Expr:
    """Return the column's expression for a sample.

    Text is truncated to `max_length` + 1 characters, so that longer values remain detectable.
    """
    value, kind = relation.build_value(name), relation.get_column(name).kind
    if kind is ColumnKind.TEXT:
        return exp.Substring(
            this=value, start=nodes.build_number(1), length=nodes.build_number(max_length + 1)
        )
    if kind.is_time and relation.dialect.can_hold_invalid_values(relation.get_column(name)):
        invalid_value = nodes.build_case(
            [(relation.build_missing_predicate(name), exp.Null())], relation.build_raw_value(name)
        )
        return exp.Coalesce(this=value, expressions=[invalid_value])
    return relation.dialect.nullify_infinite_time(value) if kind.is_time else value


def build_sample_query(
    relation: Relation,
    items: Sequence[exp.Expr],
    sampling_rate: float,
    strata: Sequence[tuple[exp.Expr, float]],
    extra_predicate: exp.Expr | None = None,
) -> exp.Select:
    """Return a query for each sampled row's draw, followed by `items`.

    A draw is a pseudo-random integer below `DRAW_MODULUS`, computed from the row number.

    Args:
        relation: The rows to sample.
        items: The expressions to select.
        sampling_rate: The fraction of all rows to select.
        strata: Pairs of a predicate and a higher sampling rate for the rows that satisfy it.
        extra_predicate: Selects further rows, whose draw is increased by `DRAW_MODULUS`.
    """
    if relation.row_id:
        row_number: exp.Expr = nodes.build_column(relation.row_id, relation.qualifier)
    else:
        row_number = relation.dialect.build_row_number()
    stride = nodes.build_cast(nodes.build_number(_STRIDE), exp.DType.BIGINT)
    reduced_number = exp.Abs(
        this=exp.Mod(this=row_number, expression=nodes.build_number(DRAW_MODULUS))
    )
    draw = exp.Mod(
        this=exp.Mul(this=reduced_number, expression=stride),
        expression=nodes.build_number(DRAW_MODULUS),
    )
    aliased_items = [nodes.build_alias(item, f"item_{i}") for i, item in enumerate([draw, *items])]
    if sampling_rate >= 1:
        return relation.build_select(*aliased_items)
    oversampled_strata = sorted(
        (s for s in strata if s[1] > sampling_rate), key=lambda stratum: -stratum[1]
    )
    limit = max_limit = nodes.build_number(_compute_draw_threshold(sampling_rate))
    if oversampled_strata:
        limit = nodes.build_case(
            [
                (predicate, nodes.build_number(_compute_draw_threshold(rate)))
                for predicate, rate in oversampled_strata
            ],
            limit,
        )
        max_limit = nodes.build_number(_compute_draw_threshold(oversampled_strata[0][1]))
    selection_items = [
        nodes.build_alias(limit, "draw_limit"),
        nodes.build_alias(extra_predicate or exp.false(), "is_extra"),
    ]
    # The constant bound is redundant, but avoids evaluating the CASE for most rows.
    is_sampled = nodes.build_and(
        [
            exp.LT(this=build_inner_column("item_0"), expression=threshold)
            for threshold in (max_limit, build_inner_column("draw_limit"))
        ]
    )
    sort_key = nodes.build_case(
        [(is_sampled, build_inner_column("item_0"))],
        nodes.build_sum([build_inner_column("item_0"), nodes.build_number(DRAW_MODULUS)]),
    )
    return select_from_subquery(
        relation.build_select(*aliased_items, *selection_items),
        nodes.build_alias(sort_key, "sort_key"),
        *(build_inner_column(f"item_{i + 1}") for i in range(len(items))),
        where=nodes.build_or([is_sampled, build_inner_column("is_extra")]),
    )


def decode_row_numbers(draws: FloatArray) -> IntArray:
    """Return the row number behind each draw, which is given as a fraction of `DRAW_MODULUS`."""
    residues: IntArray = (draws * DRAW_MODULUS).round().astype("int64") % DRAW_MODULUS
    return residues * pow(_STRIDE, -1, DRAW_MODULUS) % DRAW_MODULUS


def _compute_draw_threshold(sampling_rate: float) -> int:
    return int(sampling_rate * DRAW_MODULUS) + 1
