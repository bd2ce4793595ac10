"""Evaluates a classifier from one GROUP BY over the class and all the states.

The joint counts are scored with a trained model, or by cross-validation.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from nullbayes.classifier.metrics import Evaluation, ScoredGroups, compute_evaluation
from nullbayes.classifier.model import (
    Classifier,
    Priors,
    build_log_likelihood_table,
    compute_priors,
    select_predicted_classes,
)
from nullbayes.classifier.scoring import BoundClassifier
from nullbayes.classifier.states import group_states, open_counting_source
from nullbayes.classifier.training import TrainingPlan, count_classes, filter_labeled_rows
from nullbayes.core.conditions import parse_value
from nullbayes.core.counts import WORD_BITS, FlagCounts, IntArray
from nullbayes.core.discretization import Categories, Discretization
from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.names import resolve_name
from nullbayes.core.training_options import TrainingParameters
from nullbayes.sources.base import Source
from nullbayes.sources.session import SourceSession
from nullbayes.sql import aggregates, nodes
from nullbayes.sql.relation import Relation
from nullbayes.sql.states import build_state_code
from nullbayes.stats.naive_bayes import compute_likelihoods, compute_log, compute_posteriors

_MAX_FOLDS = 1000
_MAX_FOLD_CELLS = 20_000_000  # folds by states by classes
_CELLS_PER_BATCH = 1 << 19


def cross_validate(
    plan: TrainingPlan,
    class_row_counts: Sequence[int],
    parameters: TrainingParameters,
    fold_count: int,
    positive: str | None = None,
) -> Evaluation:
    """Evaluate `plan` by stratified cross-validation.

    Args:
        plan: The target and attributes to count.
        class_row_counts: The number of rows of each class.
        parameters: The smoothing and priors of each fold's model.
        fold_count: The number of folds.
        positive: The class for the lift and calibration curves; by default the rarest.

    Raises:
        UsageError: If there are fewer than two rows, or an argument is invalid.
    """
    classes = plan.target.values
    if sum(class_row_counts) < 2:
        raise UsageError(
            f"Cross-validation needs at least 2 rows with a value for --target "
            f"{plan.target.column}, but found {sum(class_row_counts)}."
        )
    cells_per_fold = len(classes) * sum(states.unseen_code + 1 for states in plan.states)
    max_fold_count = min(
        sum(class_row_counts), _MAX_FOLDS, max(_MAX_FOLD_CELLS // max(cells_per_fold, 1), 10)
    )
    if not 2 <= fold_count <= max_fold_count:
        raise UsageError(
            f"--folds must be from 2 to {max_fold_count:,} for this table, not {fold_count}."
        )
    # Reject invalid priors before the expensive query.
    compute_priors(classes, np.array(class_row_counts), parameters.priors)
    class_indices = _choose_positive_class(classes, class_row_counts, positive)
    counts = _count_joint_states(plan.source, plan.labeled_relation, plan.target, plan.states)
    scored = score_out_of_fold(counts, classes, fold_count, parameters.alpha, parameters.priors)
    return compute_evaluation(scored, plan.target.column, classes, *class_indices, fold_count)


def evaluate_model(
    session: SourceSession, classifier: BoundClassifier, positive: str | None = None
) -> Evaluation:
    """Evaluate a trained model on the labeled rows of its relation.

    Rows of a class that the model does not have count as errors. `positive` is as in
    `cross_validate`.
    """
    model, relation = classifier.model, classifier.relation
    observed_classes, class_row_counts = count_classes(
        session.source, relation, model.target.column
    )
    classes, class_index_by_code = list(model.classes), []
    for text in observed_classes.values:
        class_index = _find_class_index(text, observed_classes, model.target)
        if class_index is None:
            class_index = len(classes)
            classes.append(text)
        class_index_by_code.append(class_index)
    class_indices = _choose_positive_class(model.classes, model.class_row_counts.tolist(), positive)
    column_names = [
        observed_classes.column,
        *(relation.get_column(states.column).name for states in classifier.states),
    ]
    relation = filter_labeled_rows(relation, observed_classes.column)
    with open_counting_source(
        session.source, relation, column_names, sum(class_row_counts), session.options
    ) as counting_context:
        counts = _count_joint_states(*counting_context, observed_classes, classifier.states)
    scored = score_with_model(counts, model, np.array(class_index_by_code))
    return compute_evaluation(scored, model.target.column, classes, *class_indices)


def _find_class_index(
    text: str, observed_classes: Categories, model_classes: Categories
) -> int | None:
    """Return the model's index of the class `text`, matching 1 to true and 1.0 to 1."""
    for kind in (observed_classes.kind, model_classes.kind):
        value, codes = parse_value(text, kind), model_classes.build_code_map(kind)
        if value is not None and value in codes:
            return codes[value]
    return None


def _choose_positive_class(
    classes: Sequence[str], class_row_counts: Sequence[int], positive: str | None
) -> tuple[int, int | None]:
    """Return the class index for the lift curve, and the one for calibration, if any."""
    if positive is not None:
        class_index = classes.index(resolve_name(positive, classes, "class"))
        return class_index, class_index
    rarest = min(reversed(range(len(classes))), key=class_row_counts.__getitem__)
    return rarest, rarest if len(classes) == 2 else None


