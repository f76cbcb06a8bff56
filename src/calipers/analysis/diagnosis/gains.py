"""What a correction gains, with its interval."""

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.outputs import CorrectableOutputs
from calipers.inference.distributions import compute_t_quantile
from calipers.inference.paired import compute_paired_standard_error
from calipers.results import Estimate, Gain

_MIN_PRIMARY_PRECISION = 2.5  # a gain in the primary metric must be this many half-widths of its interval


def _estimate_ratio(sample: Evaluation, numerators: Array, denominators: Array | float) -> Estimate:
    """Return the ratio of two weighted sums over the rows, with a t interval from their blocks."""
    evaluator, weights = sample.evaluator, sample.rows.weights
    top, bottom = (evaluator.blocks.sum_by_block(weights * values) for values in (numerators, denominators))
    total = bottom.sum() or 1
    value, block_count = top.sum() / total, max(evaluator.effective_block_count, 2)
    variance = ((top - value * bottom) ** 2).sum() / total**2 * block_count / (block_count - 1)
    half_width = compute_t_quantile(evaluator.confidence, block_count - 1) * np.sqrt(
        variance * evaluator.variance_inflation
    )
    return Estimate(float(value), float(value - half_width), float(value + half_width))


def _estimate_primary_gain(
    sample: Evaluation, before: CorrectableOutputs, after: CorrectableOutputs
) -> Estimate | None:
    """Return the improvement in the primary metric, or None if it is too uncertain to show the gain."""
    metric, evaluator = sample.primary_metric, sample.evaluator
    evaluators = [evaluator.make_paired_evaluator(outputs.to_rows()) for outputs in (before, after)][
        :: metric.direction or 1
    ]
    old, new = (entry.compute_jackknife(metric) for entry in evaluators)
    if old is None or new is None or not metric.direction:
        return None
    value, critical_t = (
        float(new.value - old.value),
        compute_t_quantile(evaluator.confidence, new.effective_block_count - 1),
    )
    half_width = float(critical_t * compute_paired_standard_error(old, new))
    if value > _MIN_PRIMARY_PRECISION * half_width > 0:
        return Estimate(value, value - half_width, value + half_width)
    # Where a few rows made most of a loss, the gain is too skewed for a t interval.
    is_skewed = metric.direction < 0 and value > old.value
    return (
        skewed_gain
        if is_skewed and (skewed_gain := evaluators[1].estimate_gain(evaluators[0], metric)).low > 0
        else None
    )


def _create_gain(metric_name: str, estimate: Estimate, relative: Estimate, description: str) -> Gain:
    bounds = relative.low, min(relative.high, 1.0)
    return Gain(metric_name, estimate.value, estimate.low, estimate.high, description, relative.value, *bounds)


def estimate_gain(
    sample: Evaluation,
    original: CorrectableOutputs,
    before: CorrectableOutputs,
    after: CorrectableOutputs,
    description: str,
) -> Gain:
    """Return the gain from `before` to `after`. Its relative size is a share of the loss of `original`."""
    scaled_change = before.compute_losses(is_scaled=True) - after.compute_losses(is_scaled=True)
    relative = _estimate_ratio(sample, scaled_change, original.compute_losses(is_scaled=True))
    if primary_gain := _estimate_primary_gain(sample, before, after):
        return _create_gain(sample.primary_metric.name, primary_gain, relative, description)
    loss_gain = _estimate_ratio(sample, before.compute_losses() - after.compute_losses(), 1.0)
    return _create_gain(original.loss_metric, loss_gain, relative, description)


def estimate_excess_loss(
    sample: Evaluation, outputs: CorrectableOutputs, mask: Array, bins: Array, description: str
) -> Gain:
    """Return the gain if the rows of `mask` had the mean loss of the other rows in their `bins`."""
    weights = sample.rows.weights
    inner_weights, outer_weights = (np.bincount(bins, weights * side) for side in (mask, ~mask))
    has_reference = outer_weights > 0
    outer_weights[~has_reference] = 1

    def compute_contributions(losses: Array) -> Array:
        # The other rows' terms sum to 0. They carry the uncertainty of the reference means into the interval.
        deviations = losses - (np.bincount(bins, weights * ~mask * losses) / outer_weights)[bins]
        return deviations * has_reference[bins] * np.where(mask, 1, -(inner_weights / outer_weights)[bins])

    scaled_losses = outputs.compute_losses(is_scaled=True)
    relative = _estimate_ratio(sample, compute_contributions(scaled_losses), scaled_losses)
    estimate = _estimate_ratio(sample, compute_contributions(outputs.compute_losses()), 1.0)
    return _create_gain(outputs.loss_metric, estimate, relative, description)
