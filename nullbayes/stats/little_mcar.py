"""Little's test (1988) of whether values are missing completely at random (MCAR).

Under MCAR, the rows of every pattern have the same expected means. The common means and covariances
are estimated by expectation-maximization (EM), which needs only sums and products.
"""

import numpy as np

from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.immutable import immutable
from nullbayes.stats.significance import compute_chi_square_p_value

# All three are in units of a column's variance.
_RIDGE = 1e-8  # lets collinear columns be inverted
_MIN_VARIANCE = 1e-6  # a direction with less variance than this adds no degree of freedom
_CONVERGENCE_TOLERANCE = 1e-9
_MAX_ITERATIONS = 500


@immutable(eq=False)
class Moments:
    """Sufficient statistics per pattern, for centered, non-constant columns.

    Missing values count as 0 in `sums` and `products`.
    """

    row_counts: IntArray
    present_mask: BoolArray  # patterns by columns
    sums: FloatArray
    products: FloatArray  # patterns by columns by columns


@immutable(eq=False)
class LittleTestResult:
    """The test statistic, its degrees of freedom and the EM estimates for each column."""

    statistic: float
    df: int
    means: FloatArray  # estimated for the complete data
    standard_deviations: FloatArray

    @property
    def p_value(self) -> float | None:
        """The p-value, or None if the test has no degrees of freedom."""
        return compute_chi_square_p_value(self.statistic, self.df) if self.df else None


def run_little_test(moments: Moments) -> LittleTestResult:
    """Compare each pattern's means with the maximum-likelihood means of all patterns."""
    squares = np.einsum("jii->i", moments.products)
    scale = np.sqrt(squares / np.maximum(moments.row_counts @ moments.present_mask, 1))
    scale[scale == 0] = 1
    # A row in which every value is missing carries no information.
    has_value = moments.present_mask.any(axis=1)
    row_counts, present, sums = (
        moments.row_counts[has_value],
        moments.present_mask[has_value],
        moments.sums[has_value] / scale,
    )
    products = moments.products[has_value] / np.outer(scale, scale)
    means, covariance = _estimate_mean_and_covariance(Moments(row_counts, present, sums, products))

    variances, eigenvectors = np.linalg.eigh(covariance * present[:, :, None] * present[:, None])
    offsets = np.einsum("jik,ji->jk", eigenvectors, (sums / row_counts[:, None] - means) * present)
    has_variance = variances > _MIN_VARIANCE
    statistic = row_counts @ np.divide(
        offsets**2, variances, where=has_variance, out=0 * offsets
    ).sum(axis=1)
    df = max(int(has_variance.sum() - (np.linalg.eigvalsh(covariance) > _MIN_VARIANCE).sum()), 0)
    deviations = np.sqrt(covariance.diagonal().clip(0)) * scale
    return LittleTestResult(float(statistic) if df else 0.0, df, means * scale, deviations)


def _estimate_mean_and_covariance(moments: Moments) -> tuple[FloatArray, FloatArray]:
    """Return the maximum-likelihood means and covariance matrix, estimated by EM."""
    size = moments.present_mask.shape[1]
    # With a last column that is always 1, one matrix holds the rows, the sums and the products.
    sums = np.c_[moments.sums, moments.row_counts]
    products = np.concatenate([moments.products, moments.sums[:, None]], axis=1)
    products = np.concatenate([products, sums[:, :, None]], axis=2)
    missing_column_counts = size - moments.present_mask.sum(axis=1)
    # Patterns with equally many missing columns are processed as one batch of matrices.
    groups = [
        (
            moments.row_counts[mask],
            np.nonzero(~moments.present_mask[mask])[1].reshape(-1, missing_count),
            products[mask],
        )
        for missing_count in set(missing_column_counts.tolist()) - {0}
        for mask in [missing_column_counts == missing_count]
    ]
    observed_products, second_moments = products.sum(axis=0), np.eye(size + 1)
    for _ in range(_MAX_ITERATIONS):
        precision = np.asarray(np.linalg.inv(second_moments + _RIDGE * np.eye(size + 1)), float)
        expected = np.sum(
            [
                observed_products,
                *(_compute_expected_missing_products(precision, *group) for group in groups),
            ],
            axis=0,
        )
        previous, second_moments = (
            second_moments,
            (expected + expected.T) / (2 * moments.row_counts.sum()),
        )
        if np.abs(second_moments - previous).max() < _CONVERGENCE_TOLERANCE:
            break
    means = second_moments[-1, :-1]
    return means, second_moments[:-1, :-1] - np.outer(means, means)


def _compute_expected_missing_products(
    precision: FloatArray, row_counts: IntArray, missing_indices: IntArray, products: FloatArray
) -> FloatArray:
    """Return the expected contribution of the missing values to the matrix of products.

    This is the E-step for patterns with equally many missing columns. Each missing value is
    regressed on the present values of its row, and the residual covariance is added.
    """
    size, row_indices, column_indices = (
        len(precision),
        missing_indices[:, :, None],
        missing_indices[:, None],
    )
    residual_covariance = np.linalg.inv(precision[row_indices, column_indices])
    slopes = -residual_covariance @ precision[missing_indices]
    with_present = slopes @ products
    with_missing = (
        with_present @ slopes.transpose(0, 2, 1) + row_counts[:, None, None] * residual_covariance
    )

    def scatter_add(flat_indices: IntArray, values: FloatArray) -> FloatArray:
        totals = np.bincount(flat_indices.ravel(), values.ravel(), size * size)
        return np.asarray(totals, float).reshape(size, size)

    cross = scatter_add(row_indices * size + np.arange(size), with_present)
    return cross + cross.T + scatter_add(row_indices * size + column_indices, with_missing)
