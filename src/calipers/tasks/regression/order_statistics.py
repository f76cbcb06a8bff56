"""Regression statistics that depend on the order of values: the median, the maximum and rank correlation."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from calipers.arrays import Array, split_columns, subtract_with_tolerance
from calipers.kernels import jit
from calipers.kernels.counting import compute_crosstab
from calipers.kernels.ordering import compute_concordance, compute_dense_ranks, find_bin_indices, sort_with_indices
from calipers.kernels.threads import CHUNK_ROW_COUNT, parallel_map
from calipers.partitioned.operations import (
    compute_range,
    map_concurrently,
    map_elementwise,
    map_reduce,
    persist_partitions,
    take_column,
)
from calipers.statistics.base import BatchStatistic, Means, Statistic, map_chunks, sum_over_chunks, sum_terms, to_means
from calipers.statistics.blocks import Blocks
from calipers.statistics.groups import Cells, GroupBatch
from calipers.statistics.sorted_groups import SortedGroups, compute_quantiles, sort_by_group
from calipers.statistics.sorting import RowRanks, SortedValues, sort_across_partitions, sort_in_memory
from calipers.tasks.regression.rows import RegressionRows

_SORTED_ERRORS_KEY = "sorted absolute errors"


def _compute_absolute_errors(rows: RegressionRows, target: int) -> Array:
    errors = rows.prediction[:, target] - rows.truth[:, target]
    return np.abs(errors, out=errors)


def _sort_partition_errors(rows: RegressionRows, target: int, groups: GroupBatch | None) -> list[SortedValues]:
    errors = _compute_absolute_errors(rows, target)
    runs = [] if groups is None else sort_by_group(errors, rows.weight, groups.assignments)
    return [*runs, sort_in_memory(errors, rows.weight)] if groups is None or groups.has_complements else runs


def _sum_signs(rows: RegressionRows, cells: Cells, target: int, medians: Array) -> Array:
    """Return `sum_terms` of half the sign of each absolute error minus the median, for the batch axis of `medians`."""
    errors, groups = _compute_absolute_errors(rows, target), cells.groups
    if groups is None:
        return sum_terms(rows, cells, np.sign(errors - medians) / 2)[:, None]

    def sum_within_groups(group_medians: Array) -> Array:
        sums = []
        for assignment, group_range in groups.iterate_assignments():
            signs = np.sign(errors - group_medians[group_range].take(assignment.codes, mode="clip")) / 2
            sums.append(sum_terms(rows, Cells(cells.blocks, GroupBatch([assignment])), signs))
        return np.concatenate(sums, 1)

    if not groups.has_complements:
        return sum_within_groups(medians)
    # The sums of all rows about each complement's median come from one histogram with those medians as its edges.
    complement_medians = np.nan_to_num(medians[groups.group_count :], posinf=0)
    edges, edge_indices = np.unique(complement_medians, return_inverse=True)
    assert cells.blocks is not None
    shape = cells.blocks.count, 2 * len(edges) + 1
    cumulative = compute_crosstab(cells.blocks.index, find_bin_indices(errors, edges), shape, rows.weight).cumsum(1)
    below, at_or_below, total = cumulative[:, 2 * edge_indices], cumulative[:, 2 * edge_indices + 1], cumulative[:, -1:]
    all_sums = np.stack(np.broadcast_arrays(total, (total - at_or_below - below) / 2), -1)
    return np.concatenate([sum_within_groups(medians), all_sums - sum_within_groups(complement_medians)], 1)


class _MedianError(BatchStatistic[RegressionRows, Array]):
    def _sort_absolute_errors(self, rows: RegressionRows, groups: GroupBatch | None) -> list[SortedGroups]:
        return rows.get_or_compute(
            (_SORTED_ERRORS_KEY, groups),
            lambda: map_concurrently(
                lambda target: SortedGroups(
                    sort_across_partitions(
                        _sort_partition_errors, partial(_compute_absolute_errors, target=target), rows, target, groups
                    )
                ),
                range(len(rows.targets)),
                rows,
            ),
        )

    def prepare_replicates(self, rows: RegressionRows, blocks: Blocks, groups: GroupBatch | None = None) -> None:
        self._sort_absolute_errors(rows, groups)

    def _compute_medians(self, rows: RegressionRows, groups: GroupBatch | None) -> Array:
        """Return the medians with shape (batch, targets). The result is cached."""
        levels = np.full((1 if groups is None else groups.size, 1), 0.5)
        return rows.get_or_compute(
            (self, groups),
            lambda: np.hstack(
                map_concurrently(
                    lambda errors: compute_quantiles(errors, levels, groups),
                    self._sort_absolute_errors(rows, groups),
                    rows,
                )
            ),
        )

    def compute_value(self, rows: RegressionRows, groups: GroupBatch | None = None) -> Array:
        if groups is not None:
            return self._compute_medians(rows, groups)
        if (
            rows.cache.keys() & {(_SORTED_ERRORS_KEY, None), (self, None)}
            or rows.is_partitioned
            or rows.weight is not None
        ):
            return self._compute_medians(rows, None)[0]
        errors, middle = rows.absolute_error.T, len(rows) // 2
        errors.partition(middle)  # faster than a sort or `np.median`
        return (errors[:, middle] + errors[:, : len(rows) - middle].max(1)) / 2

    def compute_replicates(self, rows: RegressionRows, blocks: Blocks, groups: GroupBatch | None = None) -> Array:
        """Return replicates by Woodruff's method: vary the proportion of rows below the median, then invert the CDF.

        A jackknife of the median itself would change it by only one or two fixed steps.
        """
        sorted_errors = self._sort_absolute_errors(rows, groups)

        def compute_target_replicates(target: int) -> Array:
            medians = self._compute_medians(rows, groups)[:, target]
            sums = sum_over_chunks(_sum_signs, rows, Cells(blocks, groups), target, medians)
            proportions = to_means(blocks.build_replicate_sums(sums))[0]
            deltas = np.nan_to_num(proportions - proportions[0])
            half_widths = np.clip(2 * np.sqrt((deltas**2).sum(0)), 1e-9, 0.5)
            low, high = compute_quantiles(sorted_errors[target], 0.5 + np.outer(half_widths, [-1, 1]), groups).T
            return medians + deltas * (high - low) / (2 * half_widths)

        columns = map_concurrently(compute_target_replicates, range(len(rows.targets)), rows)
        rows.cache.pop((_SORTED_ERRORS_KEY, groups), None)  # they are as large as the rows, and the medians are cached
        replicates = np.stack(columns, -1)
        return replicates[:, 0] if groups is None else replicates


def _find_max_errors(rows: RegressionRows, groups: GroupBatch | None) -> Array:
    if groups is None:
        return np.max(map_chunks(lambda chunk, _: chunk.absolute_error.max(), rows))
    errors = rows.absolute_error.max(1)
    maxima = [np.full(assignment.count + 1, -np.inf) for assignment in groups.assignments]
    for assignment, out in zip(groups.assignments, maxima, strict=True):
        np.maximum.at(out, assignment.codes, errors)
    return groups.stack_results(maxima, np.maximum)


class _MaxError(BatchStatistic[RegressionRows, Array]):
    propagates_nan = True

    def compute_value(self, rows: RegressionRows, groups: GroupBatch | None = None) -> Array:
        return map_reduce(_find_max_errors, rows, groups, merge=np.maximum)


def _compute_term_means(
    terms_by_target: Sequence[Sequence[Array] | Array], rows: RegressionRows, blocks: Blocks | None = None
) -> Means:
    """Return the weighted means of each target's terms, or their replicates if `blocks` is given."""
    sums = np.stack([sum_terms(rows, Cells(blocks), *terms) for terms in terms_by_target], 1)
    return to_means(blocks.build_replicate_sums(sums) if blocks else sums[0])


