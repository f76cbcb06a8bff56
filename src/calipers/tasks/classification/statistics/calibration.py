"""Predicted probabilities against observed outcomes, in ten bins of equal width."""

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.errors import UndefinedMetricError
from calipers.statistics.base import AdditiveStatistic, sum_over_chunks
from calipers.statistics.blocks import Blocks, Prior
from calipers.statistics.groups import Cells
from calipers.tasks.classification.rows import ClassificationRows

CALIBRATION_BIN_COUNT = 10


def _compute_calibration_pairs(rows: ClassificationRows) -> tuple[Array, Array]:
    """Return the probabilities and their outcomes, each of shape (events, rows).

    The event is the positive class for binary and the top class for multiclass. Multilabel has one for each label.
    """
    if rows.score is None and rows.confidence is not None:
        if rows.non_probability_reason:
            raise UndefinedMetricError(rows.non_probability_reason)
        return np.clip(rows.confidence, 0, 1)[None], (rows.truth == rows.prediction)[None]
    probabilities = rows.clipped_probabilities
    if rows.task == "multilabel":
        return probabilities.T, rows.truth.T
    if rows.task == "binary":
        code = rows.class_count - 1 if rows.positive_code is None else rows.positive_code
        return (probabilities if probabilities.ndim == 1 else probabilities[:, code])[None], (rows.truth == code)[None]
    top_probability = probabilities.max(1)
    tie_count = (probabilities == top_probability[:, None]).sum(1)
    is_top_class = probabilities[np.arange(len(rows)), rows.truth] == top_probability
    return top_probability[None], (is_top_class / tie_count)[None]


def _sum_chunk_bins(rows: ClassificationRows, cells: Cells) -> Array:
    """Return the sums of the weights, the probabilities and the outcomes, whose last axes are (3, bins)."""
    # The tolerance puts a float32 0.7 in the bin that starts at 0.7.
    tolerance = max(1e-9, CALIBRATION_BIN_COUNT * float(np.finfo(rows.score_type).eps) / 4)
    probabilities, outcomes = _compute_calibration_pairs(rows)
    # A probability of 1 belongs to the last bin.
    bins = np.minimum((probabilities * CALIBRATION_BIN_COUNT + tolerance).astype(np.intp), CALIBRATION_BIN_COUNT - 1)
    weight = rows.weight if rows.observed is None else rows.observed.T * rows.weights
    summands: list[Array | None] = [None, probabilities.ravel(), outcomes.astype(np.float64).ravel()]
    if weight is not None:
        summands = [(weight * values).ravel() for values in (np.ones(bins.shape), probabilities, outcomes)]

    def sum_by_block(blocks: Blocks | None) -> Array:
        keys = (blocks.combine_codes(bins, CALIBRATION_BIN_COUNT) if blocks else bins).ravel()
        key_count = (blocks.count if blocks else 1) * CALIBRATION_BIN_COUNT
        sums = [np.bincount(keys, values, key_count).reshape(-1, CALIBRATION_BIN_COUNT) for values in summands]
        return np.stack(sums, 1, dtype=np.float64)

    return cells.sum_by_cell(sum_by_block)


def _accumulate_bin_sums(rows: ClassificationRows, cells: Cells) -> Array:
    return sum_over_chunks(_sum_chunk_bins, rows, cells, min_chunk_rows=20 * cells.count // rows.statistic_width)


def _make_gap_prior(total: Array, rows: ClassificationRows) -> Prior:
    """Return a pseudo-observation of each outcome in each bin, at its mean probability. An empty bin's is zero."""
    is_nonempty = total[..., 0, :] > 0
    indicators = np.moveaxis(np.eye(CALIBRATION_BIN_COUNT) * is_nonempty[..., None], -2, 0)
    probabilities = indicators * np.nan_to_num(divide_or_nan(total[..., 1, :], total[..., 0, :]))
    pseudo_observations = [np.stack([indicators, probabilities, indicators * outcome], -2) for outcome in (0, 1)]
    return Prior(np.concatenate(pseudo_observations), 0.5 / np.maximum(is_nonempty.sum(-1), 1))


def _finalize_gaps(sums: Array, total: Array, rows: ClassificationRows) -> Array:
    """Return each bin's outcome sum minus its probability sum, over the total weight."""
    return divide_or_nan(sums[..., 2, :] - sums[..., 1, :], sums[..., 0, :].sum(-1, keepdims=True))


def _make_per_bin_prior(total: Array, rows: ClassificationRows) -> Prior:
    """Return half a pseudo-observation of each outcome in every bin."""
    return Prior(np.repeat(np.array([[1.0, 0, 0], [1, 0, 1]])[..., None], CALIBRATION_BIN_COUNT, 2), 0.5)


CALIBRATION_GAPS = AdditiveStatistic(_accumulate_bin_sums, _finalize_gaps, _make_gap_prior)
PER_BIN_SUMS = AdditiveStatistic(
    _accumulate_bin_sums, lambda sums, total, rows: np.moveaxis(sums, -2, 0), _make_per_bin_prior
)
