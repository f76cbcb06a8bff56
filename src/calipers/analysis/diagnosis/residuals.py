"""The residuals of one channel given its prediction, and their tests."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array, sample_strided
from calipers.core.outputs import Channel
from calipers.inference.contrasts import IntersectionTest, MeanTest, ResidualSums, SlopeTest
from calipers.inference.score_tests import BinnedLinearFit, MeanShiftTest, SliceTest, compute_residuals
from calipers.kernels.ordering import find_range_indices

UNDERESTIMATED = "underestimated"  # the outcome is higher than predicted
OVERESTIMATED = "overestimated"  # it is lower
MISLEADING = "misleading"  # it follows the prediction less than it should
UNDERCONFIDENT = "underconfident"  # it follows the prediction more than it should
_TEST_TYPES = {
    UNDERESTIMATED: (MeanTest, 1),
    OVERESTIMATED: (MeanTest, -1),
    MISLEADING: (SlopeTest, -1),
    UNDERCONFIDENT: (SlopeTest, 1),
}
_RANGE_LEVELS = np.array(
    [0.1, 0.5, 0.9]
)  # the quantiles between the ranges of the prediction that `test_overall` tests
_FIT_EVENT_COUNT = 2500
_MIN_OVERALL_Z_SCORE = 2.0  # under this, the exact test is skipped
_DECISIVE_P_VALUE = 1e-9  # under this, further tests are skipped


class ClippingGain(NamedTuple):
    """The rows whose outcome had a probability of about 0, and the share of the loss that clipping it removes."""

    row_count: int
    share: float


def _create_tests(all_sums: list[ResidualSums]) -> dict[str, SliceTest]:
    return {
        kind: IntersectionTest([test_type(sums, sign) for sums in all_sums])
        for kind, (test_type, sign) in _TEST_TYPES.items()
    }


@dataclass(frozen=True)
class ChannelResiduals:
    """The tests of one channel. Each has the null hypothesis that the model is ideal given the columns."""

    channel: Channel

    @cached_property
    def prediction(self) -> Array:
        return self.channel.family.clip_prediction(self.channel.prediction)

    @cached_property
    def _sorted_sample(self) -> Array:
        return np.sort(sample_strided(self.prediction, 20_000))

    def get_quantiles(self, levels: Array) -> Array:
        """Return approximate quantiles of the prediction."""
        return self._sorted_sample[(levels * (len(self._sorted_sample) - 1)).astype(np.intp)]

    @cached_property
    def bins(self) -> Array:
        """The code of each row's range of like predictions."""
        bin_count = int(np.clip(len(self.prediction) ** (1 / 3), 2, 64))
        return find_range_indices(self.prediction, np.unique(self.get_quantiles(np.arange(1, bin_count) / bin_count)))

    @cached_property
    def scale(self) -> Array | float:
        """The mean absolute deviation of the other rows with like predictions, or 1 for a probability."""
        if not self.channel.family.scale_power:
            return 1.0
        residual, bins = self.channel.outcome - self.prediction, self.bins
        fit = BinnedLinearFit.from_outcomes(residual, np.ones(len(bins)), bins, self.prediction)
        deviation = abs(residual - fit.predict_outcome(bins, self.prediction))
        # Leaving a row out makes its scale independent of its residual, which keeps the mean of their ratio at 0.
        typical = np.median(sample_strided(deviation, 5000)) + 0.01 * deviation.mean() + 1e-3 * abs(residual).mean()
        other_sums = np.maximum(np.bincount(bins, deviation)[bins] - deviation, 0)
        return (other_sums + (typical or 1)) / np.bincount(bins)[bins]

    @cached_property
    def fit_weight(self) -> Array:
        """The weight of each row in a fit, which is lower where like predictions have larger errors."""
        return self.channel.weight / self.scale**self.channel.family.scale_power

    @cached_property
    def fit_losses(self) -> Array:
        return self.fit_weight * self.channel.family.compute_losses(self.channel.outcome, self.prediction)

    @cached_property
    def clipping_gain(self) -> ClippingGain:
        channel, indices = self.channel, np.flatnonzero(self.prediction != self.channel.prediction)
        raw, clipped = (
            channel.family.compute_losses(channel.outcome[indices], values[indices])
            for values in (channel.prediction, self.prediction)
        )
        if not (row_count := int((raw > clipped + 1).sum())):
            return ClippingGain(0, 0.0)
        gain = (channel.weight[indices] * (raw - clipped)).sum()
        return ClippingGain(row_count, float(gain / (gain + self.fit_losses.sum())))

    @cached_property
    def fit_row_limit(self) -> int:
        """About how many rows a correction is fitted on: more only where an event is rare."""
        rate = 0.5 if self.channel.family.scale_power else float(self.channel.outcome.mean())
        return int(_FIT_EVENT_COUNT / max(min(rate, 1 - rate), 1e-6))

    @cached_property
    def _sums(self) -> list[ResidualSums]:
        """The residuals under each loss that the model may have been trained for."""
        channel, (low, center, high) = self.channel, self.get_quantiles(np.array([0.005, 0.5, 0.995]))
        covariate = (np.clip(self.prediction, low, high) - center) / (high - low or 1) * 5
        return [
            ResidualSums(
                family.compute_null_residuals(channel.outcome, self.prediction, self.scale), channel.weight, covariate
            )
            for family in (channel.family, channel.alternative_family)
            if family
        ]

    @cached_property
    def tests(self) -> dict[str, SliceTest]:
        """The tests of a slice's residuals: of their mean and of their slope on the prediction, by kind.

        Under the alternative loss a slice is set against all rows, since skew offsets every row's residual there.
        """
        sums, *alternatives = self._sums
        return _create_tests([sums, *(replace(entry, residuals=entry.residuals.center()) for entry in alternatives)])

    def test_overall(self, unit: Array | None, min_z: float = 0.0) -> float:
        """Return the adjusted p-value of the hypothesis that the prediction is calibrated, ignoring the columns.

        A deviation with a z-score under `min_z` is not tested.
        """
        ranges = find_range_indices(self.prediction, np.unique(self.get_quantiles(_RANGE_LEVELS)))
        tests, range_count = _create_tests(self._sums), len(_RANGE_LEVELS) + 1
        range_sums = [np.bincount(ranges, summand, range_count) for summand in self._sums[0].slope_summands]
        sums = [np.append(entry, entry.sum()) for entry in range_sums]  # the last is that of all rows
        z_scores = {
            (kind, code): z
            for kind, test in tests.items()
            for code, z in enumerate(test.approximate_z_scores(sums).tolist())
            if code == range_count or kind in (UNDERESTIMATED, OVERESTIMATED)
        }
        best_p_value = 1.0
        for (kind, code), z in sorted(z_scores.items(), key=lambda item: -item[1]):
            if z < max(min_z, _MIN_OVERALL_Z_SCORE) or best_p_value < _DECISIVE_P_VALUE:
                break
            indices = np.arange(len(ranges)) if code == range_count else np.flatnonzero(ranges == code)
            best_p_value = min(best_p_value, tests[kind].compute_p_value(indices, unit))
        return best_p_value * len(z_scores)

    def build_spread_test(self, remaining_mask: Array | bool = True) -> MeanShiftTest:
        """Return the test for larger errors than the other rows have at like predictions."""
        channel = self.channel
        errors = np.minimum(abs(channel.outcome - self.prediction) / self.scale, 6)
        return MeanShiftTest(
            compute_residuals(errors / (errors.var() or 1), channel.weight * remaining_mask, self.bins)
        )
