"""Convert scores to predicted labels."""

import numpy as np

from calipers.arrays import Array
from calipers.kernels.threads import CHUNK_ROW_COUNT, make_chunk_slices
from calipers.partitioned.operations import map_elementwise, persist_partitions
from calipers.tasks.classification.rows import ClassificationRows

DEFAULT_THRESHOLD = 0.5


def _compare_with_threshold(rows: ClassificationRows, threshold: float | Array) -> Array:
    score = rows.require_score() if rows.positive_code is None else rows.get_class_scores(rows.positive_code)
    is_positive = score >= threshold
    return rows.mask_unobserved((~is_positive if rows.positive_code == 0 else is_positive).astype(np.uint8))


def apply_threshold(rows: ClassificationRows, threshold: float | Array | None = None) -> Array | None:
    """Return the predictions from the scores of `rows`, or None if they need a `threshold` and it is None.

    `threshold` is a scalar or has a value for each row. Only probabilities have a default.
    """
    if rows.task == "multilabel" or rows.positive_code is not None:
        if threshold is not None or rows.is_probability:
            threshold = DEFAULT_THRESHOLD if threshold is None else threshold
            return persist_partitions(rows.map_rows(_compare_with_threshold, threshold))
        if rows.task != "binary" or rows.require_score().ndim == 1:
            return None
    return persist_partitions(find_top_class(rows))


def _find_row_maxima(score: Array) -> Array:
    codes = np.empty(len(score), np.intp)
    # `argmax` copies a column-major matrix, so it gets a chunk at a time.
    for chunk in make_chunk_slices(len(score), CHUNK_ROW_COUNT // score.shape[1] + 1):
        score[chunk].argmax(1, out=codes[chunk])
    return codes


def find_top_class(rows: ClassificationRows) -> Array:
    """Return the code of the highest score in each row."""
    return map_elementwise(_find_row_maxima, rows.require_score())
