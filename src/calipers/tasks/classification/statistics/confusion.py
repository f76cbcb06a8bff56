"""Confusion counts as vectors over the classes, so that memory is linear in the class count."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from calipers.arrays import Array, subtract_with_tolerance
from calipers.data.label_sets import find_cells, intersect_label_sets, sum_by_label
from calipers.errors import UndefinedMetricError, format_list
from calipers.kernels.counting import compute_crosstab, compute_sparse_crosstab
from calipers.kernels.threads import CHUNK_ROW_COUNT
from calipers.statistics.base import AdditiveStatistic, sum_over_chunks
from calipers.statistics.blocks import Blocks, Prior
from calipers.statistics.groups import Cells
from calipers.tasks.classification.rows import ClassificationRows

_MAX_DENSE_LABELS = 16  # up to this many labels, the counts come from a dense cross-tabulation
_MAX_PRIOR_SHARES = 16  # with more classes, several share one pseudo-observation


@dataclass(frozen=True)
class ConfusionCounts:
    """The one-vs-rest counts of a class. The last axis, where there is one, runs over classes."""

    tp: Array
    actual: Array
    predicted: Array
    total: Array
    # Negatives predicted as a label that is neither class. They are neither true negatives nor false positives.
    unknown_label_count: Array | float = 0.0

    @cached_property
    def fp(self) -> Array:
        return subtract_with_tolerance(self.predicted, self.tp)

    @cached_property
    def fn(self) -> Array:
        return subtract_with_tolerance(self.actual, self.tp)

    @cached_property
    def negatives(self) -> Array:
        return subtract_with_tolerance(self.total, self.actual)

    @cached_property
    def tn(self) -> Array:
        return subtract_with_tolerance(self.negatives, self.fp + self.unknown_label_count)


@dataclass(frozen=True)
class Confusion:
    """The statistic that the metrics of predicted labels take."""

    per_class: ConfusionCounts
    present_mask: Array  # the classes that occur in the truth
    rows: ClassificationRows
    cache: dict[Hashable, Array] = field(default_factory=dict, init=False)  # results that several formulas share

    @property
    def total(self) -> Array:
        return self.per_class.total[..., 0]

    @cached_property
    def positive_counts(self) -> ConfusionCounts:
        code, per_class = get_positive_code(self.rows), self.per_class
        counts = ConfusionCounts(
            per_class.tp[..., code], per_class.actual[..., code], per_class.predicted[..., code], self.total
        )
        if len(self.rows.labels) <= 2:
            return counts
        return replace(counts, unknown_label_count=counts.tn - per_class.tp[..., 1 - code])

    @cached_property
    def pooled_counts(self) -> ConfusionCounts:
        counts = self.per_class
        return ConfusionCounts(counts.tp.sum(-1), counts.actual.sum(-1), counts.predicted.sum(-1), counts.total.sum(-1))


def get_positive_code(rows: ClassificationRows) -> int:
    """Return `rows.positive_code`. Raises `UndefinedMetricError` if it is None."""
    if rows.positive_code is None:
        raise UndefinedMetricError(
            f"say which of {format_list(rows.labels[: rows.class_count])} is positive", option="positive"
        )
    return rows.positive_code


def _count_by_block(rows: ClassificationRows, blocks: Blocks | None) -> Array:
    """Return the sums `tp`, `actual`, `predicted` and `total`, with shape (blocks, 4, labels)."""
    truth, prediction, weight, label_count = rows.truth, rows.require_prediction(), rows.weight, len(rows.labels)
    block_count = blocks.count if blocks else 1

    def count_codes(codes: Array, row_indices: Array | slice) -> Array:
        keys = blocks.take(row_indices).combine_codes(codes, label_count) if blocks else codes
        counts = np.bincount(keys, None if weight is None else weight[row_indices], block_count * label_count)
        return counts.reshape(block_count, label_count)

    def count_indicators(matrix: Array) -> Array:
        if blocks is None and weight is None:
            return sum_by_label(matrix, label_count)[None]
        row_indices, codes = find_cells(matrix)
        return count_codes(codes, row_indices)

    if truth.ndim == 2:
        tp, actual, predicted = map(count_indicators, (intersect_label_sets(truth, prediction), truth, prediction))
        if rows.observed is not None:
            return np.stack([tp, actual, predicted, count_indicators(rows.observed)], 1, dtype=np.float64)
        total = blocks.sum_by_block(weight) if blocks else np.array([len(rows) if weight is None else weight.sum()])
    else:
        if label_count <= _MAX_DENSE_LABELS and block_count * label_count**2 <= max(len(rows), 4096):
            # one pass over the rows instead of three
            true_keys = blocks.combine_codes(truth, label_count) if blocks else truth
            crosstab = compute_crosstab(true_keys, prediction, (block_count * label_count, label_count), weight)
            crosstab = crosstab.reshape(block_count, label_count, label_count)
            tp, actual, predicted = crosstab.diagonal(0, 1, 2), crosstab.sum(2), crosstab.sum(1)
        else:
            correct_indices = np.flatnonzero(truth == prediction)
            tp = count_codes(truth[correct_indices], correct_indices)
            actual, predicted = count_codes(truth, slice(None)), count_codes(prediction, slice(None))
        total = actual.sum(1)
    return np.stack([tp, actual, predicted, np.broadcast_to(total[:, None], tp.shape)], 1, dtype=np.float64)


def _accumulate_counts(rows: ClassificationRows, cells: Cells) -> Array:
    row_width = 1 if rows.task != "multilabel" else len(rows.labels) if rows.is_partitioned else rows.truth.shape[1]
    # Counting has few temporaries, so its chunks are larger than the CPU cache.
    min_chunk_rows = 8 * max(CHUNK_ROW_COUNT, cells.count * len(rows.labels))
    return sum_over_chunks(
        lambda chunk, chunk_cells: chunk_cells.sum_by_cell(partial(_count_by_block, chunk)),
        rows,
        cells,
        min_chunk_rows=min_chunk_rows // row_width,
    )


def _finalize_counts(sums: Array, total: Array, rows: ClassificationRows) -> Confusion:
    present_mask = total[..., 1, :] > 0 if sums is total else _find_plausible_classes(total, rows)
    return Confusion(ConfusionCounts(*(sums[..., index, :] for index in range(4))), present_mask, rows)


def _find_plausible_classes(total: Array, rows: ClassificationRows) -> Array:
    """Return the mask of the classes that an interval covers: those present, and declared ones absent by chance."""
    may_be_absent_by_chance = (rows.class_count <= 2) | (total[..., 3, :1] < 20 * rows.class_count)
    return (total[..., 1, :] > 0) | (may_be_absent_by_chance & (np.arange(total.shape[-1]) < rows.class_count))


def _make_shared_prior(total: Array, rows: ClassificationRows) -> Prior:
    """Return a correct and an incorrect pseudo-observation for each class, with a total weight of 2.

    For two classes this is 1/2 in each cell of the 2 x 2 table. In a batch, unused pseudo-observations are zero.
    """
    is_plausible = _find_plausible_classes(total, rows)
    share_count = np.clip(is_plausible.sum(-1, keepdims=True), 1, _MAX_PRIOR_SHARES)
    in_share = is_plausible & np.equal.outer(np.arange(share_count.max()), (is_plausible.cumsum(-1) - 1) % share_count)
    ones = in_share.any(-1, keepdims=True) + np.zeros(in_share.shape)
    in_share = in_share / np.maximum(in_share.sum(-1, keepdims=True), 1)
    out_of_share = ones * (in_share.sum(0) - in_share) / np.maximum(share_count - 1, 1)
    correct = np.stack([in_share, in_share, in_share, ones], -2)
    incorrect = np.stack([np.zeros_like(in_share), in_share, out_of_share, ones], -2)
    return Prior(np.concatenate([correct, incorrect]), 1 / share_count[..., 0])


def _make_per_class_prior(total: Array, rows: ClassificationRows) -> Prior:
    """Return a prior of 1/2 in each cell of every class's one-vs-rest 2 x 2 table."""
    cells = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 1, 1], [0, 0, 0, 1]], np.float64)
    return Prior(np.repeat(cells[:, :, None], total.shape[-1], 2), 0.5)


CONFUSION = AdditiveStatistic(_accumulate_counts, _finalize_counts, _make_shared_prior)
PER_CLASS_CONFUSION = AdditiveStatistic(_accumulate_counts, _finalize_counts, _make_per_class_prior)


def count_label_pairs(rows: ClassificationRows) -> tuple[Array, Array, Array]:
    """Return the true code, the predicted code and the total weight of each pair of codes that occurs in `rows`."""
    shape = (len(rows.labels), len(rows.labels))
    return rows.get_or_compute(
        "label_pairs", lambda: compute_sparse_crosstab(rows.truth, rows.require_prediction(), shape, rows.weight)
    )