def _count_joint_states(
    source: Source, relation: Relation, target: Categories, states: Sequence[Discretization]
) -> JointStateCounts:
    groups = list(group_states(states, 1 << WORD_BITS - 1))
    words = [
        aggregates.pack_codes(
            [build_state_code(relation, s) for s in group], [s.unseen_code + 1 for s in group]
        )
        for group in groups
    ]
    query = aggregates.build_joint_counts_query(
        relation, [build_state_code(relation, target), *words]
    )
    query.set(
        "order",
        aggregates.build_order_by(*(nodes.build_column(f"k{i}") for i in range(len(words) + 1))),
    )
    labeled_batches = (
        batch[batch[:, 0] < target.unseen_code] for batch in source.iter_integer_batches(query)
    )
    return JointStateCounts(groups, FlagCounts(WORD_BITS * (len(words) + 1), labeled_batches))


@immutable
class JointStateCounts:
    """Row counts for each combination of class and states, sorted by class first.

    The first word is the class code. Each other word packs the codes of one of `groups`.
    """

    groups: Sequence[Sequence[Discretization]]
    packed_counts: FlagCounts

    def iter_batches(self, class_count: int) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield packed words and their row counts in batches of bounded memory."""
        batch_size = _CELLS_PER_BATCH // class_count
        for words, row_counts in self.packed_counts.iter_packed_chunks():
            for start in range(0, len(row_counts), batch_size):
                yield words[start : start + batch_size], row_counts[start : start + batch_size]

    def unpack_codes(self, words: IntArray) -> dict[str, IntArray]:
        """Return the state codes in `words` by column name."""
        codes = {}
        for word, group in zip(words.T[1:], self.groups, strict=True):
            for states in group:
                word, codes[states.column] = np.divmod(word, states.unseen_code + 1)
        return codes


def score_with_model(
    counts: JointStateCounts, model: Classifier, class_index_by_code: IntArray
) -> Iterator[ScoredGroups]:
    """Yield the scores of `model`. `class_index_by_code` maps class codes to its classes."""
    priors = model.naive_bayes.priors
    for words, row_counts in counts.iter_batches(len(model.classes) + len(class_index_by_code)):
        posteriors = compute_posteriors(
            model.compute_log_scores(counts.unpack_codes(words), len(row_counts)), priors
        )
        yield ScoredGroups(
            class_index_by_code[words[:, 0]],
            select_predicted_classes(posteriors, priors),
            posteriors,
            row_counts,
        )


def score_out_of_fold(
    counts: JointStateCounts,
    classes: Sequence[str],
    fold_count: int,
    alpha: float,
    requested_priors: Priors,
) -> Iterator[ScoredGroups]:
    """Yield each row's score under a model that is trained on all other folds."""
    class_count = len(classes)
    class_counts = np.zeros((fold_count, class_count), np.int64)
    state_counts = {
        states.column: np.zeros((fold_count, states.unseen_code + 1, class_count), np.int64)
        for group in counts.groups
        for states in group
    }
    for words, fold_indices, row_counts in _assign_stratified_folds(
        counts, class_count, fold_count
    ):
        np.add.at(class_counts, (fold_indices, words[:, 0]), row_counts)
        for name, codes in counts.unpack_codes(words).items():
            cell = (fold_indices * state_counts[name].shape[1] + codes) * class_count + words[:, 0]
            np.add.at(state_counts[name].reshape(-1), cell, row_counts)
    priors = np.stack(
        [
            compute_priors(classes, training_counts, requested_priors)
            for training_counts in class_counts.sum(axis=0) - class_counts
        ]
    )
    tables = {
        name: build_log_likelihood_table(
            compute_likelihoods((fold_counts.sum(axis=0) - fold_counts)[:, :-1], alpha)
        )
        for name, fold_counts in state_counts.items()
    }
    for words, fold_indices, row_counts in _assign_stratified_folds(
        counts, class_count, fold_count
    ):
        scores = compute_log(priors)[fold_indices]
        for name, codes in counts.unpack_codes(words).items():
            table = tables[name]
            scores += table.reshape(-1, class_count).take(
                fold_indices * table.shape[1] + codes, axis=0
            )
        posteriors = compute_posteriors(scores, priors[fold_indices])
        yield ScoredGroups(
            words[:, 0],
            select_predicted_classes(posteriors, priors[fold_indices]),
            posteriors,
            row_counts,
        )


def _assign_stratified_folds(
    counts: JointStateCounts, class_count: int, fold_count: int
) -> Iterator[tuple[IntArray, IntArray, IntArray]]:
    """Assign rows to stratified folds deterministically.

    Folds are assigned round-robin and then shuffled within each class. Without the shuffle,
    identical rows would be spread evenly too, which would overestimate accuracy.

    Yields:
        The packed words, fold index and row count of each group of rows.
    """
    rng, assigned_count, batch_size = np.random.default_rng(0), 0, _CELLS_PER_BATCH // class_count
    for words, row_counts in counts.iter_batches(class_count):
        ends = row_counts.cumsum()
        for start in range(0, ends[-1], batch_size):
            row_indices = np.arange(start, min(start + batch_size, int(ends[-1])))
            group, fold_indices = (
                np.searchsorted(ends, row_indices, side="right"),
                (row_indices + assigned_count) % fold_count,
            )
            for class_folds in np.split(fold_indices, np.flatnonzero(np.diff(words[group, 0])) + 1):
                rng.shuffle(class_folds)
            pairs, pair_counts = np.unique(group * fold_count + fold_indices, return_counts=True)
            yield words[pairs // fold_count], pairs % fold_count, pair_counts
        assigned_count += int(ends[-1])
