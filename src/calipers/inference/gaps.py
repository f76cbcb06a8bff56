"""The gap between the highest and the lowest of several groups.

Selecting the extremes biases the gap upward, so its interval is derived from simultaneous intervals for all pairs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calipers.arrays import Array
from calipers.inference.differences import combine_margins
from calipers.inference.distributions import compute_normal_quantile, compute_normal_tail, convert_t_to_z
from calipers.inference.intervals import (
    JackknifeResult,
    compute_effective_trials,
    compute_jackknife_interval,
    stack_jackknife_results,
)
from calipers.results import Estimate

_MIN_P_VALUE = 1e-12


def _compute_clopper_pearson_interval(proportion: Array, trials: Array, tail: Array) -> tuple[Array, Array]:
    """Return the exact bounds, which unlike Wilson's keep their coverage in the far tails of small groups."""
    from scipy.special import betaincinv

    successes, failures = proportion * trials, (1 - proportion) * trials
    low = np.where(successes > 0, betaincinv(np.maximum(successes, 1e-9), failures + 1, tail), 0)
    high = np.where(failures > 0, 1 - betaincinv(np.maximum(failures, 1e-9), successes + 1, tail), 1)
    return low, high


@dataclass(frozen=True)
class GroupComparison:
    """One metric in each group where it is defined. Only groups in `eligible_mask` can raise a gap's lower bound."""

    jackknife_results: Sequence[JackknifeResult]
    eligible_mask: Array
    is_proportion: bool
    has_shared_units: bool  # whether a unit can have rows in several groups

    @cached_property
    def _stacked(self) -> JackknifeResult:
        return stack_jackknife_results(self.jackknife_results)

    @property
    def values(self) -> Array:
        return self._stacked.value

    @cached_property
    def _correlation(self) -> Array | float:
        if not self.has_shared_units:
            return 0.0
        deltas = np.nan_to_num(self._stacked.jackknife_deltas / np.sqrt(self._stacked.variance))
        return np.einsum("ba,bc->ac", deltas, deltas)

    def _compute_group_bounds(self, alpha: float) -> tuple[Array, Array]:
        """Return each group's bounds, at the level that gives all pairs the joint error rate `alpha`."""
        result = self._stacked
        confidence = 1 - max(alpha / math.comb(len(self.values), 2), 1e-15)
        if not self.is_proportion:
            return compute_jackknife_interval(result, confidence)[:2]
        # With few units, the effective number of trials is itself uncertain.
        degrees_of_freedom = 1e9 if result.trial_count is not None else result.effective_block_count - 1
        z = compute_normal_quantile(confidence)
        tail = compute_normal_tail(z**2 / convert_t_to_z(z, degrees_of_freedom))
        return _compute_clopper_pearson_interval(self.values, compute_effective_trials(result), tail)

    def compute_gap_bounds(self, alpha: float, transform: Callable[[Array], Array] = np.asarray) -> tuple[float, float]:
        """Return bounds on the largest difference between two groups, after `transform` of their values."""
        with np.errstate(all="ignore"):
            values = transform(self.values)
            low, high = map(transform, self._compute_group_bounds(alpha))
            lower_margins, upper_margins, gaps = values - low, high - values, values[:, None] - values
            lows = gaps - combine_margins(lower_margins[:, None], upper_margins, self._correlation)
            highs = gaps + combine_margins(upper_margins[:, None], lower_margins, self._correlation)
            # Where a transformed value is infinite, only the distance between the intervals is known.
            lows, highs = np.fmax(lows, low[:, None] - high), np.fmin(highs, high[:, None] - low)
        is_pair = ~np.eye(len(values), dtype=bool)
        eligible_lows = lows[is_pair & self.eligible_mask & self.eligible_mask[:, None]]
        return float(np.fmax.reduce(eligible_lows, initial=0)), float(np.fmax.reduce(highs[is_pair], initial=np.nan))

    def estimate_max_difference(self, alpha: float) -> Estimate:
        """Return the highest value minus the lowest."""
        value = float(np.ptp(self.values))
        low, high = self.compute_gap_bounds(alpha)
        if not math.isfinite(high):
            return Estimate(value, note="no interval: the groups are too small")
        return Estimate(value, min(low, value), max(high, value), "simultaneous MOVER")

    def estimate_min_ratio(self, alpha: float) -> Estimate:
        """Return the lowest value divided by the highest."""
        if not self.values.max() > 0:
            return Estimate(math.nan, note="the rate is 0 in every group")
        value = float(self.values.min() / self.values.max())
        low, high = self.compute_gap_bounds(alpha, np.log)
        return Estimate(value, min(value, math.exp(-high)), max(value, math.exp(-low)), "simultaneous MOVER")

    @cached_property
    def p_value(self) -> float:
        """The smallest error rate at which the gap's interval excludes 0, by bisection on its logarithm."""
        low, high = math.log(_MIN_P_VALUE), math.log(0.999)
        if self.compute_gap_bounds(math.exp(high))[0] == 0:
            return 1.0
        for _ in range(12):
            midpoint = (low + high) / 2
            low, high = (low, midpoint) if self.compute_gap_bounds(math.exp(midpoint))[0] > 0 else (midpoint, high)
        return math.exp(high)
