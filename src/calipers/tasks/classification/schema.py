"""The report structs of classification."""

from typing import Annotated

import msgspec
from msgspec import UNSET, UnsetType

from calipers.core.schema.base import Amount, Record, check_equal_lengths, check_not_empty, describe_field
from calipers.core.schema.confusion import ConfusedPair
from calipers.core.schema.report import ReportData
from calipers.data.rows import Label
from calipers.results import Estimate


class LowestRecall(Record, frozen=True, kw_only=True):
    label: Label
    distinguishable: bool
    indistinguishable_from: list[Label]


class ConfusionMatrix(Record, frozen=True, kw_only=True):
    labels: list[Label]
    counts: list[list[Amount]]
    normalised: list[list[float | None]]
    whole: bool
    pairs: list[ConfusedPair]

    def __post_init__(self) -> None:
        check_not_empty(labels=self.labels)
        check_equal_lengths(labels=self.labels, counts=self.counts, normalised=self.normalised)
        for counts_row, normalised_row in zip(self.counts, self.normalised, strict=True):
            check_equal_lengths(labels=self.labels, counts_row=counts_row, normalised_row=normalised_row)


class ScoreHistogram(Record, frozen=True, kw_only=True):
    edges: list[float]
    positives: list[float | None]
    negatives: list[float | None]

    def __post_init__(self) -> None:
        check_not_empty(positives=self.positives)
        check_equal_lengths(upper_edges=self.edges[1:], positives=self.positives, negatives=self.negatives)


class ClassCurve(Record, frozen=True, kw_only=True):
    label: Label
    positives: Amount
    negatives: Amount
    base_rate: float
    threshold: list[float]
    tp: list[Amount]
    fp: list[Amount]
    tpr: list[float | None]
    fpr: list[float | None]
    precision: list[float | None]
    f1: list[float | None]
    histogram: ScoreHistogram

    def __post_init__(self) -> None:
        check_not_empty(threshold=self.threshold)
        check_equal_lengths(threshold=self.threshold, tp=self.tp, fp=self.fp)
        check_equal_lengths(threshold=self.threshold, tpr=self.tpr, fpr=self.fpr, precision=self.precision, f1=self.f1)


class CalibrationBin(Record, frozen=True, kw_only=True):
    start: float = msgspec.field(name="from")
    end: float = msgspec.field(name="to")
    count: Amount
    stated: float
    observed: Estimate


class Calibration(Record, frozen=True, kw_only=True):
    of: str
    bins: list[CalibrationBin]

    def __post_init__(self) -> None:
        check_not_empty(bins=self.bins)


class ClassificationReport(ReportData, frozen=True, kw_only=True):
    """The report of a binary, multiclass or multilabel task."""

    lowest_recall: Annotated[
        LowestRecall | UnsetType | None,
        describe_field("The class found least, and whether the data can tell it from every other."),
    ] = UNSET
    confusion: Annotated[
        ConfusionMatrix | UnsetType,
        describe_field("True classes are rows. Over 100 classes it is not `whole`, and keeps the 20 most confused."),
    ] = UNSET
    curves: Annotated[
        list[ClassCurve] | UnsetType,
        describe_field(
            "ROC and precision-recall points, exact at each threshold, for the positive class or the six worst ranked."
        ),
    ] = UNSET
    calibration: Annotated[
        Calibration | UnsetType,
        describe_field("The reliability curve: stated probability against the observed rate, in ten bins."),
    ] = UNSET

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(entry.metrics.keys() != self.classes[0].metrics.keys() for entry in self.classes):
            raise ValueError("the entries of `classes` differ in their metrics")
