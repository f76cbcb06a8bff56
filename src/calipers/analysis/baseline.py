"""The score of an uninformed predictor on the same rows, and the model's gain over it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.core.schema.overview import BaselineResult
from calipers.core.section import SectionResult
from calipers.core.task import get_task
from calipers.data.rows import Rows
from calipers.formatting import choose_decimal_places, format_estimate, format_inline_title, format_number
from calipers.partitioned.operations import map_concurrently
from calipers.results import Estimate, Finding, Gain, classify_difference

_MAX_NEGLIGIBLE_SKILL = 0.1


class BaselineComparison(NamedTuple):
    """The baseline of one metric."""

    description: str
    estimate: Estimate
    gain: Estimate  # the model's value minus the baseline's


def compare_with_rule(
    evaluation: Evaluation, description: str, rule_evaluator: MetricEvaluator, metric: Metric
) -> BaselineComparison:
    """Compare the model on `metric` with the prediction rule whose rows `rule_evaluator` has."""
    estimate = rule_evaluator.estimate_metric(metric)
    return BaselineComparison(description, estimate, evaluation.evaluator.estimate_gain(rule_evaluator, metric))


def broadcast_to_rows(rows: Rows, values: Array) -> Array:
    """Return a read-only matrix that repeats the vector `values` for each of `rows`."""
    return rows.map_rows(lambda partition: np.broadcast_to(values, (len(partition), len(values))))


def list_baseline_metrics(evaluation: Evaluation) -> list[Metric]:
    """Return the metrics that are comparable with a baseline, which requires a direction.

    Undefined ones are left out only in memory. On partitions, waiting to know that would cost the baseline its share in
    the model's passes.
    """
    return [
        metric
        for metric in evaluation.metrics
        if metric.direction and metric.has_baseline
        if evaluation.rows.is_partitioned or evaluation.evaluator.estimate_metric(metric).defined
    ]


def _rules_out_skill(metric: Metric, comparison: BaselineComparison) -> bool:
    """Return whether the gain's interval lies under `_MAX_NEGLIGIBLE_SKILL` of the way from the baseline to perfect."""
    gain, is_higher_better = comparison.gain, metric.direction > 0
    headroom = abs(metric.range[is_higher_better] - comparison.estimate.value)
    best_gain = gain.high if is_higher_better else -gain.low
    return best_gain < (_MAX_NEGLIGIBLE_SKILL * headroom if math.isfinite(headroom) else 0)


def _check_gain(evaluation: Evaluation, comparisons: Mapping[Metric, BaselineComparison]) -> list[Finding]:
    """Return a finding if the primary metric does not show that the model is better than the baseline.

    An ideal model can tie on one metric, such as accuracy with a rare class, so it is an error only if no headline
    metric shows skill.
    """
    metric = evaluation.primary_metric
    if (comparison := comparisons.get(metric)) is None:
        return []
    gain, outcome = comparison.gain, classify_difference(comparison.gain, metric.direction)
    if outcome not in ("worse", "unclear"):
        return []
    relation = "worse than" if outcome == "worse" else "not significantly better than"
    message = (
        f"On {format_inline_title(metric.title)} the model is {relation} {comparison.description}, which scores "
        f"{format_number(comparison.estimate.value, choose_decimal_places(gain))}: "
        f"the difference is {format_estimate(gain, signed=True)}."
    )
    headline_names = get_task(evaluation.rows.task).headline_metrics
    skilled_metrics = [
        other
        for other, entry in comparisons.items()
        if other.name in headline_names and classify_difference(entry.gain, other.direction) == "better"
    ]
    if skilled_metrics:
        other = max(skilled_metrics, key=lambda other: other.input_kind == "score")
        other_gain = format_estimate(comparisons[other].gain, signed=True)
        message += f" It is better on {format_inline_title(other.title)}, with a difference of {other_gain}."
        remedy = "Decide which of these metrics matches how the predictions are used, and lead with it (--metric)."
        return [Finding("no_better_than_baseline", message, remedy)]
    if not _rules_out_skill(metric, comparison):
        return [Finding("no_better_than_baseline", message, "Evaluate on more rows before relying on this model.")]
    remedy = "Check that the predictions and the truth are for the same rows, then look for stronger features."
    bounds = sorted((-metric.direction * gain.low, -metric.direction * gain.high))
    baseline_gain = Gain(metric.name, -metric.direction * gain.value, bounds[0], bounds[1], comparison.description)
    return [
        Finding(
            "no_better_than_baseline",
            message,
            remedy,
            severity="error",
            cause="no_skill",
            gain=baseline_gain if outcome == "worse" else None,
        )
    ]


def compute_baseline_section(evaluation: Evaluation) -> SectionResult:
    """Return the `baseline` field, with an entry for each metric that the task's baseline supports."""
    baseline = get_task(evaluation.rows.task).baseline
    comparisons: dict[str, BaselineComparison] = {}
    if baseline:
        compare_metric = baseline.build(evaluation)
        metrics = list_baseline_metrics(evaluation)
        for metric, values in zip(metrics, map_concurrently(compare_metric, metrics, evaluation.rows), strict=True):
            if values and evaluation.evaluator.estimate_metric(metric).defined:
                comparisons[metric.name] = BaselineComparison(*values)
    result = BaselineResult(
        name=baseline.name if baseline else "none",
        rule={name: comparison.description for name, comparison in comparisons.items()},
        metrics={name: comparison.estimate for name, comparison in comparisons.items()},
        delta={name: comparison.gain for name, comparison in comparisons.items()},
    )
    findings = _check_gain(
        evaluation, {metric: comparisons[metric.name] for metric in evaluation.metrics if metric.name in comparisons}
    )
    return SectionResult({"baseline": result}, findings)
