"""The observed values of many series, sorted by series and time."""

from dataclasses import dataclass

import numpy as np

from calipers.arrays import Array
from calipers.tasks.forecast.kernels import average_seasonal_changes, count_steps_up_to


def compute_scales(values: Array, starts: Array, ends: Array, seasons: Array) -> Array:
    """Return the mean absolute and mean squared seasonal change in each range of `values`, as two columns."""
    scales = np.empty((len(starts), 2))
    average_seasonal_changes(values, starts, ends, seasons, scales)
    return scales


@dataclass(frozen=True)
class Observations:
    """Series `s` has the entries of `steps` and `values` from `offsets[s]` to `offsets[s + 1]`, one for each step."""

    offsets: Array
    steps: Array
    values: Array
    source_rows: Array | range = range(0)  # the row of each in the history's table, if they are from one

    @classmethod
    def from_sorted(cls, series: Array, steps: Array, values: Array, series_count: int) -> Observations:
        return cls(series.searchsorted(np.arange(series_count + 1, dtype=series.dtype)), steps, values)

    @property
    def series(self) -> Array:
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    def get_source_rows(self, indices: Array) -> list[int]:
        return [int(self.source_rows[index]) for index in indices.tolist()]

    def find_ends(self, series: Array, limits: Array) -> Array:
        """Return the index after the last observation of each of `series` that is not later than its `limits`."""
        return count_steps_up_to(series, limits, self.offsets, self.steps)

    def find_latest(self, series: Array, limits: Array, max_age: Array | float = np.inf) -> tuple[Array, Array]:
        """Return the step and the value of the last observation up to each of `limits`.

        Where there is none, or it is over `max_age` steps older, they are the limit and NaN.
        """
        if not len(self.steps):
            return limits, np.full(len(limits), np.nan)
        indices = self.find_ends(series, limits) - 1
        steps = self.steps[indices]
        is_found = (indices >= self.offsets[series]) & (limits - steps <= max_age)
        return np.where(is_found, steps, limits), np.where(is_found, self.values[indices], np.nan)

    def compute_spacings(self, default: int) -> Array:
        """Return each series' smallest gap between steps. One without a gap gets the smallest of all, or `default`."""
        no_gap = np.iinfo(np.int64).max
        gaps = np.append(np.diff(self.steps), [no_gap, no_gap])
        gaps[self.offsets[1:] - 1] = no_gap
        spacings = np.where(np.diff(self.offsets) > 1, np.minimum.reduceat(gaps, self.offsets[:-1]), no_gap)
        return np.where(spacings < no_gap, spacings, spacings.min() if spacings.min() < no_gap else default)
