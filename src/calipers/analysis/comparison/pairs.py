"""Test the difference between each pair of models on each metric."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial

from calipers.analysis.comparison.threshold_variance import HALF_SAMPLE_COUNT, estimate_threshold_inflation
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.core.requirements import parse_requirements
from calipers.core.schema.models import PairComparison
from calipers.core.task import get_task
from calipers.inference.intervals import JackknifeResult
from calipers.inference.paired import (
    PairedTestResult,
    apply_holm_correction,
    estimate_required_rows,
    run_jackknife_test,
    run_t_test,
)
from calipers.partitioned.operations import map_concurrently
from calipers.results import Estimate

# From the names of the models a and b, and a metric, to the test of b minus a.
type PairTest = Callable[[str, str, Metric], PairedTestResult]
_MAX_MODELS_FOR_ALL_METRICS = 10


def _is_equal_up_to_rounding(a: JackknifeResult, b: JackknifeResult) -> bool:
    """Return whether the values and deltas differ only as sums of the same weights in another order do."""
    difference = max(abs(b.value - a.value), abs(b.jackknife_deltas - a.jackknife_deltas).max())
    return bool(difference <= 1e-13 * abs(a.value))


def run_paired_test(a: MetricEvaluator, b: MetricEvaluator, metric: Metric) -> PairedTestResult:
    """Test `b` minus `a` with the metric's own test where that is valid, and otherwise with the jackknife."""
    estimate_a, estimate_b = map_concurrently(lambda evaluator: evaluator.estimate_metric(metric), (a, b), b.rows)
    if not (estimate_a.defined and estimate_b.defined):
        return PairedTestResult(Estimate(math.nan, note=estimate_b.note if estimate_a.defined else estimate_a.note))
    jackknife_a, jackknife_b = a.compute_jackknife(metric), b.compute_jackknife(metric)
    if jackknife_a is None or jackknife_b is None:
        difference = Estimate(estimate_b.value - estimate_a.value, note=estimate_b.note)
        return PairedTestResult(difference, 1.0 if estimate_a.value == estimate_b.value else None)
    if _is_equal_up_to_rounding(jackknife_a, jackknife_b):
        jackknife_b = jackknife_a
    if (run_task_test := get_task(b.rows.task).run_paired_test) and (result := run_task_test(a, b, metric)):
        return result
    run_default_test = partial(run_jackknife_test, jackknife_a, jackknife_b, b.confidence)
    if metric.paired_test and b.is_unweighted_iid and b.variance_inflation == 1:
        return metric.paired_test(a.rows, b.rows, b.confidence, run_default_test) or run_default_test()
    return run_default_test()


def _test_models(a: Evaluation, b: Evaluation, metric: Metric) -> PairedTestResult:
    """Test `b` minus `a`, widened for the selection of their thresholds if a rule selected them."""
    result = run_paired_test(a.evaluator, b.evaluator, metric)
    if not result.standard_error > 0 or (inflation := estimate_threshold_inflation(a, b, metric)) == 1:
        return result
    return run_t_test(
        result.difference.value,
        result.standard_error * math.sqrt(inflation),
        min(b.evaluator.effective_block_count, HALF_SAMPLE_COUNT) - 1,
        b.evaluator.confidence,
        f"{result.difference.method}, widened",
    )


def create_paired_test(evaluations: Mapping[str, Evaluation]) -> PairTest:
    """Return the test of two of `evaluations` on their paired rows."""
    return lambda a, b, metric: _test_models(evaluations[a], evaluations[b], metric)


def _select_compared_metrics(candidate: Evaluation, model_count: int) -> list[Metric]:
    """Return every metric, or for a large `model_count` only the primary, requested and required ones."""
    if model_count <= _MAX_MODELS_FOR_ALL_METRICS or candidate.settings.metrics:
        return candidate.metrics
    required_names = {requirement.metric.casefold() for requirement in parse_requirements(candidate.settings.require)}
    return [
        metric
        for metric in candidate.metrics
        if metric is candidate.primary_metric or metric.name.casefold() in required_names
    ]


def compare_model_pairs(evaluations: Mapping[str, Evaluation], test_pair: PairTest) -> list[PairComparison]:
    """Test every pair of `evaluations`, with the Holm correction over the pairs of each metric."""
    *_, candidate = evaluations.values()
    confidence, row_count = candidate.evaluator.confidence, len(candidate.rows)
    name_pairs, comparisons = list(itertools.combinations(evaluations, 2)), []
    metrics = _select_compared_metrics(candidate, len(evaluations))

    def test_pairs(metric: Metric) -> list[PairedTestResult]:
        return map_concurrently(lambda names: test_pair(*names, metric), name_pairs, candidate.rows)

    for metric, results in zip(metrics, map_concurrently(test_pairs, metrics, candidate.rows), strict=True):
        adjusted_p_values = apply_holm_correction([result.p_value for result in results])
        for (a, b), result, adjusted_p_value in zip(name_pairs, results, adjusted_p_values, strict=True):
            is_significant = adjusted_p_value is not None and adjusted_p_value <= 1 - confidence
            better_name = b if result.difference.value * metric.direction > 0 else a
            comparisons.append(
                PairComparison(
                    a=a,
                    b=b,
                    metric=metric.name,
                    difference=result.difference,
                    p=result.p_value,
                    p_adjusted=adjusted_p_value,
                    better=better_name if is_significant and metric.direction else None,
                    rows_needed=None if is_significant else estimate_required_rows(result, row_count, confidence),
                )
            )
    return comparisons
