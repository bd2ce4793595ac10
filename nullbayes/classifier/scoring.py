"""Binds a trained model to a relation, and scores its rows in SQL or as Arrow batches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from sqlglot import exp
lazy import pyarrow as pa

from nullbayes.classifier.model import (
    TIE_TOLERANCE,
    Classifier,
    compute_tie_break_order,
    select_predicted_classes,
)
from nullbayes.core.conditions import Value, parse_value
from nullbayes.core.counts import FloatArray, IntArray
from nullbayes.core.discretization import Bins, Discretization
from nullbayes.core.formatting import format_list
from nullbayes.core.immutable import immutable
from nullbayes.core.schema import Column, ColumnKind, Table
from nullbayes.sources.arrow_rows import build_export_expression
from nullbayes.sources.base import Source
from nullbayes.sql import aggregates, nodes
from nullbayes.sql.dialects import Dialect
from nullbayes.sql.relation import Relation
from nullbayes.sql.scoring import IMPOSSIBLE_SCORE_THRESHOLD, ScoringQueries
from nullbayes.sql.states import are_kinds_comparable, infer_column_from_states
from nullbayes.stats.naive_bayes import compute_log, compute_posteriors

PREDICTED_COLUMN = "predicted"
_MAX_WEIGHTS_PER_QUERY = 3_000  # a larger query would take longer to parse than to run
_CELLS_PER_BATCH = 3_000_000
_MAX_BATCH_ROWS = 1 << 17


@immutable
class BoundClassifier:
    """A model bound to a relation, in which some of its attributes may be absent."""

    model: Classifier
    relation: Relation
    states: tuple[Discretization, ...]  # the attributes that the relation has

    @classmethod
    def from_relation(cls, model: Classifier, relation: Relation) -> Self:
        """Bind `model` to `relation`, adding the placeholders that were missing in training."""
        casefolded_names = {name.casefold() for name in relation.table.column_names}
        missing_values = dict(relation.missing_values)
        for name, texts in model.placeholders.items():
            if name.casefold() in casefolded_names:
                column_name = relation.get_column(name).name
                missing_values[column_name] = (*missing_values.get(column_name, ()), *texts)
        states = tuple(s for s in model.states if s.column.casefold() in casefolded_names)
        return cls(model, replace(relation, missing_values=missing_values), states)

    @classmethod
    def from_table_name(
        cls, model: Classifier, table: str, dialect: Dialect, keys: list[str]
    ) -> Self:
        """Bind `model` to a table that is assumed to have `keys` and the model's attributes."""
        columns = [Column(name, "", ColumnKind.OTHER) for name in keys]
        columns += (infer_column_from_states(states, dialect) for states in model.states)
        return cls.from_relation(
            model, Relation(Table(table, tuple(columns)), dialect, parse_table_name(table))
        )

    def iter_notes(self) -> Iterator[str]:
        """Yield a note for the attributes that are absent or have an incompatible type."""
        table = self.relation.table
        if absent := [s.column for s in self.model.states if s not in self.states]:
            yield f"Not in {table.name}, so no evidence: {format_list(absent, 8)}."
        for states in self.states:
            column = table.get_column(states.column)
            is_compatible = column.kind is ColumnKind.TEXT or are_kinds_comparable(
                states.kind, column.kind
            )
            if column.kind is ColumnKind.OTHER or (isinstance(states, Bins) and not is_compatible):
                yield (
                    f"{column.name} is {column.type} here but was {states.kind} in training, "
                    "so its values are no evidence."
                )

    def build_queries(
        self, passthrough_columns: Mapping[str, exp.Expr], is_portable: bool = False
    ) -> ScoringQueries:
        """Return the builder of scoring queries that also select `passthrough_columns`."""
        tables = [self.model.log_likelihood_tables[states.column] for states in self.states]
        priors = compute_log(self.model.naive_bayes.priors)
        return ScoringQueries(
            self.relation, passthrough_columns, self.states, tables, priors, is_portable
        )

    def render_sql(self) -> str:
        """Return a self-contained SELECT of the relation's rows and their predictions."""
        model, relation = self.model, self.relation
        names, priors = list_output_columns(model), model.naive_bayes.priors
        passthrough_columns = dict(
            zip(
                rename_conflicting_columns(relation.table.column_names, names),
                map(relation.build_raw_value, relation.table.column_names),
                strict=True,
            )
        )
        target, values = Column("", "", model.target.kind), parse_class_values(model)
        labels = {
            int(class_index): relation.dialect.build_literal(values[class_index], target)
            for class_index in compute_tie_break_order(priors)
        }
        query = self.build_queries(passthrough_columns, is_portable=True).build_predictions_query(
            labels, priors, names, TIE_TOLERANCE
        )
        return relation.dialect.render(query, pretty=True)


