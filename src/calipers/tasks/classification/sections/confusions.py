"""The confusion matrix, and the most confused pairs of classes."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.schema.confusion import ConfusedPair
from calipers.core.section import SectionResult
from calipers.formatting import format_code, format_count, format_percent
from calipers.inference.distributions import compute_normal_quantile
from calipers.inference.intervals import compute_wilson_interval
from calipers.results import Finding, to_json_number
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.schema import ConfusionMatrix
from calipers.tasks.classification.statistics.confusion import count_label_pairs

MAX_FULL_MATRIX_CLASSES = 100  # with more, the report keeps the `TRUNCATED_MATRIX_CLASSES` most confused
TRUNCATED_MATRIX_CLASSES = 20
MAX_PAIRS = 10
_MIN_FINDING_ERROR_PROPORTION = 0.1


class _PairErrors(NamedTuple):
    """The errors between two classes, oriented so that `weight` is at least `reverse_weight`."""

    true_code: int
    predicted_code: int
    weight: float
    reverse_weight: float


def _classify_direction(
    evaluation: Evaluation[ClassificationRows], pair: _PairErrors
) -> Literal["one-way", "mutual", "unclear"]:
    """Return "one-way" at a ratio of 3:1 or more and otherwise "mutual", or "unclear" if the interval is too wide."""
    evaluator, error_weight = evaluation.evaluator, pair.weight + pair.reverse_weight
    proportion, error_count = pair.weight / error_weight, error_weight / evaluator.blocks.observation_weight
    z = compute_normal_quantile(evaluator.confidence)
    low, high = compute_wilson_interval(np.array(proportion), np.array(error_count), z)
    if proportion >= 0.75:
        return "one-way" if low > 0.5 else "unclear"
    return "mutual" if high < 0.9 else "unclear"


def _rank_confused_pairs(
    true_codes: Array, predicted_codes: Array, weights: Array, label_count: int
) -> list[_PairErrors]:
    """Return the pairs with the most errors in both directions together, in descending order."""
    is_error = true_codes != predicted_codes
    true_codes, predicted_codes, weights = true_codes[is_error], predicted_codes[is_error], weights[is_error]
    cell_keys = np.minimum(true_codes, predicted_codes) * label_count + np.maximum(true_codes, predicted_codes)
    pair_keys, pair_indices = np.unique(cell_keys, return_inverse=True)
    upper = np.bincount(pair_indices, weights * (true_codes < predicted_codes), len(pair_keys))
    lower = np.bincount(pair_indices, weights * (true_codes > predicted_codes), len(pair_keys))
    pairs = []
    for index in np.argsort(-(upper + lower).round(9), kind="stable")[: 5 * TRUNCATED_MATRIX_CLASSES]:
        first_code, second_code = divmod(int(pair_keys[index]), label_count)
        if upper[index] >= lower[index]:
            pairs.append(_PairErrors(first_code, second_code, upper[index], lower[index]))
        else:
            pairs.append(_PairErrors(second_code, first_code, lower[index], upper[index]))
    return pairs


def _select_matrix_codes(rows: ClassificationRows, ranked_pairs: Sequence[_PairErrors]) -> list[int]:
    """Return the codes of the rows and columns of the reported matrix, in display order."""
    if len(rows.labels) <= MAX_FULL_MATRIX_CLASSES:
        return list(range(len(rows.labels))) if rows.ordinal_ranks is None else np.argsort(rows.ordinal_ranks).tolist()
    confused_codes = (code for pair in ranked_pairs for code in (pair.true_code, pair.predicted_code))
    return list(dict.fromkeys([*confused_codes, *range(TRUNCATED_MATRIX_CLASSES)]))[:TRUNCATED_MATRIX_CLASSES]


def compute_confusion_section(evaluation: Evaluation[ClassificationRows]) -> SectionResult:
    """Return the field `confusion`, where there are predicted labels."""
    rows = evaluation.rows
    if rows.prediction is None:
        return SectionResult()
    true_codes, predicted_codes, weights = count_label_pairs(rows)
    label_count = len(rows.labels)
    support = np.bincount(true_codes, weights, label_count)
    ranked_pairs = _rank_confused_pairs(true_codes, predicted_codes, weights, label_count)
    codes = _select_matrix_codes(rows, ranked_pairs)
    index_by_code = np.full(label_count, len(codes))
    index_by_code[codes] = np.arange(len(codes))
    padded_matrix = np.zeros((len(codes) + 1, len(codes) + 1))  # the last row and column take the omitted classes
    padded_matrix[index_by_code[true_codes], index_by_code[predicted_codes]] = weights
    cells = padded_matrix[:-1, :-1].tolist()
    error_weight = weights[true_codes != predicted_codes].sum()
    pairs = [
        ConfusedPair(
            truth=rows.labels[pair.true_code],
            predicted=rows.labels[pair.predicted_code],
            count=evaluation.to_user_weight(pair.weight),
            reverse=evaluation.to_user_weight(pair.reverse_weight),
            share_of_class=float(pair.weight / support[pair.true_code]),
            share_of_errors=min(1.0, float((pair.weight + pair.reverse_weight) / error_weight)),
            direction=_classify_direction(evaluation, pair),
        )
        for pair in ranked_pairs[:MAX_PAIRS]
    ]
    matrix = ConfusionMatrix(
        labels=[rows.labels[code] for code in codes],
        counts=[[evaluation.to_user_weight(cell) for cell in row] for row in cells],
        normalised=[
            [to_json_number(cell / support[code]) if support[code] else None for cell in row]
            for code, row in zip(codes, cells, strict=True)
        ],
        whole=len(codes) == label_count,
        pairs=pairs,
    )
    return SectionResult(
        {"confusion": matrix}, findings=_check_pairs(pairs, label_count) if rows.task == "multiclass" else ()
    )


def _check_pairs(pairs: Sequence[ConfusedPair], label_count: int) -> list[Finding]:
    """Return a finding for the first mutual and the first one-way pair with a large share of the errors."""
    even_share = 1 / math.comb(max(label_count, 2), 2)
    min_share = max(_MIN_FINDING_ERROR_PROPORTION, 1.3 * even_share)
    large_pairs = [pair for pair in pairs if pair.share_of_errors >= min_share]
    first_pairs = (
        next((pair for pair in large_pairs if pair.direction == direction), None) for direction in ("mutual", "one-way")
    )
    return [_create_pair_finding(pair) for pair in first_pairs if pair is not None]


def _create_pair_finding(pair: ConfusedPair) -> Finding:
    truth, predicted = format_code(pair.truth), format_code(pair.predicted)
    message = (
        f"Class {truth} is predicted as {predicted} in {format_count(pair.count)} rows, and the reverse in "
        f"{format_count(pair.reverse)}: {format_percent(pair.share_of_errors)} of all errors."
    )
    if pair.direction == "mutual":
        return Finding(
            "mutual_confusion",
            message,
            f"If the difference between {truth} and {predicted} does not matter, merge them.",
        )
    remedy = f"If missing {truth} costs more than missing {predicted}, give {truth} a higher class weight."
    return Finding("one_way_confusion", message, remedy)
