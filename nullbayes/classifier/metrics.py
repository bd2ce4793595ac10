"""Classification metrics, accumulated from a stream of scored rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.stats.auc import compute_auc
from nullbayes.stats.naive_bayes import compute_log

CURVE_STEP_COUNT = 10  # of the calibration and of the lift curve
_MAX_SCORE_LEVELS = 2_000_000


@immutable(eq=False)
class ScoredGroups:
    """Groups of rows that share their actual class and their posteriors."""

    actual: IntArray
    predicted: IntArray
    posteriors: FloatArray  # groups by the model's classes
    row_counts: IntArray


@immutable
class ClassMetrics:
    """The metrics of one class. An undefined metric is None."""

    name: str
    rows: int
    precision: float | None
    recall: float | None
    auc: float | None  # against all other classes


@immutable
class CalibrationBin:
    """The rows whose predicted probability is between `low` and `high`."""

    low: float
    high: float
    rows: int
    predicted: float  # the mean predicted probability
    observed: float  # the fraction of rows that have the predicted class


@immutable
class LiftPoint:
    """One point of the lift curve."""

    share: float  # of the rows, in descending order of probability
    captured: float  # the share of the positive class that is among them
    lift: float


@immutable
class Evaluation:
    """The metrics of a classifier on labeled rows. An undefined metric is None."""

    target: str
    folds: int | None  # None if a stored model was scored
    rows: int
    accuracy: float | None
    baseline: float | None  # the accuracy of always predicting `majority`
    majority: str
    auc: float | None  # the mean over the classes
    log_loss: float | None
    classes: tuple[ClassMetrics, ...]
    confusion: tuple[tuple[int, ...], ...]  # actual by predicted, in the order of `classes`
    positive: str  # the class that `lift` is computed for
    calibrated: str | None  # the class of `calibration`; None for each row's predicted class
    calibration: tuple[CalibrationBin, ...]
    lift: tuple[LiftPoint, ...]


class _ScoreHistogram:
    """Positive and negative row counts of one class by log odds.

    Beyond `max_levels` distinct scores, the scores are rounded more coarsely to bound memory.
    """

    def __init__(self, max_levels: int) -> None:
        self._max_levels, self._digits = max_levels, 9
        self.levels, self.positive_counts, self.negative_counts = np.empty((3, 0))

    def add(
        self, log_odds: FloatArray, positive_counts: IntArray, negative_counts: IntArray
    ) -> None:
        """Add groups of rows with their `log_odds`."""
        levels = np.concatenate([self.levels, log_odds])
        while True:
            self.levels, level_indices = np.unique(levels.round(self._digits), return_inverse=True)
            if len(self.levels) <= self._max_levels:
                break
            self._digits = min(self._digits - 1, 3)
        self.positive_counts = np.bincount(
            level_indices, np.concatenate([self.positive_counts, positive_counts])
        ).astype(float)
        self.negative_counts = np.bincount(
            level_indices, np.concatenate([self.negative_counts, negative_counts])
        ).astype(float)

    def compute_lift_curve(self) -> tuple[LiftPoint, ...]:
        """Return the lift at each decile, interpolating between rows with equal scores."""
        if not self.positive_counts.any():
            return ()
        cumulative_rows = np.cumsum([0, *(self.positive_counts + self.negative_counts)[::-1]])
        cumulative_positives = np.cumsum([0, *self.positive_counts[::-1]])
        fractions = np.arange(1, CURVE_STEP_COUNT + 1) / CURVE_STEP_COUNT
        captured = np.interp(
            fractions,
            cumulative_rows / cumulative_rows[-1],
            cumulative_positives / cumulative_positives[-1],
        )
        return tuple(
            map(
                LiftPoint,
                fractions.tolist(),
                captured.tolist(),
                (captured / fractions).tolist(),
                strict=True,
            )
        )


def compute_evaluation(
    scored: Iterable[ScoredGroups],
    target: str,
    classes: Sequence[str],
    positive: int,
    calibrated: int | None,
    folds: int | None = None,
) -> Evaluation:
    """Accumulate the batches of `scored` into an evaluation.

    Args:
        scored: The scored groups of rows.
        target: The name of the target column.
        classes: The model's classes, followed by any that occur only in the data.
        positive: The index of the class for the lift curve.
        calibrated: The index of the class to calibrate, or None for each row's predicted class.
        folds: The number of folds, or None for a trained model.
    """
    class_count = len(classes)
    confusion, bins, loss = (
        np.zeros((class_count, class_count), np.int64),
        np.zeros((3, CURVE_STEP_COUNT)),
        0.0,
    )
    histograms = [_ScoreHistogram(_MAX_SCORE_LEVELS // class_count) for _ in classes]
    for batch in scored:
        posteriors = np.pad(
            batch.posteriors, ((0, 0), (0, class_count - batch.posteriors.shape[1]))
        )
        groups = np.arange(len(batch.row_counts))
        np.add.at(confusion, (batch.actual, batch.predicted), batch.row_counts)
        actual_probabilities = np.maximum(posteriors[groups, batch.actual], np.finfo(float).eps)
        loss -= float(batch.row_counts @ np.log(actual_probabilities))
        calibrated_classes = batch.predicted if calibrated is None else calibrated
        bins += _sum_calibration_bins(
            posteriors[groups, calibrated_classes],
            batch.actual == calibrated_classes,
            batch.row_counts,
        )
        for class_index, log_odds in enumerate(_compute_log_odds(posteriors).T):
            positive_counts = batch.row_counts * (batch.actual == class_index)
            histograms[class_index].add(
                log_odds, positive_counts, batch.row_counts - positive_counts
            )
    class_metrics = _compute_class_metrics(classes, confusion, histograms)
    row_count, majority = int(confusion.sum()), max(class_metrics, key=lambda metrics: metrics.rows)
    aucs = [metrics.auc for metrics in class_metrics if metrics.auc is not None]
    return Evaluation(
        target=target,
        folds=folds,
        rows=row_count,
        accuracy=_divide_or_none(int(confusion.trace()), row_count),
        baseline=_divide_or_none(majority.rows, row_count),
        majority=majority.name,
        auc=_divide_or_none(sum(aucs), len(aucs)),
        log_loss=_divide_or_none(loss, row_count),
        classes=class_metrics,
        confusion=tuple(map(tuple, confusion.tolist())),
        positive=classes[positive],
        calibrated=None if calibrated is None else classes[calibrated],
        calibration=tuple(
            CalibrationBin(
                bin_index / CURVE_STEP_COUNT,
                (bin_index + 1) / CURVE_STEP_COUNT,
                int(bin_row_count),
                probability_sum / bin_row_count,
                hit_count / bin_row_count,
            )
            for bin_index, (bin_row_count, probability_sum, hit_count) in enumerate(bins.T.tolist())
            if bin_row_count
        ),
        lift=histograms[positive].compute_lift_curve(),
    )


def _compute_class_metrics(
    classes: Sequence[str], confusion: IntArray, histograms: Sequence[_ScoreHistogram]
) -> tuple[ClassMetrics, ...]:
    totals = confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)
    return tuple(
        ClassMetrics(
            name,
            int(actual),
            _divide_or_none(correct, predicted),
            _divide_or_none(correct, actual),
            compute_auc(histogram.levels, histogram.positive_counts, histogram.negative_counts),
        )
        for name, histogram, correct, predicted, actual in zip(
            classes, histograms, *totals, strict=True
        )
    )


def _sum_calibration_bins(
    probabilities: FloatArray, is_hit: BoolArray, row_counts: IntArray
) -> FloatArray:
    bin_indices = np.minimum(
        (probabilities * CURVE_STEP_COUNT).round(9).astype(int), CURVE_STEP_COUNT - 1
    )
    return np.stack(
        [
            np.bincount(bin_indices, row_counts * weight, CURVE_STEP_COUNT)
            for weight in (1, probabilities, is_hit)
        ]
    )


def _compute_log_odds(posteriors: FloatArray) -> FloatArray:
    """Return log odds. Near 1, the other classes' sum is more precise than 1 - p."""
    is_majority = posteriors > 0.5
    complements = np.where(
        is_majority, (posteriors * ~is_majority).sum(axis=1, keepdims=True), 1 - posteriors
    )
    return compute_log(posteriors) - compute_log(complements)


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None
