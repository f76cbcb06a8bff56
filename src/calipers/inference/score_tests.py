"""Score tests of whether a slice's outcome exceeds that of comparable rows, valid in the far tail.

Thousands of slices are tested at once, so the relevant tail probability is about 1e-6, where the normal distribution
is far too light for rare errors. A gamma distribution with the same skewness is conservative there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.inference.distributions import compute_normal_tail, convert_t_to_z

# The smallest excess that is reported: about 10% more errors, or 0.1 on the log-odds.
MIN_EFFECT_SIZE = 0.1


def compute_skew_corrected_z(excess: Array, variance: Array, third_cumulant: Array) -> Array:
    """Return the z-score of a sum that is `excess` above its mean, or 0 where `excess` is not positive."""
    z = np.fmax(divide_or_nan(excess, np.sqrt(np.maximum(variance, 0))), 0)
    x = np.fmax(divide_or_nan(excess * third_cumulant, 2 * variance**2), 1e-5)
    return z * np.sqrt(2 * (x - np.log1p(x))) / x


def adjust_for_units(z: float, terms: Array, sizes: Array, unit: Array) -> Array:
    """Return `z`, the z-score of the sum of `terms`, allowing for the dependence within each `unit`.

    The design effect is estimated after removing an effect proportional to `sizes`. Few units widen it as in a t test.
    """
    unit_sizes = np.bincount(unit, sizes)
    if (unit_count := unit_sizes.sum() ** 2 / ((unit_sizes**2).sum() or 1)) < 2:
        return np.zeros(())
    deviations = terms - sizes * terms.sum() / sizes.sum()
    design_effect = (np.bincount(unit, deviations) ** 2).sum() / ((deviations**2).sum() or 1)
    return convert_t_to_z(z / np.sqrt(max(1.0, design_effect * unit_count / (unit_count - 1))), unit_count - 1)


def _sum_weighted_by_bin(bins: Array, weight: Array, *terms: Array | float) -> list[Array]:
    bins = bins.astype(np.intp, copy=False)
    return [np.bincount(bins, weight * term) for term in terms]


@dataclass(frozen=True)
class BinnedLinearFit:
    """The mean outcome in each bin. With a score it is linear in the score, so it fits a calibrated score exactly."""

    bin_weights: Array
    mean_outcome: Array
    mean_score: Array | None = None
    slope: Array | None = None

    @classmethod
    def from_outcomes(cls, outcome: Array, weight: Array, bins: Array, score: Array | None = None) -> BinnedLinearFit:
        terms = [outcome] if score is None else [outcome, score]
        bin_weights, *term_sums = _sum_weighted_by_bin(bins, weight, 1, *terms)
        means = [np.nan_to_num(divide_or_nan(sums, bin_weights)) for sums in term_sums]
        if score is None:
            return cls(bin_weights, means[0])
        mean_outcome, mean_score = means
        centred_score = score - mean_score[bins]
        products, squares = _sum_weighted_by_bin(bins, weight * centred_score, outcome, centred_score)
        rounding_error = 1e-18 * bin_weights * (mean_score**2).max()
        slope = np.nan_to_num(divide_or_nan(products, squares + rounding_error))
        return cls(bin_weights, mean_outcome, mean_score, slope)

    def predict_outcome(self, bins: Array, score: Array | None) -> Array:
        mean_outcome = self.mean_outcome[bins]
        if self.mean_score is None or self.slope is None:
            return mean_outcome
        return mean_outcome + self.slope[bins] * (score - self.mean_score[bins])


@dataclass(frozen=True)
class Residuals:
    """Each row's weighted excess over the comparable rows in its bin, with its cumulants under the null hypothesis."""

    weight: Array
    bins: Array
    unweighted_residuals: Array  # the outcome minus its expected value
    moments: Array  # the second and third moment of each bin
    bin_totals: tuple[Array, Array, Array]  # each bin's weight, variance and third cumulant, over all the rows

    @cached_property
    def weighted_residuals(self) -> Array:
        return self.weight * self.unweighted_residuals

    @cached_property
    def variance(self) -> Array:
        return self.weight * self.weight * self.moments[0][self.bins]

    @cached_property
    def third_cumulant(self) -> Array:
        return self.weight * self.weight * self.weight * self.moments[1][self.bins]

    def take(self, indices: Array) -> Residuals:
        """Return the residuals of the rows at `indices`. `moments` and `bin_totals` remain those of all rows."""
        return replace(
            self,
            weight=self.weight[indices],
            bins=self.bins[indices],
            unweighted_residuals=self.unweighted_residuals[indices],
        )

    def sum_by_bin(self, values: Array) -> Array:
        return np.bincount(self.bins, values, self.moments.shape[1])


