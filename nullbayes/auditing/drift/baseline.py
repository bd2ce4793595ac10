"""Estimates the expected rate of each series from earlier periods, and scores increases.

The log odds of a period are a level, which may depend on the weekday and on the day of the month,
plus random variation between periods. The period's rows add sampling noise. Earlier outages are
excluded from all three estimates. Arrays have the shape (periods, series), oldest period first.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from nullbayes.core.counts import BoolArray, FloatArray, IntArray
from nullbayes.core.immutable import immutable

BASELINE_PERIODS = 56
DAYS_PER_WEEK = 7
# Prior standard deviation of the log odds with one, two, and more weeks of baseline.
_PRIOR_STANDARD_DEVIATIONS = (0.2, 0.12, 0.06)
_PRIOR_PERIOD_COUNT = 16
_MIN_VARIANCE = 0.02**2
_MAX_PRIOR_VARIANCE = 0.1
_OUTAGE_Z, _ADJACENT_OUTAGE_Z = 4.75, 2.75
# A series with this many separate bursts in one baseline is bursty by nature.
_MIN_ROUTINE_BURSTS = 4


@immutable(eq=False)
class BaselineInput:
    """The counts that a baseline is fitted to, and the periods that it may use."""

    hits: FloatArray
    rows: FloatArray  # 0 for an unknown period
    baseline_mask: BoolArray  # the periods before the tested ones
    usable_mask: BoolArray  # the baseline periods that no anomaly covers
    weekdays: IntArray
    # Per period, the indexes of the same day of the month in earlier months.
    same_day_of_month_indexes: Sequence[Sequence[int]]


@immutable(eq=False)
class Baseline:
    """The fitted expected rates and variances of several series."""

    expected: FloatArray  # periods by series
    weekday_rates: FloatArray  # weekdays by series
    outages: BoolArray  # periods by series
    variance: FloatArray  # per series, as are all that follow
    period_counts: FloatArray
    row_counts: FloatArray
    # Variance of a weekday's estimated level, relative to the variance of one period.
    leverage: FloatArray
    autocorrelation: FloatArray  # the correlation of one period with the next
    burst_ceiling: FloatArray  # the rate that routine bursts reach

    def compute_z_scores(
        self, hits: FloatArray, rows: FloatArray, end_index: int, width: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return each series' z-score and expected rate over `width` periods up to `end_index`."""
        span = slice(max(end_index + 1 - width, 0), end_index + 1)
        window_rows = rows[span]
        total_rows = np.maximum(window_rows.sum(axis=0), 1e-9)
        expected = clip_probability((window_rows * self.expected[span]).sum(axis=0) / total_rows)
        lags = np.arange(1, width)[:, None]
        autocorrelation_factor = 1 + 2 * ((1 - lags / width) * self.autocorrelation**lags).sum(
            axis=0
        )
        squared_weights = (window_rows**2).sum(axis=0) / total_rows**2
        variance = self.variance * (squared_weights + 1 / np.maximum(self.period_counts, 1))
        t = compute_increase_z_score(
            hits[span].sum(axis=0), total_rows, expected, variance, self.row_counts
        )
        z = _convert_t_to_z(
            t / np.sqrt(autocorrelation_factor * (1 + self.leverage)),
            self.period_counts + _PRIOR_PERIOD_COUNT,
        )
        return np.where((self.period_counts > 0) & (total_rows > 0.5), z, 0), expected

    def compute_band(self, rows: FloatArray, z: float) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper rate between which a single period scores below `z`."""
        degrees_of_freedom = self.period_counts + _PRIOR_PERIOD_COUNT
        critical_t = np.sqrt(
            degrees_of_freedom
            * np.expm1(z**2 * (degrees_of_freedom - 1.5) / (degrees_of_freedom - 1) ** 2)
        )
        critical_t = critical_t * np.sqrt(1 + self.leverage)
        row_counts = np.maximum(rows, 1)
        variance = self.variance * (1 + 1 / np.maximum(self.period_counts, 1))
        bounds = []
        for expected in (1 - self.expected, self.expected):
            low = compute_logit(expected)
            high = np.full(expected.shape, 30.0)
            for _ in range(14):
                middle = (low + high) / 2
                t = compute_increase_z_score(
                    _compute_sigmoid(middle) * row_counts,
                    row_counts,
                    expected,
                    variance,
                    self.row_counts,
                )
                low = np.where(t < critical_t, middle, low)
                high = np.where(t < critical_t, high, middle)
            bounds.append(_compute_sigmoid(high))
        return 1 - bounds[0], np.maximum(bounds[1], self.burst_ceiling)


def compute_critical_z(alpha: float) -> float:
    """Return the z-score that a standard normal variable exceeds with probability `alpha`."""
    return -NormalDist().inv_cdf(alpha)


def clip_probability(rate: ArrayLike) -> FloatArray:
    """Clip `rate` to the open interval (0, 1), so that its logarithms are finite."""
    return np.asarray(np.clip(rate, 1e-13, 1 - 1e-13))


def compute_logit(rate: ArrayLike) -> FloatArray:
    """Return the log odds of `rate`."""
    rate = clip_probability(rate)
    return np.asarray(np.log(rate) - np.log1p(-rate))


def compute_deviance(hits: ArrayLike, rows: ArrayLike, rate: ArrayLike) -> FloatArray:
    """Return the binomial deviance of `hits` in `rows` from the expected `rate`."""
    hits = np.asarray(hits, float)
    rows = np.asarray(rows, float)
    rate = clip_probability(rate)
    outcomes = (hits, rows * rate), (rows - hits, rows * (1 - rate))
    epsilon = 1e-12
    log_likelihood_ratio = sum(
        observed * np.log(np.maximum(observed, epsilon) / np.maximum(expected, epsilon))
        for observed, expected in outcomes
    )
    return np.asarray(np.maximum(2 * log_likelihood_ratio, 0))


def compute_increase_z_score(
    hits: ArrayLike,
    rows: ArrayLike,
    expected: ArrayLike,
    variance: ArrayLike,
    baseline_rows: ArrayLike | None = None,
) -> FloatArray:
    """Return how many standard errors the observed rate is above `expected`, or 0 if it is below.

    Sampling error is measured by the likelihood ratio, which is valid for small counts too.

    Args:
        hits: The rows that have the flag.
        rows: The rows that were counted.
        expected: The expected rate.
        variance: The variance of the log odds between periods.
        baseline_rows: The rows from which `expected` was estimated, or None if it is exact.
    """
    hits = np.asarray(hits, float)
    rows = np.asarray(rows, float)
    expected = clip_probability(expected)
    corrected_hits = np.maximum(hits - 0.5, 0)  # continuity correction
    if baseline_rows is None:
        deviance = compute_deviance(corrected_hits, rows, expected)
    else:
        baseline_size = np.maximum(baseline_rows, 1e-9)
        pooled = (corrected_hits + baseline_size * expected) / (rows + baseline_size)
        deviance = compute_deviance(corrected_hits, rows, pooled) + compute_deviance(
            baseline_size * expected, baseline_size, pooled
        )
    log_odds_increase = _compute_smoothed_log_odds(hits, rows) - compute_logit(expected)
    inverse_square_z = 1 / np.maximum(deviance, 1e-12) + np.asarray(variance) / np.maximum(
        log_odds_increase**2, 1e-12
    )
    return np.asarray(
        np.where(
            (corrected_hits > rows * expected) & (log_odds_increase > 0), inverse_square_z**-0.5, 0
        )
    )


def fit_baseline(
    baseline_input: BaselineInput, min_prior_variance: FloatArray | float = 0.0
) -> Baseline:
    """Fit the expected rates and their variances, excluding outliers.

    Args:
        baseline_input: The counts and the periods to use.
        min_prior_variance: A lower bound for the prior variance, taken from related series.
    """
    hits = baseline_input.hits
    rows = baseline_input.rows
    weekdays = baseline_input.weekdays
    known = baseline_input.baseline_mask & (rows > 0)
    usable = _limit_to_baseline_window(baseline_input.usable_mask & known)
    with np.errstate(divide="ignore", invalid="ignore"):
        high_outliers, low_outliers = _detect_outliers(hits, rows, usable, weekdays)
        monthly_spikes = _detect_monthly_spikes(
            high_outliers & known, baseline_input.same_day_of_month_indexes
        )
        included = usable & ~high_outliers & ~low_outliers & ~monthly_spikes
        included |= usable & ~included.any(axis=0)
        included_hits = hits * included
        included_rows = rows * included
        weekday_rates, weekday_weight = _estimate_weekday_rates(
            included_hits, included_rows, weekdays
        )
        period_counts = included.sum(axis=0).astype(float)
        binomial_variance = included_rows * weekday_rates[weekdays] * (1 - weekday_rates[weekdays])
        residuals = np.where(
            included,
            (included_hits - included_rows * weekday_rates[weekdays]) / np.sqrt(binomial_variance),
            0,
        )
        degrees_of_freedom = np.maximum(period_counts - 1 - (DAYS_PER_WEEK - 1) * weekday_weight, 0)
        sum_of_squares = (residuals**2).sum(axis=0)
        variance = _estimate_variance(
            sum_of_squares,
            degrees_of_freedom,
            period_counts / binomial_variance.sum(axis=0),
            min_prior_variance,
        )
        # A series with no hits has tiny, equal residuals, which must not count as correlation.
        lag_correlation = (residuals[1:] * residuals[:-1]).sum(axis=0) / np.maximum(
            sum_of_squares, period_counts / 2
        )
        autocorrelation = np.nan_to_num(lag_correlation - period_counts**-0.5, neginf=0).clip(
            0, 0.9
        )
        rates = np.where(rows > 0, clip_probability(hits / rows), np.nan)
        if len(set(weekdays.tolist())) > 1:
            # With under two weeks of baseline, the weekday's highest earlier rate is expected.
            max_weekday_rates = np.fmax(
                weekday_rates, _compute_weekday_quantiles(rates, usable, weekdays, 1)
            )
            weekday_rates = np.where(
                usable.sum(axis=0) < 2 * DAYS_PER_WEEK, max_weekday_rates, weekday_rates
            )
        expected = weekday_rates[weekdays]
        for step in np.flatnonzero(monthly_spikes.any(axis=1)).tolist():
            peak = np.fmax.reduce(
                rates[list(baseline_input.same_day_of_month_indexes[step])], initial=0
            )
            peak = np.fmax(peak, np.where(known[step], rates[step], 0))
            expected[step] = np.where(
                monthly_spikes[step], np.fmax(peak, expected[step]), expected[step]
            )
    return Baseline(
        expected,
        weekday_rates,
        high_outliers & ~monthly_spikes,
        variance,
        period_counts,
        included_rows.sum(axis=0),
        weekday_weight * (DAYS_PER_WEEK - 1) / np.maximum(period_counts, 1),
        autocorrelation,
        _compute_burst_ceiling(
            rates, high_outliers & _limit_to_baseline_window(known) & ~monthly_spikes
        ),
    )


def _detect_outliers(
    hits: FloatArray, rows: FloatArray, usable: BoolArray, weekdays: IntArray
) -> tuple[BoolArray, BoolArray]:
    """Return the masks of the high and of the low outliers, using robust statistics."""
    log_odds = _compute_smoothed_log_odds(hits, rows)
    usable_log_odds = np.where(usable, log_odds, np.nan)
    order = np.argsort(weekdays, kind="stable")
    weekly_differences = np.diff(usable_log_odds[order], axis=0)[np.diff(weekdays[order]) == 0]
    weekly_median, daily_median = (
        _compute_nan_quantile(np.abs(differences), 0.5)
        for differences in (weekly_differences, np.diff(usable_log_odds, axis=0))
    )
    # A one-week outage distorts many week-to-week differences, but only two day-to-day ones.
    standard_deviation = (
        np.nan_to_num(
            np.fmin(weekly_median, 1.5 * daily_median)
            if len(weekly_differences) >= DAYS_PER_WEEK
            else daily_median
        )
        / 0.954
    )
    # The lower quartile is healthy even when an outage took most of the baseline.
    overall_quartile = _compute_nan_quantile(usable_log_odds, 0.25)
    weekday_quartiles = _compute_weekday_quantiles(usable_log_odds, usable, weekdays, 0.25)
    weekday_counts = (weekdays == np.arange(DAYS_PER_WEEK)[:, None]).astype(float) @ usable
    center = (
        np.where(weekday_counts > 1, weekday_quartiles, overall_quartile)[weekdays]
        + 0.675 * standard_deviation
    )
    rate = _compute_sigmoid(np.nan_to_num(center))
    sampling_variance = 1 / (rows * rate * (1 - rate) + 0.5)
    variance = np.maximum(
        standard_deviation**2 - sampling_variance, (2 * _PRIOR_STANDARD_DEVIATIONS[-1]) ** 2
    )
    scores = compute_increase_z_score(hits, rows, rate, variance)
    high_outliers = scores > _OUTAGE_Z
    # periods next to an outage get a lower threshold
    for _ in range(3):
        high_outliers[1:] |= high_outliers[:-1] & (scores[1:] > _ADJACENT_OUTAGE_Z)
        high_outliers[:-1] |= high_outliers[1:] & (scores[:-1] > _ADJACENT_OUTAGE_Z)
    return high_outliers, compute_increase_z_score(
        rows - hits, rows, 1 - rate, variance
    ) > _OUTAGE_Z


def _detect_monthly_spikes(
    high_outliers: BoolArray, same_day_indexes: Sequence[Sequence[int]]
) -> BoolArray:
    """Return the mask of periods whose day of the month has had a short spike at least twice."""
    monthly = np.zeros_like(high_outliers)
    if high_outliers.sum(axis=0).max(initial=0) < 2:
        return monthly
    spikes = high_outliers.copy()
    spikes[4:] &= ~high_outliers[:-4]
    spikes[:-4] &= ~high_outliers[4:]
    for step, earlier_indexes in enumerate(same_day_indexes):
        if len(earlier_indexes) > 1:
            monthly[step] = spikes[list(earlier_indexes)].sum(axis=0) >= 2
            monthly[list(earlier_indexes)] |= monthly[step] & spikes[list(earlier_indexes)]
    return monthly


def _estimate_weekday_rates(
    hits: FloatArray, rows: FloatArray, weekdays: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return each weekday's rate, shrunk towards the pooled rate, and the weight of the weekday."""
    membership = (weekdays == np.arange(DAYS_PER_WEEK)[:, None]).astype(float)
    weekday_hits = membership @ hits
    weekday_rows = membership @ rows
    pooled_rate = (weekday_hits.sum(axis=0) + 0.25) / (weekday_rows.sum(axis=0) + 0.5)
    raw_rates = np.where(
        weekday_rows > 0, (weekday_hits + 0.25 * pooled_rate) / (weekday_rows + 0.25), pooled_rate
    )
    weekday_count = (weekday_rows > 0).sum(axis=0)
    period_count = (rows > 0).sum(axis=0)
    bernoulli_variance = pooled_rate * (1 - pooled_rate)
    between = (
        (weekday_rows * (raw_rates - pooled_rate) ** 2).sum(axis=0)
        / bernoulli_variance
        / (weekday_count - 1)
    )
    within = (
        np.nansum((hits - rows * raw_rates[weekdays]) ** 2 / rows, axis=0)
        / bernoulli_variance
        / (period_count - weekday_count)
    )
    weekday_weight = np.nan_to_num(1 - np.maximum(within, 1) / between, neginf=0).clip(0, 1)
    weekday_weight = np.where(period_count - weekday_count >= DAYS_PER_WEEK - 3, weekday_weight, 0)
    return clip_probability(
        pooled_rate + weekday_weight * (raw_rates - pooled_rate)
    ), weekday_weight


