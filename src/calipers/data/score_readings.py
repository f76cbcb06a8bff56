"""Check each interpretation of the scores against the model's own predictions.

Under the right interpretation the prediction is close to a monotone function of the score. Recalibration preserves that
exactly, and thresholds by group or manual overrides preserve it approximately. No interpretation is chosen for scoring
well against the truth.
"""

import math
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array, sample_strided
from calipers.kernels.counting import compute_sparse_crosstab

POSITIVE, NEGATIVE, PREDICTED, TRUE = "positive", "negative", "predicted", "true"

RANGE_TOLERANCE = 1e-4  # how far rounding can take a probability outside [0, 1]
_SAMPLE_SIZE = 5_000  # rows of each predicted class
_MAX_ERROR_RATE = 0.6
MIN_ROW_COUNT = 12  # with fewer, some threshold may separate the predictions by chance
_MIN_CONTRADICTION_ROWS = 10  # of the smaller predicted class
_MAX_OVERRIDE_SHARE = 0.05
_MIN_COST_MARGIN = 0.75  # doubled to prefer an interpretation with errors over `POSITIVE`
_MIN_DOMINANT_SHARE = 0.8
# Costs are on the scale of log odds. Few tools write the probability of the negative class alone.
_PRIOR_COSTS = {POSITIVE: 0.0, PREDICTED: 0.5, NEGATIVE: 1.2}


class ThresholdFit(NamedTuple):
    """How well one threshold on a score reproduces the predictions."""

    error_rate: float  # rows on the wrong side, over the rows of the smaller predicted class
    threshold: float
    fits_default: bool  # whether 0.5 is as good as the best threshold
    gap_ratio: float  # row density beside the threshold's neighbourhood over that within it; about 2 without a gap


def _fit_threshold(high: Array, low: Array, counts: tuple[int, int]) -> ThresholdFit:
    """Fit a threshold between the sorted samples `high` and `low`, which represent `counts` rows."""
    high_weight, low_weight = counts[0] / len(high), counts[1] / len(low)
    thresholds = np.append(np.union1d(high, low), np.inf)
    errors = high_weight * high.searchsorted(thresholds) + low_weight * (len(low) - low.searchsorted(thresholds))
    default_errors = high_weight * high.searchsorted(0.5) + low_weight * (len(low) - low.searchsorted(0.5, "right"))
    error_rate = float(min(errors.min(), default_errors)) / min(counts)
    fits_default = bool(default_errors <= errors.min())
    # Overrides can outnumber a rare predicted class, although 0.5 divides the rows and explains nearly all of them.
    override_share = float(default_errors) / sum(counts)
    if high[-1] > 0.5 > low[0] and override_share <= _MAX_OVERRIDE_SHARE and error_rate > 0.4:
        error_rate, fits_default = 4 * override_share, True
    threshold = 0.5 if fits_default else float(thresholds[errors.argmin()])
    values = np.sort(np.concatenate([high, low]))
    index, offset = int(values.searchsorted(threshold)), math.ceil(0.05 * min(len(high), len(low)))
    lower, upper = values[max(index - offset, 0)], values[min(index + offset, len(values)) - 1]
    inner_count, outer_count = (
        values.searchsorted(upper + margin, "right") - values.searchsorted(lower - margin)
        for margin in (0, upper - lower)
    )
    return ThresholdFit(error_rate, threshold, fits_default, float((outer_count - inner_count) / inner_count))


def _compute_cost(interpretation: str, fit: ThresholdFit) -> float:
    """Return how implausible `interpretation` is, given its `fit`.

    A confidence of 0.5 or more always fits a threshold of 0.5, so errors alone cannot reject that interpretation.
    The empty range that it would leave around the threshold does.
    """
    cost = _PRIOR_COSTS[interpretation] + 6 * fit.error_rate + 1.5 * math.log(min(max(fit.gap_ratio, 3), 20) / 3)
    if fit.error_rate > 0:
        cost += 0.5
    if not fit.fits_default:
        cost += 1.0
        if max(fit.threshold, 1 - fit.threshold) > 0.95:
            cost += 2.5
    return cost


def fit_interpretations(score: Array, is_positive: Array, is_probability: bool) -> dict[str, ThresholdFit]:
    """Return the fit of each interpretation of `score`. The prediction `is_positive` must have both values."""
    sides = score[is_positive], score[~is_positive]
    counts = len(sides[0]), len(sides[1])
    high, low = (np.sort(sample_strided(side, _SAMPLE_SIZE)) for side in sides)
    reversed_high, reversed_low = (1 - side[::-1] for side in (high, low))
    samples = {POSITIVE: (high, low), NEGATIVE: (reversed_high, reversed_low)}
    if is_probability:
        samples[PREDICTED] = high, reversed_low
    fits = {interpretation: _fit_threshold(*sample, counts) for interpretation, sample in samples.items()}
    if not is_probability:  # a margin has no usual threshold
        return {interpretation: fit._replace(threshold=0.5, fits_default=True) for interpretation, fit in fits.items()}
    return fits


