"""The area under the ROC curve, from weighted scores."""

import numpy as np

from nullbayes.core.counts import FloatArray


def compute_auc(scores: FloatArray, positives: FloatArray, negatives: FloatArray) -> float | None:
    """Return the probability that a positive row outscores a negative one; ties count half.

    Args:
        scores: The score of each group of rows.
        positives: The number of positive rows in each group.
        negatives: The number of negative rows in each group.

    Returns:
        None if there is no positive row or no negative row.
    """
    pair_count = positives.sum() * negatives.sum()
    if not pair_count:
        return None
    _, score_rank = np.unique(scores, return_inverse=True)
    positives_by_rank, negatives_by_rank = (
        np.bincount(score_rank, positives),
        np.bincount(score_rank, negatives),
    )
    return float(
        positives_by_rank @ (negatives_by_rank.cumsum() - negatives_by_rank / 2) / pair_count
    )
