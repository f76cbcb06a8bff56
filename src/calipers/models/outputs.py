"""Call a model, and interpret its outputs as predictions and scores."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.core.task import list_tasks
from calipers.data.columns import check_index_alignment
from calipers.errors import InputError
from calipers.kernels.threads import make_chunk_slices
from calipers.models.containers import RowContainer, count_rows, get_column_names, take_rows, to_array
from calipers.models.estimators import get_estimator_type, get_feature_names, get_method_owner, has_one_vs_one_margins
from calipers.models.features import check_feature_names, drop_role_columns, select_recorded_features
from calipers.models.outliers import OutlierAdapter
from calipers.models.protocols import PredictFunction
from calipers.models.pytorch import ModuleAdapter, use_evaluation_mode
from calipers.settings import Settings

PREDICTION_BATCH_ROWS = 50_000


def track_progress[T](items: Iterable[T], total: int, description: str) -> Iterable[T]:
    """Return `items` with a progress bar on standard error, if that is a terminal and `total` exceeds 1."""
    if total < 2 or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, total, console=Console(stderr=True), transient=True)


@dataclass(frozen=True)
class ModelOutputs:
    """A model's outputs. It has a `prediction`, a `score` or both."""

    prediction: Array | None = None
    score: Array | None = None
    classes: Array | None = None  # of the columns of `score`
    column_names: tuple[str, ...] = ()  # if the model returned a data frame
    assumptions: tuple[str, ...] = ()  # how the outputs were interpreted, for the report

    @property
    def primary_values(self) -> Array:
        """The score if there is one, and otherwise the prediction."""
        values = self.prediction if self.score is None else self.score
        assert values is not None
        return values

    def take(self, indices: Array) -> ModelOutputs:
        prediction, score = (None if values is None else values[indices] for values in (self.prediction, self.score))
        return replace(self, prediction=prediction, score=score)

    def to_roles(self) -> dict[str, Any]:
        """Return the outputs as keyword arguments of `Settings`."""
        roles: dict[str, object] = {}
        for role, values in (("prediction", self.prediction), ("score", self.score)):
            has_names = self.column_names and values is not None
            roles[role] = pl.DataFrame(values, self.column_names, orient="row") if has_names else values
        if self.classes is not None and self.score is not None:
            roles["labels"] = list(self.classes)
        return roles


def _expand_score(score: Array, classes: Array, all_classes: Array) -> Array:
    """Return `score` with a column for each of `all_classes`. Absent classes get 0, or its minimum if lower."""
    expanded = np.full((len(score), len(all_classes)), min(0.0, score.min()))
    expanded[:, np.searchsorted(all_classes, classes)] = score
    return expanded


def concatenate_outputs(batches: Sequence[ModelOutputs]) -> ModelOutputs:
    """Concatenate the rows of `batches`. Scores get a column for every class that any batch has."""
    classes = batches[0].classes
    predictions = [batch.prediction for batch in batches if batch.prediction is not None]
    scores = [batch.score for batch in batches if batch.score is not None]
    class_lists = [batch.classes for batch in batches if batch.classes is not None]
    if scores and any(not np.array_equal(class_lists[0], labels) for labels in class_lists):
        classes = np.unique(np.concatenate(class_lists))
        scores = [_expand_score(score, labels, classes) for score, labels in zip(scores, class_lists, strict=True)]
    prediction, score = (_concatenate_complete(arrays, len(batches)) for arrays in (predictions, scores))
    return replace(batches[0], prediction=prediction, score=score, classes=classes)


def _concatenate_complete(arrays: Sequence[Array], batch_count: int) -> Array | None:
    """Concatenate `arrays`, or return None unless each of `batch_count` batches provided one."""
    return np.concatenate(arrays) if len(arrays) == batch_count else None


def _aggregate_pair_margins(margins: Array, class_count: int) -> Array:
    """Convert one-vs-one margins to one score per class, as SVC does for decision_function_shape="ovr".

    The score is the number of pairs won, plus the summed margin scaled to (-1/3, 1/3), which breaks ties.
    """
    first, second = (np.eye(class_count)[indices] for indices in np.triu_indices(class_count, 1))
    votes = (margins >= 0) @ first + (margins < 0) @ second
    total = margins @ (first - second)
    return votes + total / (3 * (abs(total) + 1))


def _call_model(method: PredictFunction, X: RowContainer) -> Any:
    """Return `method(X)`. Raise `InputError` if it fails, or returns the rows of a pandas `X` in another order."""
    try:
        output: Any = method(X)
    except InputError:
        raise
    except Exception as error:  # the user's code can raise any exception, which is chained as the cause
        raise InputError(
            f"The model could not predict: {type(error).__name__}: {error}", code="model_failed"
        ) from error
    # A default index carries no information, but the index of X in another order means that rows were permuted.
    if hasattr(output, "iloc") and hasattr(X, "iloc") and not output.index.equals(output.reset_index(drop=True).index):
        check_index_alignment({"input X": X, "model's output": output})
    return output