class _CentredRanks:
    """Weighted mid-ranks as proportions of the total weight, minus their mean of 1/2."""

    def __init__(self, rows: RegressionRows, values: Array, total_weight: float) -> None:
        self._rows, self._row_ranks, self._total_weight = rows, RowRanks(values), total_weight
        (lower_weights,) = self._row_ranks.sum_lower_ranked(rows.weights)
        self.rank = persist_partitions(
            map_elementwise(lambda sums: (sums - total_weight / 2) / total_weight, lower_weights)
        )

    def sum_influence(self, values: Array, cells: Cells) -> Array:
        """Return each block's weighted sum of the centred, weighted mean of `values` times the mask of lower rank."""
        weighted_values = (
            values if self._rows.weight is None else map_elementwise(np.multiply, values, self._rows.weight)
        )
        weights, sums = sum_terms(self._rows, cells, *self._row_ranks.sum_lower_ranked(weighted_values)).T
        return (sums - weights * sums.sum() / self._total_weight) / self._total_weight


def _sum_rank_products(rows: RegressionRows, target: int, blocks: Blocks | None) -> tuple[Array, Array | None]:
    """Return the sums of the weight, u*v, u*u and v*v, and with `blocks` each block's sums of their influence.

    One term is in memory at a time, and no array of the rows' length is cached.
    """
    columns = [take_column(values, target) for values in (rows.truth, rows.prediction)]
    if any(low == high for low, high in map_concurrently(compute_range, columns, rows)):  # as in a baseline
        return np.array([1.0, 0, 0, 0]), None if blocks is None else np.zeros((blocks.count, 4))
    total_weight = len(rows) if rows.weight is None else float(map_reduce(np.sum, rows.weight))
    rank_column = partial(_CentredRanks, rows, total_weight=total_weight)
    if blocks is None and not rows.is_partitioned:  # two threads would double a report's peak memory
        u, v = parallel_map(rank_column, columns, len(rows) > CHUNK_ROW_COUNT)
    else:
        u, v = map_concurrently(rank_column, columns, rows)

    def sum_products(cells: Cells) -> Array:
        def sum_product(pair: tuple[_CentredRanks, _CentredRanks]) -> Array:
            return sum_terms(rows, cells, map_elementwise(np.multiply, pair[0].rank, pair[1].rank))

        sums = map_concurrently(sum_product, [(u, v), (u, u), (v, v)], rows)
        return np.hstack([sums[0], sums[1][:, 1:], sums[2][:, 1:]])

    if blocks is None:
        return sum_products(Cells())[0], None
    total, block_sums = map_concurrently(sum_products, [Cells(), Cells(blocks)], rows)
    # A row also increases the ranks of all rows with greater values.
    uu, uv, vu, vv = map_concurrently(
        lambda pair: pair[0].sum_influence(pair[1].rank, Cells(blocks)), [(u, u), (u, v), (v, u), (v, v)], rows
    )
    block_sums[:, 1:] -= np.stack([uv + vu, 2 * uu, 2 * vv], 1)
    return total[0], block_sums


