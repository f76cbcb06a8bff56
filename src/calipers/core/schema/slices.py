"""The structs of slices and of protected groups."""

import math

from calipers.core.schema.base import Conditions, Estimates, Record, check_contains, check_not_empty
from calipers.results import Estimate


class GroupResult(Record, frozen=True, kw_only=True):
    """The rows that meet the conditions in `where`."""

    where: Conditions
    name: str
    rows: int
    noisy: bool
    metrics: Estimates
    difference: Estimates


class SliceOutcome(Record, frozen=True, kw_only=True):
    """A slice's rate of positives, and that of the other rows at the same scores."""

    seen: float
    expected: float


class SliceResult(GroupResult, frozen=True, kw_only=True):
    """`difference` is from the other rows, and `p` allows for every slice tested."""

    judged: bool
    weak: bool
    kind: str | None
    p: float | None
    loss: float
    rest_loss: float | None
    share_of_errors: float | None
    outcome: SliceOutcome | None


class SliceLoss(Record, frozen=True, kw_only=True):
    loss: str
    share: bool
    metric: str
    overall: float


class SliceSearch(Record, frozen=True, kw_only=True):
    columns: list[str]
    left_out: dict[str, str]
    tested: int


class FairnessGap(Record, frozen=True, kw_only=True):
    """The difference in a rate between the `lowest` and the `highest` group."""

    title: str
    value: float | None
    low: float | None
    high: float | None
    method: str | None
    note: str | None
    p: float | None
    distinguishable: bool
    highest: str | None
    lowest: str | None
    metric: str | None

    @property
    def estimate(self) -> Estimate:
        value, low, high = (math.nan if number is None else number for number in (self.value, self.low, self.high))
        return Estimate(value, low, high, self.method, self.note)


class FairnessResult(Record, frozen=True, kw_only=True):
    columns: list[str]
    reference: str
    groups: list[GroupResult]
    gaps: dict[str, FairnessGap]

    def __post_init__(self) -> None:
        check_not_empty(columns=self.columns, groups=self.groups)
        check_not_empty(metrics=self.groups[0].metrics)
        check_contains("groups", [group.name for group in self.groups], [self.reference])
        for group in self.groups:
            check_contains("groups[].metrics", group.metrics, self.groups[0].metrics)
