"""Average-linkage clustering, implemented here because importing SciPy is slower than a scan."""

import numpy as np

from nullbayes.core.counts import FloatArray
from nullbayes.core.immutable import immutable


@immutable
class Cluster:
    """A node of a dendrogram."""

    leaves: tuple[int, ...]  # in drawing order
    height: float = 0.0  # the mean distance between its two children
    children: tuple[Cluster, ...] = ()


def cluster_by_average_linkage(distances: FloatArray) -> Cluster:
    """Return the root of the dendrogram for a non-empty, symmetric distance matrix."""
    clusters = [Cluster((leaf,)) for leaf in range(len(distances))]
    cluster_distances = distances + np.diag(np.full(len(distances), np.inf))
    first = 0
    for _ in clusters[1:]:
        first, second = sorted(divmod(int(cluster_distances.argmin()), len(cluster_distances)))
        left, right = clusters[first], clusters[second]
        clusters[first] = Cluster(
            left.leaves + right.leaves, float(cluster_distances[first, second]), (left, right)
        )
        weighted_sum = cluster_distances[first] * len(left.leaves) + cluster_distances[
            second
        ] * len(right.leaves)
        cluster_distances[first] = cluster_distances[:, first] = weighted_sum / len(
            clusters[first].leaves
        )
        cluster_distances[second] = cluster_distances[:, second] = np.inf
    return clusters[first]
