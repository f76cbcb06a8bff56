"""Score tests of whether a weighted sum of residuals over a slice exceeds 0, which is its mean for an ideal model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calipers.arrays import Array
from calipers.inference.distributions import compute_normal_tail
from calipers.inference.loss_families import LOG_LOSS, NullResiduals
from calipers.inference.score_tests import SliceTest, adjust_for_units, compute_skew_corrected_z

_MAX_SADDLEPOINT_EVENTS = 100  # with more effective events, the gamma tail is as accurate


def _compute_null_cumulants(residuals: NullResiduals, coefficients: Array) -> tuple[float, float]:
    """Return the variance and the third cumulant of the sum of `coefficients` times `residuals`."""
    squares = coefficients * coefficients
    third_cumulant = float((squares * coefficients * residuals.third_cumulant).sum())
    if not residuals.has_known_moments:
        # Dividing by an estimated variance moves the heavy tail to the other side, and doubles its weight.
        third_cumulant = 2 * abs(third_cumulant)
    return float((squares * residuals.variance).sum()), third_cumulant


def _compute_saddlepoint_z(excess: float, variance: float, probability: Array | float, coefficients: Array) -> float:
    """Return Barndorff-Nielsen's z-score of a weighted sum of indicators that is `excess` above its mean."""
    mean, logit = (coefficients * probability).sum(), np.log(probability / (1 - probability))
    tilt, low, high = min(excess / variance, 3 / abs(coefficients).max()), 0.0, np.inf
    for _ in range(40):  # Newton's method, kept inside a bracket
        tilted = LOG_LOSS.to_response(logit + tilt * coefficients)
        gap = (coefficients * tilted).sum() - mean - excess
        curvature = (coefficients * coefficients * tilted * (1 - tilted)).sum()
        if abs(gap) < 1e-3 * excess:
            break
        low, high = (tilt, high) if gap < 0 else (low, tilt)
        step = tilt - gap / max(curvature, 1e-300)
        tilt = step if low < step < min(high, 4 * tilt) else min((low + high) / 2, 4 * tilt)
    cumulant = (np.logaddexp(0, logit + tilt * coefficients) - np.logaddexp(0, logit)).sum()
    root = np.sqrt(max(2 * (tilt * (mean + excess) - cumulant), 1e-12))
    # The correction fails at the edge of the support, where the bound without it holds.
    return float(root + np.clip(np.log(tilt * np.sqrt(curvature) / root + 1e-300) / root, -0.5, 0.5))


def compute_contrast_p_value(residuals: NullResiduals, coefficients: Array, unit: Array | None) -> float:
    """Test whether the sum of `coefficients` times `residuals` is positive. A tie counts against that."""
    terms = coefficients * residuals.low
    if residuals.high is not residuals.low:
        terms = np.minimum(terms, coefficients * residuals.high)
    if (excess := terms.sum()) <= 0:
        return 1.0
    variance, third_cumulant = _compute_null_cumulants(residuals, coefficients)
    if not residuals.has_known_moments and (observed_variance := (terms * terms).sum()) > variance:
        third_cumulant *= (observed_variance / variance) ** 1.5 if variance else 0
        variance = observed_variance
    if not variance > 0:
        return 1.0
    has_few_events = variance < _MAX_SADDLEPOINT_EVENTS * abs(coefficients).max() ** 2
    if residuals.probability is not None and has_few_events and excess * excess > 4 * variance:
        z = np.array(_compute_saddlepoint_z(excess, variance, residuals.probability, coefficients))
    else:
        z = compute_skew_corrected_z(np.array(excess), np.array(variance), np.array(third_cumulant))
    if unit is not None:
        z = adjust_for_units(float(z), terms, coefficients * coefficients * residuals.variance, unit)
    return float(compute_normal_tail(z))


