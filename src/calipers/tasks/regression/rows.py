"""The encoded rows of regression."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from calipers.arrays import Array
from calipers.data.rows import Label, Rows
from calipers.errors import format_list
from calipers.partitioned.operations import elementwise


@dataclass
class RegressionRows(Rows):
    """`truth` and `prediction` are float64 matrices with a column for each name in `targets`."""

    ARRAY_FIELDS: ClassVar[tuple[str, ...]] = ("truth", "prediction", "quantiles")

    truth: Array
    prediction: Array
    targets: tuple[Label, ...]
    # Shape (3, targets): a typical truth, prediction and error. Moments are centred on them to limit cancellation.
    moment_origins: Array
    _: KW_ONLY
    quantiles: Array | None = None  # of the only target, with a column for each of `quantile_levels`
    quantile_levels: tuple[float, ...] = ()  # ascending; an 80% interval is the levels 0.1 and 0.9
    point_source: str = "prediction"  # or "median" or "midpoint", where `prediction` is derived from `quantiles`

    @property
    def output_description(self) -> str:
        return f"the quantile levels {format_list(self.quantile_levels, 30)}" if self.quantile_levels else ""

    @property
    def statistic_width(self) -> int:
        return len(self.targets)

    @property
    @elementwise
    def loss(self) -> Array:
        """The absolute error, averaged over targets."""
        return self.absolute_error.mean(1)

    @property
    @elementwise
    def error(self) -> Array:
        """Prediction minus truth: positive is an over-prediction."""
        return self.prediction - self.truth

    @property
    @elementwise
    def absolute_error(self) -> Array:
        error = self.error
        return np.abs(error, out=error)
