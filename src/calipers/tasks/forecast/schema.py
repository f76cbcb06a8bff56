"""The report structs of forecasts."""

from collections.abc import Iterator
from typing import Annotated

from calipers.core.schema.base import Estimates, Record, check_equal_lengths, check_not_empty, describe_field
from calipers.data.rows import Label
from calipers.results import Estimate
from calipers.tasks.regression.schema import RegressionReport


class NaiveResult(Record, frozen=True, kw_only=True):
    name: str
    rule: str
    rows: int
    metrics: Estimates
    model: Estimates
    delta: Estimates


class HorizonResult(Record, frozen=True, kw_only=True):
    first: int
    last: int
    rows: int
    metrics: Estimates
    naive: Estimate | None

    @property
    def label(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


class SeriesResult(Record, frozen=True, kw_only=True):
    name: str
    rows: int
    metrics: Estimates
    naive: Estimate | None


class SeriesPath(Record, frozen=True, kw_only=True):
    name: str
    kind: str
    times: list[str | float]
    truth: list[float | None]
    forecast: list[float | None]
    lower: list[float | None]
    upper: list[float | None]
    level: float | None
    starts: list[int]

    def __post_init__(self) -> None:
        check_equal_lengths(
            times=self.times, truth=self.truth, forecast=self.forecast, lower=self.lower, upper=self.upper
        )
        check_not_empty(times=self.times)


class ForecastSummary(Record, frozen=True, kw_only=True):
    series: int
    windows: int
    metric: str
    baselines: list[NaiveResult]
    horizons: list[HorizonResult]
    worst_series: list[SeriesResult]
    worse_than_naive: int | None
    paths: list[SeriesPath]


class ForecastReport(RegressionReport, frozen=True, kw_only=True):
    """The report of a forecast task."""

    forecast: Annotated[
        ForecastSummary,
        describe_field(
            "The counts of series and of `windows` (a series and a cutoff). `baselines` has each naive rule, and the "
            "model on the same rows. In `horizons` and `worst_series`, `naive` is the report's baseline on `metric`, "
            "and `worse_than_naive` counts the series where that is better. `paths` has the latest times of up to "
            "three series, rounded to the resolution of the plots, with the index at which each cutoff `starts`."
        ),
    ]

    def list_task_estimates(self) -> Iterator[tuple[str, Label, Estimates]]:
        yield from (("horizon", entry.label, entry.metrics) for entry in self.forecast.horizons)
