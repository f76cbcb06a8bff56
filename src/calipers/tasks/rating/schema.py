"""The report structs of ratings."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import UNSET, UnsetType

from calipers.core.schema.base import Estimates, Record, describe_field
from calipers.core.schema.report import ReportData, UnevaluatedRows
from calipers.data.rows import Label
from calipers.errors import format_plural


class RaterAgreement(Record, frozen=True, kw_only=True):
    a: str
    b: str
    rows: int
    metrics: Estimates

    def __post_init__(self) -> None:
        if self.rows < 0:
            raise ValueError(f"`rows` is negative: {self.rows}")


class UnscoredRows(Record, frozen=True, kw_only=True):
    rows: int
    low: float
    high: float

    def __post_init__(self) -> None:
        if self.low > self.high:
            raise ValueError(f"`low` exceeds `high`: {self.low} and {self.high}")


class RatingReport(ReportData, frozen=True, kw_only=True):
    """The report of a rating task."""

    agreement: Annotated[
        list[RaterAgreement] | UnsetType, describe_field("Each pair of raters, on the rows that both rated.")
    ] = UNSET
    unscored: Annotated[
        UnscoredRows | UnsetType,
        describe_field("The rows without a rating, and the mean if all had the lowest or the highest."),
    ] = UNSET

    def list_task_estimates(self) -> Iterator[tuple[str, Label, Estimates]]:
        yield from (("agreement", f"{entry.a} and {entry.b}", entry.metrics) for entry in self.agreement or ())

    @property
    def unevaluated_rows(self) -> UnevaluatedRows | None:
        if isinstance(self.unscored, UnsetType):
            return None
        means: dict[str, float] = {
            name: self.metrics[name].value for name in ("mean_rating", "win_rate") if name in self.metrics
        }
        shifts = {name: (self.unscored.low - mean, self.unscored.high - mean) for name, mean in means.items()}
        description = f"{format_plural(self.unscored.rows, 'row')} without a rating. Rate them, or give --drop-missing"
        return UnevaluatedRows(description, shifts)
