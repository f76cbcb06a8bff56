"""The difference between two estimates, by the method of variance estimates recovery (MOVER)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array
from calipers.inference.intervals import JackknifeResult
from calipers.results import Estimate


def combine_margins(first: Array, second: Array, correlation: Array | float) -> Array:
    """Return MOVER's margin of a difference, or of a ratio if the margins are on the log scale.

    A margin is the distance from a value to one of its bounds. `first` is a margin of the minuend, and `second` is the
    margin of the subtrahend on the opposite side. The arguments broadcast, and a margin may be infinite.
    """
    with np.errstate(all="ignore"):
        return np.sqrt(np.maximum(first**2 + second**2 - 2 * correlation * np.nan_to_num(first * second), 0))


class Measurement(NamedTuple):
    """An estimate, and the jackknife result whose `entry` it came from."""

    estimate: Estimate
    jackknife: JackknifeResult | None = None
    entry: int = 0


def _compute_correlation(a: Measurement, b: Measurement) -> float:
    """Return the correlation of two measurements on the same blocks, or 0 if it cannot be estimated."""
    if a.jackknife is None or b.jackknife is None:
        return 0.0
    (a_deltas, a_variance), (b_deltas, b_variance) = a.jackknife.entries[a.entry], b.jackknife.entries[b.entry]
    scale = math.sqrt(a_variance * b_variance)
    return float(a_deltas.dot(b_deltas)) / scale if 0 < scale < math.inf and len(a_deltas) == len(b_deltas) else 0.0


def subtract_measurements(minuends: Sequence[Measurement], subtrahends: Sequence[Measurement]) -> list[Estimate]:
    """Return each of `minuends` minus the same entry of `subtrahends`. The blocks they share give their correlation."""
    return [
        estimate_difference(a.estimate, b.estimate, _compute_correlation(a, b))
        for b, a in zip(minuends, subtrahends, strict=True)
    ]


def estimate_difference(a: Estimate, b: Estimate, correlation: float = 0.0) -> Estimate:
    """Return `b - a` with a MOVER interval, which preserves the skew of their intervals.

    If `a` has no interval, it is treated as a constant.
    """
    if not (a.defined and b.defined):
        return Estimate(math.nan, note=b.note if a.defined else a.note)
    value = b.value - a.value
    if math.isnan(b.low):
        return Estimate(value, note=b.note)
    a_upper, a_lower = (0.0, 0.0) if math.isnan(a.low) else (a.high - a.value, a.value - a.low)
    # These are `combine_margins` of floats, for which NumPy is 20 times slower.
    independence = math.sqrt(max(1 - correlation * correlation, 0))
    lower_margin = math.hypot(b.value - b.low - correlation * a_upper, independence * a_upper)
    upper_margin = math.hypot(b.high - b.value - correlation * a_lower, independence * a_lower)
    return Estimate(value, value - lower_margin, value + upper_margin, "MOVER")
