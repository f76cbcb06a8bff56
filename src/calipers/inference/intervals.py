"""Intervals from a value and its jackknife deltas. docs/methods.md gives their measured coverage."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.inference.distributions import compute_normal_quantile, compute_normal_tail, compute_t_quantile


@dataclass(frozen=True)
class JackknifeResult:
    """A metric's value with its replicates. The value may be a vector, with an entry for each class or group."""

    value: Array
    range: tuple[float, float]
    replicates: Array  # the formula on each replicate of the statistic; the first is the value with the prior
    jackknife_deltas: Array
    prior_deltas: Array
    effective_block_count: Any  # the effective number of independent blocks: a float, or one for each group
    trial_count: Array | None = None  # the denominator, for a binomial proportion of independent rows
    statistic: object = None
    statistic_replicates: object = None
    variance_inflation: float = 1.0  # already applied to the deltas and to `trial_count`

    @np.errstate(all="ignore")
    def _sum_squares(self, deltas: Array) -> Array:
        variance = np.einsum("i...,i...", deltas, deltas)
        # The rounding error of a constant does not count as variance.
        absolute_tolerance = 1e-26 if self.range[1] == 1 else 0.0
        return variance * (variance > (1e-11 * self.value) ** 2 + absolute_tolerance)

    @cached_property
    def data_variance(self) -> Array:
        return self._sum_squares(self.jackknife_deltas)

    @cached_property
    def variance(self) -> Array:
        return self.data_variance + (self._sum_squares(self.prior_deltas) if len(self.prior_deltas) else 0)

    @cached_property
    def entries(self) -> list[tuple[Array, float]]:
        """The jackknife deltas and the variance of each entry of `value`."""
        deltas = self.jackknife_deltas.reshape(-1, self.value.size).T
        return list(zip(deltas, self.variance.ravel().tolist(), strict=True))

    def select_entry(self, index: int) -> JackknifeResult:
        """Return the scalar result of one group. A scalar result is returned unchanged."""
        if not self.value.ndim:
            return self
        return replace(
            self,
            value=self.value[..., index],
            replicates=self.replicates[:, index],
            jackknife_deltas=self.jackknife_deltas[:, index],
            prior_deltas=self.prior_deltas[:, index],
            effective_block_count=self.effective_block_count[index],
            trial_count=None if self.trial_count is None else self.trial_count[..., index],
        )

    @property
    def stacking_key(self) -> Hashable:
        """A key that is equal for results that `stack_jackknife_results` can combine."""
        return self.range, self.trial_count is None, self.jackknife_deltas.shape

    @property
    def degrees_of_freedom(self) -> Array:
        """Satterthwaite's degrees of freedom, which are low where a few blocks dominate the variance."""
        squares = np.concatenate([self.jackknife_deltas, self.prior_deltas]) ** 2
        proportions = divide_or_nan(squares, squares.sum(0))
        concentration = np.maximum((proportions**2).sum(0) - 1 / self.effective_block_count, 1e-12)
        return np.minimum(np.maximum(2 / concentration, 3), self.effective_block_count - 1)


def stack_jackknife_results(results: Sequence[JackknifeResult]) -> JackknifeResult:
    """Combine scalar `results` that have the same `stacking_key` into one result with a vector value.

    It has only the first of their replicates, and no statistic.
    """

    def stack_field(name: str) -> Array:
        return np.array([getattr(result, name) for result in results]).T

    prior_deltas = np.zeros((len(results), max(len(result.prior_deltas) for result in results)))
    for row, result in zip(prior_deltas, results, strict=True):
        row[: len(result.prior_deltas)] = result.prior_deltas
    return JackknifeResult(
        value=stack_field("value"),
        range=results[0].range,
        replicates=np.array([[result.replicates[0] for result in results]]),
        jackknife_deltas=stack_field("jackknife_deltas"),
        prior_deltas=prior_deltas.T,
        effective_block_count=stack_field("effective_block_count"),
        trial_count=None if results[0].trial_count is None else stack_field("trial_count"),
        variance_inflation=results[0].variance_inflation,
    )


class Bounds(NamedTuple):
    low: Array
    high: Array
    method: str


type IntervalMethod = Callable[[JackknifeResult, float], Bounds]  # the second argument is the confidence level


def _clip_values(values: Array, low: Array | float, high: Array | float) -> Array:
    """Return `np.clip` of the arguments, without its overhead on small arrays."""
    return np.minimum(np.maximum(values, low), high)