def compute_residuals(outcome: Array, weight: Array, bins: Array, score: Array | None = None) -> Residuals:
    """Return the residuals of `outcome` from its `BinnedLinearFit`."""
    fit = BinnedLinearFit.from_outcomes(outcome, weight, bins, score)
    residuals = outcome - fit.predict_outcome(bins, score)
    squares = residuals * residuals
    *moment_sums, squared_weights, cubed_weights = _sum_weighted_by_bin(
        bins, weight, squares, squares * residuals, weight, weight * weight
    )
    # Each bin gets half a pseudo-observation at the more distant extreme, so that no bin has zero variance.
    low, high = outcome.min(), outcome.max()
    pseudo_residual = np.where(fit.mean_outcome > (low + high) / 2, low, high) - fit.mean_outcome
    moments = (moment_sums + np.array([pseudo_residual**2, pseudo_residual**3]) / 2) / (fit.bin_weights + 0.5)
    bin_totals = fit.bin_weights, squared_weights * moments[0], cubed_weights * moments[1]
    return Residuals(weight, bins, residuals, moments, bin_totals)


class SliceTest(Protocol):
    """A one-sided test of a slice, with a vectorised approximation that screens many slices."""

    @property
    def summands(self) -> tuple[Array, ...]:
        """The per-row terms whose sums over a slice `approximate_z_scores` takes."""

    def approximate_z_scores(self, sums: Sequence[Array], min_z: float = 0.5) -> Array:
        """Return the z-scores of many slices from their `sums`. One under `min_z` may be returned as 0."""

    def compute_p_value(self, indices: Array, unit: Array | None) -> float:
        """Test the slice at `indices`. `unit` has the codes of the independent units of all rows, if there are any."""


@dataclass(frozen=True)
class MeanShiftTest:
    """The test of whether a slice's sum of residuals is above 0."""

    residuals: Residuals

    @property
    def summands(self) -> tuple[Array, ...]:
        return self.residuals.weighted_residuals, self.residuals.variance

    @cached_property
    def _total_variance_and_skew(self) -> tuple[float, float]:
        """The variance of the statistic over all rows, and the ratio of its third cumulant to that variance."""
        variance, third_cumulant = (float(totals.sum()) for totals in self.residuals.bin_totals[1:])
        return variance, third_cumulant / (variance or 1)

    def approximate_z_scores(self, sums: Sequence[Array], min_z: float = 0.5) -> Array:
        """Return the z-scores of many slices from their `sums`, assuming each has the overall distribution of bins.

        A z-score under `min_z` is returned as 0, which avoids nearly all the computation.
        """
        excess, variance = sums
        total_variance, skew = self._total_variance_and_skew
        z, complement_share = np.zeros(excess.shape), 1 - variance / (total_variance or 1)
        candidates = np.flatnonzero(excess * abs(excess) > min_z**2 * variance * complement_share)
        candidates = candidates[abs(complement_share[candidates] - 0.5) < 0.5 - 1e-12]
        if len(candidates):
            complement_share = complement_share[candidates]
            adjusted_variance = variance[candidates] * complement_share
            third_cumulant = adjusted_variance * skew * (2 * complement_share - 1)
            z[candidates] = compute_skew_corrected_z(excess[candidates], adjusted_variance, third_cumulant)
        return z

    def compute_p_value(self, indices: Array, unit: Array | None) -> float:
        """Test the slice at `indices` against the other rows of its bins. Return 1 under `MIN_EFFECT_SIZE`."""
        subset = self.residuals.take(indices)
        bin_weights, bin_variances, bin_third_cumulants = subset.bin_totals
        # The fit includes the slice, which lowers the coefficient of every row in its bins by this offset.
        bin_offsets = np.nan_to_num(divide_or_nan(subset.sum_by_bin(subset.weight), bin_weights))
        coefficients, excess = 1 - bin_offsets, subset.weighted_residuals.sum()
        if excess <= MIN_EFFECT_SIZE * (coefficients * bin_offsets * bin_weights * subset.moments[0]).sum():
            return 1.0
        variances, third_cumulants = subset.sum_by_bin(subset.variance), subset.sum_by_bin(subset.third_cumulant)
        variance = (coefficients**2 * variances + bin_offsets**2 * (bin_variances - variances)).sum()
        third_cumulant = (
            coefficients**3 * third_cumulants - bin_offsets**3 * (bin_third_cumulants - third_cumulants)
        ).sum()
        if variance <= 1e-12 * self._total_variance_and_skew[0]:
            return 1.0
        z = compute_skew_corrected_z(np.array(excess), np.array(variance), np.array(third_cumulant))
        if unit is not None:
            row_coefficients = -bin_offsets[self.residuals.bins]
            row_coefficients[indices] += 1
            # Each row counts by its part in the variance, so that a small slice has about as many units as it holds.
            sizes = row_coefficients**2 * self.residuals.weight
            z = adjust_for_units(float(z), row_coefficients * self.residuals.weighted_residuals, sizes, unit)
        return float(compute_normal_tail(z))
