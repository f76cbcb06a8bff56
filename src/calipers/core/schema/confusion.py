"""The interface of `Report.confusion`. The struct of the matrix belongs to the task that has one."""

from collections.abc import Sequence
from typing import Literal, Protocol

from calipers.core.schema.base import Amount, Record
from calipers.data.rows import Label


class ConfusedPair(Record, frozen=True, kw_only=True):
    """The `count` rows of class `truth` that were classified as `predicted`. `reverse` counts the opposite error."""

    truth: Label
    predicted: Label
    count: Amount
    reverse: Amount
    share_of_class: float
    share_of_errors: float
    direction: Literal["one-way", "mutual", "unclear"]


class ConfusionMatrixView(Protocol):
    """A confusion matrix with a row for each true class. `whole` is False if `labels` is a subset of the classes."""

    labels: Sequence[Label]
    counts: Sequence[Sequence[Amount]]
    normalised: Sequence[Sequence[float | None]]  # each row of `counts` divided by the support of its class
    whole: bool
    pairs: Sequence[ConfusedPair]
