"""The metrics of each cross-validation fold, and their mean and standard deviation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import UNSET

from calipers.analysis.overfitting import check_overfitting
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.group_evaluator import GroupEvaluator
from calipers.core.metric import Metric
from calipers.core.schema.base import Estimates
from calipers.core.schema.models import FoldResult, FoldSpread, FoldSummary
from calipers.core.section import SectionResult
from calipers.data.rows import Label
from calipers.errors import InputError
from calipers.results import Finding, to_json_number
from calipers.statistics.groups import GroupAssignment

# Rows predicted by cross-validation share training data, which about halves the effective sample size.
FOLD_VARIANCE_INFLATION = 2.0
MAX_FOLDS = 1000


@dataclass(frozen=True)
class Fold:
    name: Label
    test: MetricEvaluator
    train: MetricEvaluator | None = None
    parameters: dict[str, str] | None = None  # selected by a hyperparameter search


def compute_fold_values(evaluators: Sequence[MetricEvaluator], metric: Metric) -> Array:
    return np.array([evaluator.compute_point_estimate(metric).value for evaluator in evaluators])


def _compute_spread(values: Array) -> FoldSpread:
    finite_values = values[np.isfinite(values)]
    return FoldSpread(
        mean=to_json_number(finite_values.mean()) if len(finite_values) else None,
        spread=to_json_number(finite_values.std(ddof=1)) if len(finite_values) > 1 else None,
        folds=len(finite_values),
    )


def _compute_point_estimates(evaluator: MetricEvaluator | None, metrics: Sequence[Metric]) -> Estimates:
    return {metric.name: evaluator.compute_point_estimate(metric) for metric in metrics} if evaluator else {}


def _collect_values(fold_estimates: Sequence[Estimates]) -> dict[str, Array]:
    """Return each metric's value in every fold, by name."""
    return {name: np.array([estimates[name].value for estimates in fold_estimates]) for name in fold_estimates[0]}


def _check_fold_overfitting(metric: Metric, train_values: Array, test_values: Array) -> list[Finding]:
    """Apply `check_overfitting` to the means, if the mean gap over the folds exceeds two standard errors."""
    is_defined = np.isfinite(train_values - test_values)
    gaps = (train_values - test_values)[is_defined] * metric.direction
    if len(gaps) > 1 and gaps.mean() > 2 * gaps.std(ddof=1) / np.sqrt(len(gaps)):
        return check_overfitting(metric, train_values[is_defined].mean(), test_values[is_defined].mean())
    return []


def _summarize_results(evaluation: Evaluation, results: list[FoldResult]) -> SectionResult:
    test_values = _collect_values([result.metrics for result in results])
    train_values = _collect_values([result.train_metrics for result in results])
    metric, findings = evaluation.primary_metric, []
    if train_values:
        findings = _check_fold_overfitting(metric, train_values[metric.name], test_values[metric.name])
    test, train = ({name: _compute_spread(values[name]) for name in values} for values in (test_values, train_values))
    return SectionResult({"folds": results, "fold_summary": FoldSummary(test=test, train=train)}, findings)


def summarize_folds(evaluation: Evaluation, folds: Sequence[Fold]) -> SectionResult:
    """Return the fields `folds` and `fold_summary`, and a finding if the training scores show overfitting."""
    results = [
        FoldResult(
            fold=fold.name,
            rows=len(fold.test.rows),
            metrics=_compute_point_estimates(fold.test, evaluation.metrics),
            train_metrics=_compute_point_estimates(fold.train, evaluation.metrics),
            parameters=fold.parameters or UNSET,
        )
        for fold in folds
    ]
    return _summarize_results(evaluation, results)


def compute_folds_section(evaluation: Evaluation) -> SectionResult:
    """Summarize the folds that the `fold` column assigns, if there is one."""
    assignment = evaluation.dataset.folds
    if assignment is None or not assignment.labels:
        return SectionResult()
    if len(assignment.labels) > MAX_FOLDS:
        raise InputError(
            f"There are {len(assignment.labels):,} folds, and the limit is {MAX_FOLDS:,}.",
            "Name another column.",
            code="limit_exceeded",
            option="fold",
        )
    folds = GroupEvaluator(evaluation.evaluator, [GroupAssignment.from_codes(assignment.codes, len(assignment.labels))])
    results = [
        FoldResult(fold=name, rows=row_count, metrics=estimates, train_metrics={})
        for name, row_count, estimates in zip(
            assignment.labels, folds.row_counts, folds.compute_point_estimates(evaluation.metrics), strict=True
        )
        if row_count
    ]
    return _summarize_results(evaluation, results)
