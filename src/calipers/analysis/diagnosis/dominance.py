"""Rows so extreme that they decide a mean of unbounded losses."""

from dataclasses import replace

import numpy as np

from calipers.analysis.diagnosis.gains import estimate_gain
from calipers.analysis.losses import get_primary_losses
from calipers.analysis.subsample import get_subsample
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.outputs import CorrectableOutputs
from calipers.core.task import get_task
from calipers.formatting import format_inline_title, format_number, format_percent, join_with_conjunction
from calipers.partitioned.operations import map_reduce
from calipers.results import Finding

_MAX_ROW_COUNT = 10
_ROWS_FOR_EACH = 60  # a sample has at most one dominant row in this many
_MIN_SHARE = 0.5  # of the total loss
_MIN_SECONDARY_SHARE = 0.7  # of the squared error, where that is not the primary loss
_MIN_RANGE_MULTIPLE = 5  # a prediction this many ranges of the truth outside that range is wild


def _get_max_count(row_count: int) -> int:
    return min(_MAX_ROW_COUNT, (row_count + _ROWS_FOR_EACH // 2) // _ROWS_FOR_EACH)


def _find_dominant_indices(losses: Array, min_loss: float, row_count: int) -> Array:
    """Return the fewest rows that have over `min_loss` together, with any that are of their size, or none."""
    max_count = _get_max_count(row_count)
    if not max_count or losses.max() * max_count <= min_loss:
        return np.zeros(0, np.intp)
    indices = np.argsort(-losses, kind="stable")[: max_count + 1]
    indices = indices[losses[indices] >= 0.1 * losses[indices[0]]]
    is_dominant = len(indices) <= max_count and losses[indices].sum() > min_loss
    return indices if is_dominant else indices[:0]


def _sum_powers(losses: Array, weights: Array, power: int) -> float:
    return float((losses**power * weights).sum())


def clip_wild_predictions(outputs: CorrectableOutputs) -> CorrectableOutputs | None:
    """Return `outputs` with a few predictions far outside the truth's range clipped to it, or None without any."""
    clipped = None
    for index in range(outputs.channel_count):
        if not (channel := outputs.get_channel(index)).family.scale_power:
            break
        low, high = channel.outcome.min(), channel.outcome.max()
        bounded = np.clip(channel.prediction, low, high)
        is_wild = abs(channel.prediction - bounded) > _MIN_RANGE_MULTIPLE * (high - low)
        if high > low and 0 < is_wild.sum() <= _get_max_count(len(bounded)):
            clipped = (clipped or outputs).replace_channel(index, np.where(is_wild, bounded, channel.prediction))
    return clipped


def check_dominant_rows(
    evaluation: Evaluation, sample: Evaluation, outputs: CorrectableOutputs | None, clipped: CorrectableOutputs | None
) -> list[Finding]:
    """Return a finding if a few rows have most of the loss. It is an error if `clipped` is not None.

    `outputs` and `clipped` are on the rows of `sample`.
    """
    losses = get_primary_losses(evaluation)
    if losses.is_proportion or not losses.is_graded:
        return []
    subsample, metric = get_subsample(evaluation), evaluation.primary_metric  # it has the rows of highest loss
    power, name, min_share = 1, losses.name, _MIN_SHARE
    if metric.name == losses.metric_name == "mae":  # extreme rows are a reason for this metric to be the primary one
        power, name, min_share, metric = (
            2,
            "MSE",
            _MIN_SECONDARY_SHARE,
            get_task(evaluation.rows.task).get_metric("rmse"),
        )
    weighted_losses = get_primary_losses(subsample).values ** power * subsample.rows.weights
    total_loss = float(map_reduce(_sum_powers, losses.values, evaluation.rows.weights, power))
    if not len(indices := _find_dominant_indices(weighted_losses, min_share * total_loss, len(evaluation.rows))):
        return []
    input_indices = subsample.dataset.input_indices
    row_numbers = [str(number) for number in (indices if input_indices is None else input_indices[indices]).tolist()]
    subject = f"Row {row_numbers[0]} has" if len(indices) == 1 else f"Rows {join_with_conjunction(row_numbers)} have"
    share = weighted_losses[indices].sum() / total_loss
    share_text = format_percent(share) if share < 0.999 else "over 99.9%"
    pronoun, noun = ("it", "that row") if len(indices) == 1 else ("them", "those rows")
    message = f"{subject} {share_text} of the {name} (counting from 0)."
    if len(subsample.rows) == len(evaluation.rows):
        remainder = subsample.evaluator.take(subsample.rows.get_complement_indices(indices))
        value, remainder_value = (
            entry.compute_point_estimate(metric).value for entry in (subsample.evaluator, remainder)
        )
        message += (
            f" Without {pronoun}, {format_inline_title(metric.title)} is {format_number(remainder_value)} "
            f"instead of {format_number(value)}."
        )
    remedy = f"Check the truth, the inputs and the prediction of {noun}."
    finding = Finding("dominant_rows", message, remedy, cause="extreme_rows")
    if outputs is None or clipped is None:
        return [finding]
    return [
        replace(
            finding,
            message=f"{message} The prediction is far outside the range of the truth.",
            remedy=f"Check the inputs of {noun}, and clip predictions to a plausible range.",
            severity="error",
            gain=estimate_gain(sample, outputs, outputs, clipped, "clipping to the range of the truth"),
        )
    ]
