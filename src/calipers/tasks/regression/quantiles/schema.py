"""The report structs of prediction intervals and quantiles."""

from calipers.core.schema.base import Conditions, Record, check_not_empty
from calipers.results import Estimate


class IntervalResult(Record, frozen=True, kw_only=True):
    level: float
    coverage: Estimate
    width: Estimate


class QuantileResult(Record, frozen=True, kw_only=True):
    level: float
    share_below: Estimate
    pinball: Estimate


class CoverageSlice(Record, frozen=True, kw_only=True):
    where: Conditions
    rows: int
    level: float
    coverage: Estimate
    width: Estimate


class IntervalSummary(Record, frozen=True, kw_only=True):
    levels: list[IntervalResult]
    quantiles: list[QuantileResult]
    crossed_rows: int
    slices: list[CoverageSlice]

    def __post_init__(self) -> None:
        check_not_empty(quantiles=self.quantiles)
