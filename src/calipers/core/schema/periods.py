"""The structs of results over time."""

from typing import Literal

import msgspec

from calipers.core.schema.base import Estimates, Record
from calipers.results import Estimate

type Time = str | int | float  # a date or a timestamp in ISO format, or a number


class PeriodResult(Record, frozen=True, kw_only=True):
    """The rows whose time is at least `from` and under `to`. `unlabeled` counts further rows, which have no truth."""

    start: Time = msgspec.field(name="from")
    end: Time = msgspec.field(name="to")
    name: str
    rows: int
    unlabeled: int
    metrics: Estimates


class ChangePoint(Record, frozen=True, kw_only=True):
    """A change in `metric` at `time`. `before` and `after` extend to the adjacent change points.

    `difference` is `after` less `before`, and `p` allows for every time tested. A `gradual` change has no single
    time, so `time` is the best split.
    """

    time: Time
    metric: str
    difference: Estimate
    p: float
    before: Estimate
    after: Estimate
    gradual: bool


class UnlabeledShift(Record, frozen=True, kw_only=True):
    """How `column` differs between the evaluated and the unlabeled rows. `size` is the total variation distance."""

    column: str
    role: Literal["output", "feature"]
    size: float
    p: float | None
    shifted: bool
    labeled_mean: float | None
    unlabeled_mean: float | None


class UnlabeledRows(Record, frozen=True, kw_only=True):
    """The rows without a truth from the last evaluated time on. `shifts` has the largest of the `tested` columns."""

    start: Time = msgspec.field(name="from")
    rows: int
    tested: int
    shifts: list[UnlabeledShift]


class Timeline(Record, frozen=True, kw_only=True):
    """The time `column`, the length of a `period`, and whether the rows sufficed to test for change points."""

    column: str
    period: str | int | float
    tested: bool
    unlabeled: UnlabeledRows | None

    @property
    def period_noun(self) -> str:
        """The word for one period, such as "month", or "period" where the length has no name."""
        return str(self.period) if str(self.period).isalpha() else "period"
