"""The learning curve: the primary metric as a function of the number of training rows."""

import itertools
from collections.abc import Sequence

import numpy as np

from calipers.analysis.folds import Fold, compute_fold_values
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.core.schema.models import LearningCurve, LearningPoint
from calipers.core.section import SectionResult
from calipers.formatting import format_estimate, format_inline_title
from calipers.models.containers import is_single_target, take_rows
from calipers.models.plan import CrossValidationPlan
from calipers.models.splits import Split
from calipers.results import Finding, classify_difference, to_json_number

_TRAINING_FRACTIONS = (0.125, 0.25, 0.5)  # of each fold's training rows; the last point uses all of them


def _subsample_split(plan: CrossValidationPlan, split: Split, fraction: float) -> Split:
    """Keep `fraction` of `split.train`: the latest rows of a time series, and otherwise a stratified sample."""
    indices = split.train
    if plan.settings.time is None:
        indices = np.random.default_rng(plan.settings.seed).permutation(indices)
        if plan.y is not None and is_single_target(plan.y):
            truth = np.asarray(take_rows(plan.y, indices)).ravel()
            _, codes, counts = np.unique(truth, return_inverse=True, return_counts=True)
            rank_in_class = np.argsort(np.argsort(codes, kind="stable")) - (counts.cumsum() - counts)[codes]
            indices = indices[np.argsort(-rank_in_class / counts[codes], kind="stable")]
    return Split(np.sort(indices[-max(2, round(fraction * len(indices))) :]), split.test)


def _compute_mean_value(evaluators: Sequence[MetricEvaluator], metric: Metric) -> float | None:
    values = compute_fold_values(evaluators, metric)
    return to_json_number(np.nanmean(values)) if np.isfinite(values).any() else None


def _build_point(folds: Sequence[Fold], metric: Metric) -> LearningPoint:
    train_evaluators = [fold.train for fold in folds if fold.train]
    return LearningPoint(
        rows=round(np.mean([len(evaluator.rows) for evaluator in train_evaluators])),
        test=_compute_mean_value([fold.test for fold in folds], metric),
        train=_compute_mean_value(train_evaluators, metric),
    )


def compute_learning_curve_section(
    plan: CrossValidationPlan, model: object, full_folds: Sequence[Fold], evaluation: Evaluation
) -> SectionResult:
    """Fit `model` on fractions of each fold's training rows. `full_folds` were fitted on all of them."""
    metric = evaluation.primary_metric
    splits = [_subsample_split(plan, split, fraction) for fraction in _TRAINING_FRACTIONS for split in plan.splits]
    folds = plan.build_folds(evaluation, splits, plan.fit_models({"": model}, splits)[""])
    folds_by_size = [*itertools.batched(folds, len(full_folds), strict=True), full_folds]
    gain = plan.compute_paired_test(folds_by_size[-2], full_folds, metric).difference
    message = (
        f"The last doubling of the training rows changed {format_inline_title(metric.title)} by "
        f"{format_estimate(gain, signed=True)}."
    )
    findings, conclusion = [], "The data shows no clear gain from more rows."
    if classify_difference(gain, metric.direction) == "better":
        conclusion = "More rows would probably help."
        remedy = "Collect more training rows."
        findings.append(Finding("more_data_would_help", message, remedy))
    points = [_build_point(size_folds, metric) for size_folds in folds_by_size]
    curve = LearningCurve(points=points, gain=gain, answer=f"{message} {conclusion}")
    return SectionResult({"learning_curve": curve}, findings)
