"""Assign rows to periods, and to the shorter cells in which change points are dated."""

from dataclasses import dataclass

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.data.calendar import PeriodLength, choose_period_length, parse_period_length
from calipers.errors import InputError
from calipers.partitioned.operations import map_elementwise, map_reduce, persist_partitions, sample_rows
from calipers.statistics.groups import GroupAssignment

MAX_PERIOD_COUNT = 1000
_DEFAULT_PERIOD_COUNTS = (4, 31)  # the range of the limit on their number, which follows the row count
_MIN_MEAN_PERIOD_ROWS = 30
_MAX_CELL_COUNT, _MAX_WIDE_CELL_COUNT = 750, 128
_MAX_NARROW_WIDTH = 10  # of a statistic
_SAMPLE_SIZE = 20_000


def _assign_codes(times: Array, length: PeriodLength, starts: Array) -> Array:
    return starts.searchsorted(length.truncate_times(times)).astype(np.uint16)


@dataclass(frozen=True)
class TimeGrid:
    """The periods of one `length` that have rows, in time order."""

    length: PeriodLength
    starts: Array

    @classmethod
    def from_times(cls, length: PeriodLength, *time_arrays: Array) -> TimeGrid:
        starts = [map_reduce(length.find_starts, times, merge=np.union1d) for times in time_arrays]
        return cls(length, np.unique(np.concatenate(starts)))

    def assign_rows(self, times: Array) -> GroupAssignment:
        codes = persist_partitions(map_elementwise(_assign_codes, times, self.length, self.starts))
        return GroupAssignment.from_codes(codes, len(self.starts))

    def format_start(self, index: int) -> str | int | float:
        return self.length.format_time(self.starts[index])


def _sample_times(*time_arrays: Array) -> Array:
    return np.unique(np.concatenate([sample_rows(times, _SAMPLE_SIZE) for times in time_arrays]))


def build_period_grid(evaluation: Evaluation, has_dates: bool, *time_arrays: Array) -> TimeGrid:
    """Return the periods of all `time_arrays`, whose length is the option `period` or else follows from the data."""
    if evaluation.settings.period is None:
        max_count = int(np.clip(len(evaluation.rows) // _MIN_MEAN_PERIOD_ROWS, *_DEFAULT_PERIOD_COUNTS))
        length = choose_period_length(_sample_times(*time_arrays), has_dates, max_count, is_named=True)
    else:
        length = parse_period_length(evaluation.settings.period, has_dates)
    grid = TimeGrid.from_times(length, *time_arrays)
    if len(grid.starts) > MAX_PERIOD_COUNT:
        cause = f"The period {length.name!r} gives {len(grid.starts):,} periods, and the limit is {MAX_PERIOD_COUNT:,}."
        raise InputError(cause, "Give a longer --period.", code="invalid_option", option="period")
    return grid


def build_cell_grid(evaluation: Evaluation, has_dates: bool, times: Array) -> TimeGrid:
    """Return the finest cells that the statistics of `evaluation` can have as their blocks."""
    max_count = _MAX_CELL_COUNT if evaluation.rows.statistic_width <= _MAX_NARROW_WIDTH else _MAX_WIDE_CELL_COUNT
    return TimeGrid.from_times(choose_period_length(_sample_times(times), has_dates, max_count, is_named=False), times)
