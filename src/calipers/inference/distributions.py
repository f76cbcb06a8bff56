"""Quantiles in closed form. Importing SciPy for them would add a third to the time of a small evaluation."""

import math
from statistics import NormalDist

import numpy as np

from calipers.arrays import Array


def compute_normal_quantile(confidence: float) -> float:
    """Return the critical z of a two-sided interval at the level `confidence`."""
    return -NormalDist().inv_cdf((1 - confidence) / 2)


def compute_bonferroni_factor(confidence: float, count: int) -> float:
    """Return the factor that widens `count` normal intervals so that they hold jointly at the level `confidence`.

    The factor is 1 if `count` is under 2.
    """
    return compute_normal_quantile(1 - (1 - confidence) / max(count, 1)) / compute_normal_quantile(confidence)


def compute_normal_tail(z: Array | float) -> Array:
    """Return the probability that a standard normal variable exceeds `z`."""
    return np.vectorize(math.erfc, otypes=[float])(np.divide(z, math.sqrt(2))) / 2


def compute_t_quantile(confidence: float, degrees_of_freedom: Array | float) -> Array:
    """Return the critical t of a two-sided interval, by inverting `convert_t_to_z`.

    The error is within 3% from 5 `degrees_of_freedom`.
    """
    df = np.maximum(degrees_of_freedom, 1.0)
    return np.sqrt((df + 1 / 12) * np.expm1(compute_normal_quantile(confidence) ** 2 * _compute_bailey_factor(df)))


def convert_t_to_z(t: Array | float, degrees_of_freedom: Array | float) -> Array:
    """Return the z with the same tail probability as Student's `t`, by Bailey's approximation."""
    df = np.maximum(degrees_of_freedom, 1.0)
    return np.sign(t) * np.sqrt(np.log1p(np.square(t) / (df + 1 / 12)) / _compute_bailey_factor(df))


def _compute_bailey_factor(df: Array) -> Array:
    return ((8 * df + 9) / (8 * df + 1)) ** 2 / (df + 19 / 12)
