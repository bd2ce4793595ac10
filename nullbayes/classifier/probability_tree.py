"""The probability tree of a target and one attribute, and its reverse."""

from collections.abc import Sequence

from nullbayes.core.counts import FloatArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.stats.naive_bayes import NaiveBayes, compute_likelihoods


@immutable
class ProbabilityLeaf:
    """A value of the second column within one branch."""

    label: str
    probability: float | None  # conditional on the branch; None if its probability is 0
    joint: float
    rows: int


@immutable
class ProbabilityBranch:
    """A value of the first column, with its marginal probability."""

    label: str
    probability: float
    leaves: tuple[ProbabilityLeaf, ...]


@immutable
class ProbabilityTree:
    """The joint distribution of two columns, conditioned on the first."""

    first: str  # the column that the branches split on
    second: str
    branches: tuple[ProbabilityBranch, ...]


def build_probability_trees(
    target: str, model: NaiveBayes
) -> tuple[ProbabilityTree, ProbabilityTree]:
    """Return the tree from the class to the only attribute of `model`, and its reverse."""
    (attribute,) = model.attributes
    seen_mask = attribute.counts.sum(axis=1) > 0
    states = [state for state, is_seen in zip(attribute.states, seen_mask, strict=True) if is_seen]
    counts = attribute.counts[seen_mask]
    joint = compute_likelihoods(counts, model.alpha) * model.priors
    return (
        ProbabilityTree(
            target, attribute.name, _build_branches(model.classes, states, joint.T, counts.T)
        ),
        ProbabilityTree(
            attribute.name, target, _build_branches(states, model.classes, joint, counts)
        ),
    )


def _build_branches(
    branch_labels: Sequence[str], leaf_labels: Sequence[str], joint: FloatArray, counts: IntArray
) -> tuple[ProbabilityBranch, ...]:
    branches = []
    for label, joint_probabilities, row_counts in zip(
        branch_labels, joint.tolist(), counts.tolist(), strict=True
    ):
        total = sum(joint_probabilities)
        leaves = (
            ProbabilityLeaf(
                name, joint_probability / total if total else None, joint_probability, row_count
            )
            for name, joint_probability, row_count in zip(
                leaf_labels, joint_probabilities, row_counts, strict=True
            )
        )
        branches.append(ProbabilityBranch(label, total, tuple(leaves)))
    return tuple(branches)
