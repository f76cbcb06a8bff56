"""Place each forecast in time: its window, its horizon, its scale and the naive forecasts that compete with it.

A window is the forecasts of one series from one cutoff. Its origin is the last step that the model has seen.
"""

import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.table import Table
from calipers.data.times import read_time_column
from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.tasks.forecast.calendar import create_calendar, to_physical_times
from calipers.tasks.forecast.history import History
from calipers.tasks.forecast.keys import (
    encode_series,
    format_series_names,
    mark_changes,
    order_rows,
    read_series_keys,
    restore_order,
)
from calipers.tasks.forecast.layout import Layout
from calipers.tasks.forecast.observations import Observations, compute_scales


@dataclass(frozen=True)
class Windows:
    """The window of each row, and the properties of each window. Windows are sorted by series and cutoff."""

    codes: Array
    first_rows: Array
    series: Array
    origins: Array


class Timeline:
    """The rows of a table of forecasts with their history. Each property is computed on first use.

    `truth` can have NaN. `seasons` has each row's season, or is None if the user gave none. Rows that differ in
    `pooled_model` are forecasts by different models.
    """

    def __init__(
        self,
        table: Table,
        layout: Layout,
        truth: Array,
        history: History | None,
        seasons: Array | None,
        pooled_model: str | None = None,
    ) -> None:
        self.table, self.layout, self.truth, self.history, self.seasons = table, layout, truth, history, seasons
        self._pooled_model = pooled_model
        self.series, self.series_keys = np.zeros(table.height, np.int32), pl.DataFrame()
        if layout.series:
            self.series, self.series_keys = encode_series(read_series_keys(table, layout.series))
        self.times = read_time_column(table, layout.time)
        time_columns = [self.times] if history is None else [self.times, history.times]
        self._check_time_kind(time_columns[-1], "the history's times", "history")
        self.calendar = create_calendar(*time_columns)
        self.steps = self.calendar.convert(to_physical_times(self.times))

    def _check_time_kind(self, other: pl.Series, title: str, option: str) -> None:
        if other.dtype.is_temporal() != self.times.dtype.is_temporal():
            own_kind, other_kind = ("numbers", "dates")[:: -1 if self.times.dtype.is_temporal() else 1]
            cause = f"The times in {quote_value(self.layout.time)} are {own_kind}, but {title} are {other_kind}."
            raise InputError(cause, "Write both alike.", code="type_mismatch", option=option)

    @property
    def series_count(self) -> int:
        return self.series_keys.height or 1

    def get_series_names(self, codes: Array) -> list[str]:
        if not self.layout.series:
            return ["the series"] * len(codes)
        return format_series_names(self.series_keys[codes]).to_list()

    @property
    def has_cutoffs(self) -> bool:
        return bool(self.layout.cutoff or self.layout.horizon)

    @property
    def is_rolling(self) -> bool:
        """Whether each row is taken for a forecast from the time before it, because nothing shows a cutoff."""
        return not self.has_cutoffs and self.history is None

    @cached_property
    def past(self) -> Observations | None:
        return None if self.history is None else self.history.to_observations(self.series_keys, self.calendar)

    @property
    def has_overlapping_history(self) -> bool:
        """Whether the history of any series reaches the times of its forecasts."""
        return self.past is not None and bool((self._history_ends < self.past.offsets[self.windows.series + 1]).any())

    @cached_property
    def known(self) -> Observations:
        """The history, and the truth of the rows at other times."""
        parts = [(self.series, self.steps, self.truth)]
        if self.past is not None:
            parts.insert(0, (self.past.series, self.past.steps, self.past.values))
        series, steps, values = map(np.concatenate, zip(*parts, strict=True))
        if (is_missing := np.isnan(values)).any():
            series, steps, values = series[~is_missing], steps[~is_missing], values[~is_missing]
        order = order_rows(series, steps)
        series, steps, values = series[order], steps[order], values[order]
        is_new = mark_changes(series, steps) if len(series) else slice(None)
        return Observations.from_sorted(series[is_new], steps[is_new], values[is_new], self.series_count)

    @cached_property
    def _cutoff_steps(self) -> Array | None:
        if self.layout.cutoff is None:
            return None
        cutoffs = read_time_column(self.table, self.layout.cutoff, option="cutoff")
        self._check_time_kind(cutoffs, f"the cutoffs in {quote_value(self.layout.cutoff)}", "cutoff")
        steps = self.calendar.convert(to_physical_times(cutoffs))
        if (steps > self.steps).all():
            location = self.table.format_row_location(0)
            cause = f"The cutoff is after the time in every row, first at {location}."
            remedy = "Give the time that is forecast as --time, and the time when the forecast was made as --cutoff."
            raise InputError(cause, remedy, code="mismatched_roles", location=location, option="cutoff")
        return steps

    @cached_property
    def spacings(self) -> Array:
        """The number of steps between two consecutive times of each series."""
        leads = np.ones(1, np.int64) if self._cutoff_steps is None else self.steps - self._cutoff_steps
        spacings = self.known.compute_spacings(max(1, int(leads.min())))
        if self._cutoff_steps is not None and self.history is None and 0 < leads.min() == leads.max():
            return np.gcd(spacings, leads[0])  # the cutoffs may skip times
        return spacings

    @cached_property
    def _cutoffs(self) -> Array | None:
        """Each row's cutoff as a step, from the column of cutoffs or of horizons."""
        if self._cutoff_steps is not None or self.layout.horizon is None:
            return self._cutoff_steps
        horizons = read_time_column(self.table, self.layout.horizon, option="cutoff").to_numpy()
        return self.steps - horizons * self.spacings[self.series]

    def _reject_repeated_rows(self, is_repeated: Array) -> NoReturn:
        row, layout = int(is_repeated.argmax()), self.layout
        location, frame = self.table.format_row_location(row), self.table.frame
        key = ", ".join(f"{name} = {quote_value(str(frame[name][row]))}" for name in layout.forecast_keys)
        cause = f"A forecast is repeated in {format_plural(int(is_repeated.sum()), 'row')}, first at {location}: {key}."
        if layout.model and not self._pooled_model and frame[layout.model].n_unique() > 1:
            path, name = shlex.quote(str(self.table.path or "FILE")), quote_value(layout.model)
            remedy = f"Use `calipers compare {path} --model {name}`. For a result for each model, give --slice {name}."
            raise InputError(cause, remedy, code="pooled_models", location=location, option="slices")
        remedy = "Name the columns that tell series apart with --series, and the time of forecasting with --cutoff."
        raise InputError(cause, remedy, code="repeated_forecast", location=location, option="series")

    @cached_property
    def windows(self) -> Windows:
        """Raises `InputError` if a window has a time twice."""
        keys = [self.series] if self._cutoffs is None else [self.series, self._cutoffs]
        if self._pooled_model:
            keys.append(encode_series(read_series_keys(self.table, [self._pooled_model]))[0])
        order = order_rows(*keys, self.steps)
        is_start = mark_changes(*(key[order] for key in keys))
        if not (is_new := is_start | mark_changes(self.steps[order])).all():
            self._reject_repeated_rows(restore_order(~is_new, order))
        starts = np.flatnonzero(is_start)
        first_rows = starts if isinstance(order, slice) else order[starts]
        # A hub's horizons start at 0 or below, and those times are not known at the cutoff either.
        origins = self.steps[first_rows] - 1
        if self._cutoffs is not None:
            origins = np.minimum(origins, self._cutoffs[first_rows])
        codes = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(is_start)))
        return Windows(restore_order(codes, order), first_rows, self.series[first_rows], origins)

    @property
    def has_shared_clock(self) -> bool:
        """Whether equal times in two series are the same moment, unlike step numbers from each series' start."""
        has_one_cutoff_each = len(self.windows.series) == self.series_count
        return self.calendar.unit != "number" or not has_one_cutoff_each or not np.ptp(self.windows.origins)

    @cached_property
    def _last_observations(self) -> tuple[Array, Array]:
        """The step and the value of the last observation that each row's forecast can have used."""
        if self.is_rolling:
            return self.known.find_latest(self.series, self.steps - 1)
        windows = self.windows
        # An older value is not the one that a naive forecast at the cutoff would repeat.
        max_age = self.spacings[windows.series] - 1 if self.has_cutoffs else np.inf
        steps, values = self.known.find_latest(windows.series, windows.origins, max_age)
        return steps[windows.codes], values[windows.codes]

    @property
    def naive(self) -> Array:
        """The last value up to each row's origin, or NaN."""
        return self._last_observations[1]

    @cached_property
    def naive_deviations(self) -> Array:
        """The standard deviation of each row's naive error if its series is a random walk, or NaN."""
        last_steps, known = self._last_observations[0], self.known
        order = order_rows(self.series, last_steps)
        series = self.series[order]
        ends = known.find_ends(series, last_steps[order])
        variances = compute_scales(known.values, known.offsets[series], ends, np.ones(len(ends), np.int64))[:, 1]
        return np.sqrt(restore_order(variances, order) * (self.steps - last_steps) / self.spacings[self.series])

    @cached_property
    def horizons(self) -> Array:
        if self.layout.horizon and not self.table.frame[self.layout.horizon].has_nulls():
            return self.table.frame[self.layout.horizon].cast(pl.Int64).to_numpy()
        if self.is_rolling:
            return np.ones(len(self.steps), np.int64)
        cutoffs = self._last_observations[0] if self._cutoffs is None else self._cutoffs
        return -((cutoffs - self.steps) // self.spacings[self.series])

    @cached_property
    def baseline_seasons(self) -> Array:
        """Each row's season for the seasonal naive forecast: the user's, or else the usual one for its spacing."""
        if self.seasons is not None:
            return self.seasons
        spacings, codes = np.unique(self.spacings, return_inverse=True)
        return np.array([self.calendar.get_usual_season(spacing) for spacing in spacings.tolist()])[codes][self.series]

    @cached_property
    def seasonal_naive(self) -> Array:
        """The last value up to each row's origin that is a whole number of seasons before its time, or NaN."""
        if self.baseline_seasons.max() == 1:
            return np.full(len(self.steps), np.nan)
        origins = self.steps - 1 if self.is_rolling else self.windows.origins[self.windows.codes]
        cycle_lengths = self.baseline_seasons * self.spacings[self.series]
        targets = self.steps + (origins - self.steps) // cycle_lengths * cycle_lengths
        return self.known.find_latest(self.series, targets, 0)[1]

    def check_history(self, row_indices: Array | None) -> None:
        """Raise `InputError` if one of the rows at `row_indices`, or of all rows, has no history up to its origin."""
        if self.past is None or self.history is None or self.history.is_embedded:
            return
        windows = self.windows
        is_empty = self._history_ends == self.past.offsets[windows.series]
        if not is_empty.any():
            return
        rows = np.flatnonzero(is_empty[windows.codes])
        if len(rows := rows if row_indices is None else np.intersect1d(rows, row_indices)):
            location, names = (
                self.table.format_row_location(int(rows[0])),
                self.get_series_names(np.unique(self.series[rows])),
            )
            subject = (
                f"{format_plural(len(names), 'series name')}: {format_list(names, 5)}"
                if self.layout.series
                else "the series"
            )
            raise InputError(
                f"The history has no value up to the cutoff in {format_plural(len(rows), 'row')}, first at {location}, "
                f"for {subject}.",
                "Add their history, or leave them out of MASE and RMSSE with --drop-missing.",
                code="missing_history",
                location=location,
                option="history",
            )

    @cached_property
    def _history_ends(self) -> Array:
        assert self.past is not None
        return self.past.find_ends(self.windows.series, self.windows.origins)

    @cached_property
    def scales(self) -> Array | None:
        """For each window, the mean absolute and mean squared seasonal change in its history up to its origin."""
        if self.past is None:
            return None
        windows = self.windows
        seasons = np.ones(len(windows.series), np.int64) if self.seasons is None else self.seasons[windows.first_rows]
        return compute_scales(self.past.values, self.past.offsets[windows.series], self._history_ends, seasons)
