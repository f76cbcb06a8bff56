"""The structs of comparisons, cross-validation and live models."""

from typing import Literal

from msgspec import UNSET, UnsetType

from calipers.core.schema.base import Conditions, Estimates, Record, check_equal_lengths, check_not_empty
from calipers.data.rows import Label
from calipers.results import Estimate

type BaselineRole = Literal["previous", "best", "first"]


class ModelCurve(Record, frozen=True, kw_only=True):
    tpr: list[float | None]
    fpr: list[float | None]
    precision: list[float | None]

    def __post_init__(self) -> None:
        check_equal_lengths(tpr=self.tpr, fpr=self.fpr, precision=self.precision)


class MetricChange(Record, frozen=True, kw_only=True):
    """One metric of an earlier model and of the candidate on the same rows, and their paired difference."""

    metric: str
    before: Estimate
    after: Estimate
    difference: Estimate


class WorseSlice(Record, frozen=True, kw_only=True):
    """`before` and `after` are mean losses, and `change` has the metric that the slice is judged by."""

    where: Conditions
    name: str
    rows: int
    before: float
    after: float
    p: float | None
    change: MetricChange | UnsetType = UNSET


class ModelChanges(Record, frozen=True, kw_only=True):
    a: str
    b: str
    loss: str
    share: bool
    fixed: int
    broken: int
    worse_slices: list[WorseSlice]


class BaselineCheck(Record, frozen=True, kw_only=True):
    """The candidate against one earlier model. `slices_skipped` is the reason that no slice was tested, or None."""

    roles: list[BaselineRole]
    candidate_worse: bool
    changes: ModelChanges | None
    slices_tested: int
    slices_skipped: str | None


class ModelResult(Record, frozen=True, kw_only=True):
    """`place` orders the models, and `rank` shows ties. The previous, the best and the first model have a `check`."""

    name: str
    metrics: Estimates
    place: int
    rank: int
    tied_with: list[str]
    curve: ModelCurve | None
    check: BaselineCheck | UnsetType = UNSET


class PairComparison(Record, frozen=True, kw_only=True):
    """The difference of model `b` minus model `a` on one metric."""

    a: str
    b: str
    metric: str
    difference: Estimate
    p: float | None
    p_adjusted: float | None
    better: str | None
    rows_needed: int | None


class FoldResult(Record, frozen=True, kw_only=True):
    fold: Label
    rows: int
    metrics: Estimates
    train_metrics: Estimates
    parameters: dict[str, str] | UnsetType = UNSET


class FoldSpread(Record, frozen=True, kw_only=True):
    mean: float | None
    spread: float | None
    folds: int


class FoldSummary(Record, frozen=True, kw_only=True):
    test: dict[str, FoldSpread]
    train: dict[str, FoldSpread]


class Validation(Record, frozen=True, kw_only=True):
    method: str
    units_shared: bool


class LearningPoint(Record, frozen=True, kw_only=True):
    rows: int
    test: float | None
    train: float | None


class LearningCurve(Record, frozen=True, kw_only=True):
    points: list[LearningPoint]
    gain: Estimate
    answer: str

    def __post_init__(self) -> None:
        check_not_empty(points=self.points)


class FittedBaseline(Record, frozen=True, kw_only=True):
    name: str
    metrics: Estimates
    delta: Estimates


class TrainingOverlap(Record, frozen=True, kw_only=True):
    rows: int
    by_chance: bool
    units: int | None


class ColumnShift(Record, frozen=True, kw_only=True):
    column: str
    size: float
    p: float | None
    shifted: bool


class TrainingShift(Record, frozen=True, kw_only=True):
    labels: list[ColumnShift]
    features: list[ColumnShift]
    tested: int


class TrainingResult(Record, frozen=True, kw_only=True):
    rows: int
    metrics: Estimates
    gap: Estimates
    baselines: list[FittedBaseline]
    overlap: TrainingOverlap
    shift: TrainingShift
