"""AUC, clustering, mutual information and Little's test, compared with independent results."""

import numpy as np
import pytest
from pytest import approx
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform
from scipy.stats import entropy, linregress, mannwhitneyu

from nullbayes.stats.auc import compute_auc
from nullbayes.stats.clustering import cluster_by_average_linkage
from nullbayes.stats.little_mcar import Moments, run_little_test
from nullbayes.stats.naive_bayes import compute_likelihoods, compute_mutual_information


@pytest.mark.parametrize("seed", range(3))
def test_auc_matches_mann_whitney_with_ties(seed):
    scores, positives, negatives = np.random.default_rng(seed).integers(6, size=(3, 30))
    statistic = mannwhitneyu(scores.repeat(positives), scores.repeat(negatives)).statistic
    expected = statistic / (positives.sum() * negatives.sum())
    assert compute_auc(scores, positives, negatives) == approx(expected)


def test_auc_is_none_without_negatives():
    assert compute_auc(np.arange(2), np.ones(2), np.zeros(2)) is None


def list_merge_heights(cluster):
    heights = [height for child in cluster.children for height in list_merge_heights(child)]
    return [cluster.height, *heights] if cluster.children else []


def test_average_linkage_heights_match_scipy():
    distances = pdist(np.random.default_rng(0).random((12, 3)))
    root = cluster_by_average_linkage(squareform(distances))
    assert sorted(root.leaves) == list(range(12))
    assert sorted(list_merge_heights(root)) == approx(linkage(distances, "average")[:, 2])


def test_mutual_information_matches_entropy_identity():
    counts = np.array([[10, 0, 3], [2, 7, 7]])
    marginal_entropy = entropy(counts.sum(axis=0), base=2) + entropy(counts.sum(axis=1), base=2)
    expected = marginal_entropy - entropy(counts.ravel(), base=2)
    assert compute_mutual_information(counts) == approx(expected)


def test_likelihoods_smooth_only_observed_states():
    likelihoods = compute_likelihoods(np.array([[3, 0], [1, 2], [0, 0]]), alpha=1)
    assert likelihoods == approx(np.array([[4 / 6, 1 / 4], [2 / 6, 3 / 4], [1, 1]]))


def test_little_test_matches_closed_form_for_one_incomplete_column():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    y, is_complete = x + noise, x < 0.8
    values = np.c_[x, y * is_complete]
    groups = values[is_complete], values[~is_complete]
    result = run_little_test(
        Moments(
            row_counts=np.array([len(group) for group in groups]),
            present_mask=np.array([[True, True], [True, False]]),
            sums=np.array([group.sum(axis=0) for group in groups]),
            products=np.array([group.T @ group for group in groups]),
        )
    )
    between_groups = sum(len(group) * (group[:, 0].mean() - x.mean()) ** 2 for group in groups)
    fit = linregress(x[is_complete], y[is_complete])
    assert (result.df, result.statistic) == (1, approx(between_groups / x.var(), rel=1e-5))
    assert result.means == approx([x.mean(), fit.intercept + fit.slope * x.mean()], abs=1e-5)
