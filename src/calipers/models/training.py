"""The section on a fitted model's training data: its scores there, baseline models, overlap and shift."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from calipers.analysis.overfitting import check_overfitting
from calipers.analysis.pipeline import create_evaluation
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.schema.base import Estimates
from calipers.core.schema.models import FittedBaseline, TrainingResult, TrainingShift
from calipers.core.section import SectionResult
from calipers.core.task import get_task
from calipers.errors import InputError
from calipers.formatting import format_distinct_numbers, format_inline_title
from calipers.inference.differences import estimate_difference
from calipers.inference.paired import run_jackknife_test
from calipers.ingestion.prepare import prepare_dataset
from calipers.models.containers import (
    DataSplit,
    RowContainer,
    count_rows,
    get_column_names,
    is_single_target,
    select_columns,
)
from calipers.models.drift import measure_drift
from calipers.models.estimators import is_pairwise
from calipers.models.features import (
    copy_column_names,
    drop_role_columns,
    remove_ignored_rows,
    select_recorded_features,
    split_truth,
)
from calipers.models.leakage import measure_overlap
from calipers.models.outputs import ModelOutputs, predict_outputs, select_inputs
from calipers.models.sensitivity import is_column_ignored
from calipers.models.simple import fit_baseline_models
from calipers.results import Finding, Gain, Severity, classify_difference
from calipers.settings import Settings

MAX_TRAINING_ROWS = 100_000  # to score, and to fit the baseline models on
_DUMMY_ASSUMPTION = "The dummy is fitted on the training rows; the baseline is the best guess for the test rows."


def to_training_split(train: object, test_X: RowContainer, unit: object) -> DataSplit:
    """Validate the argument `train`. Without a third item, the units are its column `unit`, if it has that."""
    if not isinstance(train, tuple | list) or len(train) not in (2, 3):
        raise InputError("train must be (X, y), or (X, y, units).", code="invalid_option", option="train")
    X, y = split_truth(train[0], train[1])
    X = copy_column_names(X, test_X)
    if len(train) == 3:
        return DataSplit(X, y, train[2])
    return DataSplit(X, y, X[unit] if isinstance(unit, str) and unit in get_column_names(X) else None)


def _sample_training_rows(train: DataSplit, settings: Settings) -> DataSplit:
    """Return up to `MAX_TRAINING_ROWS` random rows of `train`, without those whose label is ignored."""
    indices = np.random.default_rng(settings.seed).permutation(count_rows(train.X))[:MAX_TRAINING_ROWS]
    return remove_ignored_rows(train.take(np.sort(indices)), settings)


def _create_paired_evaluator(evaluation: Evaluation, outputs: ModelOutputs) -> MetricEvaluator:
    """Return the evaluator of another model's `outputs`, on the rows and blocks of `evaluation`."""
    settings = replace(replace(evaluation.settings, labels=None, require=None), **outputs.to_roles())
    dataset = prepare_dataset(evaluation.dataset.table, settings)
    rows = create_evaluation(dataset, replace(settings, assumes_independent_rows=True)).rows
    return evaluation.evaluator.make_paired_evaluator(rows.replace(unit=evaluation.rows.unit))


def _compare_with_baseline(evaluation: Evaluation, name: str, baseline: MetricEvaluator) -> FittedBaseline:
    differences = {}
    for metric in evaluation.metrics:
        baseline_result = baseline.compute_jackknife(metric)
        model_result = evaluation.evaluator.compute_jackknife(metric)
        if baseline_result and model_result:
            differences[metric.name] = run_jackknife_test(baseline_result, model_result, baseline.confidence).difference
    return FittedBaseline(name=name, metrics=baseline.estimate_metrics(evaluation.metrics), delta=differences)


def _select_features(X: RowContainer, model: object, settings: Settings) -> RowContainer:
    """Return the columns `settings.features` of `X`, or else those that `model` recorded, without the roles."""
    return drop_role_columns(select_recorded_features(X, model) if settings.features is None else X, settings)


def _evaluate_baselines(
    evaluation: Evaluation, model: object, train: DataSplit, test: DataSplit
) -> list[FittedBaseline]:
    """Fit the task's baseline models on the features that `model` uses, and compare them with it on `test`."""
    train_X, test_X = (_select_features(split.X, model, evaluation.settings) for split in (train, test))
    if set(get_column_names(train_X)) < set(get_column_names(test_X)):  # the other columns are for slices
        test_X = select_columns(test_X, get_column_names(train_X))
    estimators = get_task(evaluation.rows.task).estimators
    assert estimators is not None and estimators.make_baselines is not None
    baseline_models = fit_baseline_models(estimators.make_baselines, train_X, train.y)
    results = []
    for name, baseline_model in baseline_models.items():
        outputs = predict_outputs(baseline_model, test_X, has_single_target=False)
        results.append(_compare_with_baseline(evaluation, name, _create_paired_evaluator(evaluation, outputs)))
    return results


