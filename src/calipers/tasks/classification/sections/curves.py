"""The data of the ROC, precision-recall and reliability curves, and of the score histograms."""

import numpy as np

from calipers.arrays import Array, divide_or_nan, subtract_with_tolerance
from calipers.core.evaluation import Evaluation
from calipers.core.metric import Metric
from calipers.core.section import SectionResult
from calipers.errors import UndefinedMetricError
from calipers.partitioned.operations import map_concurrently
from calipers.results import to_json_number
from calipers.statistics.sorting import SortedValues
from calipers.tasks.classification.metrics import CATALOG
from calipers.tasks.classification.metrics.catalog import BINARY
from calipers.tasks.classification.metrics.ranks import RANKING_METRICS
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.schema import Calibration, CalibrationBin, ClassCurve, ScoreHistogram
from calipers.tasks.classification.statistics.calibration import CALIBRATION_BIN_COUNT, PER_BIN_SUMS
from calipers.tasks.classification.statistics.ranks import sort_scores_by_label

MAX_CURVES = 6
FINE_STEP_COUNT = 200  # for a single curve
COARSE_STEP_COUNT = 60  # for each of several curves
HISTOGRAM_BIN_COUNT = 30

_OBSERVED_RATE = Metric(
    "observed", "", "", BINARY, PER_BIN_SUMS, lambda sums: divide_or_nan(sums[2], sums[0]), trials=lambda sums: sums[0]
)


def _sample_thresholds(scores: SortedValues, step_count: int, is_weighted: bool) -> Array:
    """Return values of `scores` with at most 1 / `step_count` of its weight between them, and far less in the tails."""
    if scores.row_count <= step_count or not is_weighted:
        return scores.sample_order_statistics(2 * step_count)
    return np.append(
        scores.sample_order_statistics(step_count),
        scores.get_values_at_weights(np.linspace(0, scores.total_weight, step_count, endpoint=False)),
    )


def _to_json_numbers(values: Array) -> list[float | None]:
    return [to_json_number(value) for value in values.tolist()]


def _count_scores(scores: SortedValues, thresholds: Array, edges: Array) -> tuple[Array, list[float | None]]:
    """Return the weight of `scores` at or above each of `thresholds`, and its proportion in each bin of `edges`.

    The outer bins are unbounded.
    """
    weights = scores.sum_weight_at_or_above(np.append(thresholds, edges[1:-1]))
    survival = weights[len(thresholds) :] / scores.total_weight
    proportions = subtract_with_tolerance(np.append(1, survival), np.append(survival, 0))
    return np.minimum(weights[: len(thresholds)], scores.total_weight), _to_json_numbers(proportions)


def compute_threshold_curve(evaluation: Evaluation[ClassificationRows], code: int, step_count: int) -> ClassCurve:
    """Return the exact counts of the label `code` at descending thresholds, which predict `score >= threshold`."""
    rows = evaluation.rows
    positives, negatives = sort_scores_by_label(rows, code)
    candidates = map_concurrently(
        lambda scores: _sample_thresholds(scores, step_count, rows.weight is not None), (positives, negatives), rows
    )
    low, high = (0.0, 1.0) if rows.is_probability else (min(map(min, candidates)), max(map(max, candidates)))
    edges = np.linspace(low, high if high > low else low + 1, HISTOGRAM_BIN_COUNT + 1)
    if rows.task == "binary" and rows.is_probability:
        candidates.append(np.arange(101) / 100)
    if rows.task == "binary" and evaluation.threshold is not None:
        candidates.append(np.array([evaluation.threshold]))
    thresholds = np.unique(np.concatenate(candidates))[::-1]
    (tp, positive_proportions), (fp, negative_proportions) = map_concurrently(
        lambda scores: _count_scores(scores, thresholds, edges), (positives, negatives), rows
    )
    return ClassCurve(
        label=rows.labels[code],
        positives=evaluation.to_user_weight(positives.total_weight),
        negatives=evaluation.to_user_weight(negatives.total_weight),
        base_rate=positives.total_weight / (positives.total_weight + negatives.total_weight),
        threshold=thresholds.tolist(),
        tp=[evaluation.to_user_weight(value) for value in tp.tolist()],
        fp=[evaluation.to_user_weight(value) for value in fp.tolist()],
        tpr=_to_json_numbers(tp / positives.total_weight),
        fpr=_to_json_numbers(fp / negatives.total_weight),
        precision=_to_json_numbers(divide_or_nan(tp, tp + fp)),
        f1=_to_json_numbers(2 * tp / (positives.total_weight + tp + fp)),
        histogram=ScoreHistogram(
            edges=edges.tolist(),
            positives=positive_proportions,
            negatives=negative_proportions,
        ),
    )


def compute_curves_section(evaluation: Evaluation[ClassificationRows]) -> SectionResult:
    """Return the field `curves`, for the positive class or the `MAX_CURVES` classes with the lowest ROC-AUC."""
    rows, evaluator = evaluation.rows, evaluation.evaluator
    if rows.score is None:
        return SectionResult()
    if rows.positive_code is not None:
        codes = [rows.positive_code] if np.isfinite(evaluator.compute_metric(CATALOG.get("roc_auc"))) else []
    else:
        aucs = evaluator.compute_metric(RANKING_METRICS["roc_auc"])
        codes = [int(code) for code in np.argsort(aucs, kind="stable")[:MAX_CURVES] if np.isfinite(aucs[code])]
    step_count = FINE_STEP_COUNT if len(codes) == 1 else COARSE_STEP_COUNT
    curves = map_concurrently(lambda code: compute_threshold_curve(evaluation, code, step_count), codes, rows)
    return SectionResult({"curves": curves})


def _describe_calibrated_event(rows: ClassificationRows) -> str:
    if rows.task == "multilabel":
        return "each label"
    return "one class" if rows.task == "binary" and rows.has_scores else "the top class"


def compute_calibration_section(evaluation: Evaluation[ClassificationRows]) -> SectionResult:
    """Return the field `calibration`, where there are probabilities."""
    evaluator = evaluation.evaluator
    evaluator.compute_jackknife(_OBSERVED_RATE)  # its pass also gives the value
    try:
        weights, probability_sums, _ = evaluator.compute_value(PER_BIN_SUMS)
    except UndefinedMetricError:
        return SectionResult()
    observed_rates = evaluator.estimate_vector(_OBSERVED_RATE)
    bins = [
        CalibrationBin(
            start=index / CALIBRATION_BIN_COUNT,
            end=(index + 1) / CALIBRATION_BIN_COUNT,
            count=evaluation.to_user_weight(weights[index]),
            stated=float(probability_sums[index] / weights[index]),
            observed=observed_rates[index],
        )
        for index in np.flatnonzero(weights).tolist()
    ]
    calibration = Calibration(of=_describe_calibrated_event(evaluation.rows), bins=bins)
    return SectionResult({"calibration": calibration})