class _RankMoments(Statistic[RegressionRows, Means]):
    """Means of u*v, u*u and v*v for the ranks u of the truth and v of the prediction."""

    def _sum_targets(self, rows: RegressionRows, blocks: Blocks | None) -> list[tuple[Array, Array | None]]:
        def sum_targets() -> list[tuple[Array, Array | None]]:
            return map_concurrently(
                lambda index: _sum_rank_products(rows, index, blocks), range(len(rows.targets)), rows
            )

        return rows.get_or_compute((self, blocks and blocks.cache_key), sum_targets)

    def prepare_replicates(self, rows: RegressionRows, blocks: Blocks, groups: GroupBatch | None = None) -> None:
        rows.get_or_compute((self, None), lambda: self._sum_targets(rows, blocks))

    def compute_value(self, rows: RegressionRows) -> Means:
        return to_means(np.array([total for total, _ in self._sum_targets(rows, None)]))

    def compute_replicates(self, rows: RegressionRows, blocks: Blocks) -> Means:
        block_sums = np.array([sums for _, sums in self._sum_targets(rows, blocks)])
        return to_means(blocks.build_replicate_sums(block_sums.swapaxes(0, 1)))


def _compute_concordance_terms(first: Array, second: Array, weight: Array) -> Array:
    """Return three weighted proportions of all rows for each row, with shape (3, rows).

    They are the concordant minus the discordant rows, the rows that differ in `first`, and those that differ in
    `second`.
    """
    steps = [partial(sort_with_indices, first), partial(compute_dense_ranks, second)]
    (first, order), (_, ranks) = parallel_map(lambda step: step(), steps, len(first) > CHUNK_ROW_COUNT // 4)
    rank_weights, sorted_terms, terms = np.bincount(ranks, weight), np.zeros((2, len(first))), np.empty((3, len(first)))
    tree = np.zeros((len(f"{len(rank_weights):o}"), len(rank_weights) + 8))
    jit.record_steps(8 * len(tree) * len(first))
    compute_concordance(first, ranks[order], weight[order], tree, sorted_terms)
    terms[0][order], terms[1][order], terms[2] = sorted_terms[0], sorted_terms[1], rank_weights[ranks]
    terms /= rank_weights.sum()
    terms[1:] = subtract_with_tolerance(1, terms[1:])
    return terms


class _ConcordanceMoments(Statistic[RegressionRows, Means]):
    """Over all pairs of rows, means of s*t, s*s and t*t for the signs of their differences in truth and prediction."""

    requires_all_rows = True

    def _compute_terms(self, rows: RegressionRows) -> list[Array]:
        pairs = zip(split_columns(rows.truth), split_columns(rows.prediction), strict=True)
        return rows.get_or_compute(
            "concordance", lambda: [_compute_concordance_terms(*pair, rows.weights) for pair in pairs]
        )

    def compute_value(self, rows: RegressionRows) -> Means:
        return _compute_term_means(self._compute_terms(rows), rows)

    def compute_replicates(self, rows: RegressionRows, blocks: Blocks) -> Means:
        # A row occurs as both elements of ordered pairs, which doubles its influence on their mean.
        influence_terms = [
            2 * terms - np.average(terms, 1, rows.weight, keepdims=True) for terms in self._compute_terms(rows)
        ]
        return _compute_term_means(influence_terms, rows, blocks)


MEDIAN_ERROR = _MedianError()
MAX_ABSOLUTE_ERROR = _MaxError()
RANK_MOMENTS = _RankMoments()
CONCORDANCE_MOMENTS = _ConcordanceMoments()
