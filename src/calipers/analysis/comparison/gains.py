"""What keeping an earlier model would gain over the candidate, on all the rows or on one slice."""

import numpy as np

from calipers.analysis.comparison.baselines import BaselineModel
from calipers.analysis.comparison.losses import list_paired_losses
from calipers.analysis.comparison.pairs import run_paired_test
from calipers.analysis.replacement_gain import build_gain, estimate_relative_reduction
from calipers.analysis.subsample import get_random_subsample
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.metric import Metric
from calipers.core.task import get_task
from calipers.data.rows import Rows
from calipers.formatting import format_code
from calipers.results import Estimate, Gain


def _scale_estimate(estimate: Estimate, factor: float) -> Estimate:
    low, high = sorted((factor * estimate.low, factor * estimate.high))
    return Estimate(factor * estimate.value, low, high)


def _estimate_loss_reduction(baseline: Evaluation, candidate: Evaluation, indices: Array | slice) -> Estimate | None:
    """Return the relative reduction in loss if the rows at `indices` had the outputs of `baseline`."""
    if not (paired_losses := list_paired_losses(baseline, candidate)):
        return None
    before, after = paired_losses[0]
    replaced_losses = after.astype(np.float64)
    replaced_losses[indices] = before[indices]
    return estimate_relative_reduction(candidate.evaluator, after, replaced_losses)


def _replace_outputs(rows: Rows, source: Rows, indices: Array) -> Rows | None:
    """Return `rows` with the outputs of `source` at `indices`, or None if the models' outputs cannot be mixed."""
    if not get_task(rows.task).is_supervised or rows.schema != source.schema:
        return None
    arrays = {}
    for name, values in rows.drop_design().row_arrays.items():
        source_values = getattr(source, name)
        if source_values.shape != values.shape:  # sparse label sets of different widths
            return None
        arrays[name] = values.astype(np.result_type(values, source_values))
        arrays[name][indices] = source_values[indices]
    return rows.replace(**arrays)


def estimate_overall_gain(baseline: BaselineModel, candidate: Evaluation) -> Gain | None:
    """Return the gain in the primary metric from keeping `baseline` for all the rows."""
    samples = get_random_subsample(baseline.evaluation), get_random_subsample(candidate)
    change, correction = _scale_estimate(baseline.pair.difference, -1), f"keeping {format_code(baseline.name)}"
    return build_gain(candidate.primary_metric, change, correction, _estimate_loss_reduction(*samples, slice(None)))


def estimate_slice_gain(
    baseline: BaselineModel, candidate: Evaluation, metric: Metric, indices: Array, slice_difference: Estimate
) -> Gain | None:
    """Return the gain in `metric` over all the rows from keeping `baseline` for the subsample's rows at `indices`.

    Where outputs cannot be mixed, it is the slice's share of the weight times `slice_difference`, the candidate's
    difference in the slice. That is exact for a metric that is a mean over rows.
    """
    baseline_sample, sample = get_random_subsample(baseline.evaluation), get_random_subsample(candidate)
    if (mixed_rows := _replace_outputs(sample.rows, baseline_sample.rows, indices)) is None:
        weights = sample.rows.weights
        change = _scale_estimate(slice_difference, -float(weights[indices].sum() / weights.sum()))
    else:
        change = run_paired_test(
            sample.evaluator, sample.evaluator.make_paired_evaluator(mixed_rows), metric
        ).difference
    correction = f"keeping {format_code(baseline.name)} for these rows"
    return build_gain(metric, change, correction, _estimate_loss_reduction(baseline_sample, sample, indices))
