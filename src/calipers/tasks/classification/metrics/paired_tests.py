"""Classical tests of two classifiers on the same independent, unweighted rows."""

from collections.abc import Callable

import numpy as np

from calipers.arrays import Array
from calipers.inference import paired
from calipers.kernels.threads import CHUNK_ROW_COUNT, map_in_parallel
from calipers.partitioned.operations import map_elementwise, map_reduce
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.statistics.ranks import compute_placements


def run_delong_test(
    first: ClassificationRows,
    second: ClassificationRows,
    confidence: float,
    run_default_test: Callable[[], paired.PairedTestResult],
) -> paired.PairedTestResult | None:
    """Return DeLong's test of ROC-AUC, or None without a positive class."""
    if (positive_code := second.positive_code) is None:
        return None

    def place_rows(rows: ClassificationRows) -> Array:
        return compute_placements(rows, rows.positive_code or 0)

    first_placements, second_placements = map_in_parallel(
        place_rows, [first, second], second, len(second) > CHUNK_ROW_COUNT
    )
    is_positive = map_elementwise(np.equal, second.truth, positive_code)
    return paired.run_delong_test(first_placements, second_placements, is_positive, confidence)


def _count_discordant_rows(first_loss: Array, second_loss: Array) -> tuple[int, int]:
    first_errors, second_errors = first_loss > 0, second_loss > 0
    return int((second_errors & ~first_errors).sum()), int((first_errors & ~second_errors).sum())


def run_mcnemar_test(
    first: ClassificationRows,
    second: ClassificationRows,
    confidence: float,
    run_default_test: Callable[[], paired.PairedTestResult],
) -> paired.PairedTestResult | None:
    """Return the default test with the p-value of McNemar's test, or None without predicted labels."""
    first_loss, second_loss = first.loss, second.loss
    if first_loss is None or second_loss is None:
        return None
    regressed_count, fixed_count = map_reduce(_count_discordant_rows, first_loss, second_loss)
    return run_default_test()._replace(p_value=paired.compute_mcnemar_p_value(regressed_count, fixed_count))
