"""Groups of rows as a batch axis, and sums by block and group."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from calipers.arrays import Array
from calipers.partitioned.operations import map_elementwise, sum_by_code
from calipers.statistics.blocks import Blocks


def _take_codes(codes: Array, lookup: Array) -> Array:
    return lookup.take(codes)


def _accumulate_values(values: Array, merge: np.ufunc) -> Array:
    """Return `merge.accumulate(values)`, which NumPy computes slowly if the entries of `values` are large."""
    if values[:1].size < 256:
        return merge.accumulate(values)
    out = values.copy()
    for previous, current in itertools.pairwise(out):
        merge(previous, current, out=current)
    return out


@dataclass(frozen=True)
class GroupAssignment:
    """Disjoint groups of rows. `codes` has the group of each row, or `count` for a row that is in none."""

    codes: Array
    sizes: Array  # the row count of each group

    @classmethod
    def from_codes(cls, codes: Array, group_count: int) -> Self:
        return cls(codes, sum_by_code(codes, None, group_count)[:group_count])

    @classmethod
    def from_mask(cls, mask: Array) -> Self:
        """Return the one group of the rows where `mask` is true."""
        return cls.from_codes(map_elementwise(lambda values: (~values).view(np.uint8), mask), 1)

    @property
    def count(self) -> int:
        return len(self.sizes)

    def merge_groups(self, new_codes: Array, group_count: int) -> Self:
        """Return `group_count` groups, in which the rows of group i have the code `new_codes[i]`."""
        lookup = np.append(new_codes, group_count).astype(np.min_scalar_type(group_count))
        sizes = np.bincount(new_codes, self.sizes, group_count)[:group_count].astype(np.int64)
        return type(self)(map_elementwise(_take_codes, self.codes, lookup), sizes)

    def select_groups(self, groups: Array | Sequence[int]) -> Self:
        """Return only `groups`, in that order."""
        new_codes = np.full(self.count, len(groups))
        new_codes[groups] = np.arange(len(groups))
        return self.merge_groups(new_codes, len(groups))

    def select_complement(self, group: int, row_count: int) -> Self:
        """Return the one group of the rows, out of `row_count`, that are not in `group`."""
        codes = map_elementwise(lambda values: (values == group).view(np.uint8), self.codes)
        return type(self)(codes, row_count - self.sizes[group : group + 1])

    def split_row_indices(self) -> list[Array]:
        """Return the ascending indices of the rows of each group. `codes` must be in memory."""
        codes = self.codes.astype(np.min_scalar_type(self.count), copy=False)  # NumPy radix-sorts narrow integers
        order, ends = np.argsort(codes, kind="stable"), np.bincount(codes, minlength=self.count).cumsum().tolist()
        return [order[start:end] for start, end in zip([0, *ends], ends[: self.count], strict=False)]


@dataclass(frozen=True, eq=False)
class GroupBatch:
    """The batch axis of a statistic: the groups of `assignments` in order, and then any complements in that order.

    The complement of a group is all the other rows. Groups of different assignments can overlap.
    """

    assignments: Sequence[GroupAssignment]
    has_complements: bool = False

    @cached_property
    def row_counts(self) -> list[int]:
        """The row count of each group."""
        return [size for assignment in self.assignments for size in assignment.sizes.tolist()]

    @property
    def group_count(self) -> int:
        return len(self.row_counts)

    @property
    def size(self) -> int:
        """The length of the batch axis."""
        return self.group_count * (1 + self.has_complements)

    def iterate_assignments(self) -> Iterator[tuple[GroupAssignment, slice]]:
        """Yield each assignment with the range of its groups on the batch axis."""
        start = 0
        for assignment in self.assignments:
            yield assignment, slice(start, start := start + assignment.count)

    def map_codes(self, function: Callable[[Array], Array]) -> Self:
        """Return the batch with `function(codes)` in place of each assignment's codes. `sizes` are not updated."""
        assignments = [replace(assignment, codes=function(assignment.codes)) for assignment in self.assignments]
        return replace(self, assignments=assignments)

    def stack_results(self, results: Sequence[Array], merge: np.ufunc = np.add) -> Array:
        """Return the batch axis, as the first one, from a result for each code of each assignment.

        A complement merges the results of the other codes. Subtracting from a total would lose precision instead.
        """
        batch = [result[:-1] for result in results]
        for result in results if self.has_complements else ():
            complements = _accumulate_values(result[:0:-1], merge)[::-1]
            merge(complements[1:], _accumulate_values(result[:-2], merge), out=complements[1:])
            batch.append(complements)
        return np.concatenate(batch)


@dataclass(frozen=True)
class Cells:
    """The blocks and the groups that sums are split by. Without `blocks` there is one block."""

    blocks: Blocks | None = None
    groups: GroupBatch | None = None

    @property
    def block_count(self) -> int:
        return 1 if self.blocks is None else self.blocks.count

    @property
    def count(self) -> int:
        return self.block_count * (1 if self.groups is None else self.groups.size)

    def take(self, indices: Array | slice) -> Cells:
        """Return the cells of the in-memory rows at `indices`."""
        return Cells(
            self.blocks and self.blocks.take(indices),
            self.groups and self.groups.map_codes(lambda codes: codes[indices]),
        )

    def sum_by_cell(self, sum_by_block: Callable[[Blocks | None], Array]) -> Array:
        """Return sums of in-memory rows, with an axis of blocks and then, if there are groups, the batch axis.

        `sum_by_block(blocks)` returns sums with a leading axis of `blocks`, or of length 1 for None. It is called once
        for each assignment, with every pair of a group and a block as one block.
        """
        if self.groups is None:
            return sum_by_block(self.blocks)
        results = []
        for assignment in self.groups.assignments:
            index = assignment.codes.astype(np.intp)
            if self.blocks is not None:
                index *= self.block_count
                index += self.blocks.index
            sums = sum_by_block(Blocks(index, (assignment.count + 1) * self.block_count))
            results.append(sums.reshape(assignment.count + 1, self.block_count, *sums.shape[1:]))
        return self.groups.stack_results(results).swapaxes(0, 1)
