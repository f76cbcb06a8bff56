"""The structs of a trend. A list of estimates, row counts or flags has one entry for each report, in date order."""

from typing import Literal

from calipers.core.schema.base import Conditions, Record
from calipers.core.schema.overview import DataHeader, ModelHeader
from calipers.results import Estimate

TREND_SCHEMA_VERSION = 1


class DataComparison(Record, frozen=True, kw_only=True):
    """How a report's input relates to that of the report before it."""

    # "identical": the inputs have one hash. "alike": nothing that the reports record about their data differs.
    status: Literal["identical", "alike", "different"]
    data_differences: list[str]
    setting_differences: list[str]


class TrendReport(Record, frozen=True, kw_only=True):
    label: str
    file: str | None
    date: str
    day: float  # the days since the first report
    model: ModelHeader
    data: DataHeader
    confidence: float
    comparison: DataComparison | None  # None for the first report

    @property
    def has_changed_input(self) -> bool:
        return bool(self.comparison and (self.comparison.data_differences or self.comparison.setting_differences))


class Change(Record, frozen=True, kw_only=True):
    """A later value minus an earlier one. It has no interval, because the rows of two reports cannot be paired."""

    value: float
    intervals_overlap: bool | None  # None if one of the values has no interval


class MetricTrend(Record, frozen=True, kw_only=True):
    """The changes end at the last defined value, and are None unless two values are defined."""

    name: str
    title: str
    better: int
    estimates: list[Estimate | None]
    change: Change | None  # from the first value
    latest_change: Change | None  # from the previous value


class SliceTrend(Record, frozen=True, kw_only=True):
    """A slice that is in two or more reports. Its entries are None for the others."""

    name: str
    where: Conditions
    rows: list[int | None]
    weak: list[bool | None]
    metric: MetricTrend


class FindingChange(Record, frozen=True, kw_only=True):
    """A finding that the report `label` has and its predecessor lacks, or the reverse."""

    label: str
    change: Literal["appeared", "went_away"]
    code: str
    severity: str | None
    title: str
    message: str
    where: Conditions | None


class StandingFinding(Record, frozen=True, kw_only=True):
    """A finding of the last report, which every report from the one labelled `since` has."""

    since: str
    code: str
    severity: str | None
    title: str
    message: str
    remedy: str


class TrendData(Record, frozen=True, kw_only=True):
    trend_schema: int = TREND_SCHEMA_VERSION
    task: str
    primary: str
    headline: list[str]
    is_labelled_by_date: bool
    reports: list[TrendReport]
    metrics: dict[str, MetricTrend]
    slices: list[SliceTrend]
    finding_changes: list[FindingChange]
    standing_findings: list[StandingFinding]
    notes: list[str]

    @property
    def marked_indices(self) -> list[int]:
        """The reports whose input changed, for a plot to mark. None are marked if all changed, as monthly data does."""
        indices = [index for index, report in enumerate(self.reports) if report.has_changed_input]
        return indices if len(indices) < len(self.reports) - 1 else []