def compute_wilson_interval(proportion: Array, trials: Array, z: Array | float) -> tuple[Array, Array]:
    """Return Wilson's score interval, widened at one or two events, where its coverage is otherwise only 84%."""
    centre = proportion * trials + z**2 / 2
    half_width = z * np.sqrt(trials * proportion * (1 - proportion) + z**2 / 4)

    def compute_poisson_lower_bound(events: Array) -> Array | float:
        if not (is_rare := events < 2.5).any():
            return 1.0
        # The one-sided Poisson limit, by the Wilson-Hilferty approximation.
        events = np.maximum(events, 1e-9)
        cube = np.maximum(1 - 1 / (9 * events) - 0.84 * z / (3 * np.sqrt(events)), 0) ** 3
        return np.where(is_rare, divide_or_nan(events * cube, trials), 1)

    denominator = trials + z**2
    low = np.minimum((centre - half_width) / denominator, compute_poisson_lower_bound(np.multiply(proportion, trials)))
    high = np.maximum(
        (centre + half_width) / denominator, 1 - compute_poisson_lower_bound(np.multiply(1 - proportion, trials))
    )
    return _clip_values(low, 0, proportion), _clip_values(high, proportion, 1)


def _compute_smoothed_proportion(result: JackknifeResult) -> Array:
    """Return the value with the prior, rescaled from `result.range` to the open interval (0, 1)."""
    minimum, maximum = result.range
    return _clip_values((result.replicates[0] - minimum) / (maximum - minimum), 1e-9, 1 - 1e-9)


def compute_effective_trials(result: JackknifeResult) -> Array:
    """Return the number of independent trials at which a proportion has the variance of `result`."""
    if result.trial_count is not None:
        return result.trial_count
    smoothed = _compute_smoothed_proportion(result)
    return divide_or_nan(smoothed * (1 - smoothed), result.variance / (result.range[1] - result.range[0]) ** 2)


def _compute_bounded_interval(result: JackknifeResult, confidence: float) -> Bounds:
    """Return Wilson's interval for the metric as a proportion of its effective number of trials."""
    minimum, maximum = result.range
    width = maximum - minimum
    proportion = _clip_values((result.value - minimum) / width, 0, 1)
    if result.trial_count is not None:
        low, high = compute_wilson_interval(proportion, result.trial_count, compute_normal_quantile(confidence))
        return Bounds(low, high, "Wilson")
    smoothed, trials = _compute_smoothed_proportion(result), compute_effective_trials(result)
    t = compute_t_quantile(confidence, result.effective_block_count - 1)
    low, high = compute_wilson_interval(proportion, trials, t)
    # Where the prior shifts the value far, few rows determine it, and the true value may lie on the prior's side.
    half_width = t * np.sqrt(smoothed * (1 - smoothed) / (trials + 1))
    low = np.where(smoothed < proportion - 1e-8, _clip_values(smoothed - half_width, 0, low), low)
    high = np.where(smoothed > proportion + 1e-8, _clip_values(smoothed + half_width, high, 1), high)
    return Bounds(minimum + low * width, minimum + high * width, "jackknife, Wilson form")


def _compute_unbounded_interval(result: JackknifeResult, confidence: float) -> Bounds:
    """Return Student's t interval. If the range has one finite limit, it is on the log of the distance from it."""
    value, (minimum, maximum) = result.value, result.range
    standard_error = np.sqrt(np.where(result.variance > 0, result.variance, np.nan))
    half_width = compute_t_quantile(confidence, result.degrees_of_freedom) * standard_error
    if not np.isfinite(minimum) and not np.isfinite(maximum):
        return Bounds(value - half_width, value + half_width, "jackknife")
    limit = minimum if np.isfinite(minimum) else maximum
    distance, smoothed_distance = value - limit, result.replicates[0] - limit
    factor = np.exp(np.minimum(divide_or_nan(half_width, abs(smoothed_distance)), 5))
    inner = limit + distance / factor
    outer = limit + np.where(abs(smoothed_distance) > abs(distance), smoothed_distance, distance) * factor
    return Bounds(np.minimum(inner, outer), np.maximum(inner, outer), "jackknife, log scale")


def compute_jackknife_interval(result: JackknifeResult, confidence: float) -> Bounds:
    """Return the default interval, whose form depends on whether `result.range` is finite."""
    if all(map(math.isfinite, result.range)):
        return _compute_bounded_interval(result, confidence)
    return _compute_unbounded_interval(result, confidence)


def compute_debiased_interval(result: JackknifeResult, confidence: float) -> Bounds:
    """Return the default interval, extended to cover the bias-corrected value of a metric that is biased upward."""
    default = compute_jackknife_interval(result, confidence)
    unbiased = result.value - result.jackknife_deltas.sum(0)
    low = unbiased - compute_t_quantile(confidence, result.effective_block_count - 1) * np.sqrt(result.variance)
    return Bounds(_clip_values(low, result.range[0], default.low), default.high, "jackknife, with bias")


