"""Convert scores to predictions, at a given threshold or at one that a rule selects by cross-fitting."""

import math
from collections.abc import Sequence

import numpy as np

from calipers.arrays import Array, subtract_with_tolerance
from calipers.core.capabilities import ThresholdDecision
from calipers.core.schema.overview import Threshold
from calipers.data.diagnostics import Diagnostics
from calipers.errors import InputError
from calipers.partitioned.operations import compute_range, map_elementwise, map_partitions, map_reduce
from calipers.statistics.blocks import Blocks
from calipers.statistics.sorting import SortedValues, sort_across_partitions, sort_in_memory
from calipers.tasks.classification.decisions import DEFAULT_THRESHOLD, apply_threshold
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.statistics.confusion import ConfusionCounts, get_positive_code
from calipers.tasks.classification.threshold_rules import ThresholdRule, find_rule

THRESHOLD_FOLD_COUNT = 10


def _make_threshold_error(cause: str, remedy: str | None = None) -> InputError:
    return InputError(cause, remedy, code="invalid_option", option="threshold")


def _get_positive_scores(rows: ClassificationRows) -> Array:
    return rows.get_class_scores(get_positive_code(rows))


def _sort_scores_by_fold(rows: ClassificationRows, fold_codes: Array, fold_count: int) -> list[SortedValues]:
    """Return the sorted scores of each fold's positives, followed by those of each fold's negatives."""
    score, group_codes = _get_positive_scores(rows), fold_codes + fold_count * (rows.truth != get_positive_code(rows))
    groups = (np.flatnonzero(group_codes == code) for code in range(2 * fold_count))
    return [sort_in_memory(score[indices], None if rows.weight is None else rows.weight[indices]) for indices in groups]


def _select_optimum(objectives: Array, thresholds: Array) -> Array:
    """Return [the maximum of `objectives`, the highest of `thresholds` that attains it]."""
    objectives = np.nan_to_num(objectives, nan=-np.inf)
    tied_indices = np.flatnonzero(objectives >= objectives.max() - 1e-12 * abs(objectives.max()))
    index = tied_indices[thresholds[tied_indices].argmax()]
    return np.array([objectives[index], thresholds[index]])


def _find_optima(candidates: Array, fold_scores: Sequence[SortedValues], rule: ThresholdRule) -> list[Array]:
    """Return [objective, threshold] for the best of `candidates`: on all rows, and then with each fold held out."""
    fold_count = len(fold_scores) // 2

    def count_fold(fold: int) -> Array:
        """Return [TP, FP, the number of rows with exactly that score] of `fold` at each candidate."""
        cumulative_weights, row_counts = [], []
        for scores in (fold_scores[fold], fold_scores[fold_count + fold]):
            counts = np.bincount(np.searchsorted(candidates, scores.score), minlength=len(candidates))
            cumulative_weights.append(scores.total_weight - scores.get_cumulative_weight(counts.cumsum() - counts))
            row_counts.append(counts)
        return np.array([*cumulative_weights, sum(row_counts)])

    def find_optimum(counts: Array, class_totals: Array) -> Array:
        present = np.flatnonzero(counts[2])
        tp, fp = np.append(counts[:2, present], [[0], [0]], 1)  # the last threshold predicts no row positive
        above_maximum = np.nextafter(candidates[present[-1]], np.inf) if len(present) else -np.inf
        objectives = rule.objective(ConfusionCounts(tp, class_totals[0], tp + fp, class_totals.sum()))
        return _select_optimum(objectives, np.append(candidates[present], above_maximum))

    total_counts = sum(map(count_fold, range(fold_count)), np.zeros(()))
    fold_totals = np.reshape([scores.total_weight for scores in fold_scores], (2, -1))
    held_out_optima = (
        find_optimum(
            subtract_with_tolerance(total_counts, count_fold(fold)),
            subtract_with_tolerance(fold_totals.sum(1), fold_totals[:, fold]),
        )
        for fold in range(fold_count)
    )
    return [find_optimum(total_counts, fold_totals.sum(1)), *held_out_optima]


