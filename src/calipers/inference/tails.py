"""Intervals for metrics of squared errors, whose variance a sample from heavy tails usually underestimates."""

import math
from dataclasses import replace

import numpy as np

from calipers.arrays import divide_or_nan
from calipers.inference.distributions import compute_normal_quantile
from calipers.inference.intervals import Bounds, JackknifeResult, compute_jackknife_interval
from calipers.results import Estimate

# The skewness of an exponential variable. The default interval holds up to it. Squared normal errors have 2.8 in one
# row, and less in a block of several.
_MAX_LIGHT_SKEWNESS = 2.0
# In normal margins: the extension for each unit of the estimate's excess skewness, and its limit. Simulation set both.
_EXTENSION_SLOPE = 6.0
_MAX_EXTENSION = 1.5


def compute_heavy_tail_interval(result: JackknifeResult, confidence: float) -> Bounds:
    """Return the default interval, extended on the side of the long tail where the blocks' contributions are skewed.

    A sample that lacks the rare largest errors has both a low mean and a low variance, but it is still skewed. The
    replicate axis of `result` is first, and any other axes are batch axes.
    """
    low, high, method = compute_jackknife_interval(result, confidence)
    standard_error = np.sqrt(result.data_variance)
    # Leaving out a block moves the value against that block's contribution.
    contributions = -np.nan_to_num(divide_or_nan(result.jackknife_deltas, standard_error))
    skewness = (contributions * contributions * contributions).sum(0)
    excess_skewness = abs(skewness) - _MAX_LIGHT_SKEWNESS / np.sqrt(result.effective_block_count)
    margin = compute_normal_quantile(confidence) * standard_error
    extension = np.clip(_EXTENSION_SLOPE * excess_skewness, 0, _MAX_EXTENSION) * margin
    minimum, maximum = result.range
    return Bounds(
        np.where(skewness < 0, np.maximum(low - extension, minimum), low),
        np.where(skewness > 0, np.minimum(high + extension, maximum), high),
        method,
    )


def estimate_paired_difference(a: JackknifeResult, b: JackknifeResult, confidence: float) -> Estimate:
    """Return `b - a` for a scalar metric of squared errors on the same rows, from the differences of their deltas.

    The largest errors are usually common to both and cancel. Combining two extended intervals would count them twice.
    """
    difference = replace(
        b,
        value=b.value - a.value,
        range=(-math.inf, math.inf),
        replicates=b.replicates - a.replicates,
        jackknife_deltas=b.jackknife_deltas - a.jackknife_deltas,
    )
    low, high, _ = compute_heavy_tail_interval(difference, confidence)
    if not low < high:
        return Estimate(float(difference.value), note="no interval: the rows show no variation to measure it by")
    return Estimate(float(difference.value), float(low), float(high), "paired jackknife")
