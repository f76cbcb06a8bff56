"""The residuals section: the distribution of a regression model's errors, for each target."""

import itertools
from functools import partial
from operator import itemgetter

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.group_evaluator import GroupEvaluator
from calipers.core.section import SectionResult
from calipers.partitioned.operations import (
    call_concurrently,
    compute_range,
    get_row_offset,
    map_concurrently,
    map_elementwise,
    map_reduce,
    persist_partitions,
    sample_rows,
    take_column,
    take_rows,
)
from calipers.statistics.groups import GroupAssignment
from calipers.statistics.sorting import sort_weighted_values
from calipers.tasks.regression.checks import check_uneven_errors
from calipers.tasks.regression.metrics import CATALOG
from calipers.tasks.regression.quantization import quantize_edges, quantize_points
from calipers.tasks.regression.rows import RegressionRows
from calipers.tasks.regression.schema import ErrorHistogram, ExtremeError, PredictionBin, ScatterPoints, TargetResiduals

MAX_POINTS = 600
_HISTOGRAM_BIN_COUNT = 30
_BIN_METRICS = [CATALOG.get(name) for name in ("mae", "rmse", "bias")]
_TARGET_METRICS = [CATALOG.get(name) for name in ("rmse", "mae", "r2", "bias")]


def _select_target(evaluator: MetricEvaluator[RegressionRows], index: int) -> MetricEvaluator[RegressionRows]:
    """Return an evaluator with the blocks of `evaluator` and only the target at `index`."""
    rows, column = evaluator.rows, slice(index, index + 1)
    if len(rows.targets) == 1:
        return evaluator
    target_rows = rows.replace(
        targets=rows.targets[column],
        truth=take_column(rows.truth, column),
        prediction=take_column(rows.prediction, column),
        moment_origins=rows.moment_origins[:, column],
    )
    return evaluator.make_paired_evaluator(target_rows)


def _compute_prediction_bins(evaluator: MetricEvaluator[RegressionRows]) -> list[PredictionBin]:
    """Return up to five bins of the prediction, with round edges and about equal row counts."""
    prediction = take_column(evaluator.rows.prediction, 0)
    bin_count = min(5, max(1, len(prediction) // 20))
    sorted_predictions, (minimum, maximum) = call_concurrently(
        prediction, partial(sort_weighted_values, prediction), partial(compute_range, prediction)
    )
    quantiles = sorted_predictions.compute_quantile(np.arange(1, bin_count) / bin_count)
    del sorted_predictions
    edges = quantize_edges(float(minimum), quantiles, float(maximum))
    codes = persist_partitions(
        map_elementwise(lambda values: edges[1:-1].searchsorted(values, "right").astype(np.uint8), prediction)
    )
    bins = GroupEvaluator(evaluator, [GroupAssignment.from_codes(codes, len(edges) - 1)])
    return [
        PredictionBin(start=start, end=end, rows=row_count, metrics=estimates)
        for (start, end), row_count, estimates in zip(
            itertools.pairwise(edges.tolist()), bins.row_counts, bins.estimate_metrics(_BIN_METRICS), strict=True
        )
        if row_count
    ]


def _compute_error_histogram(error: Array, rows: RegressionRows) -> ErrorHistogram:
    """Return the weighted histogram of `error` between its 0.001 and 0.999 quantiles."""
    low, high = sort_weighted_values(sample_rows(error, 50_000)).compute_quantile([0.001, 0.999])
    is_constant = high - low <= 1e-9 * abs(high)  # up to rounding
    padding = max(abs(high), 1) / 2 if is_constant else 0
    limits = low - padding, high + padding

    def count_errors(values: Array, partition: RegressionRows) -> tuple[Array, float]:
        counts, _ = np.histogram(values, _HISTOGRAM_BIN_COUNT, limits, weights=partition.weight)
        return counts, len(values) if partition.weight is None else partition.weight.sum()

    counts, total_weight = map_reduce(count_errors, error, rows)
    edges = np.linspace(*limits, _HISTOGRAM_BIN_COUNT + 1)
    return ErrorHistogram(edges=edges.tolist(), shares=(counts / total_weight).tolist())


def _sample_points(rows: RegressionRows, required_indices: list[int], seed: int) -> ScatterPoints:
    """Return the quantized points of up to `MAX_POINTS` random rows and of the rows at `required_indices`."""
    indices = np.random.default_rng(seed).choice(len(rows), min(len(rows), MAX_POINTS), replace=False)
    indices = np.union1d(indices, required_indices)
    sample = rows.take(indices)
    truth, prediction = quantize_points(sample.truth[:, 0], sample.prediction[:, 0])
    return ScatterPoints(truth=truth.tolist(), prediction=prediction.tolist())


type _Extremes = list[tuple[float, int]]  # the minimum and the maximum, each with the index of its first row


def _find_extremes(values: Array, start: int) -> _Extremes:
    return [(float(values[index]), start + int(index)) for index in (values.argmin(), values.argmax())]


def _merge_extremes(left: _Extremes, right: _Extremes) -> _Extremes:
    return [min(left[0], right[0]), max(left[1], right[1], key=itemgetter(0))]


def _describe_extremes(
    evaluation: Evaluation[RegressionRows], rows: RegressionRows, error: Array
) -> tuple[ExtremeError | None, ExtremeError | None, ScatterPoints]:
    """Return the largest under-prediction and over-prediction, and a sample of points that includes both."""
    (minimum, min_index), (maximum, max_index) = map_reduce(
        _find_extremes, error, get_row_offset(error), merge=_merge_extremes
    )
    indices, input_indices = np.array([min_index, max_index]), evaluation.dataset.input_indices
    min_row, max_row = (indices if input_indices is None else take_rows(input_indices, indices)).tolist()
    return (
        ExtremeError(row=min_row, error=minimum) if minimum < 0 else None,
        ExtremeError(row=max_row, error=maximum) if maximum > 0 else None,
        _sample_points(rows, [min_index, max_index], evaluation.settings.seed),
    )


def _compute_target_residuals(evaluation: Evaluation[RegressionRows], target_index: int) -> TargetResiduals:
    evaluator = _select_target(evaluation.evaluator, target_index)
    rows, error = evaluator.rows, take_column(evaluator.rows.error, 0)
    bins, estimates, spread, histogram, (largest_under, largest_over, points) = call_concurrently(
        rows,
        partial(_compute_prediction_bins, evaluator),
        partial(evaluator.estimate_metrics, _TARGET_METRICS),
        partial(evaluator.estimate_metric, CATALOG.get("residual_sd")),
        partial(_compute_error_histogram, error, rows),
        partial(_describe_extremes, evaluation, rows, error),
    )
    return TargetResiduals(
        target=rows.targets[0],
        by_size=bins,
        mean=estimates["bias"],
        spread=spread,
        metrics=estimates,
        largest_over=largest_over,
        largest_under=largest_under,
        histogram=histogram,
        points=points,
    )


def compute_residuals_section(evaluation: Evaluation[RegressionRows]) -> SectionResult:
    rows = evaluation.rows
    entries = map_concurrently(partial(_compute_target_residuals, evaluation), range(len(rows.targets)), rows)
    findings = check_uneven_errors(entries)
    return SectionResult({"residuals": entries}, findings, weaknesses=[finding.message for finding in findings])
