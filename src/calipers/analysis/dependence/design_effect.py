"""Measure and test how much residuals that share a unit inflate the variance of their mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calipers.analysis.dependence.codes import intersect_codes
from calipers.arrays import Array
from calipers.inference.distributions import compute_normal_tail


class PairProducts(NamedTuple):
    """The sum of the products of all ordered pairs of residuals in a unit, and its cumulants under independence."""

    total: float
    variance: float
    third_cumulant: float

    def compute_p_value(self) -> float:
        """Return the one-sided p-value of `total`, from the chi-square distribution with the same skewness."""
        if self.total <= 0 or self.variance <= 0:
            return 1.0
        z = self.total / np.sqrt(self.variance)
        skewness = max(self.third_cumulant / self.variance**1.5, 1e-6)
        # Wilson and Hilferty's cube root makes that distribution normal.
        return float(compute_normal_tail(6 / skewness * (np.cbrt(1 + skewness * z / 2) - 1) + skewness / 6))


class DesignEffect(NamedTuple):
    value: float  # the variance of the mean, relative to that of independent rows
    p_value: float


def sum_pair_products(residuals: Array, codes: Array) -> PairProducts:
    """Return the products of the centred `residuals` within each value of `codes`.

    The cumulants are those under random signs, so unequal variances do not count as dependence.
    """
    squares = residuals * residuals
    sums, second, fourth, sixth = (
        np.bincount(codes, values) for values in (residuals, squares, squares * squares, squares * squares * squares)
    )
    return PairProducts(
        float((sums * sums - second).sum()),
        float(2 * (second * second - fourth).sum()),
        float(8 * (second * (second * second - 3 * fourth) + 2 * sixth).sum()),
    )


def split_pair_products(residuals: Array, codes: Array, other_codes: Array) -> tuple[PairProducts, PairProducts]:
    """Return the products within `codes` of the pairs that also share `other_codes`, and those of the other pairs."""
    shared = sum_pair_products(residuals, intersect_codes(codes, other_codes))
    return shared, PairProducts(*np.subtract(sum_pair_products(residuals, codes), shared))


def measure_design_effect(residuals: Array, codes: Array) -> DesignEffect:
    """Return the design effect of the centred `residuals` with the units `codes`."""
    products = sum_pair_products(residuals, codes)
    return DesignEffect(1 + products.total / (float(residuals @ residuals) or 1), products.compute_p_value())


def approximate_z_scores(signals: Sequence[Array], codes: Array) -> Array:
    """Return the z-score of the pair products of each of the standardized `signals`, assuming equal variances.

    It takes one pass over each signal, where `measure_design_effect` takes four.
    """
    sizes = np.bincount(codes)
    totals = np.array([(np.bincount(codes, signal) ** 2).sum() for signal in signals]) - len(codes)
    return totals / np.sqrt(2 * max(int(sizes @ (sizes - 1)), 1))


def compute_neighbour_z(residuals: Array, codes: Array) -> float:
    """Return the z-score of the correlation between the mean `residuals` of consecutive values of `codes`."""
    scores = np.bincount(codes, residuals) / np.sqrt(np.maximum(np.bincount(codes), 1))
    return float(scores[1:] @ scores[:-1] / (scores @ scores or 1) * np.sqrt(len(scores)))
