"""The bare functions of classification, with scikit-learn's argument order."""

from collections.abc import Callable

import numpy as np

from calipers.core.function_errors import restate_errors
from calipers.core.functional import NO_OPTIONS, compute_metric, encode_arguments, read_arguments, record_call
from calipers.core.metric import Metric
from calipers.data.diagnostics import Diagnostics
from calipers.errors import InputError
from calipers.settings import Settings
from calipers.tasks.classification.metrics import CATALOG
from calipers.tasks.classification.metrics.catalog import BINARY
from calipers.tasks.classification.missing import mask_missing_labels
from calipers.tasks.classification.multilabel import encode_multilabel
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.single_label import encode_classes

_UNSIGNED_DTYPES = {np.dtype(name): np.dtype(f"u{np.dtype(name).itemsize}") for name in ("?", "u1", "i1", "i4", "i8")}


def _try_wrap_binary_scores(truth: object, score: object) -> ClassificationRows | None:
    """Return rows that view `truth` and `score` if they are 0/1 integers and probabilities, and otherwise None.

    This is the fast path for hot loops: such arrays need no encoding.
    """
    if type(truth) is not np.ndarray or type(score) is not np.ndarray:
        return None
    if not score.size or not truth.shape == score.shape == (score.size,):
        return None
    if truth.dtype not in _UNSIGNED_DTYPES or score.dtype != np.float64:
        return None
    codes = truth.view(_UNSIGNED_DTYPES[truth.dtype])  # a negative value then exceeds 1
    if np.maximum.reduce(codes) > 1 or not 0 <= np.minimum.reduce(score) <= np.maximum.reduce(score) <= 1:
        return None
    if codes.itemsize == 8:
        codes = codes.view(np.int64)
    return ClassificationRows("binary", codes, score=score, labels=(0, 1), class_count=2, positive_code=1)


def _compute_from_arguments(metric: Metric, arguments: dict[str, object], **options: object) -> float:
    columns = read_arguments(arguments)
    settings = NO_OPTIONS if all(value is None for value in options.values()) else Settings.from_options(options)
    mask_missing_labels(columns, settings)
    encode_rows = encode_multilabel if columns["truth"].is_matrix or columns["truth"].is_nested else encode_classes
    rows = encode_arguments(lambda complete: encode_rows(complete, settings, Diagnostics()), columns, settings)
    if rows.task not in metric.tasks:
        remedy = f"Use {metric.name}_macro." if metric.tasks == BINARY else None
        raise InputError(f"{metric.name} is not a metric of {rows.task} data.", remedy, code="wrong_task")
    return compute_metric(metric, rows)


def make_function(metric: Metric) -> Callable[..., float]:
    """Return the bare function of `metric`, which takes predicted labels or scores by its `input_kind`."""

    @restate_errors
    def compute_from_predictions(
        y_true: object,
        y_pred: object,
        sample_weight: object = None,
        pos_label: object = None,
        *,
        order: object = None,
        ignore_label: object = None,
    ) -> float:
        record_call()
        arguments = {"truth": y_true, "prediction": y_pred, "weight": sample_weight}
        return _compute_from_arguments(metric, arguments, positive=pos_label, order=order, ignore_label=ignore_label)

    @restate_errors
    def compute_from_scores(
        y_true: object,
        y_score: object,
        sample_weight: object = None,
        pos_label: object = None,
        *,
        labels: object = None,
        ignore_label: object = None,
    ) -> float:
        record_call()
        has_no_options = sample_weight is pos_label is labels is ignore_label is None
        if has_no_options and "binary" in metric.tasks and (rows := _try_wrap_binary_scores(y_true, y_score)):
            return compute_metric(metric, rows)
        arguments = {"truth": y_true, "score": y_score, "weight": sample_weight}
        return _compute_from_arguments(metric, arguments, positive=pos_label, labels=labels, ignore_label=ignore_label)

    return compute_from_scores if metric.input_kind == "score" else compute_from_predictions


def fbeta(y_true: object, y_pred: object, *, beta: float, average: str | None = None, **options: object) -> float:
    """Return the F-score in which recall counts `beta` times as much as precision.

    Args:
        y_true: The true label of each row, or a 0/1 matrix with a column for each label.
        y_pred: The predicted labels, in the same form.
        beta: The weight of recall relative to precision.
        average: "macro", "weighted", "micro" or, for multilabel, "samples". None or "binary" scores the positive class.
        **options: `sample_weight`, `pos_label` or `ignore_label`.

    Returns:
        A value in [0, 1], or NaN if there are no true or predicted positives.

    Examples:
        >>> from calipers.metrics import fbeta
        >>> round(fbeta([0, 1, 1, 1], [0, 1, 1, 0], beta=2), 3)
        0.714
    """
    suffix = "" if average in (None, "binary") else f"_{average}"
    metric = CATALOG.get(f"f{np.format_float_positional(beta, trim='0')}{suffix}")
    return make_function(metric)(y_true, y_pred, **options)


def top_k_accuracy(y_true: object, y_score: object, *, k: int = 2, **options: object) -> float:
    """Return the proportion of rows whose class is among the `k` highest scores.

    Args:
        y_true: The true class of each row.
        y_score: A matrix with a column for each class, in sorted order unless `labels` or the column names give one.
        k: The number of highest scores that count. A tie at the cutoff earns its expected value under a random order.
        **options: `sample_weight`, `labels` or `ignore_label`.

    Returns:
        A value in [0, 1], or NaN if `y_score` is one vector for two classes.

    Examples:
        >>> from calipers.metrics import top_k_accuracy
        >>> top_k_accuracy([0, 1, 2, 2], [[0.5, 0.3, 0.2], [0.5, 0.3, 0.2], [0.5, 0.3, 0.2], [0.1, 0.2, 0.7]], k=2)
        0.75
    """
    return make_function(CATALOG.get(f"top{k}_accuracy"))(y_true, y_score, **options)


FUNCTIONS = {"fbeta": fbeta, "top_k_accuracy": top_k_accuracy}