@dataclass(frozen=True)
class ResidualSums:
    """Weighted residuals with a covariate, and the per-row terms whose sums screen the slices."""

    residuals: NullResiduals
    weight: Array
    covariate: Array

    @cached_property
    def mean_summands(self) -> tuple[Array, Array]:
        """The weighted residual and its variance."""
        residuals = self.residuals
        terms = self.weight * (
            residuals.low if residuals.high is residuals.low else (residuals.low + residuals.high) / 2
        )
        variances = self.weight * self.weight * residuals.variance
        return terms, variances if residuals.has_known_moments else (variances + terms * terms) / 2

    @cached_property
    def slope_summands(self) -> tuple[Array, ...]:
        terms, variances = self.mean_summands
        weighted_covariate = variances * self.covariate
        return terms, variances, terms * self.covariate, weighted_covariate, weighted_covariate * self.covariate


@dataclass(frozen=True)
class MeanTest:
    """The test of whether a slice's residuals have a mean above 0, or with `sign=-1` below 0."""

    sums: ResidualSums
    sign: int

    @property
    def summands(self) -> tuple[Array, ...]:
        return self.sums.mean_summands

    def _compute_excess_and_variance(self, sums: Sequence[Array]) -> tuple[Array, Array]:
        return self.sign * sums[0], sums[1]

    def _compute_coefficients(self, residuals: NullResiduals, indices: Array) -> Array:
        return self.sign * self.sums.weight[indices]

    @cached_property
    def _skew_ratio(self) -> float:
        """The ratio of the statistic's third cumulant to its variance, in a typical slice."""
        indices = np.arange(0, len(self.sums.weight), 1 + len(self.sums.weight) // 5000)
        residuals = self.sums.residuals.take(indices)
        variance, third_cumulant = _compute_null_cumulants(residuals, self._compute_coefficients(residuals, indices))
        return third_cumulant / (variance or 1)

    def approximate_z_scores(self, sums: Sequence[Array], min_z: float = 0.5) -> Array:
        excess, variance = self._compute_excess_and_variance(sums)
        z = np.zeros(excess.shape)
        if len(candidates := np.flatnonzero((excess * abs(excess) > min_z**2 * variance) & (variance > 1e-9))):
            variance = variance[candidates]
            z[candidates] = compute_skew_corrected_z(excess[candidates], variance, variance * self._skew_ratio)
        return z

    def compute_p_value(self, indices: Array, unit: Array | None) -> float:
        residuals = self.sums.residuals.take(indices)
        coefficients = self._compute_coefficients(residuals, indices)
        return compute_contrast_p_value(residuals, coefficients, None if unit is None else unit[indices])


class SlopeTest(MeanTest):
    """The test of whether a slice's residuals rise with the covariate, or with `sign=-1` fall, whatever their mean."""

    @property
    def summands(self) -> tuple[Array, ...]:
        return self.sums.slope_summands

    def _compute_excess_and_variance(self, sums: Sequence[Array]) -> tuple[Array, Array]:
        center = sums[3] / np.maximum(sums[1], 1e-300)
        return self.sign * (sums[2] - center * sums[0]), sums[4] - center * sums[3]

    def _compute_coefficients(self, residuals: NullResiduals, indices: Array) -> Array:
        weight, covariate = self.sums.weight[indices], self.sums.covariate[indices]
        variances = weight * weight * residuals.variance
        deviations = covariate - (variances * covariate).sum() / (variances.sum() or 1)
        return self.sign * weight * deviations * (abs(deviations) > 1e-9)


@dataclass(frozen=True)
class IntersectionTest:
    """Rejects only where all of `tests` do, so that it is valid if any one null hypothesis holds. The first screens."""

    tests: Sequence[SliceTest]

    @property
    def summands(self) -> tuple[Array, ...]:
        return self.tests[0].summands

    def approximate_z_scores(self, sums: Sequence[Array], min_z: float = 0.5) -> Array:
        return self.tests[0].approximate_z_scores(sums, min_z)

    def compute_p_value(self, indices: Array, unit: Array | None) -> float:
        return max(test.compute_p_value(indices, unit) for test in self.tests)