def _merge_optima(*partition_optima: list[Array]) -> list[Array]:
    return [_select_optimum(*np.array(optima).T) for optima in zip(*partition_optima, strict=True)]


def _cross_fit_threshold(
    rows: ClassificationRows, blocks: Blocks, rule: ThresholdRule
) -> ThresholdDecision[ClassificationRows]:
    """Predict each fold at the threshold that `rule` selects on the other folds, so that metrics are not optimistic.

    The threshold that is reported is the one that `rule` selects on all rows.
    """
    fold_count = min(THRESHOLD_FOLD_COUNT, blocks.count)
    if fold_count < 2 or np.equal(*compute_range(rows.truth)):
        raise _make_threshold_error(
            "Choosing a threshold needs both classes and several independent rows.", "Give a number instead."
        )
    block_folds = np.random.default_rng(blocks.seed).permutation(blocks.count) % fold_count
    fold_codes = map_elementwise(block_folds.take, blocks.index)
    fold_scores = sort_across_partitions(_sort_scores_by_fold, _get_positive_scores, rows, fold_codes, fold_count)
    candidates = map_partitions(
        lambda *arrays: np.unique(np.concatenate(arrays)), *(scores.score for scores in fold_scores)
    )
    (objective, threshold), *fold_optima = map_reduce(_find_optima, candidates, fold_scores, rule, merge=_merge_optima)
    if objective < 0:
        raise _make_threshold_error(
            f"No threshold reaches {rule.description}: the best is {-objective:.3g} below that.", "Give a lower target."
        )
    fold_thresholds = [float(fold_threshold) for _, fold_threshold in fold_optima]
    prediction = apply_threshold(rows, map_elementwise(np.array(fold_thresholds).take, fold_codes))
    section = Threshold(value=float(threshold), rule=rule.description, folds=fold_thresholds)
    return ThresholdDecision(rows.replace(prediction=prediction), section)


def _resolve_default_predictions(
    rows: ClassificationRows, diagnostics: Diagnostics
) -> ThresholdDecision[ClassificationRows]:
    """Keep the given predictions, or else derive them from the scores at `DEFAULT_THRESHOLD` or by argmax."""
    if rows.prediction is not None or rows.score is None:
        return ThresholdDecision(rows)
    rows = rows.replace(prediction=apply_threshold(rows))
    if rows.is_probability and (rows.positive_code is not None or rows.task == "multilabel"):
        diagnostics.add_assumption(f"A score of {DEFAULT_THRESHOLD} or more predicts positive.")
        return ThresholdDecision(rows, Threshold(value=DEFAULT_THRESHOLD, rule=None, folds=[]))
    if rows.prediction is not None:
        diagnostics.add_assumption("The highest score is the prediction.")
    return ThresholdDecision(rows)


def resolve_predictions(
    rows: ClassificationRows, blocks: Blocks, threshold: float | str | None, diagnostics: Diagnostics
) -> ThresholdDecision[ClassificationRows]:
    """Return `rows` with the predictions that the option `threshold` gives: a number, a rule or None."""
    if threshold is None:
        return _resolve_default_predictions(rows, diagnostics)
    if rows.score is None or rows.task == "multiclass":
        raise _make_threshold_error(
            "A threshold needs the scores of a binary or multilabel task.", "Give --score, or omit the threshold."
        )
    if rows.task == "binary" and rows.positive_code is None:
        cause = "A threshold needs a positive class."
        raise InputError(cause, "Give --positive.", code="missing_option", option="positive")
    if rows.prediction is not None:
        diagnostics.add_assumption(
            "The predictions come from the score and the threshold, not from the predicted labels given."
        )
    if rule := find_rule(threshold):
        if rows.task != "binary":
            raise _make_threshold_error("A threshold can be chosen only for two classes.", "Give a number instead.")
        return _cross_fit_threshold(rows, blocks, rule)
    if not math.isfinite(value := float(threshold)):
        raise _make_threshold_error(f"The threshold must be a finite number, not {value}.")
    prediction = apply_threshold(rows, rows.round_threshold(value))
    return ThresholdDecision(rows.replace(prediction=prediction), Threshold(value=value, rule=None, folds=[]))