def _estimate_variance(
    sum_of_squares: FloatArray,
    degrees_of_freedom: FloatArray,
    sampling_variance: FloatArray,
    min_prior_variance: FloatArray | float,
) -> FloatArray:
    """Estimate the variance of the log odds between periods, beyond `sampling_variance`.

    A short baseline gives a poor estimate, so the table's other series can raise the prior.
    """
    sampling_variance = np.nan_to_num(sampling_variance, nan=1e6, posinf=1e6)
    estimate = np.where(
        degrees_of_freedom > 0, (sum_of_squares / degrees_of_freedom - 1) * sampling_variance, 0
    )
    standard_error = sampling_variance * np.sqrt(2 / np.maximum(degrees_of_freedom, 1))
    is_precise = (standard_error < _MAX_PRIOR_VARIANCE / 4) & (degrees_of_freedom > 1)
    default_prior = (
        np.take(
            _PRIOR_STANDARD_DEVIATIONS,
            np.minimum((degrees_of_freedom + 2) // DAYS_PER_WEEK, 2).astype(int),
        )
        ** 2
    )
    table_median = (
        np.median(estimate[is_precise])
        if is_precise.sum() > 2 and np.ndim(min_prior_variance) == 0
        else 0
    )
    prior = np.maximum(
        np.maximum(default_prior, min_prior_variance), min(table_median, _MAX_PRIOR_VARIANCE)
    )
    # With few hits the estimate is mostly sampling error, so it is shrunk towards the prior.
    scale = np.maximum(_MAX_PRIOR_VARIANCE, estimate - 2 * standard_error) ** 2
    estimate = prior + (estimate - prior) * scale / (scale + standard_error**2)
    posterior = (degrees_of_freedom * estimate + _PRIOR_PERIOD_COUNT * prior) / (
        degrees_of_freedom + _PRIOR_PERIOD_COUNT
    )
    return np.asarray(np.log1p(np.maximum(np.maximum(estimate, posterior), _MIN_VARIANCE)))


def _compute_burst_ceiling(rates: FloatArray, high_outliers: BoolArray) -> FloatArray:
    """Return the peak rate of the second highest burst of each bursty series, else 0."""
    starts = high_outliers.copy()
    starts[1:] &= ~high_outliers[:-1]
    ceiling = np.zeros(rates.shape[1])
    burst_numbers = np.cumsum(starts, axis=0)
    for series in np.flatnonzero(starts.sum(axis=0) >= _MIN_ROUTINE_BURSTS):
        peaks = np.zeros(burst_numbers[-1, series] + 1)
        in_burst = high_outliers[:, series]
        np.maximum.at(peaks, burst_numbers[in_burst, series], rates[in_burst, series])
        ceiling[series] = np.sort(peaks)[-2]
    return ceiling


def _compute_weekday_quantiles(
    values: FloatArray, usable: BoolArray, weekdays: IntArray, quantile: float
) -> FloatArray:
    known = np.where(usable, values, np.nan)
    return np.array(
        [_compute_nan_quantile(known[weekdays == day], quantile) for day in range(DAYS_PER_WEEK)]
    )


def _compute_nan_quantile(values: FloatArray, quantile: float) -> FloatArray:
    """Return each column's quantile, ignoring NaN. `np.nanquantile` is slow on many columns."""
    if not len(values):
        return np.full(values.shape[1], np.nan)
    index = (np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0) * quantile + 0.49).astype(int)
    return np.asarray(np.sort(values, axis=0)[index, np.arange(values.shape[1])])


def _limit_to_baseline_window(periods: BoolArray) -> BoolArray:
    return periods & (np.cumsum(periods[::-1], axis=0)[::-1] <= BASELINE_PERIODS)


def _compute_smoothed_log_odds(hits: FloatArray, rows: FloatArray) -> FloatArray:
    return np.asarray(np.log((hits + 0.5) / (np.maximum(rows - hits, 0) + 0.5)))


def _compute_sigmoid(log_odds: FloatArray) -> FloatArray:
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def _convert_t_to_z(t: FloatArray, degrees_of_freedom: FloatArray) -> FloatArray:
    """Approximate the z-score with the tail probability of `t`. Importing SciPy is too slow."""
    return np.asarray(
        np.sqrt(
            np.log1p(t**2 / degrees_of_freedom)
            * (degrees_of_freedom - 1) ** 2
            / (degrees_of_freedom - 1.5)
        )
    )
