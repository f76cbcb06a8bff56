"""The gain from replacing a model's outputs with others. Nothing is fitted, so it is measured on all the rows."""

import math

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.inference.paired import run_t_test
from calipers.results import Estimate, Gain, to_json_number


def estimate_relative_reduction(evaluator: MetricEvaluator, losses: Array, replaced_losses: Array) -> Estimate:
    """Return the reduction from `losses` to `replaced_losses` over the total of `losses`, with a jackknife interval."""
    weights, blocks = evaluator.rows.weights, evaluator.blocks
    totals, replaced_totals = blocks.sum_by_block(weights * losses), blocks.sum_by_block(weights * replaced_losses)
    if not totals.sum() > 0:
        return Estimate(math.nan)
    ratio = float(replaced_totals.sum() / totals.sum())
    with np.errstate(all="ignore"):  # one block can have all the loss, which leaves no interval
        deltas = (replaced_totals.sum() - replaced_totals) / (totals.sum() - totals) - ratio
    standard_error = math.sqrt(evaluator.variance_inflation * (deltas**2).sum())
    degrees_of_freedom = evaluator.effective_block_count - 1
    return run_t_test(1 - ratio, standard_error, degrees_of_freedom, evaluator.confidence, "jackknife").difference


def build_gain(metric: Metric, change: Estimate, correction: str, relative: Estimate | None) -> Gain | None:
    """Return the gain of a correction that adds `change` to `metric`, or None unless it improves with an interval."""
    if not change.value * metric.direction > 0 or math.isnan(change.low):
        return None
    low, high = sorted((change.low * metric.direction, change.high * metric.direction))
    relative = relative or Estimate(math.nan)
    relative_numbers = map(to_json_number, (relative.value, relative.low, relative.high))
    return Gain(metric.name, abs(change.value), low, high, correction, *relative_numbers)
