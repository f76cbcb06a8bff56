"""The interface of a statistic, and its most common implementation: additive sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from calipers.arrays import Array, divide_or_nan, sum_nested
from calipers.data.rows import Rows
from calipers.kernels.threads import CHUNK_ROW_COUNT, make_chunk_slices, parallel_map
from calipers.partitioned.operations import map_reduce, sum_over_partitions
from calipers.statistics.blocks import Blocks, Prior
from calipers.statistics.groups import Cells, GroupBatch

_MAX_CACHED_BYTES = 1 << 23  # larger block sums, of thousands of classes, are recomputed if they are needed again


class Statistic[R: Rows = Any, V = Any]:
    """A summary `V` of weighted rows `R`, shared by all the metrics whose formulas take it."""

    requires_all_rows = False  # whether it needs all its rows in memory at once
    # Whether a non-finite input always makes the result non-finite, so that a finite result needs no input check.
    propagates_nan = False

    def compute_value(self, rows: R) -> V:
        """Return the exact statistic of `rows`."""
        raise NotImplementedError

    def compute_replicates(self, rows: R, blocks: Blocks) -> V:
        """Return the statistic, possibly approximate, with a leading axis as in `Blocks.build_replicate_sums`."""
        raise NotImplementedError

    def prepare_replicates(self, rows: R, blocks: Blocks, groups: GroupBatch | None = None) -> None:
        """Signal that both the value and the replicates will be requested, so that one pass can compute both."""

    def compute_deltas(self, replicates: Array, blocks: Blocks) -> tuple[Array, Array]:
        """Return the deltas of a formula's `replicates` that are due to the data, and those due to the prior.

        Their squares sum to the variance. The products of two models' data deltas sum to their covariance.
        """
        deltas = replicates[1:] - replicates[0]
        return deltas[: blocks.count], deltas[blocks.count :]


class BatchStatistic[R: Rows = Any, V = Any](Statistic[R, V]):
    """A statistic that computes all `groups` at once. Their batch axis leads a value, and follows the replicates' axis.

    Without `groups`, all the rows are one group and there is no batch axis.
    """

    def compute_value(self, rows: R, groups: GroupBatch | None = None) -> V:
        raise NotImplementedError

    def compute_replicates(self, rows: R, blocks: Blocks, groups: GroupBatch | None = None) -> V:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class AdditiveStatistic[R: Rows = Any, V = Any](BatchStatistic[R, V]):
    """Sums of a fixed shape. The sums of two disjoint sets of rows add up to those of their union."""

    # Returns the sums of the rows, with the leading axes of `Cells.sum_by_cell`.
    accumulate_sums: Callable[[R, Cells], Array]
    # Converts sums with any leading axes, their total over all blocks, and the rows to the argument of formulas.
    finalize_sums: Callable[[Array, Array, R], V]
    make_prior: Callable[[Array, R], Prior] | None = None  # takes the total sums, with any batch axis, and the rows
    propagates_nan = True

    def _compute_total_sums(self, rows: R, groups: GroupBatch | None) -> Array:
        return rows.get_or_compute(
            (self.accumulate_sums, groups), lambda: self.accumulate_sums(rows, Cells(None, groups))[0]
        )

    def _compute_block_sums(self, rows: R, blocks: Blocks, groups: GroupBatch | None) -> Array:
        return rows.get_or_compute(
            (self.accumulate_sums, groups, blocks.cache_key), lambda: self.accumulate_sums(rows, Cells(blocks, groups))
        )

    def prepare_replicates(self, rows: R, blocks: Blocks, groups: GroupBatch | None = None) -> None:
        # Otherwise a second pass is cheap, and makes the value's last digit independent of the seed.
        if rows.is_partitioned or groups:
            key = self.accumulate_sums, groups
            rows.get_or_compute(key, lambda: self._compute_block_sums(rows, blocks, groups).sum(0))

    def compute_value(self, rows: R, groups: GroupBatch | None = None) -> V:
        total = self._compute_total_sums(rows, groups)
        return self.finalize_sums(total, total, rows)

    def compute_group_values(self, rows: R, groups: GroupBatch) -> list[V]:
        """Return the value of each of `groups`, without a batch axis and without the complements."""
        totals = self._compute_total_sums(rows, groups)[: groups.group_count]
        return [self.finalize_sums(total, total, rows) for total in totals]

    def compute_replicates(self, rows: R, blocks: Blocks, groups: GroupBatch | None = None) -> V:
        block_sums, total = self._compute_block_sums(rows, blocks, groups), self._compute_total_sums(rows, groups)
        if block_sums.nbytes > _MAX_CACHED_BYTES and groups is None and not rows.is_partitioned:
            rows.cache.pop((self.accumulate_sums, groups, blocks.cache_key), None)
        prior = None if self.make_prior is None else self.make_prior(total, rows)
        return self.finalize_sums(blocks.build_replicate_sums(block_sums, prior), total, rows)


@dataclass(frozen=True)
class Means:
    """The weighted means of several terms, and the total weight. Indexing or unpacking yields each term's mean."""

    terms: Array
    weight: Array

    def __getitem__(self, term_index: int) -> Array:
        return self.terms[term_index]


