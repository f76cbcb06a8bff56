"""Wrap a user-defined function as a metric."""

import inspect
import math
import re
from annotationlib import Format
from collections.abc import Callable

import numpy as np

from calipers.arrays import Array
from calipers.core.metric import UNBOUNDED_RANGE, Metric
from calipers.core.task import get_task, list_tasks
from calipers.data.names import tokenize_name
from calipers.data.rows import Rows
from calipers.errors import InputError
from calipers.inference.intervals import compute_percentile_interval
from calipers.statistics.resampled import RESAMPLED, RowsOrResamples

_SCORE_PARAMETERS = ("score", "prob")
_LOSS_SUBSTRINGS = ("loss", "error", "cost", "deviance")
_LOSS_WORDS = {"mae", "mse", "rmse", "msle", "rmsle", "mape", "smape", "wape", "mase", "wer", "cer", "brier", "ece"}
_GAIN_WORDS = {"score", "skill", "gain", "neg", "inverse", "explained", "reduction", "saving", "savings", "free"}


def _infer_direction(function: object, name: str) -> int:
    """Return 1 if higher is better, -1 if lower is, and 0 if `name` suggests both."""
    if str(getattr(function, "__module__", "")).startswith("sklearn.metrics."):
        is_loss = getattr(function, "__name__", name).endswith(("_loss", "_error", "_deviance", "davies_bouldin_score"))
        return -1 if is_loss else 1
    words = tokenize_name(name)
    if not any(substring in name.lower() for substring in _LOSS_SUBSTRINGS) and _LOSS_WORDS.isdisjoint(words):
        return 1
    is_negated = re.match(r"negative|negated|[dr]2(?!\d)", name, re.IGNORECASE)
    return 0 if is_negated or _GAIN_WORDS.intersection(words) else -1


def custom_metric(
    function: Callable[..., float],
    name: str | None = None,
    *,
    takes: str | None = None,
    higher_is_better: bool | None = None,
) -> Metric:
    """Return `function` as a metric for the option `metrics`. Its interval is a percentile bootstrap.

    Args:
        function: `function(y_true, y_pred)` or `function(y_true, y_score)`, which returns one number. With weighted
            rows it must also accept `sample_weight`.
        name: The metric's name in the report and in requirements. By default, the name of `function`.
        takes: "prediction" or "score": the second argument of `function`. By default it is "score" if that parameter
            has "score" or "prob" in its name.
        higher_is_better: The metric's direction. By default, scikit-learn's functions have their documented direction.
            For other functions, lower is better if `name` has "loss", "error", "cost", "deviance" or a word such as
            "mae", and otherwise higher is. A name with both such a word and one such as "score" has no direction.

    Returns:
        The metric. Evaluating it raises `InputError` if `function` fails or does not return one number.

    Example:
        >>> import calipers
        >>> def count_misses(y_true, y_pred):
        ...     return int(((y_true == 1) & (y_pred == 0)).sum())
        >>> metric = calipers.custom_metric(count_misses, "misses", higher_is_better=False)
        >>> report = calipers.evaluate(truth=[0, 1, 1, 0] * 5, prediction=[0, 1, 0, 0] * 5, metrics=[metric])
        >>> report.metrics["misses"].value
        5.0
    """
    unwrapped = getattr(function, "func", function)  # the function inside a `functools.partial`
    name = name or getattr(unwrapped, "__name__", "custom").strip("<>")
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    second_parameter = [*parameters, "", ""][1]
    input_kind = takes or ("score" if any(word in second_parameter for word in _SCORE_PARAMETERS) else "prediction")
    direction = 1 if higher_is_better else -1
    if higher_is_better is None:
        direction = _infer_direction(unwrapped, name)
    accepts_weights = "sample_weight" in parameters or any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    )

    def make_error(problem: str, remedy: str | None = None) -> InputError:
        return InputError(f"The metric {name!r} {problem}", remedy, code="invalid_metric", option="metrics")

    def call_function(rows: Rows, is_resample: bool) -> float:
        if rows.weight is not None and not accepts_weights:
            raise make_error("would ignore the weights.", "Give it a `sample_weight` parameter.")
        keywords = {} if rows.weight is None else {"sample_weight": rows.weight}
        get_arguments = get_task(rows.task).get_metric_arguments
        assert get_arguments is not None
        arguments = get_arguments(rows, input_kind)
        try:
            result = function(*arguments, **keywords)
        except Exception as error:  # user code can raise any exception; it is raised again with the metric's name
            if is_resample and isinstance(error, ValueError | ArithmeticError):
                return math.nan  # a resample can lack a class that `function` needs
            raise make_error(f"failed: {type(error).__name__}: {error}") from error
        if np.ndim(result) != 0 or not isinstance(np.asarray(result).item(), int | float):
            raise make_error(f"returned {type(result).__name__}.", "It must return one number.")
        return float(result)

    def compute_values(statistic: RowsOrResamples) -> Array:
        if isinstance(statistic, Rows):
            return np.array(call_function(statistic, is_resample=False))
        return np.array([call_function(resample, is_resample=True) for resample in statistic()])

    return Metric(
        name=name,
        title=name,
        description=(inspect.getdoc(unwrapped) or "Your own metric.").splitlines()[0],
        tasks=frozenset(task.name for task in list_tasks() if task.get_metric_arguments),
        statistic=RESAMPLED,
        formula=compute_values,
        input_kind=input_kind,
        direction=direction,
        range=UNBOUNDED_RANGE,
        interval=compute_percentile_interval,
        undefined_reason="the function returned no finite number",
    )
