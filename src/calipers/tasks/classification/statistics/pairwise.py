"""The statistic of one-vs-one ROC-AUC."""

from itertools import batched

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.errors import UndefinedMetricError
from calipers.partitioned.operations import (
    map_concurrently,
    map_elementwise,
    map_reduce,
    persist_partitions,
    sum_by_code,
)
from calipers.statistics.base import AdditiveStatistic, Statistic
from calipers.statistics.blocks import Blocks, Prior
from calipers.statistics.groups import Cells
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.statistics.ranks import compute_weighted_placements

MAX_PAIRED_CLASSES = 1000
_CLASS_BATCH_SIZE = 4  # classes whose placements are held at once


def _compute_pairwise_terms(rows: ClassificationRows) -> Array:
    """Return a term for each row whose mean by class, averaged over classes, is the one-vs-one AUC.

    The term is the row's placement as a positive plus that as a negative, minus the AUC. This is the projection of
    the pairwise statistic on single rows, so it also has the statistic's variance.
    """
    if rows.class_count > MAX_PAIRED_CLASSES:
        raise UndefinedMetricError(
            f"one-vs-one ROC-AUC is limited to {MAX_PAIRED_CLASSES:,} classes; use roc_auc_macro"
        )
    support = sum_by_code(rows.truth, rows.weight, rows.class_count)
    present_codes = np.flatnonzero(support).tolist()
    if len(present_codes) < 2:
        raise UndefinedMetricError("the truth has only one class")
    balanced_weight = rows.map_rows(lambda partition: partition.weights / support[partition.truth])

    def add_placements(terms: Array, truth: Array, placements: dict[int, Array]) -> Array:
        # A positive is paired with every other class, and a negative only with this one.
        factor = 1 / (len(present_codes) - 1)
        return terms + sum(values * np.where(truth == code, 1, factor) for code, values in placements.items())

    terms = map_elementwise(np.zeros_like, balanced_weight)
    for codes in batched(present_codes, _CLASS_BATCH_SIZE, strict=False):
        placements = map_concurrently(
            lambda code: compute_weighted_placements(rows, code, balanced_weight), codes, rows
        )
        placements_by_code = dict(zip(codes, placements, strict=True))
        terms = persist_partitions(map_elementwise(add_placements, terms, rows.truth, placements_by_code))
    auc = map_reduce(lambda *arrays: np.multiply(*arrays).sum(), balanced_weight, terms) / len(present_codes) / 2
    return map_elementwise(np.subtract, terms, auc)


def _sum_terms_by_class(rows: ClassificationRows, terms: Array, blocks: Blocks | None) -> Array:
    block_count = blocks.count if blocks else 1
    keys = blocks.combine_codes(rows.truth, rows.class_count) if blocks else rows.truth
    sums = [
        np.bincount(keys, values, block_count * rows.class_count) for values in (rows.weights, rows.weights * terms)
    ]
    return np.stack([values.reshape(block_count, -1) for values in sums], 1)


def _accumulate_pairwise_sums(rows: ClassificationRows, cells: Cells) -> Array:
    """Return the sums of the weights and of the weighted terms, with shape (blocks, 2, classes)."""
    terms = rows.get_or_compute("pairwise_terms", lambda: _compute_pairwise_terms(rows))
    return map_reduce(_sum_terms_by_class, rows, terms, cells.blocks)


def _make_pairwise_prior(total: Array, rows: ClassificationRows) -> Prior:
    """Return one pseudo-observation with placements of 1/2, divided equally among the classes."""
    class_weights = (total[0] > 0) / np.count_nonzero(total[0])
    auc = np.nanmean(divide_or_nan(total[1], total[0]))
    discordance = 3 * total[0].sum() * (1 - auc)  # the prior's weight decays as the data has more discordant pairs
    return Prior(np.array([[class_weights, class_weights * (1 - auc)]]), 0.5 / (1 + discordance))


_PAIRWISE_SUMS = AdditiveStatistic(
    _accumulate_pairwise_sums, lambda sums, total, rows: sums[..., total[0] > 0], _make_pairwise_prior
)


class _PairwiseStatistic(Statistic):
    """It is accumulated as sums, but is not additive: each row's term depends on the other rows."""

    def compute_value(self, rows: ClassificationRows) -> Array:
        return _PAIRWISE_SUMS.compute_value(rows)

    def compute_replicates(self, rows: ClassificationRows, blocks: Blocks) -> Array:
        return _PAIRWISE_SUMS.compute_replicates(rows, blocks)


PAIRWISE_RANKS = _PairwiseStatistic()