def _predict_batch(model: object, predict: PredictFunction, X: RowContainer, has_single_target: bool) -> ModelOutputs:
    """Return the output of `predict`, with the scores of `model` if it is a classifier that has them."""
    output = _call_model(predict, X)
    prediction, column_names = to_array(output), tuple(map(str, get_column_names(output)))
    if prediction.shape[:1] != (count_rows(X),):
        raise InputError(
            f"The model gave shape {prediction.shape} for {count_rows(X):,} rows.",
            "It must return one output for each row.",
            code="invalid_shape",
        )
    owner = get_method_owner(model)
    classes = getattr(owner, "classes_", None)
    is_matrix = prediction.ndim == 2 and prediction.shape[1] > 1
    if has_single_target and is_matrix:  # a function that returns scores
        is_margin = getattr(model, "__name__", None) == "decision_function"
        if is_margin and classes is not None and has_one_vs_one_margins(owner):
            prediction = _aggregate_pair_margins(prediction, len(classes))
        return ModelOutputs(None, prediction, None if column_names else classes, column_names)
    if getattr(model, "returns_scores", False):
        return ModelOutputs(None, prediction)
    predict_scores = getattr(model, "predict_proba", None) or getattr(model, "decision_function", None)
    if predict_scores is None or get_estimator_type(model) not in ("classifier", None):
        return ModelOutputs(prediction, column_names=column_names)
    score = _call_model(predict_scores, X)
    if not is_matrix:
        return _bind_class_scores(model, prediction, to_array(score), classes)
    if isinstance(score, list) and classes is not None:  # some multilabel models return a matrix for each label
        pairs = zip(score, classes, strict=True)
        score = np.array([to_array(matrix)[:, np.equal(labels, 1)].sum(1) for matrix, labels in pairs]).T
    return ModelOutputs(prediction, to_array(score))


def _bind_class_scores(model: object, prediction: Array, score: Array, classes: Array | None) -> ModelOutputs:
    """Return the outputs with one score column for each of `classes`, or without `score` if it has other columns."""
    if classes is None:
        return ModelOutputs(prediction, score)
    is_margin = not hasattr(model, "predict_proba")
    if score.ndim == 1:  # The score of the second class.
        score = np.column_stack([-score if is_margin else 1 - score, score])
    elif is_margin and has_one_vs_one_margins(model):
        score = _aggregate_pair_margins(score, len(classes))
    return ModelOutputs(prediction, score, classes) if score.shape[1] in (2, len(classes)) else ModelOutputs(prediction)


def _convert_logits(model: ModuleAdapter, outputs: ModelOutputs) -> ModelOutputs:
    if conversion := model.convert_logits(outputs.primary_values, is_exclusive=outputs.score is not None):
        probabilities, assumption = conversion
        return replace(outputs, prediction=None, score=probabilities, assumptions=(assumption,))
    return outputs


def _bind_single_score(outputs: ModelOutputs, classes: Array) -> ModelOutputs:
    """Bind one probability per row to the second of `classes`."""
    values = outputs.primary_values
    if values.size != len(values) or values.dtype.kind != "f":
        return outputs
    return replace(outputs, prediction=None, score=np.column_stack([1 - values, values]), classes=classes)


def predict_outputs(
    model: object, X: RowContainer, has_single_target: bool, show_progress: bool = False
) -> ModelOutputs:
    """Call `model` on `X` in batches. If `has_single_target`, a matrix output holds scores and not labels."""
    predict = getattr(model, "predict", model)
    if not callable(predict) or isinstance(model, type):
        raise InputError(
            f"A model must have a predict method or be a function, and {type(model).__name__} is neither.",
            code="invalid_model",
        )
    check_feature_names(X, model)
    X = select_recorded_features(X, model)
    batches = make_chunk_slices(count_rows(X), PREDICTION_BATCH_ROWS)
    with use_evaluation_mode(model):
        if len(batches) == 1:
            outputs = _predict_batch(model, predict, X, has_single_target)
        else:
            tracked_batches = track_progress(batches, len(batches), "Predicting") if show_progress else batches
            outputs = concatenate_outputs(
                [_predict_batch(model, predict, take_rows(X, batch), has_single_target) for batch in tracked_batches]
            )
    if isinstance(model, ModuleAdapter):
        outputs = _convert_logits(model, outputs)
    if (classes := getattr(model, "binary_classes", None)) is not None:
        return _bind_single_score(outputs, classes)
    return replace(outputs, assumptions=model.assumptions) if isinstance(model, OutlierAdapter) else outputs


def select_inputs(X: RowContainer, model: object, adapted_model: object, settings: Settings) -> RowContainer:
    """Remove the role columns of `X`, unless `model` selects its own: by recorded names, or as a plain function."""
    is_function = adapted_model is model and get_estimator_type(model) is None
    return X if is_function or get_feature_names(model) else drop_role_columns(X, settings)


def infer_model_task(model: object, y: Any, outputs: ModelOutputs) -> str | None:
    """Return the task that the type of `model` implies, or None. A classifier's classes are always labels."""
    estimator_type, classes = get_estimator_type(model), getattr(model, "classes_", outputs.classes)
    for task in list_tasks():
        if task.estimators and task.estimators.kind == estimator_type and task.estimators.matches(y, classes):
            return task.name
    return None
