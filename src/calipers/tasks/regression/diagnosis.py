"""The outputs of a regression model, for diagnosis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calipers.arrays import Array, sample_strided
from calipers.core.evaluation import Evaluation
from calipers.core.outputs import Channel
from calipers.formatting import format_code
from calipers.inference.loss_families import MEDIAN_LOSS, SQUARED_LOSS, LossFamily, PinballLoss
from calipers.tasks.regression.metrics import get_pinball_metric
from calipers.tasks.regression.rows import RegressionRows

_MAX_CHANNELS = 20
_DECISIVE_Z_SCORE = 5.0


def _is_mean_of_counts(truth: Array, prediction: Array) -> bool:
    """Return whether `truth` has few distinct whole values and `prediction` lies between them, as no median does."""
    if (truth != truth.round()).any() or np.unique(truth, return_counts=True)[1].max() < 0.1 * len(truth):
        return False
    return bool((abs(prediction - prediction.round()) > 0.05).mean() > 0.5)


def _select_families(rows: RegressionRows, target_index: int) -> tuple[LossFamily, LossFamily | None]:
    """Return the loss that the model's residuals fit best, and the other one unless they rule it out.

    A model of a skewed target's median has a mean residual, and a model of its mean has a median residual. Neither is
    biased.
    """
    truth, prediction = rows.truth[:, target_index], rows.prediction[:, target_index]
    if _is_mean_of_counts(sample_strided(truth, 2000), sample_strided(prediction, 2000)):
        return SQUARED_LOSS, None
    error, weights = prediction - truth, rows.weights
    mean_z, median_z = (
        abs(terms.sum()) / (np.sqrt((terms * terms).sum()) or 1)
        for terms in (weights * error, weights * np.sign(error))
    )
    if mean_z > max(2 * median_z, 3):
        return MEDIAN_LOSS, None if mean_z > _DECISIVE_Z_SCORE and median_z < 3 else SQUARED_LOSS
    return SQUARED_LOSS, None if median_z > _DECISIVE_Z_SCORE and mean_z < 3 else MEDIAN_LOSS


@dataclass(frozen=True)
class RegressionOutputs:
    """A channel for each target."""

    rows: RegressionRows
    loss_metric: str
    loss_family: LossFamily
    families: Sequence[tuple[LossFamily, LossFamily | None]]  # of each channel, with its alternative
    is_calibrated_by_design = True

    @property
    def channel_count(self) -> int:
        return len(self.families)

    @property
    def omitted_channels(self) -> str | None:
        is_complete = self.channel_count == len(self.rows.targets)
        return None if is_complete else f"only the first {self.channel_count} targets were tested"

    def get_channel(self, index: int) -> Channel:
        rows, (family, alternative_family) = self.rows, self.families[index]
        subject = format_code(rows.targets[index]) if len(rows.targets) > 1 else ""
        outcome, prediction = (np.ascontiguousarray(values[:, index]) for values in (rows.truth, rows.prediction))
        return Channel(outcome, prediction, family, rows.weights, subject, alternative_family=alternative_family)

    def get_finding_codes(self, is_offset: bool) -> tuple[str, str]:
        if self.loss_metric not in ("mse", "mae"):
            return "quantile_coverage", "biased_slice"
        return "biased" if is_offset else "miscalibrated", "biased_slice"

    def replace_channel(self, index: int, prediction: Array) -> RegressionOutputs:
        predictions = self.rows.prediction.copy("F")
        predictions[:, index] = prediction
        return replace(self, rows=self.rows.replace(prediction=predictions))

    def compute_losses(self, is_scaled: bool = False) -> Array:
        truth = self.rows.truth
        losses = self.loss_family.compute_losses(truth, self.rows.prediction) * (2 if self.loss_metric == "mae" else 1)
        if is_scaled and truth.shape[1] > 1:
            spreads = truth.std(0)
            losses = losses / np.where(spreads > 0, spreads, 1) ** self.loss_family.scale_power
        return losses.mean(1)

    def to_rows(self) -> RegressionRows:
        return self.rows


def build_outputs(evaluation: Evaluation[RegressionRows]) -> RegressionOutputs | str:
    rows, quantile = evaluation.rows, evaluation.settings.quantile
    if rows.point_source == "midpoint":  # that of an ideal interval is neither the mean nor the median
        return "there is no point prediction to test"
    if rows.point_source == "median":
        return RegressionOutputs(rows, "mae", MEDIAN_LOSS, [(MEDIAN_LOSS, None)])
    channel_count = min(len(rows.targets), _MAX_CHANNELS)
    if quantile:
        family = PinballLoss(quantile)
        return RegressionOutputs(rows, get_pinball_metric(quantile).name, family, [(family, None)] * channel_count)
    families = [_select_families(rows, index) for index in range(channel_count)]
    if all(family is MEDIAN_LOSS for family, _ in families):
        return RegressionOutputs(rows, "mae", MEDIAN_LOSS, families)
    return RegressionOutputs(rows, "mse", SQUARED_LOSS, families)
