"""Find changes in the mean of a series whose noise may be autocorrelated.

The series is merged into a few dozen blocks of equal weight, whose noise is modelled as AR(1). The statistic is the
largest likelihood ratio of a step, a ramp or a pulse. Both hypotheses fit the autocorrelation and a shifted logarithm,
because the mean losses of blocks are often skewed. The null distribution is simulated at a high autocorrelation.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.inference.distributions import compute_normal_quantile, compute_t_quantile

MIN_BLOCK_COUNT = 8  # with fewer, the autocorrelation cannot be estimated
_BLOCK_COUNT = 32
_CORRELATIONS = (0.0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.9, 0.96)
_NULL_CORRELATION = 0.8
_NULL_DRAW_COUNT = 1999
_PULSE_PENALTY = 7.0  # of the likelihood ratio, because there are many more pulses than steps
_RAMP_PENALTY = 1.0
_MIN_PULSE_MARGIN, _DECISIVE_SCORE = 8.0, 15.0  # a pulse must beat a step or a ramp of that score by that margin
_LOG_SHIFTS = (1.5, 0.3, 0.05)  # in standard deviations. The last fits noise too well to be allowed with a change.
_MIN_SCORE = 6.0  # a lower one is far from significant, so its p-value is not simulated
_MIN_GRADUAL_MARGIN = 4.0  # by which a ramp must beat every step, for a change to be called gradual
_MAX_DEPTH = 3
_MAX_BLOCK_CORRELATION = 0.9


@dataclass(frozen=True)
class CellSeries:
    """Consecutive cells, each with its weighted sum and its weight. The weights of a whole series add up to 1."""

    sums: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.sums)

    def select_range(self, start: int, stop: int) -> CellSeries:
        return CellSeries(self.sums[start:stop], self.weights[start:stop])

    def assign_blocks(self) -> Array:
        """Return the block of each cell. A block has about 1 / `_BLOCK_COUNT` of the weight, or one heavier cell."""
        total = self.weights.sum()
        centres = (self.weights.cumsum() - self.weights / 2) / total
        return np.unique((centres * round(_BLOCK_COUNT * total)).astype(np.intp), return_inverse=True)[1]

    def compute_block_means(self) -> Array:
        blocks = self.assign_blocks()
        return np.bincount(blocks, self.sums) / np.bincount(blocks, self.weights)

    def find_best_split(self) -> tuple[int, float]:
        """Return the first cell after the least-squares step, and the weighted sum of squares that it explains."""
        total = self.weights.sum()
        left = self.weights.cumsum()[:-1]
        deviations = self.sums.cumsum()[:-1] - left * self.sums.sum() / total
        gains = np.nan_to_num(divide_or_nan(deviations**2 * total, left * (total - left)))
        return int(gains.argmax()) + 1, float(gains.max())


class Change(NamedTuple):
    index: int  # type: ignore[assignment]  # of the first cell after it
    p_value: float
    is_gradual: bool = False


class _Shapes(NamedTuple):
    values: Array  # a row for each block, and a column for each shape
    penalties: Array
    pulse_bounds: Array  # the first block of each pulse and the block after it. The pulses are the last shapes.


@cache
def _build_shapes(block_count: int) -> _Shapes:
    """Return every step, then every ramp, and then every pulse."""
    blocks = np.arange(block_count)[:, None]
    steps, ramps = blocks >= blocks[1:].T, np.maximum(blocks - blocks[:-2].T, 0)
    starts, stops = np.array(np.triu_indices(block_count - 1, 1)) + 1
    pulses = (blocks >= starts) & (blocks < stops)
    penalties = np.repeat([0, _RAMP_PENALTY, _PULSE_PENALTY], [block_count - 1, block_count - 2, len(starts)])
    return _Shapes(np.hstack([steps, ramps, pulses]).astype(np.float64), penalties, np.column_stack([starts, stops]))


def _whiten_series(values: Array, correlation: float) -> Array:
    """Return the AR(1) innovations of the columns of `values`, without their generalized least-squares means."""
    columns = np.column_stack([np.ones(len(values)), values])
    innovations = np.vstack([columns[:1] * (1 - correlation**2) ** 0.5, columns[1:] - correlation * columns[:-1]])
    constant = innovations[:, :1] / np.linalg.norm(innovations[:, 0])
    return innovations[:, 1:] - constant * (constant.T @ innovations[:, 1:])


def _fit_shapes(series: Array, correlations: Sequence[float] = _CORRELATIONS) -> tuple[Array, Array]:
    """Return the residual sum of squares of each column of `series`: with no shape, and with each (last axis)."""
    block_count, shapes = len(series), _build_shapes(len(series))
    null_squares, shape_squares = np.array(np.inf), np.array(np.inf)
    for correlation in correlations:
        residuals, directions = _whiten_series(series, correlation), _whiten_series(shapes.values, correlation)
        residuals *= (1 - correlation**2) ** (-0.5 / block_count)  # the determinant's term of the likelihood
        totals = (residuals**2).sum(0)[:, None]
        explained = (residuals.T @ (directions / np.linalg.norm(directions, axis=0))) ** 2
        null_squares = np.minimum(null_squares, totals)
        shape_squares = np.minimum(shape_squares, np.subtract(totals, explained, out=explained))
    return null_squares, shape_squares


def _score_shapes(null_squares: Array, shape_squares: Array, block_count: int) -> Array:
    """Return twice the log-likelihood ratio of each shape, less its penalty."""
    ratios = null_squares / np.maximum(shape_squares, 1e-12 * null_squares)
    return block_count * np.log(ratios) - _build_shapes(block_count).penalties


def _list_transforms(means: Array) -> Array:
    """Return, as columns, the standardized `means` and their logarithms from several origins on either side.

    Each is scaled to a Jacobian of 1, so that their sums of squares compare as likelihoods.
    """
    values = (means - means.mean()) / means.std()
    logs = np.log([side - side.min() + shift for shift in _LOG_SHIFTS for side in (values, -values)]).T
    return np.column_stack([values, logs * np.exp(logs.mean(0))])


@cache
def _simulate_null_scores(block_count: int) -> Array:
    series = np.random.default_rng(0).standard_normal((block_count, _NULL_DRAW_COUNT))
    series[0] /= (1 - _NULL_CORRELATION**2) ** 0.5
    for index in range(1, block_count):
        series[index] += _NULL_CORRELATION * series[index - 1]
    return _score_shapes(*_fit_shapes(series), block_count).max(1)


def _locate_changes(series: CellSeries, scores: Array, p_value: float) -> list[Change]:
    """Return the one change of the best step or ramp in `scores`, or both changes of the best pulse."""
    blocks = series.assign_blocks()
    step_count, pulse_bounds = int(blocks[-1]), _build_shapes(int(blocks[-1]) + 1).pulse_bounds
    pulse_start = len(scores) - len(pulse_bounds)
    if scores[:pulse_start].max() > max(scores.max() - _MIN_PULSE_MARGIN, _DECISIVE_SCORE):
        scores = scores[:pulse_start]  # a step beside one unusual block also fits a pulse
    if scores.argmax() < pulse_start:
        is_gradual = bool(scores.max() > scores[:step_count].max() + _MIN_GRADUAL_MARGIN)
        return [Change(series.find_best_split()[0], p_value, is_gradual)]
    stop = int(blocks.searchsorted(pulse_bounds[scores.argmax() - pulse_start, 1]))
    start = series.select_range(0, stop).find_best_split()[0]
    stop = start + series.select_range(start, len(series)).find_best_split()[0]
    return [Change(start, p_value), Change(stop, p_value)]


def _test_series(series: CellSeries) -> list[Change]:
    """Return the changes of the most likely shape with its p-value, or none if that is far from significant."""
    means = series.compute_block_means()
    if len(means) < MIN_BLOCK_COUNT or not means.std() > 0:
        return []
    null_squares, shape_squares = _fit_shapes(_list_transforms(means))
    scores = _score_shapes(null_squares.min(), shape_squares[:-2].min(0), len(means))
    if scores.max() < _MIN_SCORE:
        return []
    exceeding_count = np.count_nonzero(_simulate_null_scores(len(means)) >= scores.max())
    return _locate_changes(series, scores, (1 + exceeding_count) / (1 + _NULL_DRAW_COUNT))


def fit_changes(series: CellSeries) -> list[Change]:
    """Return the changes of the least-squares shape. They are not tested, so they have the p-value 1."""
    means = series.compute_block_means()
    if len(means) < MIN_BLOCK_COUNT or not means.std() > 0:
        return []
    (scores,) = _score_shapes(*_fit_shapes((means[:, None] - means.mean()) / means.std(), [0.0]), len(means))
    return _locate_changes(series, scores, 1.0) if scores.max() > _MIN_SCORE else []


def _test_independent_series(series: CellSeries, variance: float, alpha: float) -> list[Change]:
    """Return the best step, with the p-value 0, if it may be significant where the whole mean has `variance`."""
    index, gain = series.find_best_split()
    return [Change(index, 0.0)] if gain > variance * compute_normal_quantile(1 - alpha) ** 2 else []


def find_changes(series: CellSeries, alpha: float, variance: float | None = None, depth: int = 1) -> list[Change]:
    """Return the changes in `series` in order, by binary segmentation. A stationary one has any with chance `alpha`.

    With `variance`, that of the mean of the whole series, the cells count as independent. The changes are then only
    candidates, which the caller must test.
    """
    if len(series) < 2 or depth > _MAX_DEPTH:
        return []
    found = _test_series(series) if variance is None else _test_independent_series(series, variance, alpha)
    if not found or found[0].p_value > alpha:
        return []
    if found[0].is_gradual:
        return found
    bounds = [0, *(change.index for change in found), len(series)]
    for start, stop in itertools.pairwise(bounds):
        inner = find_changes(series.select_range(start, stop), alpha / (len(bounds) - 1), variance, depth + 1)
        found += [change._replace(index=start + change.index) for change in inner]
    return sorted(found)


class NoiseModel(NamedTuple):
    """The AR(1) noise of the block means of a series."""

    block_count: int
    variance: float  # of one block's mean
    correlation: float  # of adjacent blocks
    degrees_of_freedom: float

    def compute_variance(self, share: float) -> float:
        """Return the variance of the mean of consecutive cells with `share` of the weight, times `share`."""
        length = max(1, round(share * self.block_count))
        lags = np.arange(1, length)
        return float(self.variance / self.block_count * (1 + 2 * (1 - lags / length) @ self.correlation**lags))

    def compute_t_ratio(self, confidence: float) -> float:
        """Return how much wider an interval is because the variance is estimated."""
        return float(compute_t_quantile(confidence, self.degrees_of_freedom)) / compute_normal_quantile(confidence)


def fit_noise_model(series: CellSeries, changes: Sequence[Change]) -> NoiseModel | None:
    """Return the noise of `series` around its `changes`, or None if it has too few blocks."""
    blocks, cells = series.assign_blocks(), np.arange(len(series))
    if (block_count := int(blocks[-1]) + 1) < MIN_BLOCK_COUNT:
        return None
    positions = series.weights.cumsum()
    terms: list[Array] = [np.ones(len(series))]
    for change in changes:
        terms.append(1.0 * (cells >= change.index))
        if change.is_gradual:
            terms += [positions, np.maximum(positions - positions[change.index], 0)]
    block_weights = np.bincount(blocks, series.weights)
    design = np.array([np.bincount(blocks, series.weights * term) / block_weights for term in terms]).T
    means = series.compute_block_means()
    residuals = (means - design @ np.linalg.lstsq(design, means)[0]) * np.sqrt(block_weights * block_count)
    if not (squares := float(residuals @ residuals)) > 0:
        return None
    # Fitting the mean biases both the autocorrelation and the variance downward.
    observed = float(residuals[1:] @ residuals[:-1]) / squares
    correlation = float(np.clip(observed + (len(terms) + 4 * observed) / block_count, 0, _MAX_BLOCK_CORRELATION))
    lost_count = min(len(terms) * (1 + correlation) / (1 - correlation), 0.6 * block_count)
    degrees_of_freedom = max((block_count - len(terms)) * (1 - correlation**2) / (1 + correlation**2), 4)
    return NoiseModel(block_count, squares / (block_count - lost_count), correlation, degrees_of_freedom)
