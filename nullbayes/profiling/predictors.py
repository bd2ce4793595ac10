"""Predicts the missingness of every column from that of the others, with Naive Bayes."""

import zlib

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray, compute_joint_counts
from nullbayes.core.immutable import immutable
from nullbayes.profiling.blocks import map_block_representatives
from nullbayes.profiling.patterns import PatternCounts
from nullbayes.profiling.table_profile import Profile
from nullbayes.stats.auc import compute_auc
from nullbayes.stats.naive_bayes import compute_likelihoods, compute_log, compute_mutual_information

_HOLDOUT_SHARE = 0.3
_SEED = 20260101
_MAX_HOLDOUT_CELLS = 8_000_000
_MAX_WEIGHT = 1e6  # replaces an infinite weight, so that opposite weights cancel without NaN


@immutable
class PredictorEvidence:
    """How the missingness of one column predicts that of the target."""

    column: str
    block: tuple[str, ...]  # the other columns of its block
    weight_if_missing: float  # the weight of evidence: ln of the likelihood ratio
    weight_if_present: float
    rate_if_missing: float  # the target's missing rate where this column is missing
    rate_if_present: float
    information: float  # bits


@immutable
class Predictor:
    """A target column and the columns whose missingness predicts its missingness."""

    target: str
    auc: float | None  # on held-out rows
    evidence: tuple[PredictorEvidence, ...]  # strongest first


def build_contingency_tables(
    joint_count: IntArray, target_count: IntArray, attribute_count: IntArray, row_count: int
) -> IntArray:
    """Return 2×2 tables shaped (..., attribute, target), where index 0 means missing."""
    cells = np.broadcast_arrays(
        joint_count,
        attribute_count - joint_count,
        target_count - joint_count,
        row_count - target_count - attribute_count + joint_count,
    )
    return np.stack(cells, axis=-1).reshape(*cells[0].shape, 2, 2)


def find_predictors(
    patterns: PatternCounts, profile: Profile, alpha: float
) -> tuple[Predictor, ...]:
    """Return the targets that have significant predictors, by descending held-out AUC."""
    pairs = profile.pairs
    targets, attributes = np.nonzero(pairs.significant_mask)
    if not len(targets):
        return ()
    tables = build_contingency_tables(
        pairs.joint_missing_counts[targets, attributes],
        pairs.missing_counts[targets],
        pairs.missing_counts[attributes],
        pairs.row_count,
    )
    bits = compute_mutual_information(tables).round(12)
    representatives = map_block_representatives(profile.blocks)
    block_indices = np.array(
        [pairs.index_by_column[representatives.get(name, name)] for name in pairs.columns]
    )
    # A block is counted once, through the member with the highest mutual information.
    order = np.lexsort([attributes, -bits, targets])
    _, first_indices = np.unique(
        (targets * len(block_indices) + block_indices[attributes])[order], return_index=True
    )
    selected = order[np.sort(first_indices)]
    targets, attributes, tables = targets[selected], attributes[selected], tables[selected]

    block_members = {
        i: [pairs.columns[j] for j in np.flatnonzero(block_indices == block_indices[i])]
        for i in set(attributes.tolist())
    }
    rates = tables[..., 0] / tables.sum(axis=-1)
    statistics = np.column_stack(
        [_compute_weights_of_evidence(tables, alpha), rates, bits[selected]]
    ).tolist()
    evidence_by_target: dict[int, list[PredictorEvidence]] = {}
    for target, attribute, row in zip(
        targets.tolist(), attributes.tolist(), statistics, strict=True
    ):
        pair_names = pairs.columns[target], pairs.columns[attribute]
        other_members = tuple(name for name in block_members[attribute] if name not in pair_names)
        evidence_by_target.setdefault(target, []).append(
            PredictorEvidence(pair_names[1], other_members, *row)
        )
    aucs = _compute_holdout_aucs(patterns, profile, targets, attributes, alpha)
    predictors = [
        Predictor(pairs.columns[target_index], aucs[target_index], tuple(evidence))
        for target_index, evidence in evidence_by_target.items()
    ]
    return tuple(sorted(predictors, key=lambda predictor: -(predictor.auc or 0)))


def _compute_weights_of_evidence(tables: IntArray, alpha: float) -> FloatArray:
    logs = compute_log(compute_likelihoods(tables, alpha))
    return logs[..., 0] - logs[..., 1]


def _compute_holdout_aucs(
    patterns: PatternCounts, profile: Profile, targets: IntArray, attributes: IntArray, alpha: float
) -> dict[int, float | None]:
    pairs = profile.pairs
    flags, holdout_counts, scale = _draw_holdout(patterns, pairs.columns)
    training_counts = pairs.joint_missing_counts - compute_joint_counts(
        flags, flags, holdout_counts
    )
    missing_counts, row_count = (
        training_counts.diagonal(),
        pairs.row_count - int(holdout_counts.sum()),
    )
    tables = build_contingency_tables(
        training_counts[targets, attributes],
        missing_counts[targets],
        missing_counts[attributes],
        row_count,
    )
    weights = _compute_weights_of_evidence(tables, alpha).clip(-_MAX_WEIGHT, _MAX_WEIGHT)
    distinct_targets, target_indices = np.unique(targets, return_inverse=True)
    slopes = np.zeros((len(distinct_targets), len(pairs.columns)))
    slopes[target_indices, attributes] = weights[:, 0] - weights[:, 1]
    scores = (slopes @ flags.T).round(7)
    return {
        target: compute_auc(
            score,
            holdout_counts * scale * flags[:, target],
            holdout_counts * scale * ~flags[:, target],
        )
        for target, score in zip(distinct_targets.tolist(), scores, strict=True)
    }


def _draw_holdout(
    patterns: PatternCounts, columns: tuple[str, ...]
) -> tuple[BoolArray, IntArray, FloatArray]:
    """Return the held-out patterns, their row counts and their sampling weights.

    The split is independent of the order in which the engine returns the patterns. If there are too
    many, rare patterns are subsampled and weighted by their inverse probability.
    """
    index = {name: flag for flag, name in enumerate(patterns.columns)}
    flag_indices = [index[name] for name in columns]
    # Integers below 2**40 sum exactly as floats, so the hash is independent of summation order.
    keys = np.array(
        [zlib.crc32(f"{i}:{name}".encode()) ** 2 % (1 << 40) for i, name in enumerate(columns)],
        float,
    )
    max_pattern_count = min(_MAX_HOLDOUT_CELLS // len(columns), 100_000)
    sampling_rate = min(1, max_pattern_count / patterns.counts.pattern_count)
    chunks = []
    for flags, counts in patterns.counts.iter_chunks():
        flags = flags[:, flag_indices]
        hashes = (flags @ keys).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        hashes = (hashes ^ hashes >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
        probabilities = np.minimum(counts * sampling_rate, 1)
        is_sampled = hashes / 2.0**64 <= probabilities
        chunks.append(
            (flags[is_sampled], counts[is_sampled], probabilities[is_sampled], hashes[is_sampled])
        )
    flags, counts, probabilities, hashes = (
        np.concatenate(part) for part in zip(*chunks, strict=True)
    )
    order = np.lexsort([counts, hashes])
    holdout_counts = np.random.default_rng(_SEED).binomial(counts[order], _HOLDOUT_SHARE)
    return (
        flags[order][holdout_counts > 0],
        holdout_counts[holdout_counts > 0],
        1 / probabilities[order][holdout_counts > 0],
    )
