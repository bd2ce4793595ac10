"""Suggests a value for each missing cell of a column: by a repair, or else by Naive Bayes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from sqlglot import exp

from nullbayes.classifier.missing_targets import filter_missing_target
from nullbayes.classifier.model import Classifier
from nullbayes.classifier.scoring import (
    BoundClassifier,
    iter_scored_batches,
    parse_uniform_values,
    rename_conflicting_columns,
)
from nullbayes.core.discretization import to_canonical_text
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.remediation.repairs.context import build_present_predicate
from nullbayes.remediation.repairs.planning import RepairPlan
from nullbayes.remediation.repairs.repaired_rows import RepairedRelation
from nullbayes.sources.arrow_rows import build_export_expression
from nullbayes.sources.base import BATCH_ROW_COUNT, Source
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation

OUTPUT_COLUMNS = ("suggested", "probability", "method")
NAIVE_BAYES_METHOD = "naive bayes"


def list_suggestions(
    source: Source,
    relation: Relation,
    target: Column,
    identifying_columns: Sequence[str],
    plan: RepairPlan | None,
    model: Classifier | None,
    is_eligible: exp.Expr | None,
    as_text: bool,
) -> pa.Table:
    """Return a row for each missing value of `target`, with its suggestion.

    Args:
        source: The open source.
        relation: The table.
        target: The column for which values are suggested.
        identifying_columns: The columns to include, so that the user can find each row.
        plan: The repairs that determine values exactly. They take precedence over `model`.
        model: The classifier that predicts the other values, if there is one.
        is_eligible: A predicate for the rows to include, or None for all.
        as_text: Whether the identifying columns are to be written to a text file.

    Returns:
        The row number if the source has one, the identifying columns, and OUTPUT_COLUMNS.
    """
    repaired = RepairedRelation(relation, plan)
    extra_columns = [
        (c, build_export_expression(source, relation, c, as_text))
        for c in map(relation.get_column, identifying_columns)
    ]
    if is_numbered := relation.dialect.preserves_row_order:
        row_number = exp.Window(this=nodes.build_call("ROW_NUMBER"), order=repaired.order)
        (name,) = rename_conflicting_columns(["row"], relation.table.column_names)
        extra_columns.insert(0, (Column(name, "BIGINT", ColumnKind.INTEGER), row_number))
    header = rename_conflicting_columns(
        [column.name for column, _ in extra_columns], OUTPUT_COLUMNS
    )
    if fills := [(change.build_applies_predicate(), change) for change in repaired.changes]:
        extra_columns += [
            (
                target,
                nodes.build_case([(predicate, change.new_value) for predicate, change in fills]),
            ),
            (
                Column("method", "VARCHAR", ColumnKind.TEXT),
                nodes.build_case(
                    [
                        (predicate, nodes.build_string(change.method.name))
                        for predicate, change in fills
                    ]
                ),
            ),
        ]
    if is_eligible is not None:  # filtering here would change the row numbers
        flag = nodes.build_case([(is_eligible, nodes.build_number(1))])
        extra_columns.append((Column("eligible", "INTEGER", ColumnKind.INTEGER), flag))
    listing, names = _build_listing_relation(repaired, relation, extra_columns)
    if is_eligible is not None:
        listing = listing.add_filter(build_present_predicate(listing, names.pop()))
    listing = filter_missing_target(listing, target.name)
    if model:
        scored = list(
            iter_scored_batches(source, BoundClassifier.from_relation(model, listing), names)
        )
        batches = [batch.columns for batch in scored]
        codes = np.concatenate([batch.predicted_classes for batch in scored])
        probabilities = np.concatenate([batch.posteriors.max(axis=1) for batch in scored])
    else:
        query = listing.build_select(*map(listing.build_raw_value, names))
        batches = [
            *source.iter_column_batches(
                listing, query, [*map(listing.get_column, names)], BATCH_ROW_COUNT
            )
        ]
    columns = [pa.concat_arrays(arrays) for arrays in zip(*batches, strict=True)]
    row_count, value_texts = len(columns[0]), [*model.classes] if model else []
    methods = pa.repeat(pa.scalar(NAIVE_BAYES_METHOD if model else None, pa.string()), row_count)
    if not model:
        codes, probabilities = np.full(row_count, -1), np.full(row_count, np.nan)
    if fills:
        exact_values = columns[-2].dictionary_encode()
        exact_codes = exact_values.indices.fill_null(-1).to_numpy()
        codes = np.where(exact_codes < 0, codes, exact_codes + len(value_texts))
        probabilities, methods = (
            np.where(exact_codes < 0, probabilities, 1),
            columns[-1].fill_null(methods),
        )
        value_texts += map(to_canonical_text, exact_values.dictionary.to_pylist())
    values = pa.array(parse_uniform_values(value_texts, target.kind)).take(
        pa.array(codes, mask=codes < 0)
    )
    output_arrays = [values, pa.array(probabilities, mask=codes < 0), methods]
    table = pa.table([*columns[: len(header)], *output_arrays], names=[*header, *OUTPUT_COLUMNS])
    sort_columns = header[:1] if is_numbered else header if relation.table.key else []
    return table.sort_by([(key, "ascending") for key in sort_columns]) if sort_columns else table


def _build_listing_relation(
    repaired: RepairedRelation, relation: Relation, extra_columns: Sequence[tuple[Column, exp.Expr]]
) -> tuple[Relation, list[str]]:
    """Return `relation` with `extra_columns` appended, and the unique names given to them."""
    table = relation.table
    names = rename_conflicting_columns(
        [f"extra{index}" for index in range(len(extra_columns))], table.column_names
    )
    values = [
        *map(relation.build_raw_value, table.column_names),
        *(value for _, value in extra_columns),
    ]
    columns = [
        *table.columns,
        *(
            replace(column, name=name)
            for name, (column, _) in zip(names, extra_columns, strict=True)
        ),
    ]
    query = repaired.select(
        [*map(nodes.build_alias, values, (*table.column_names, *names), strict=True)]
    )
    listing = replace(table, columns=tuple(columns), key=())
    origin, missing_values = exp.Subquery(this=query), relation.missing_values
    return Relation(listing, relation.dialect, origin, missing_values=missing_values), names
