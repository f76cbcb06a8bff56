"""Agreement of two partitions of the same rows, by pair counts and by mutual information."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array, divide_or_nan, subtract_with_tolerance
from calipers.kernels.counting import compute_sparse_crosstab
from calipers.partitioned.operations import map_concurrently, map_partitions, map_reduce
from calipers.statistics.base import BatchStatistic, sum_terms
from calipers.statistics.blocks import Blocks
from calipers.statistics.groups import Cells, GroupBatch
from calipers.tasks.clustering.rows import ClusteringRows


@dataclass(frozen=True)
class ClusterAgreement:
    """A pair has two different rows, and its weight is the product of theirs. Information is in nats."""

    pair_weight: Array
    same_both_weight: Array
    same_class_weight: Array
    same_cluster_weight: Array
    class_entropy: Array
    cluster_entropy: Array
    mutual_information: Array
    compute_expected_information: Callable[[], Array]  # slow, so computed only for the metrics that call it

    @property
    def expected_same_both_weight(self) -> Array:
        return divide_or_nan(self.same_class_weight * self.same_cluster_weight, self.pair_weight)

    def compute_chance_agreement(self) -> ClusterAgreement:
        """Return the expected agreement of random clusters of the same sizes."""
        return replace(
            self,
            same_both_weight=self.expected_same_both_weight,
            mutual_information=self.compute_expected_information(),
        )


def _compute_x_log_x(counts: Array) -> Array:
    return counts * np.log(np.where(counts > 0, counts, 1))


_CELL_FUNCTIONS: tuple[Callable[[Array], Array], ...] = np.square, _compute_x_log_x


def _build_agreement(sums: Array, compute_expected_information: Callable[[], Array]) -> ClusterAgreement:
    """Return the agreement from the result of `_sum_cell_functions`, with any further axes."""
    total_weight, squared_weight_sum = sums[:2]
    same_both, same_class, same_cluster = subtract_with_tolerance(sums[2:5], squared_weight_sum) / 2
    joint_entropy, class_entropy, cluster_entropy = divide_or_nan(
        subtract_with_tolerance(_compute_x_log_x(total_weight), sums[5:]), total_weight
    )
    return ClusterAgreement(
        pair_weight=subtract_with_tolerance(total_weight**2, squared_weight_sum) / 2,
        same_both_weight=same_both,
        same_class_weight=same_class,
        same_cluster_weight=same_cluster,
        class_entropy=class_entropy,
        cluster_entropy=cluster_entropy,
        mutual_information=np.maximum(subtract_with_tolerance(class_entropy + cluster_entropy, joint_entropy), 0),
        compute_expected_information=compute_expected_information,
    )


def _compute_expected_information(class_weights: Array, cluster_weights: Array, effective_row_count: float) -> float:
    """Return the expected mutual information of `effective_row_count` rows under the hypergeometric model."""

    def count_distinct_sizes(weights: Array) -> tuple[Array, Array]:
        return np.unique(np.round(weights[weights > 0] * effective_row_count / weights.sum()), return_counts=True)

    (class_sizes, class_counts), (b, cluster_counts) = (
        count_distinct_sizes(class_weights),
        count_distinct_sizes(cluster_weights),
    )
    n = max(round(effective_row_count), 1)
    is_nonempty = b > 0
    b, cluster_counts, expected = b[is_nonempty, None], cluster_counts[is_nonempty, None], 0.0
    for a, class_count in zip(class_sizes, class_counts, strict=True):
        mean = a * b / n
        # Counts further than `half_width` from `mean` have a probability that is negligible in float64.
        half_width = np.ceil(9 * np.sqrt(mean.max(initial=0)) + 20)
        k = np.maximum(np.maximum(0, a + b - n), np.floor(mean - half_width)) + np.arange(2 * half_width + 1)
        is_possible = k <= np.minimum(a, b)
        ratios = np.divide(
            (a - k + 1) * (b - k + 1), k * (n - a - b + k), out=np.ones(k.shape), where=is_possible & (k > k[:, :1])
        )
        log_probability = np.log(ratios).cumsum(1)  # up to a constant
        probability = np.exp(log_probability - log_probability.max(1, keepdims=True)) * is_possible
        probability /= probability.sum(1, keepdims=True)
        expected += (
            class_count * (cluster_counts * probability * k / n * np.log(n * np.maximum(k, 1) / (max(a, 1) * b))).sum()
        )
    return float(expected)


class _Table(NamedTuple):
    """The non-zero entries of a contingency table that is split by block. `cells` index the table of all rows."""

    blocks: Array
    cells: Array
    weights: Array
    squared_weights: Array  # for each block, the sum over its rows


def _find_cells(rows: ClusteringRows, cell_keys: Array) -> Array:
    return cell_keys.searchsorted(rows.get_truth().astype(np.int64) * len(rows.clusters) + rows.prediction)


def _sum_squared_weights(rows: ClusteringRows, cells: Cells) -> Array:
    if rows.weight is None and cells.count == 1 and cells.groups is None:
        return np.array([len(rows)], np.float64)
    return sum_terms(rows, cells, rows.weights)[..., 1]


def _iterate_tables(rows: ClusteringRows, cells: Cells) -> Iterator[_Table]:
    """Yield the table of all the rows, or that of each entry of the batch axis of `cells.groups`."""
    class_codes, cluster_codes, cell_weights = rows.compute_contingency()
    squared_weights = map_reduce(_sum_squared_weights, rows, cells).reshape(cells.block_count, -1).T
    cell_count, groups = len(cell_weights), cells.groups
    if cells.blocks is None and groups is None:
        yield _Table(np.zeros(cell_count, np.intp), np.arange(cell_count), cell_weights, squared_weights[0])
        return
    keys = map_partitions(_find_cells, rows, class_codes * len(rows.clusters) + cluster_codes)
    if cells.blocks is not None:
        keys = map_partitions(lambda codes, blocks: blocks.combine_codes(codes, cell_count), keys, cells.blocks)
    key_count, entries = cells.block_count * cell_count, []
    assignments = groups.assignments if groups else ()
    crosstabs = map_concurrently(
        lambda groups: compute_sparse_crosstab(groups.codes, keys, (groups.count + 1, key_count), rows.weight),
        assignments,
        rows,
    )
    for assignment, (codes, *entry) in zip(assignments, crosstabs, strict=True):
        starts = codes.searchsorted(np.arange(1, assignment.count + 1))
        entries += list(zip(*(np.split(values, starts) for values in entry), strict=True))[:-1]
    complements: Iterable[tuple[Array, Array]] = ()
    if groups is None or groups.has_complements:
        single_code = map_partitions(np.zeros_like, keys)
        _, all_keys, all_weights = compute_sparse_crosstab(single_code, keys, (1, key_count), rows.weight)

        def subtract_group(group_keys: Array, group_weights: Array) -> tuple[Array, Array]:
            weights = np.bincount(all_keys.searchsorted(group_keys), group_weights, len(all_keys))
            is_nonzero = (weights := subtract_with_tolerance(all_weights, weights)) > 0
            return all_keys[is_nonzero], weights[is_nonzero]

        complements = itertools.starmap(subtract_group, entries) if groups else [(all_keys, all_weights)]
    for (table_keys, weights), squares in zip(itertools.chain(entries, complements), squared_weights, strict=True):
        yield _Table(table_keys // cell_count, table_keys % cell_count, weights, squares)


def _sum_cell_functions(tables: Sequence[Array], squared_weight_sum: Array) -> Array:
    """Return the total weight, `squared_weight_sum`, and the sums of x*x and then of x*log(x) over each of `tables`.

    `tables` are the weights of the cells, of the classes and of the clusters.
    """
    sums = [function(weights).sum() for function in _CELL_FUNCTIONS for weights in tables]
    return np.array([tables[0].sum(), squared_weight_sum, *sums])


def _compute_replicate_sums(table: _Table, class_codes: Array, cluster_codes: Array, prior_weight: float) -> Array:
    """Return `_sum_cell_functions` of `table` with the prior, and then without each block and without the prior."""
    block_count, cell_count = len(table.squared_weights), len(class_codes)
    # The prior is one misassigned row in an extra block: the largest cell's class, in the next largest cluster.
    cell_weights = np.bincount(table.cells, table.weights, cell_count)
    largest_cell = cell_weights.argmax()
    other_cluster_weights = np.where(cluster_codes == cluster_codes[largest_cell], 0, cell_weights)
    other_cell = other_cluster_weights.argmax() if other_cluster_weights.any() else (cell_weights > 0).argmax()
    prior_class, prior_cluster = class_codes[largest_cell], cluster_codes[other_cell]
    prior_cell = np.append((class_codes == prior_class) & (cluster_codes == prior_cluster), True).argmax()
    blocks, weights = np.append(table.blocks, block_count), np.append(table.weights, prior_weight)
    squared_weights = np.append(table.squared_weights, prior_weight**2)
    changes = np.zeros((8, block_count + 2))
    changes[0, 1:], changes[1, 1:] = -np.bincount(blocks, weights), -squared_weights
    totals = []
    margins = (
        (table.cells, prior_cell),
        (class_codes[table.cells], prior_class),
        (cluster_codes[table.cells], prior_cluster),
    )
    for index, codes in enumerate(itertools.starmap(np.append, margins)):
        totals.append(total := np.bincount(codes, weights))
        # Removing a block changes only the counts that it contributes to.
        entry_blocks, entry_codes, entry_weights = (
            compute_sparse_crosstab(blocks, codes, (block_count + 1, len(total)), weights)
            if index
            else (blocks, codes, weights)
        )
        remaining = subtract_with_tolerance(total[entry_codes], entry_weights)
        for row, function in zip((2 + index, 5 + index), _CELL_FUNCTIONS, strict=True):
            changes[row, 1:] = np.bincount(
                entry_blocks, function(remaining) - function(total)[entry_codes], block_count + 1
            )
    return _sum_cell_functions(totals, squared_weights.sum())[:, None] + changes


class _AgreementStatistic(BatchStatistic[ClusteringRows, ClusterAgreement]):
    def compute_value(self, rows: ClusteringRows, groups: GroupBatch | None = None) -> ClusterAgreement:
        return rows.get_or_compute((self, groups), lambda: self._compute_agreement(rows, groups))

    def _compute_agreement(self, rows: ClusteringRows, groups: GroupBatch | None) -> ClusterAgreement:
        class_codes, cluster_codes, _ = rows.compute_contingency()
        entry_sums, margins, shape = [], [], () if groups is None else (groups.size,)
        for table in _iterate_tables(rows, Cells(None, groups)):
            margins.append([np.bincount(codes[table.cells], table.weights) for codes in (class_codes, cluster_codes)])
            entry_sums.append(_sum_cell_functions([table.weights, *margins[-1]], table.squared_weights.sum()))
        sums = np.array(entry_sums).T

        @cache
        def compute_expected_information() -> Array:
            row_counts = divide_or_nan(sums[0] ** 2, sums[1])
            values = [
                _compute_expected_information(pair[0], pair[1], count) if count > 0 else np.nan
                for pair, count in zip(margins, row_counts, strict=True)
            ]
            return np.reshape(values, shape)

        return _build_agreement(sums.reshape(8, *shape), compute_expected_information)

    def compute_replicates(
        self, rows: ClusteringRows, blocks: Blocks, groups: GroupBatch | None = None
    ) -> ClusterAgreement:
        class_codes, cluster_codes, _ = rows.compute_contingency()
        prior_weights = np.broadcast_to(blocks.observation_weight, 1 if groups is None else groups.size)
        sums = [
            _compute_replicate_sums(table, class_codes, cluster_codes, prior_weight)
            for table, prior_weight in zip(_iterate_tables(rows, Cells(blocks, groups)), prior_weights, strict=True)
        ]
        return _build_agreement(
            np.stack(sums, -1) if groups else sums[0], self.compute_value(rows, groups).compute_expected_information
        )


AGREEMENT = _AgreementStatistic()
