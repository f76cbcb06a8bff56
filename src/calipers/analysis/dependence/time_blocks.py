"""Cut time into contiguous blocks that are long enough to be nearly independent."""

import numpy as np

from calipers.arrays import Array

_MAX_CELL_COUNT = 2048
_MIN_BLOCK_COUNT = 10
_MAX_HIDDEN_SHARE = 0.5
_MAX_VARIANCE_BIAS = 0.06  # the share of the variance that correlation across block boundaries may hide


def merge_periods(periods: Array, block_count: int) -> Array:
    """Return each row's block, out of at most `block_count` of about equal size. Equal `periods` share a block."""
    sizes = np.bincount(periods)
    if len(sizes) <= block_count:
        return periods
    blocks = (sizes.cumsum() - sizes) * block_count // len(periods)
    return np.unique(blocks, return_inverse=True)[1][periods]


def _measure_boundary_bias(residuals: Array, periods: Array) -> tuple[float, int]:
    """Return the share of the variance of the centred `residuals` that blocks of one cell hide, and the cell count.

    Blocks of `b` cells underestimate the long-run variance by `2 * sum(lag * autocovariance) / b`. The sum ends at
    the first pair of lags whose autocovariance is not positive (Geyer's initial positive sequence).
    """
    sums = np.bincount(merge_periods(periods, _MAX_CELL_COUNT), residuals)
    autocovariances = np.fft.irfft(abs(np.fft.rfft(sums, 2 * len(sums))) ** 2)[: len(sums) // 4 * 2]
    is_positive = autocovariances.reshape(-1, 2).sum(1) > 0
    autocovariances = np.maximum(autocovariances[: 2 * max(1, int(np.append(is_positive, False).argmin()))], 0)
    long_run_variance = 2 * autocovariances.sum() - autocovariances[0]
    bias = 2 * np.arange(len(autocovariances)) @ autocovariances / long_run_variance
    return float(bias), len(sums)


def choose_time_blocks(residuals: Array, periods: Array) -> Array:
    """Return the block of each row, with as many blocks as the autocorrelation of the centred `residuals` allows."""
    bias, cell_count = _measure_boundary_bias(residuals, periods)
    block_length = max(1, round(bias / _MAX_VARIANCE_BIAS))
    return merge_periods(periods, max(_MIN_BLOCK_COUNT, cell_count // block_length))


def compute_boundary_inflation(residuals: Array, periods: Array) -> float:
    """Return the factor that restores the variance hidden by the fewest allowed blocks, or 1 if it is small."""
    bias, cell_count = _measure_boundary_bias(residuals, periods)
    hidden_share = bias * _MIN_BLOCK_COUNT / cell_count
    return 1 / (1 - min(hidden_share, _MAX_HIDDEN_SHARE)) if hidden_share > _MAX_VARIANCE_BIAS else 1.0