def map_chunks[R: Rows](function: Callable[[R, slice], Array], rows: R, min_chunk_rows: int = 0) -> list[Array]:
    """Return `function(chunk, row_slice)` for each chunk of `rows`. A chunk is sized to fit the CPU cache."""
    width = max(values[:1].size for values in rows.row_arrays.values())
    chunks = make_chunk_slices(len(rows), max(min_chunk_rows, 64, CHUNK_ROW_COUNT // max(1, width)))
    if len(chunks) <= 1:
        return [function(rows, slice(None))]
    return parallel_map(lambda row_slice: function(rows.take(row_slice), row_slice), chunks)


def sum_over_chunks[R: Rows](
    accumulate_sums: Callable[..., Array], rows: R, cells: Cells, *arguments: object, min_chunk_rows: int = 0
) -> Array:
    """Return the sum of `accumulate_sums(chunk, chunk_cells, *arguments)` over the chunks of every partition."""

    def sum_partition(partition: R, cells: Cells, *arguments: object) -> Array:
        def sum_chunk(chunk: R, row_slice: slice) -> Array:
            return accumulate_sums(chunk, cells.take(row_slice), *arguments)

        # The sums of a chunk must be small beside its rows.
        return sum_nested(*map_chunks(sum_chunk, partition, max(min_chunk_rows, 4 * cells.count)))

    return map_reduce(sum_partition, rows, cells, *arguments)


def _sum_weighted_terms(terms: Sequence[Array], weight: Array | None, blocks: Blocks | None) -> Array:
    """Return the sums of `weight` and of `terms`, which are already weighted and have the rows on their last axis."""
    *column_shape, row_count = terms[0].shape
    sums = np.empty((1 + len(terms), *column_shape, 1 if blocks is None else blocks.count))
    if blocks is None:
        sums[0] = row_count if weight is None else weight.sum()
    else:
        sums[0] = blocks.sum_by_block(weight)
    for index, values in enumerate(terms, 1):
        if blocks is None:
            sums[index, ..., 0] = np.einsum("...i->...", values, dtype=np.float64)  # faster than `sum`
        else:
            sums[index] = (
                [blocks.sum_by_block(column) for column in values] if column_shape else blocks.sum_by_block(values)
            )
    return sums.T


@sum_over_partitions
def sum_terms(rows: Rows, cells: Cells, *terms: Array) -> Array:
    """Return the total weight and each term's weighted sum, with shape (blocks, *batch, *columns, 1 + terms)."""
    weighted_terms = [term.T if rows.weight is None else term.T * rows.weight for term in terms]
    return cells.sum_by_cell(partial(_sum_weighted_terms, weighted_terms, rows.weight))


def to_means(sums: Array) -> Means:
    """Convert `sums` from `sum_terms`, with any leading axes, to means."""
    sums = sums.transpose(-1, *range(sums.ndim - 1))
    return Means(divide_or_nan(sums[1:], sums[0]), sums[0])


def make_mean_statistic[R: Rows](
    compute_terms: Callable[[R], Sequence[Array]],
    make_pseudo_observations: Callable[[R], Sequence[Sequence[float]]] | None = None,
) -> AdditiveStatistic[R, Means]:
    """Return the statistic of the weighted means of the per-row terms from `compute_terms`.

    `make_pseudo_observations` returns the terms of each of the prior's rows.
    """

    def sum_chunk(chunk: R, cells: Cells) -> Array:
        return sum_terms(chunk, cells, *compute_terms(chunk))

    def make_prior(total: Array, rows: R) -> Prior:
        assert make_pseudo_observations
        return Prior(np.array([[1.0, *terms] for terms in make_pseudo_observations(rows)]), 0.5)

    return AdditiveStatistic(
        partial(sum_over_chunks, sum_chunk),
        lambda sums, total, rows: to_means(sums),
        make_prior if make_pseudo_observations else None,
    )
