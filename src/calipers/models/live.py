"""Evaluate a fitted model."""

import time
from dataclasses import replace
from functools import partial

from calipers.analysis.pipeline import build_report, create_evaluation
from calipers.arrays import sample_indices
from calipers.core.evaluation import Evaluation, Invocation, ModelInputs
from calipers.core.schema.report import ReportData
from calipers.core.section import SectionFunction, SectionResult
from calipers.core.task import get_task
from calipers.data.table import Table
from calipers.errors import InputError, format_list
from calipers.ingestion.prepare import prepare_dataset
from calipers.models.adapters import select_adapter
from calipers.models.containers import (
    DataSplit,
    RowContainer,
    count_rows,
    get_column_names,
    is_single_target,
    take_rows,
)
from calipers.models.features import (
    build_feature_table,
    build_slice_table,
    copy_column_names,
    get_role_values,
    remove_ignored_labels,
    select_recorded_features,
    split_truth,
)
from calipers.models.outliers import OutlierAdapter
from calipers.models.outputs import ModelOutputs, infer_model_task, predict_outputs, select_inputs
from calipers.models.training import MAX_TRAINING_ROWS, compute_training_section, to_training_split
from calipers.settings import Settings


def _get_model_name(model: object) -> str:
    """Return the name of a function, or the class name of `model` or of a pipeline's last step."""
    return getattr(model, "__name__", type(model.steps[-1][1] if hasattr(model, "steps") else model).__name__)


def build_model_settings(
    settings: Settings,
    model: object,
    adapted_model: object,
    X: RowContainer,
    y: RowContainer | None,
    outputs: ModelOutputs,
) -> Settings:
    """Return `settings` with `y` and `outputs` as roles, and with the task and the name that `model` implies."""
    if conflicts := [role for role in ("truth", "prediction", "score") if getattr(settings, role) is not None]:
        raise InputError(
            f"With a model, {format_list(conflicts)} cannot be given: y is the truth, and the model predicts.",
            code="invalid_option",
            option=conflicts[0],
        )
    task_name = settings.task or infer_model_task(adapted_model, remove_ignored_labels(y, settings), outputs)
    task = get_task(task_name) if task_name else None
    if isinstance(adapted_model, OutlierAdapter) and settings.positive is None and task and "positive" in task.options:
        settings = replace(settings, positive=adapted_model.anomaly_label)
    features = None
    if task and task.roles.is_truth_optional:
        features = X if settings.features is None and not hasattr(X, "tocsr") else settings.features
    model_name = settings.model_name or _get_model_name(model)
    roles = outputs.to_roles()
    return replace(settings, truth=y, task=task_name, model_name=model_name, features=features, **roles)


def _describe_inputs(inputs: RowContainer, table: Table, train: DataSplit | None, settings: Settings) -> ModelInputs:
    """Return the columns of `table` that the model receives as `inputs`, with a sample of their training values."""
    names = [str(name) for name in get_column_names(inputs)] or table.frame.columns
    if train is None:
        return ModelInputs(names)
    indices = sample_indices(count_rows(train.X), MAX_TRAINING_ROWS, settings.seed)
    return ModelInputs(names, build_feature_table(take_rows(train.X, indices)).frame)


def evaluate_model(
    model: object, X: object, y: object, train: object, settings: Settings
) -> tuple[ReportData, Evaluation]:
    """Return the report on the predictions of `model` for `X`. `train` is None, (X, y) or (X, y, units)."""
    if settings.scheduler is not None:
        raise InputError(
            "A fitted model predicts on this machine.",
            "Leave out the scheduler, or evaluate saved outputs.",
            code="invalid_option",
            option="scheduler",
        )
    X, y = split_truth(X, y)
    if isinstance(train, tuple | list) and train:
        X = copy_column_names(X, train[0])
    test_split = DataSplit(X, y, get_role_values(X, settings.unit))
    adapted_model = select_adapter(model, remove_ignored_labels(y, settings), settings)(model)
    sections: list[SectionFunction] = []
    train_split = None if train is None else to_training_split(train, X, settings.unit)
    if train_split is not None:
        sections.append(partial(compute_training_section, model, adapted_model, train_split, test_split))
    inputs = select_inputs(X, model, adapted_model, settings)
    start_time = time.perf_counter()
    outputs = predict_outputs(adapted_model, inputs, is_single_target(y), show_progress=True)
    timings = SectionResult({"timings": {"predict_seconds": time.perf_counter() - start_time}})
    settings = build_model_settings(settings, model, adapted_model, X, y, outputs)
    dataset = prepare_dataset(build_slice_table(X, model), settings)
    dataset.diagnostics.assumptions.extend(outputs.assumptions)
    model_inputs = _describe_inputs(select_recorded_features(inputs, model), dataset.table, train_split, settings)
    invocation = Invocation("evaluate_model", settings, arguments=None)
    evaluation = replace(create_evaluation(dataset, settings), invocation=invocation, model_inputs=model_inputs)
    return build_report(evaluation, [*sections, lambda _: timings]), evaluation
