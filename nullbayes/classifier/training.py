"""Trains a classifier on a relation."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nullbayes.classifier import discretization
from nullbayes.classifier.model import Classifier, compute_priors
from nullbayes.classifier.states import (
    count_states,
    count_values,
    derive_states,
    open_counting_source,
)
from nullbayes.core import names
from nullbayes.core.discretization import Categories, Discretization, ExcludedColumn
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.options import to_string_tuple
from nullbayes.core.schema import ColumnKind
from nullbayes.core.training_options import TrainingParameters
from nullbayes.sources.base import Source
from nullbayes.sources.session import SourceSession
from nullbayes.sql import nodes
from nullbayes.sql.relation import Relation
from nullbayes.sql.states import build_missing_or_nan_predicate, build_state_code
from nullbayes.stats.naive_bayes import NaiveBayes, check_alpha

MAX_CLASSES = 1000
EXCLUDED_REASON = "excluded"


@immutable
class TrainingPlan:
    """The target and the discretized attributes, before their joint counts are queried."""

    source: Source  # runs the count queries; may be a local copy
    labeled_relation: Relation  # the rows whose target has a value
    target: Categories
    states: tuple[Discretization, ...]
    left_out: tuple[ExcludedColumn, ...]


def filter_labeled_rows(relation: Relation, target: str) -> Relation:
    """Restrict `relation` to the rows where `target` is neither missing nor NaN."""
    if (
        not relation.can_be_missing(target)
        and relation.get_column(target).kind is not ColumnKind.FLOAT
    ):
        return relation
    return relation.add_filter(nodes.build_not(build_missing_or_nan_predicate(relation, target)))


def count_classes(source: Source, relation: Relation, target: str) -> tuple[Categories, list[int]]:
    """Return the classes of `target` and the row count of each.

    Raises:
        UsageError: If `target` has an unsupported type, no values, or over `MAX_CLASSES` values.
    """
    column = relation.get_column(target)
    if column.kind is ColumnKind.OTHER:
        raise UsageError(f"Invalid target {column.name}: its type {column.type} is not supported.")
    counts = count_values(source, relation, column.name)
    if not counts.present_count:
        raise UsageError(f"No row of {relation.table.name} has a value for {column.name}.")
    if not counts.is_complete or len(counts.top_counts) > MAX_CLASSES:
        raise UsageError(
            f"{column.name} has more than {MAX_CLASSES:,} values, too many to be classes.\n"
            "Choose a categorical column, or group its values with --query."
        )
    classes = replace(
        discretization.build_categories(column, counts, MAX_CLASSES), counts_missing=False
    )
    return classes, [counts.top_counts[value] for value in classes.values]


@contextmanager
def open_training_plan(
    session: SourceSession,
    relation: Relation,
    target: Categories,
    class_row_counts: Sequence[int],
    parameters: TrainingParameters,
    exclusion_reasons: Mapping[str, str] | None = None,
) -> Iterator[TrainingPlan]:
    """Discretize the attributes, and yield a plan that is valid inside the context.

    Args:
        session: The open source and its options.
        relation: The training table.
        target: The classes, from `count_classes`.
        class_row_counts: The number of rows of each class.
        parameters: The user's training options.
        exclusion_reasons: Further columns to exclude, each with its reason.
    """
    check_alpha(parameters.alpha)
    columns = relation.table.column_names

    def resolve_columns(patterns: str | Sequence[str] | None) -> list[str]:
        return names.resolve_patterns(to_string_tuple(patterns), columns, "column")

    reasons = {
        **(exclusion_reasons or {}),
        **dict.fromkeys(resolve_columns(parameters.exclude), EXCLUDED_REASON),
    }
    reasons.pop(target.column, None)
    attributes = [name for name in columns if name != target.column and name not in reasons]
    included, categorical = (
        resolve_columns(parameters.include),
        resolve_columns(parameters.categorical),
    )
    relation, column_names = (
        filter_labeled_rows(relation, target.column),
        [target.column, *attributes],
    )
    counting_context = open_counting_source(
        session.source, relation, column_names, sum(class_row_counts), session.options
    )
    with counting_context as (source, relation):
        states, excluded = derive_states(
            source,
            relation,
            attributes,
            bins=parameters.bins,
            counts_missing=parameters.nulls == "state",
            included=included,
            categorical=categorical,
        )
        excluded += tuple(ExcludedColumn(name, reason) for name, reason in reasons.items())
        yield TrainingPlan(source, relation, target, states, excluded)


def fit_classifier(plan: TrainingPlan, parameters: TrainingParameters) -> Classifier:
    """Count the states of `plan` by class, and return the trained classifier."""
    source, relation, classes = plan.source, plan.labeled_relation, plan.target.values
    class_code = build_state_code(relation, plan.target)
    class_row_counts, attributes = count_states(
        source, relation, plan.states, class_code, len(classes)
    )
    naive_bayes = NaiveBayes(
        classes,
        compute_priors(classes, class_row_counts, parameters.priors),
        attributes,
        parameters.alpha,
    )
    placeholders = {
        states.column: tuple(dict.fromkeys(texts))
        for states in (*plan.states, plan.target)
        if (texts := relation.missing_values.get(states.column))
    }
    name = relation.table.name
    return Classifier(
        name, plan.target, class_row_counts, naive_bayes, plan.states, plan.left_out, placeholders
    )
