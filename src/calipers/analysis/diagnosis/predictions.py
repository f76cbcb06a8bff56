"""Checks of the predictions as a whole, which need no other column."""

import numpy as np
import polars as pl

from calipers.analysis.diagnosis.corrections import FOLD_COUNT
from calipers.analysis.diagnosis.evidence import compute_means, format_means
from calipers.analysis.diagnosis.gains import estimate_gain
from calipers.analysis.slices.search import MIN_SLICE_ROWS
from calipers.arrays import sample_strided
from calipers.core.evaluation import Evaluation
from calipers.core.outputs import Channel, CorrectableOutputs
from calipers.data.identifiers import MAX_ROUND_DIGITS, count_significant_digits
from calipers.errors import format_plural
from calipers.formatting import format_number
from calipers.inference.contrasts import compute_contrast_p_value
from calipers.inference.loss_families import MEDIAN_LOSS, SQUARED_LOSS, PinballLoss
from calipers.results import Finding

NO_ASSOCIATION = "no_association"
_SAMPLE_SIZE = 5000
_MAX_UNRELATED_SLOPE = 0.2  # of the outcome on the prediction; it is 1 for an ideal model
_MIN_FALLBACK_RATIO = 5  # of the count of the most frequent prediction to that of the next
_MAX_P_VALUE = 1e-4
_MIN_MEAN_GAP = 0.05  # of the mean truth


def _compute_unrelated_correlation(channel: Channel) -> float | None:
    """Return the rank correlation of the outcome and the prediction, or None unless the rows show it is useless."""
    outcome, prediction = (sample_strided(values, _SAMPLE_SIZE) for values in (channel.outcome, channel.prediction))
    response = channel.family.to_response(prediction)
    if not np.ptp(outcome) or not np.ptp(response):
        return 0.0 if np.ptp(outcome) and channel.prediction.min() == channel.prediction.max() else None
    standard_error = len(outcome) ** -0.5
    max_slope = (np.corrcoef(outcome, response)[0, 1] + 3 * standard_error) * outcome.std() / response.std()
    if not max_slope < _MAX_UNRELATED_SLOPE:
        return None
    correlation = np.corrcoef([pl.Series(values).rank().to_numpy() for values in (outcome, prediction)])[0, 1]
    return float(correlation) if abs(correlation) < 3 * standard_error else None


def check_association(outputs: CorrectableOutputs, sample: Evaluation) -> list[Finding]:
    """Return a finding if the predictions of every channel are constant, or unrelated to the truth."""
    correlations = []
    for index in range(outputs.channel_count):
        if (
            sample.rows.unit is not None
            or (correlation := _compute_unrelated_correlation(channel := outputs.get_channel(index))) is None
        ):
            return []
        correlations.append(correlation)
    if channel.prediction.min() == channel.prediction.max():
        message, remedy = "The prediction is the same in every row.", "Check that the model receives its inputs."
    else:
        correlation_text = format_number(max(correlations), 2)
        message = f"The predictions are unrelated to the truth: their rank correlation is {correlation_text}."
        remedy = "Check that the predictions and the truth are for the same rows, in the same order."
    return [Finding("no_better_than_baseline", message, remedy, severity="error", cause=NO_ASSOCIATION)]


def check_median_bias(outputs: CorrectableOutputs, sample: Evaluation) -> list[Finding]:
    """Return a description of a model of the median whose mean error would matter to a user of the mean."""
    channel = outputs.get_channel(0)
    if outputs.loss_metric != "mae" or channel.family != MEDIAN_LOSS or channel.alternative_family:
        return []
    observed, expected = compute_means(channel, np.arange(len(channel.outcome)))
    if abs(observed - expected) < _MIN_MEAN_GAP * max(abs(observed), channel.outcome.std()):
        return []
    message = f"The predictions fit the median of a skewed truth, and not its mean: {format_means(observed, expected)}."
    remedy = "If you need means or totals, correct for the skew, such as that of a logarithm that was transformed back."
    is_mean_requested = bool(sample.settings.metrics) and sample.primary_metric.constant is None
    return [Finding("biased", message, remedy, severity="warning" if is_mean_requested else "info")]


def check_fallback_value(
    outputs: CorrectableOutputs, original: CorrectableOutputs, sample: Evaluation
) -> tuple[Finding, CorrectableOutputs] | None:
    """Return a finding if one repeated prediction of a quantity is biased, and `outputs` with that value corrected."""
    channel = outputs.get_channel(0)
    if not channel.family.scale_power or (isinstance(channel.family, PinballLoss) and channel.family != MEDIAN_LOSS):
        return None
    values, counts = np.unique(sample_strided(channel.prediction, _SAMPLE_SIZE), return_counts=True)
    if len(values) < 2 * MIN_SLICE_ROWS or counts.max() < _MIN_FALLBACK_RATIO * np.sort(counts)[-2]:
        return None
    value = float(values[counts.argmax()])
    indices = np.flatnonzero(channel.prediction == value)
    outcome, weight, unit = channel.outcome[indices], channel.weight[indices], sample.rows.unit
    sign = np.sign(np.average(outcome, weights=weight) - value)
    p_value = max(
        compute_contrast_p_value(
            family.compute_null_residuals(outcome, channel.prediction[indices], 1.0),
            sign * weight,
            None if unit is None else unit[indices],
        )
        for family in (SQUARED_LOSS, MEDIAN_LOSS)
    )
    folds = sample.evaluator.blocks.index[indices] % FOLD_COUNT
    if len(indices) < MIN_SLICE_ROWS or p_value > _MAX_P_VALUE or folds.min() == folds.max():
        return None
    other_sums, other_weights = (terms.sum() - np.bincount(folds, terms)[folds] for terms in (weight * outcome, weight))
    prediction = channel.prediction.copy()
    prediction[indices] = other_sums / other_weights
    corrected = outputs.replace_channel(0, prediction)
    value_text = f"exactly {value:,g}" if count_significant_digits(value) <= MAX_ROUND_DIGITS else "one value"
    message = (
        f"The prediction is {value_text} in {format_plural(len(indices), 'row')}, and varies in the others. "
        f"In those rows, {format_means(*compute_means(channel, indices))}."
    )
    remedy = "Check whether that value is a default for failed predictions, and fix what makes them fail."
    gain = estimate_gain(sample, original, outputs, corrected, "replacing that value with those rows' mean")
    return Finding("fallback_predictions", message, remedy, cause="fallback_value", gain=gain), corrected
