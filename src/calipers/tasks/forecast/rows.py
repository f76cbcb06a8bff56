"""The encoded rows of forecasts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from calipers.arrays import Array
from calipers.tasks.regression.rows import RegressionRows

if TYPE_CHECKING:
    from calipers.tasks.forecast.timeline import Timeline


@dataclass
class WindowRows(RegressionRows):
    """Forecasts in windows. A window is the forecasts of one series from one cutoff."""

    ARRAY_FIELDS: ClassVar[tuple[str, ...]] = (*RegressionRows.ARRAY_FIELDS, "window")

    window: Array
    # For each window, the mean absolute and mean squared seasonal change of its history. None without a history.
    scales: Array | None


@dataclass
class ForecastRows(WindowRows):
    """Forecasts with their place in time. `timeline` describes all the rows of the table, evaluated or not."""

    ARRAY_FIELDS: ClassVar[tuple[str, ...]] = (*WindowRows.ARRAY_FIELDS, "table_index")

    table_index: Array  # each row's index in `timeline`
    timeline: Timeline

    @property
    def series(self) -> Array:
        return self.timeline.series[self.table_index]

    @property
    def step(self) -> Array:
        return self.timeline.steps[self.table_index]

    @property
    def horizon(self) -> Array:
        return self.timeline.horizons[self.table_index]