def _compute_concordance(score: Array, is_positive: Array) -> float:
    """Return the probability that a predicted positive outscores a predicted negative."""
    high, low = (np.sort(sample_strided(score[mask], _SAMPLE_SIZE)) for mask in (is_positive, ~is_positive))
    return float((low.searchsorted(high) + low.searchsorted(high, "right")).mean() / 2 / len(low))


def find_interpretations(score: Array, is_positive: Array, is_probability: bool) -> list[str]:
    """Return the interpretations of `score` that fit `is_positive` about as well as the best does, best first.

    The list is empty where the predictions contradict every interpretation.
    """
    row_count, positive_count = len(score), int(np.count_nonzero(is_positive))
    minority_count = min(positive_count, row_count - positive_count)
    if not minority_count:
        return [PREDICTED if is_probability and row_count and score.min() >= 0.5 else POSITIVE]
    is_small = row_count < MIN_ROW_COUNT
    fits = fit_interpretations(score, is_positive, is_probability)
    costs = {
        interpretation: _compute_cost(interpretation, fit)
        for interpretation, fit in fits.items()
        if fit.error_rate <= _MAX_ERROR_RATE
        and (not is_small or interpretation == POSITIVE or (is_probability and fit.fits_default and not fit.error_rate))
    }
    if costs:
        ranked = sorted(costs, key=costs.__getitem__)
        is_uncertain = fits[ranked[0]].error_rate > 0 and ranked[0] != POSITIVE
        limit = costs[ranked[0]] + _MIN_COST_MARGIN * (2 if is_uncertain else 1)
        return (
            ranked[:1] if is_small else [interpretation for interpretation in ranked if costs[interpretation] < limit]
        )
    concordance = _compute_concordance(score, is_positive)
    if concordance <= 0.25 and not is_small:
        return [NEGATIVE, PREDICTED] if is_probability else [NEGATIVE]
    return [POSITIVE] if minority_count < _MIN_CONTRADICTION_ROWS or concordance >= 0.6 else []


def is_true_class_probability(score: Array, is_wrong: Array) -> bool:
    """Return whether `score` is under 0.5 on just the rows that are predicted wrongly, as that of the true class is."""
    wrong_count = np.count_nonzero(is_wrong)
    return bool(wrong_count >= 3 and np.count_nonzero((score < 0.5) != is_wrong) <= 0.05 * wrong_count)


class ColumnMatch(NamedTuple):
    """How the columns of a score matrix relate to the predicted classes."""

    columns: dict[int, int]  # the column of each predicted class; empty unless each has one of its own
    is_contradicted: bool  # whether the present order agrees with the predictions no better than chance


def match_columns(score: Array, prediction: Array, is_probability: bool) -> ColumnMatch:
    """Match the columns of `score` to `prediction`, whose codes are column indices under the present order."""
    width = score.shape[1]
    if width == 2:
        margin = score[:, 1] if is_probability else score[:, 1] - score[:, 0]
        is_positive = prediction == 1
        if is_positive.all() or not is_positive.any():
            return ColumnMatch({}, False)
        interpretations = find_interpretations(margin, is_positive, is_probability=False)
        return ColumnMatch({0: 1, 1: 0} if interpretations == [NEGATIVE] else {}, interpretations != [POSITIVE])
    score, prediction = sample_strided(score, 50_000), sample_strided(prediction, 50_000)
    top_column = score.argmax(1)
    is_agreeing = score[np.arange(len(score)), prediction] >= score.max(1)
    if len(score) < 2 * _MIN_CONTRADICTION_ROWS or is_agreeing.mean() > 0.999:
        return ColumnMatch({}, False)
    classes, columns, counts = compute_sparse_crosstab(prediction, top_column, (width, width))
    class_counts, column_counts = (np.bincount(codes, minlength=width) for codes in (prediction, top_column))
    is_dominant = counts >= _MIN_DOMINANT_SHARE * class_counts[classes]
    dominant = dict(zip(classes[is_dominant].tolist(), columns[is_dominant].tolist(), strict=True))
    if len(set(dominant.values())) == np.count_nonzero(class_counts) > 1:
        return ColumnMatch(dominant, any(code != column for code, column in dominant.items()))
    chance_agreement = float(class_counts @ column_counts) / len(score) ** 2
    return ColumnMatch(
        {}, bool(is_agreeing.mean() < chance_agreement + 0.1 * (1 - chance_agreement) and chance_agreement < 0.9)
    )
