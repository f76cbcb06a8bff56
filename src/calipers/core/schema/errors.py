"""The structs of error analysis."""

from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from calipers.core.schema.base import Record
from calipers.results import Estimate


class CauseDecision(Record, frozen=True, kw_only=True):
    limit: float
    side: Literal["above", "below", "unsure"]
    more: int | None


class CauseShare(Record, frozen=True, kw_only=True):
    cause: str
    count: int
    share: Estimate
    decision: CauseDecision | None
    remedy: str | None


class ConfidenceBand(Record, frozen=True, kw_only=True):
    start: float = msgspec.field(name="from")
    end: float = msgspec.field(name="to")
    rows: int
    confidence: float
    right: Estimate


class AccuracyCheck(Record, frozen=True, kw_only=True):
    sampled: int
    skipped: int
    accuracy: Estimate
    calibration: list[ConfidenceBand]


class RatingScale(Record, frozen=True, kw_only=True):
    lowest: int
    highest: int
    pairwise: bool


class RatingCheck(Record, frozen=True, kw_only=True):
    """Without `scale`, the ratings are from 1 to 5."""

    sampled: int
    skipped: int
    mean: Estimate
    scale: RatingScale | UnsetType = UNSET


class ReviewResult(Record, frozen=True, kw_only=True):
    errors: int
    worst: bool
    reviewed: int
    sampled: int
    skipped: int
    corrected: int
    causes: list[CauseShare]
    right: AccuracyCheck | UnsetType = UNSET
    rating: RatingCheck | UnsetType = UNSET
    other_ratings: list[RatingCheck] | UnsetType = UNSET


class LabelConflicts(Record, frozen=True, kw_only=True):
    columns: list[str]
    groups: int
    rows: int
    unavoidable: int


class ErrorWord(Record, frozen=True, kw_only=True):
    word: str
    in_errors: float
    in_others: float
    p_adjusted: float


class ErrorWords(Record, frozen=True, kw_only=True):
    column: str
    tested: int
    words: list[ErrorWord]
    withheld: int | UnsetType = UNSET


class ExampleRow(Record, frozen=True, kw_only=True):
    row: int
    truth: str | UnsetType = UNSET
    prediction: str | UnsetType = UNSET
    confidence: float | None
    loss: float
    fields: dict[str, str]
