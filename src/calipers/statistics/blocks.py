"""Random blocks of independent units, and the jackknife replicates of a sum over them."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calipers.arrays import Array
from calipers.data.rows import Rows
from calipers.kernels.threads import CHUNK_ROW_COUNT, make_chunk_slices
from calipers.partitioned.operations import get_row_offset, map_elementwise, map_reduce, persist_partitions, take_rows

MAX_BLOCKS = 512
MIN_BLOCKS = 128  # for wide statistics and for groups, if there are more units than `MAX_BLOCKS`
_MAX_BALANCED_BLOCK_SIZE = 100  # in units; above it, each unit's block is drawn independently


@dataclass(frozen=True)
class Prior:
    """The sums of some pseudo-observations, each of which counts `pseudo_count` times.

    They represent outcomes that a small sample may have missed. They widen intervals and never change a value. Either
    field can have the batch axis of the sums, which in `pseudo_observations` is the second.
    """

    pseudo_observations: Array
    pseudo_count: Array | float


@dataclass(frozen=True)
class Blocks:
    """The block of each row. A unit is never split, and models that share blocks are paired by them."""

    index: Array
    count: int
    seed: int = 0
    observation_weight: Any = 1.0  # the weight of one independent observation: a float, or a vector over a batch axis

    @property
    def cache_key(self) -> Hashable:
        """A key that differs between assignments of the same rows."""
        return id(self.index), self.count, self.seed

    def take(self, indices: Array | slice) -> Blocks:
        """Return the blocks of the rows at `indices`."""
        return Blocks(
            persist_partitions(take_rows(self.index, indices)), self.count, self.seed, self.observation_weight
        )

    def merge_adjacent(self, factor: int) -> Blocks:
        """Return the blocks with every `factor` consecutive ones merged, so that contiguous blocks stay contiguous."""
        if factor <= 1:
            return self
        return replace(self, index=map_elementwise(np.floor_divide, self.index, factor), count=-(-self.count // factor))

    def sum_by_block(self, values: Array | None) -> Array:
        """Return each block's sum of `values`, or its row count if `values` is None."""
        if values is None and len(self.index) > 8 * max(CHUNK_ROW_COUNT, self.count):
            # `bincount` would convert the whole index to 64 bits.
            chunks = make_chunk_slices(len(self.index), max(CHUNK_ROW_COUNT, self.count))
            return sum((np.bincount(self.index[chunk], None, self.count) for chunk in chunks), np.zeros(self.count))
        return np.bincount(self.index, values, self.count).astype(np.float64)

    def combine_codes(self, codes: Array, code_count: int) -> Array:
        """Return each row's index into a flattened table of the shape (blocks, `code_count`)."""
        return self.index.astype(np.intp) * code_count + codes

    def build_replicate_sums(self, block_sums: Array, prior: Prior | None = None) -> Array:
        """Return the replicates of the total of `block_sums`, along a leading axis.

        The first is the total with `prior`. It is followed by that total without each block, and then by that total
        with the count of each pseudo-observation raised by one standard deviation.
        """
        total, prior_sums, pseudo_count = block_sums.sum(0), block_sums[:0], np.zeros(())
        if prior is not None:
            observations = prior.pseudo_observations
            observation_weight, pseudo_count = (
                np.asarray(factor)[(..., *[None] * (total.ndim - np.ndim(factor)))]
                for factor in (self.observation_weight, prior.pseudo_count)
            )
            prior_sums = (
                observation_weight * observations[(slice(None), *[None] * (block_sums.ndim - observations.ndim))]
            )
            total = total + pseudo_count * prior_sums.sum(0)
        prior_start = 1 + len(block_sums)
        # NumPy is slow along a short axis, so the long one is innermost.
        shape = (prior_start + len(prior_sums), *total.shape)
        replicates = np.empty(shape, order="F" if shape[-1] < 32 or block_sums.strides[0] == 8 else "C")
        replicates[0] = total
        np.subtract(total, block_sums, replicates[1:prior_start])
        # A Poisson count with the mean `pseudo_count` has the standard deviation sqrt(pseudo_count).
        np.multiply(np.sqrt(pseudo_count), prior_sums, replicates[prior_start:])
        replicates[prior_start:] += total
        return replicates


def count_units(rows: Rows) -> int:
    """Return one more than the highest unit code, or the row count if every row is its own unit."""
    return len(rows) if rows.unit is None else int(map_reduce(np.max, rows.unit, merge=np.maximum)) + 1


def _choose_block_count(rows: Rows, unit_count: int) -> int:
    # A statistic's size grows with the number of classes, and far faster where each has a score.
    min_count = MIN_BLOCKS if rows.statistic_width < 5000 or rows.has_scores else MIN_BLOCKS // 2
    statistic_size = rows.statistic_width * (200 if rows.has_scores else 8)
    return min(unit_count, MAX_BLOCKS, max(min_count, 2**20 // statistic_size))


def assign_random_blocks(rows: Rows, seed: int) -> Blocks:
    """Assign the units of `rows` to blocks at random. If there are few units, each is its own block."""
    unit_count = count_units(rows)
    block_count = _choose_block_count(rows, unit_count)
    is_balanced = unit_count <= _MAX_BALANCED_BLOCK_SIZE * block_count
    if is_balanced and block_count < unit_count:
        unit_order = np.random.default_rng(seed).permutation(unit_count)
    else:
        unit_order = np.arange(block_count)

    def draw_blocks(start: int, length: int) -> Array:
        """Return the blocks of `length` units from the index `start`."""
        if is_balanced:
            return (unit_order[start : start + length] % block_count).astype(np.uint16)
        # The generator can advance to any offset, so the result is independent of the partition boundaries.
        draws = np.random.PCG64(seed).advance(start // 4).random_raw(length // 4 + 2).view(np.uint16)
        index = draws[start % 4 :][:length]
        for chunk in make_chunk_slices(length):
            index[chunk] = (index[chunk] * np.uint32(block_count)) >> 16
        return index

    if rows.unit is not None:
        index = map_elementwise(draw_blocks(0, unit_count).take, rows.unit)
    else:
        column = rows.first_array
        index = map_elementwise(lambda values, start: draw_blocks(start, len(values)), column, get_row_offset(column))
    return Blocks(persist_partitions(index), block_count, seed)