def _estimate_relative_gain(evaluation: Evaluation, baseline: FittedBaseline) -> tuple[float, ...]:
    """Return the share of the task's loss that `baseline` removes, with its bounds, or () if that is not measured."""
    build_outputs = get_task(evaluation.rows.task).build_outputs
    if build_outputs is None or isinstance(outputs := build_outputs(evaluation), str):
        return ()
    if (difference := baseline.delta.get(outputs.loss_metric)) is None or not math.isfinite(difference.low):
        return ()
    model_loss = baseline.metrics[outputs.loss_metric].value + difference.value
    if not model_loss > 0:
        return ()
    return tuple(min(value / model_loss, 1.0) for value in (difference.value, difference.low, difference.high))


def _check_linear_baseline(evaluation: Evaluation, baselines: list[FittedBaseline]) -> list[Finding]:
    """Return a finding if the model is significantly worse on the primary metric than the linear one of `baselines`.

    It is only a warning if the model has the lower loss, since the true probabilities can lose on a metric like F1.
    """
    metric = evaluation.primary_metric
    linear = next((baseline for baseline in baselines if baseline.name == "linear"), None)
    difference = linear.delta.get(metric.name) if linear else None
    if linear is None or difference is None or classify_difference(difference, metric.direction) != "worse":
        return []
    low, high = sorted(-metric.direction * bound for bound in (difference.low, difference.high))
    relative_gain = _estimate_relative_gain(evaluation, linear)
    severity: Severity = "warning" if relative_gain and relative_gain[0] <= 0 else "error"
    gain = Gain(metric.name, abs(difference.value), low, high, "using the linear model", *relative_gain)
    linear_text, model_text = format_distinct_numbers(
        linear.metrics[metric.name].value, evaluation.evaluator.estimate_metric(metric).value
    )
    message = (
        f"A linear model that is fitted on the same training rows has {format_inline_title(metric.title)} "
        f"{linear_text}, against {model_text} for this model."
    )
    remedy = "Use the linear model, or tune this one until it matches."
    return [Finding("linear_is_better", message, remedy, severity=severity, gain=gain)]


def _measure_input_drift(
    evaluation: Evaluation, model: object, adapted_model: object, train: DataSplit, test: DataSplit
) -> tuple[TrainingShift, list[Finding]]:
    """Measure the shift in the truth and in the model's inputs. Other columns, such as a timestamp, may shift."""
    settings = evaluation.settings
    train_X, test_X = (select_inputs(split.X, model, adapted_model, settings) for split in (train, test))
    is_ignored = partial(is_column_ignored, adapted_model, train_X, test_X, is_single_target(test.y), settings.seed)
    train, test = (split._replace(X=_select_features(split.X, model, settings)) for split in (train, test))
    return measure_drift(evaluation, train, test, None if is_pairwise(model) else is_ignored)


def _estimate_training_metrics(evaluation: Evaluation, adapted_model: object, train: DataSplit) -> Estimates:
    settings = evaluation.settings
    outputs = predict_outputs(adapted_model, train.X, is_single_target(train.y))
    train_settings = Settings(
        truth=train.y,
        unit=train.units,
        task=evaluation.rows.task,
        positive=settings.positive,
        order=settings.order,
        threshold=None if settings.threshold is None else evaluation.threshold,
        confidence=settings.confidence,
        seed=settings.seed,
        drop_missing=settings.drop_missing,
        ignore_label=settings.ignore_label,
        **outputs.to_roles(),
    )
    evaluator = create_evaluation(prepare_dataset(None, train_settings), train_settings).evaluator
    return evaluator.estimate_metrics(evaluation.metrics)


def compute_training_section(
    model: object, adapted_model: object, train: DataSplit, test: DataSplit, evaluation: Evaluation
) -> SectionResult:
    """Return the `training` field. `adapted_model` is `model` inside its adapter."""
    settings, primary_metric = evaluation.settings, evaluation.primary_metric
    train_estimates, gaps, baselines, findings = {}, {}, [], []
    if train.y is not None and get_task(evaluation.rows.task).is_supervised:
        sample = _sample_training_rows(train, settings)
        inputs = select_inputs(sample.X, model, adapted_model, settings)
        train_estimates = _estimate_training_metrics(evaluation, adapted_model, sample._replace(X=inputs))
        test_estimates = evaluation.evaluator.estimate_metrics(evaluation.metrics)
        gaps = {name: estimate_difference(test_estimates[name], train_estimates[name]) for name in test_estimates}
        if classify_difference(gaps[primary_metric.name], primary_metric.direction) == "better":
            findings += check_overfitting(
                primary_metric, train_estimates[primary_metric.name].value, test_estimates[primary_metric.name].value
            )
        if hasattr(train.y, "shape") or is_single_target(train.y):  # scikit-learn does not accept lists of labels
            baselines = _evaluate_baselines(evaluation, model, sample, test)
            findings += _check_linear_baseline(evaluation, baselines)
    train_features, test_features = (split._replace(X=drop_role_columns(split.X, settings)) for split in (train, test))
    unit_columns = evaluation.dataset.roles.get("unit", ())
    overlap, overlap_findings = measure_overlap(model, train_features, test_features, unit_columns)
    shift, shift_findings = _measure_input_drift(evaluation, model, adapted_model, train, test)
    result = TrainingResult(
        rows=count_rows(train.X), metrics=train_estimates, gap=gaps, baselines=baselines, overlap=overlap, shift=shift
    )
    assumptions = [_DUMMY_ASSUMPTION] if baselines else []
    return SectionResult({"training": result}, [*findings, *overlap_findings, *shift_findings], assumptions)
