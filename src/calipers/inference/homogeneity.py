"""Test whether two samples of codes have the same distribution."""

from typing import NamedTuple

import numpy as np

from calipers.arrays import Array, divide_or_nan

MIN_SHIFT_SIZE = 0.05  # the total variation distance from which a significant difference is reported
_MIN_EXPECTED_COUNT = 3  # the chi-square approximation is invalid for smaller cells


class HomogeneityResult(NamedTuple):
    p_value: float
    distance: float  # total variation: the share of rows that would have to change bins


def run_chi_square_test(codes: Array, first_count: int) -> HomogeneityResult:
    """Test whether the first `first_count` of `codes` have the distribution of the rest. Rare codes are pooled."""
    from scipy.special import chdtrc

    counts = np.array([np.bincount(side, minlength=codes.max() + 1) for side in np.split(codes, [first_count])])
    is_frequent = counts.sum(0) * counts.sum(1).min() / counts.sum() >= _MIN_EXPECTED_COUNT
    counts = np.column_stack([counts[:, is_frequent], counts[:, ~is_frequent].sum(1)])
    counts = counts[:, counts.sum(0) > 0]
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    shares = divide_or_nan(counts, counts.sum(1, keepdims=True))
    p_value = chdtrc(counts.shape[1] - 1, ((counts - expected) ** 2 / expected).sum()) if counts.shape[1] > 1 else 1.0
    return HomogeneityResult(float(p_value), float(abs(shares[0] - shares[1]).sum() / 2))
