"""Tests of the difference between two models on the same rows, and the correction for multiple tests."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array
from calipers.inference.distributions import compute_normal_quantile
from calipers.inference.intervals import JackknifeResult
from calipers.partitioned.operations import map_concurrently, map_partitions, map_reduce
from calipers.results import Estimate


class PairedTestResult(NamedTuple):
    difference: Estimate
    p_value: float | None = None
    standard_error: float = math.nan


def run_t_test(
    value: float, standard_error: float, degrees_of_freedom: float, confidence: float, method: str
) -> PairedTestResult:
    """Test `value` against 0 with Student's t. Unlike that of a resampling test, its p-value has no lower limit."""
    from scipy.special import stdtr, stdtrit

    if not math.isfinite(standard_error) or degrees_of_freedom < 1:
        return PairedTestResult(Estimate(value, note="no interval: there are too few independent units"))
    if standard_error <= 1e-13 * abs(value) or standard_error == 0:
        note = "no interval: the difference does not vary in these rows"
        return PairedTestResult(Estimate(value, note=note), 1.0 if value == 0 else None)
    half_width = float(stdtrit(degrees_of_freedom, (1 + confidence) / 2)) * standard_error
    p_value = float(2 * stdtr(degrees_of_freedom, -abs(value) / standard_error))
    return PairedTestResult(Estimate(value, value - half_width, value + half_width, method), p_value, standard_error)


def compute_paired_standard_error(a: JackknifeResult, b: JackknifeResult) -> float:
    """Return the standard error of `b.value - a.value`. The results must be on the same blocks."""
    squares = (b.jackknife_deltas - a.jackknife_deltas) ** 2
    variance = squares.sum()
    if variance != 0:
        # One extra block, like those that dominate the variance, keeps a few disagreements from being significant.
        variance += (squares**2).sum() / variance
    return math.sqrt(variance)


def run_jackknife_test(a: JackknifeResult, b: JackknifeResult, confidence: float) -> PairedTestResult:
    """Test `b.value - a.value` against 0. The results must be on the same blocks."""
    difference, standard_error = float(b.value - a.value), compute_paired_standard_error(a, b)
    return run_t_test(difference, standard_error, b.effective_block_count - 1, confidence, "paired jackknife")


def run_delong_test(a: Array, b: Array, is_positive: Array, confidence: float) -> PairedTestResult:
    """Test the difference of two ROC-AUCs. `a` and `b` hold each row's proportion of correctly ordered pairs."""

    def measure_class(is_selected: Array) -> tuple[float, float]:
        """Return the mean difference in the selected rows, and the variance of that mean."""
        differences = map_partitions(lambda a, b, mask: b[mask] - a[mask], a, b, is_selected)
        count, total = map_reduce(lambda values: (len(values), values.sum()), differences)
        mean = total / max(count, 1)
        squares = map_reduce(lambda values: ((values - mean) ** 2).sum(), differences)
        return float(mean), squares / (count - 1) / count if count > 1 else math.nan

    masks = is_positive, map_partitions(np.logical_not, is_positive)
    (difference, positive_variance), (_, negative_variance) = map_concurrently(measure_class, masks, a)
    return run_t_test(difference, math.sqrt(positive_variance + negative_variance), math.inf, confidence, "DeLong")


def compute_mcnemar_p_value(only_a_count: int, only_b_count: int) -> float:
    """Return McNemar's exact p-value, from the counts of rows that only one of the models predicts correctly."""
    from scipy.special import bdtr

    if only_a_count == only_b_count:
        return 1.0
    return min(1.0, 2 * float(bdtr(min(only_a_count, only_b_count), only_a_count + only_b_count, 0.5)))


def run_nadeau_bengio_test(differences: Array, test_train_ratio: float, confidence: float) -> PairedTestResult:
    """Test the mean of per-fold `differences`. Folds share training rows, so their variance alone is too small."""
    defined = differences[np.isfinite(differences)]
    if len(defined) < 2:
        return PairedTestResult(Estimate(math.nan, note="it is defined in fewer than two folds"))
    standard_error = math.sqrt((1 / len(defined) + test_train_ratio) * defined.var(ddof=1))
    return run_t_test(float(defined.mean()), standard_error, len(defined) - 1, confidence, "Nadeau-Bengio")


def apply_holm_correction(p_values: Sequence[float | None]) -> list[float | None]:
    """Return the Holm-adjusted `p_values`. None stays None, and does not count as a test."""
    ascending = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    running_max = 0.0
    for rank, (p, index) in enumerate(ascending):
        adjusted[index] = running_max = min(1.0, max(running_max, p * (len(ascending) - rank)))
    return adjusted


def estimate_required_rows(test: PairedTestResult, row_count: int, confidence: float) -> int | None:
    """Return the row count that has 80% power to detect the observed difference, or None if that is about 0."""
    if not (test.standard_error > 0 and abs(test.difference.value) > 1e-6 * test.standard_error):
        return None
    z = compute_normal_quantile(confidence) + compute_normal_quantile(0.6)
    required_rows = max(row_count, row_count * (z * test.standard_error / test.difference.value) ** 2)
    return int(float(f"{required_rows:.2g}"))
