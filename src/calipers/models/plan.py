"""The data and the splits of a cross-validation, which all of its models share."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calipers.analysis.folds import Fold, compute_fold_values
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.core.task import get_task
from calipers.data.diagnostics import Diagnostics
from calipers.data.table import Table
from calipers.errors import InputError, quote_value
from calipers.inference.paired import PairedTestResult, run_nadeau_bengio_test
from calipers.ingestion.prepare import prepare_dataset
from calipers.models.adapters import select_adapter
from calipers.models.containers import (
    DataSplit,
    RowContainer,
    count_rows,
    get_column_names,
    is_single_target,
    take_optional_rows,
    take_rows,
)
from calipers.models.estimators import find_group_parameters, get_estimator_type, is_pairwise
from calipers.models.features import (
    build_slice_table,
    drop_role_columns,
    get_role_values,
    select_recorded_features,
    split_truth,
)
from calipers.models.fitting import FitJob, FitResult, run_fit_jobs
from calipers.models.outputs import ModelOutputs, concatenate_outputs
from calipers.models.protocols import Adapter
from calipers.models.splits import Split, create_splits
from calipers.settings import CrossValidationSettings, Settings
from calipers.statistics.blocks import Blocks


@dataclass(frozen=True)
class CrossValidationPlan:
    X: RowContainer  # the features that the models receive
    y: RowContainer | None
    table: Table  # the columns for slices and roles
    weights: RowContainer | None
    units: RowContainer | None
    splits: list[Split]
    split_description: str
    settings: CrossValidationSettings

    def get_adapter(self, model: object) -> Adapter:
        return select_adapter(model, self.y, self.settings)

    def get_feature_columns(self, model: object) -> list[Hashable]:
        return get_column_names(select_recorded_features(self.X, model) if self.settings.features is None else self.X)

    def fit_models(self, models: Mapping[str, object], splits: Sequence[Split]) -> dict[str, Sequence[FitResult]]:
        """Fit each of `models` on each of `splits`, and return the results by model name."""
        jobs = []
        for name, model in models.items():
            columns, adapter = self.get_feature_columns(model), self.get_adapter(model)
            title_suffix = f" of {quote_value(name)}" if len(models) > 1 else ""
            for index, split in enumerate(splits):
                jobs.append(FitJob(f"fold {index % len(self.splits)}{title_suffix}", model, adapter, columns, split))
        results = run_fit_jobs(jobs, DataSplit(self.X, self.y, self.units), self.settings)
        return dict(zip(models, itertools.batched(results, len(splits), strict=True), strict=True))

    def build_folds(self, evaluation: Evaluation, splits: Sequence[Split], results: Sequence[FitResult]) -> list[Fold]:
        """Return the test and the training evaluator of each of `splits`, from the outputs in `results`."""
        subsets = []
        for split, result in zip(splits, results, strict=True):
            subsets += [(split.test, result.test), (split.train, result.train)]
        evaluators = self._build_evaluators(evaluation, subsets)
        return [
            Fold(index, evaluators[2 * index], evaluators[2 * index + 1], result.parameters)
            for index, result in enumerate(results)
        ]

    def compute_paired_test(self, folds_a: Sequence[Fold], folds_b: Sequence[Fold], metric: Metric) -> PairedTestResult:
        """Test `folds_b` minus `folds_a` on `metric`, with the Nadeau-Bengio variance correction."""
        values_a, values_b = (
            compute_fold_values([fold.test for fold in folds], metric) for folds in (folds_a, folds_b)
        )
        test_train_ratio = float(np.mean([len(test) / len(train) for train, test in self.splits]))
        return run_nadeau_bengio_test(values_b - values_a, test_train_ratio, self.settings.confidence)

    def _build_evaluators(
        self, evaluation: Evaluation, subsets: Sequence[tuple[Array, ModelOutputs]]
    ) -> list[MetricEvaluator]:
        """Return an evaluator for each pair of row indices and outputs in `subsets`, encoded together."""
        settings, indices = evaluation.settings, np.concatenate([subset_indices for subset_indices, _ in subsets])
        subset_settings = Settings(
            truth=take_optional_rows(self.y, indices),
            weight=take_optional_rows(self.weights, indices),
            features=None if settings.features is None else take_rows(self.X, indices),
            task=evaluation.rows.task,
            positive=settings.positive,
            order=settings.order,
            drop_missing=settings.drop_missing,
            **concatenate_outputs([outputs for _, outputs in subsets]).to_roles(),
        )
        dataset = prepare_dataset(None, subset_settings)
        rows = dataset.rows
        blocks = Blocks(np.zeros(len(rows), np.uint16), 1)
        if classes := get_task(rows.task).classes:
            threshold = None if settings.threshold is None else evaluation.threshold
            rows = classes.apply_threshold(rows, blocks, threshold, Diagnostics()).rows
        offsets = np.cumsum([0, *(len(subset_indices) for subset_indices, _ in subsets)])
        if dataset.input_indices is not None:
            offsets = np.searchsorted(dataset.input_indices, offsets)
        evaluator = MetricEvaluator(rows, blocks, settings.confidence)
        return [evaluator.take(slice(start, end)) for start, end in itertools.pairwise(offsets)]


def _validate_model(model: object, X: RowContainer, units: RowContainer | None) -> None:
    if is_pairwise(model) and (shape := X.shape if hasattr(X, "shape") else np.asarray(X).shape) != (
        count_rows(X),
        count_rows(X),
    ):
        raise InputError(
            f"The model takes a precomputed kernel or distance matrix, but X has shape {shape}.",
            "Pass the square matrix of all rows against all rows.",
            code="invalid_shape",
        )
    if units is None and find_group_parameters(model):
        raise InputError(
            "The model has a group splitter, but no groups were given.",
            "Set --unit.",
            code="missing_unit",
            option="unit",
        )


def create_plan(
    models: Mapping[str, object], X: object, y: object, settings: CrossValidationSettings, source_table: Table | None
) -> CrossValidationPlan:
    """Validate the input and split its rows. `source_table` is the file that `X` was read from, if any."""
    if not models or not all(hasattr(model, "fit") and not isinstance(model, type) for model in models.values()):
        raise InputError(
            "Cross-validation needs a model with a fit method, such as LogisticRegression(), or a dict of them.",
            code="invalid_model",
        )
    if settings.fold is not None:
        raise InputError(
            "Cross-validation makes its own folds.",
            "Give cv a splitter, such as PredefinedSplit.",
            code="invalid_option",
            option="fold",
        )
    X, y = split_truth(X, y)
    units, times, weights = (get_role_values(X, role) for role in (settings.unit, settings.time, settings.weight))
    table = build_slice_table(X, *models.values())
    has_date_column = isinstance(settings.time, str) and not table.frame[settings.time].dtype.is_numeric()
    features = drop_role_columns(X, settings, settings.time if has_date_column else None)
    if get_column_names(X) and not get_column_names(features):
        raise InputError("No column is left for the model to learn from.", code="missing_feature", option="features")
    for model in models.values():
        _validate_model(model, features, units)
    adapted_models = [select_adapter(model, y, settings)(model) for model in models.values()]
    is_stratified = all(get_estimator_type(model) == "classifier" for model in adapted_models) and is_single_target(y)
    splits, description = create_splits(settings, DataSplit(features, y, units), times, is_stratified)
    if source_table:
        table = replace(source_table, frame=source_table.frame.select(table.frame.columns))
    return CrossValidationPlan(features, y, table, weights, units, splits, description, settings)