def parse_table_name(name: str) -> exp.Table:
    """Parse `table`, `schema.table` or `catalog.schema.table`."""
    return nodes.build_table(*reversed(name.split(".", 2)))


def list_output_columns(model: Classifier) -> list[str]:
    """Return the names of the predicted class column and of the probability columns."""
    return [PREDICTED_COLUMN, *(f"p_{name}" for name in model.classes)]


def parse_class_values(model: Classifier) -> list[Value]:
    """Return the classes in the target's type, so that predictions compare equal to it."""
    return parse_uniform_values(model.classes, model.target.kind)


def parse_uniform_values(texts: Sequence[str], kind: ColumnKind) -> list[Value]:
    """Parse all `texts` as `kind`, or return them unchanged if any can't be parsed."""
    values = [parse_value(text, kind) for text in texts]
    typed = [value for value in values if value is not None]
    if len(typed) < len(values) or any(isinstance(v, int) and abs(v) >> 63 for v in typed):
        return list(texts)
    has_fraction = any(isinstance(value, float) for value in typed)
    return np.array(typed, float).tolist() if has_fraction else typed


def rename_conflicting_columns(names: Sequence[str], reserved_names: Sequence[str]) -> list[str]:
    """Return `names`, with `_input` appended to those that clash with `reserved_names`."""
    reserved = {name.casefold() for name in reserved_names}
    used_names, output_names = reserved | {name.casefold() for name in names}, []
    for name in names:
        if name.casefold() in reserved:
            while name.casefold() in used_names:
                name += "_input"
            used_names.add(name.casefold())
        output_names.append(name)
    return output_names


@immutable(eq=False)
class ScoredBatch:
    """The requested columns of a batch of rows, with their predictions."""

    columns: list[pa.Array]
    predicted_classes: IntArray
    posteriors: FloatArray


def iter_scored_batches(
    source: Source, classifier: BoundClassifier, names: Sequence[str], as_text: bool = False
) -> Iterator[ScoredBatch]:
    """Yield the columns `names` and the prediction of each row, in at least one batch.

    With `as_text`, columns whose types CSV can't represent are converted to text.
    """
    model, relation = classifier.model, classifier.relation
    columns = [relation.get_column(name) for name in names]
    passthrough_columns = {
        column.name: build_export_expression(source, relation, column, as_text)
        for column in columns
    }
    queries = classifier.build_queries(passthrough_columns)
    scores_in_database = sum(table.size for table in queries.log_tables) <= _MAX_WEIGHTS_PER_QUERY
    query = (
        queries.build_scores_query()
        if scores_in_database or not classifier.states
        else queries.build_codes_query()
    )
    key = relation.table.key
    if not relation.dialect.preserves_row_order and key and set(key) <= set(names):
        query.set("order", aggregates.build_order_by(*map(nodes.build_column, key)))
    batch_size = min(_CELLS_PER_BATCH // (len(names) + len(model.classes)), _MAX_BATCH_ROWS)
    for arrays in source.iter_column_batches(relation, query, columns, batch_size):
        results = [np.from_dlpack(array) for array in arrays[len(names) :]]
        if scores_in_database:
            # Each class's scores stay contiguous, which makes sums across classes fast.
            scores = np.stack(results).T
            scores[scores < IMPOSSIBLE_SCORE_THRESHOLD] = -np.inf
        else:
            codes = {
                states.column: state_codes.astype(int)
                for states, state_codes in zip(classifier.states, results, strict=True)
            }
            scores = model.compute_log_scores(codes, len(results[0]))
        posteriors = compute_posteriors(scores, model.naive_bayes.priors)
        yield ScoredBatch(
            arrays[: len(names)],
            select_predicted_classes(posteriors, model.naive_bayes.priors),
            posteriors,
        )
