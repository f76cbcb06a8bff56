"""A model's outputs in the form that diagnosis tests and corrects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from calipers.arrays import Array
from calipers.data.rows import Rows
from calipers.inference.loss_families import LossFamily


@dataclass(frozen=True)
class Channel:
    """One number that the model predicts for each row: the log-odds of a class, or a target's mean or quantile."""

    outcome: Array
    prediction: Array
    family: LossFamily
    weight: Array  # 0 where the outcome is missing
    subject: str = ""  # what is predicted, as in "class `cat`"; empty if the model has one output
    event: str = ""  # for a probability, what a row with the outcome 1 is, as in "47% are positive"
    # Another loss that the model may have been trained for. A defect must then hold under both.
    alternative_family: LossFamily | None = None
    is_confidence: bool = False  # whether the outcome is that the prediction is correct
    scaling_method: str = "Platt scaling"  # the usual way to recalibrate this probability


class CorrectableOutputs(Protocol):
    """The outputs of one model, in memory. An instance is immutable."""

    @property
    def loss_metric(self) -> str:
        """The name of the metric that is the mean of `compute_losses`."""

    @property
    def channel_count(self) -> int: ...

    @property
    def omitted_channels(self) -> str | None:
        """A clause on the outputs that have no channel because there are too many, or None."""

    @property
    def is_calibrated_by_design(self) -> bool:
        """False for scores that only rank. Diagnosis calibrates those first, and does not report that as a defect."""

    def get_channel(self, index: int) -> Channel: ...

    def get_finding_codes(self, is_offset: bool) -> Sequence[str]:
        """Return the code of a defect in all rows, which `is_offset` or else a slope or curve, and that in a slice."""

    def replace_channel(self, index: int, prediction: Array) -> Self:
        """Return the outputs with another prediction in one channel. Dependent channels follow."""

    def compute_losses(self, is_scaled: bool = False) -> Array:
        """Return the proper loss of each row. If `is_scaled`, targets in different units count equally."""

    def to_rows(self) -> Rows:
        """Return the rows with these outputs, on which any metric of the task can be computed."""