@cache
def _draw_antithetic_normals(dimension_count: int, draw_count: int) -> Array:
    draws = np.random.default_rng(0).standard_normal((dimension_count, draw_count // 2))
    return np.hstack([draws, -draws])


def compute_absolute_sum_interval(result: JackknifeResult, confidence: float) -> Bounds:
    """Return an interval for a sum of absolute gaps, which noise inflates, by inverting a simulated test.

    The last axis of `result.statistic` has the signed gaps. The candidates for the true gaps are multiples of them.
    """
    assert isinstance(result.statistic, np.ndarray) and isinstance(result.statistic_replicates, np.ndarray)
    gap_count, is_batch = result.statistic.shape[-1], result.value.ndim > 0
    gaps, observed = result.statistic.reshape(-1, gap_count), result.value.ravel()
    replicates = result.statistic_replicates.reshape(-1, *gaps.shape)
    deltas = np.ascontiguousarray((replicates[1:] - replicates[0]).transpose(1, 2, 0))
    t = compute_t_quantile(confidence, result.effective_block_count - 1)
    scale = (t / compute_normal_quantile(confidence)) ** 2 * result.variance_inflation
    covariances = deltas @ deltas.transpose(0, 2, 1) * np.reshape(scale, (-1, 1, 1))
    is_defined = np.isfinite(covariances).all((1, 2)) & np.isfinite(observed)
    covariances[~is_defined] = 0
    standard_errors = np.sqrt(covariances.diagonal(0, 1, 2))
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    jitter = np.eye(gap_count) * (1e-12 * eigenvalues[:, -1:, None] + 1e-300)
    candidate_count, draw_count = (21, 400) if is_batch else (41, 1000)
    noise = (np.linalg.cholesky(covariances + jitter) @ _draw_antithetic_normals(gap_count, draw_count)).astype(
        np.float32
    )
    candidates = np.outer(np.minimum(1.0, observed + 4 * standard_errors.sum(1)), np.linspace(0, 1, candidate_count))
    directions = np.stack([np.where(observed[:, None] > 0, gaps, standard_errors), eigenvectors[..., -1]])
    directions /= abs(directions).sum(-1, keepdims=True)
    true_gaps = (directions[..., None, None] * candidates[:, None, :, None]).astype(np.float32)
    low_rank = round((1 - confidence) / 2 * (draw_count - 1))
    min_highs = observed + standard_errors.max(1)

    def invert_test(entry: int, direction: int, first_candidate: int, *ranks: int) -> list[float]:
        """Return, for each of `ranks`, the true sum along `direction` that gives `observed` that rank."""
        draws = true_gaps[direction, entry, :, first_candidate:] + noise[entry, :, None]
        sums = np.abs(draws, out=draws).sum(0)
        sums.sort()
        return [np.interp(observed[entry], sums[:, rank], candidates[entry, first_candidate:]) for rank in ranks]

    lows, highs = np.full((2, len(observed)), np.nan)
    for entry in np.flatnonzero(is_defined).tolist():
        high, lows[entry] = invert_test(entry, 0, 0, low_rank, -1 - low_rank)
        high = max(high, min_highs[entry])
        # Noise can also cancel true gaps along its principal axis, and the observed direction is then uninformative.
        highs[entry] = max(
            high, *invert_test(entry, 1, int(candidates[entry].searchsorted(high, "right")) - 1, low_rank)
        )
    lows, highs = np.minimum(lows, observed), np.minimum(highs, 1)
    return Bounds(lows.reshape(result.value.shape), highs.reshape(result.value.shape), "jackknife, inverted test")


def compute_percentile_interval(result: JackknifeResult, confidence: float) -> Bounds:
    """Return the bootstrap percentile interval, with the percentiles expanded where there are few units."""
    draws = result.replicates[1:][np.isfinite(result.replicates[1:])]
    if not result.variance > 0:
        return Bounds(np.array(np.nan), np.array(np.nan), "bootstrap")
    block_count = result.effective_block_count
    t = compute_t_quantile(confidence, block_count - 1) * np.sqrt(block_count / (block_count - 1))
    if len(draws) < 500:  # too few for a tail quantile; there are then many rows, and the normal approximation holds
        low, high = result.value + t * np.sqrt(result.variance) * np.array([-1, 1])
    else:
        t = t * np.sqrt(result.variance_inflation)
        low, high = np.quantile(draws, [compute_normal_tail(t), compute_normal_tail(-t)])
    return Bounds(np.minimum(low, result.value), np.maximum(high, result.value), "bootstrap")


# The methods that do not take the result of `stack_jackknife_results`.
UNSTACKABLE_INTERVAL_METHODS = (compute_absolute_sum_interval, compute_percentile_interval)
