"""The report structs of regression."""

import itertools
from collections.abc import Iterator
from typing import Annotated

import msgspec

from calipers.core.schema.base import Estimates, Record, check_equal_lengths, check_not_empty, describe_field
from calipers.core.schema.report import ReportData
from calipers.data.rows import Label
from calipers.results import Estimate
from calipers.tasks.regression.quantiles.schema import IntervalSummary


class ExtremeError(Record, frozen=True, kw_only=True):
    row: int
    error: float


class PredictionBin(Record, frozen=True, kw_only=True):
    start: float = msgspec.field(name="from")
    end: float = msgspec.field(name="to")
    rows: int
    metrics: Estimates


class ErrorHistogram(Record, frozen=True, kw_only=True):
    edges: list[float]
    shares: list[float]

    def __post_init__(self) -> None:
        check_not_empty(shares=self.shares)
        if len(self.edges) != len(self.shares) + 1:
            raise ValueError(
                f"`edges` and `shares` differ in length: {len(self.shares)} shares need {len(self.shares) + 1} edges, "
                f"not {len(self.edges)}"
            )
        if any(high < low for low, high in itertools.pairwise(self.edges)):
            raise ValueError("`edges` is not in ascending order")


class ScatterPoints(Record, frozen=True, kw_only=True):
    truth: list[float]
    prediction: list[float]

    def __post_init__(self) -> None:
        check_equal_lengths(truth=self.truth, prediction=self.prediction)
        check_not_empty(truth=self.truth)


class TargetResiduals(Record, frozen=True, kw_only=True):
    target: Label
    metrics: Estimates
    mean: Estimate
    spread: Estimate
    largest_over: ExtremeError | None
    largest_under: ExtremeError | None
    by_size: list[PredictionBin]
    histogram: ErrorHistogram
    points: ScatterPoints

    def __post_init__(self) -> None:
        check_not_empty(by_size=self.by_size)


class RegressionReport(ReportData, frozen=True, kw_only=True):
    """The report of a regression task."""

    residuals: Annotated[
        list[TargetResiduals],
        describe_field(
            "For each target, prediction minus truth. `points` is a seeded sample of up to 600 rows and the two "
            "extremes, rounded to the resolution of the plots and sorted by prediction."
        ),
    ]
    intervals: Annotated[
        IntervalSummary | msgspec.UnsetType,
        describe_field(
            "For a model with bounds or quantiles: each central interval in `levels`, each quantile with the share of "
            "true values at or under it, the rows with crossed quantiles, and the slices where coverage fails."
        ),
    ] = msgspec.UNSET

    def list_task_estimates(self) -> Iterator[tuple[str, Label, Estimates]]:
        if len(self.residuals) > 1:
            yield from (("target", entry.target, entry.metrics) for entry in self.residuals)
