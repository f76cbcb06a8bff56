"""Search conjunctions of conditions on up to three columns for weak slices.

The test is a weighted Bonferroni correction: every possible slice has a fixed fraction of alpha, and slices with fewer
conditions have larger fractions. So the family-wise error rate is at most alpha, and simpler slices win ties.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from calipers.arrays import Array
from calipers.data.binning import BinnedColumn
from calipers.inference.score_tests import SliceTest
from calipers.kernels.counting import sum_columns_by_key
from calipers.kernels.threads import CHUNK_ROW_COUNT, parallel_map

MIN_SLICE_ROWS = 20
_MAX_COLUMN_VALUES = 200  # the most frequent are kept
_BEAM_WIDTH = 20  # the number of two-condition slices that are extended by a third condition
# By search depth, the fraction of alpha for slices of one, two and three conditions.
_ALPHA_FRACTIONS_BY_DEPTH = {1: [1.0], 2: [0.4, 0.6], 3: [0.35, 0.5, 0.15]}

type AxisIndices = tuple[int, ...]
type Conjunction = tuple[tuple[int, int], ...]  # pairs of an axis index and the index of one of its conditions


@dataclass(frozen=True)
class SearchAxis:
    """The conditions on one column. Each is an inclusive range of codes, with the log of its fraction of alpha."""

    column: BinnedColumn
    codes: Array
    level_indices: Array  # the level of each code; one further code stands for all other levels
    first_codes: Array
    last_codes: Array
    log_alpha_fractions: Array
    coarse_count: int  # only the first `coarse_count` conditions are scanned where two binned columns are crossed

    @classmethod
    def from_column(cls, column: BinnedColumn) -> SearchAxis:
        level_sizes, bin_count = np.bincount(column.codes, minlength=len(column.conditions)), column.range_count
        frequent_levels = bin_count + np.argsort(-level_sizes[bin_count:], kind="stable")[:_MAX_COLUMN_VALUES]
        level_indices = np.append(np.arange(bin_count), frequent_levels[level_sizes[frequent_levels] >= MIN_SLICE_ROWS])
        code_by_level = np.full(len(level_sizes), len(level_indices), np.min_scalar_type(len(level_indices)))
        code_by_level[level_indices] = np.arange(len(level_indices))

        ranges = [
            (first, last)
            for first in range(bin_count)
            for last in range(first, bin_count)
            if last - first < bin_count - 1
        ]
        fine_ranges = [
            (first, last)
            for first, last in ranges
            if first > 0 and last < bin_count - 1 and (first % 2 or not last % 2)
        ]
        coarse_ranges = [bounds for bounds in ranges if bounds not in fine_ranges]
        coarse_ranges += [(code, code) for code in range(bin_count, len(level_indices))]
        first_codes, last_codes = np.array([*coarse_ranges, *fine_ranges], np.intp).reshape(-1, 2).T
        # A two-sided range has one more free parameter, so it gets a smaller fraction.
        alpha_weights = np.where((first_codes > 0) & (last_codes < bin_count - 1), 1 / max(bin_count, 1), 1.0)
        return cls(
            column,
            code_by_level[column.codes],
            level_indices,
            first_codes,
            last_codes,
            np.log(alpha_weights / alpha_weights.sum()),
            len(coarse_ranges),
        )

    @property
    def code_count(self) -> int:
        return len(self.level_indices) + 1

    def sum_by_condition(self, sums: Array, dimension: int, condition_count: int) -> Array:
        """Convert `sums` by code, along `dimension`, to sums for the first `condition_count` conditions."""
        cumulative_sums = sums.cumsum(dimension)
        upper_sums = cumulative_sums.take(self.last_codes[:condition_count], dimension)
        return upper_sums - (cumulative_sums - sums).take(self.first_codes[:condition_count], dimension)

    def get_condition(self, condition_index: int) -> object:
        """Return the condition at `condition_index`, in the form that a slice's `where` has."""
        codes = [self.first_codes[condition_index], self.last_codes[condition_index]]
        return self.column.merge_conditions(*self.level_indices[codes])


@dataclass(frozen=True)
class Candidate:
    """A slice that the approximate scan selected for the exact test."""

    score: float  # approximately -log(p) + `log_alpha_fraction`
    conditions: Conjunction
    kind: str
    log_alpha_fraction: float

    @property
    def axis_indices(self) -> AxisIndices:
        return tuple(sorted(axis_index for axis_index, _ in self.conditions))


@dataclass(frozen=True)
class SearchPass:
    """One scan of the rows in `remaining_mask`."""

    axes: Sequence[SearchAxis]
    depth: int
    tests: dict[str, SliceTest]  # by kind
    remaining_mask: Array
    crossed_count: int  # the number of axes that are crossed, which are those with the strongest signal alone

    def select_row_indices(self, conditions: Conjunction) -> Array:
        mask = np.ones(len(self.remaining_mask), bool)
        for axis_index, condition_index in conditions:
            axis = self.axes[axis_index]
            first_code, last_code = int(axis.first_codes[condition_index]), int(axis.last_codes[condition_index])
            mask &= (axis.codes >= first_code) & (axis.codes <= last_code)
        return np.flatnonzero(mask)

    def create_scanner(self) -> Callable[[AxisIndices, Conjunction], list[Candidate]]:
        # Keyed by identity, because the tests share some summands.
        summands = {id(summand): summand for test in self.tests.values() for summand in test.summands}
        values = np.stack([self.remaining_mask, *summands.values()], 1, dtype=np.float64)
        value_indices = {key: index for index, key in enumerate(summands, 1)}
        get_parent_rows = lru_cache(2)(self.select_row_indices)  # a parent slice is crossed with each axis in turn

        def scan_axes(axis_indices: AxisIndices, parent: Conjunction) -> list[Candidate]:
            """Return, for each kind, the best slice that adds one condition on each of `axis_indices` to `parent`."""
            row_indices = get_parent_rows(parent) if parent else None
            sums, log_fractions = self._sum_by_conjunction(values, row_indices, axis_indices, parent)
            shape, sums, log_fractions = log_fractions.shape, sums.reshape(len(sums), -1), log_fractions.ravel()
            # A conjunction is scored only if it could be significant, or could be extended by another condition.
            is_extensible = len(axis_indices) + len(parent) < max(2, self.depth)
            min_z_score = 0.5 if is_extensible else max(math.sqrt(-2 * log_fractions.max()) - 1, 0.5)
            candidates = []
            for kind, test in self.tests.items():
                test_sums = [sums[value_indices[id(summand)]] for summand in test.summands]
                z_scores = test.approximate_z_scores(test_sums, min_z_score)
                indices = np.flatnonzero(z_scores)
                if len(indices := indices[sums[0, indices] >= MIN_SLICE_ROWS]):
                    z = z_scores[indices]
                    scores = z**2 / 2 + np.log(np.maximum(z, 0.4) * 2.5) + log_fractions[indices]
                    best_index = indices[scores.argmax()]
                    condition_indices = map(int, np.unravel_index(best_index, shape))
                    conditions = (*parent, *zip(axis_indices, condition_indices, strict=True))
                    candidates.append(
                        Candidate(float(scores.max()), conditions, kind, float(log_fractions[best_index]))
                    )
            return candidates

        return scan_axes

    def _sum_by_conjunction(
        self, values: Array, row_indices: Array | None, axis_indices: AxisIndices, parent: Conjunction
    ) -> tuple[Array, Array]:
        """Return the column sums of `values` and the log fraction of alpha, for each combination of conditions.

        Both have one dimension for each of `axis_indices`. `row_indices` are the rows of `parent`, or None for all.
        """
        axes = [self.axes[index] for index in axis_indices]
        keys, *other_codes = (axis.codes if row_indices is None else axis.codes.take(row_indices) for axis in axes)
        shape, keys = [axis.code_count for axis in axes], keys.astype(np.int32)
        for codes, code_count in zip(other_codes, shape[1:], strict=True):
            keys *= code_count
            keys += codes
        sums = sum_columns_by_key(keys, math.prod(shape), values, row_indices).reshape(-1, *shape)
        log_fractions = np.array(self._compute_log_alpha_fraction(len(axes), parent))
        is_coarse = len(axes) > 1 and all(axis.column.range_count for axis in axes)
        for dimension, axis in enumerate(axes, 1):
            condition_count = axis.coarse_count if is_coarse else len(axis.first_codes)
            sums = axis.sum_by_condition(sums, dimension, condition_count)
            log_fractions = np.add.outer(log_fractions, axis.log_alpha_fractions[:condition_count])
        return sums, log_fractions

    def _compute_log_alpha_fraction(self, axis_count: int, parent: Conjunction) -> float:
        """Return the log of the fraction of alpha for one kind and one set of `axis_count` axes within `parent`."""
        condition_count = axis_count + len(parent)
        depth_fraction = _ALPHA_FRACTIONS_BY_DEPTH[self.depth][condition_count - 1]
        fraction = depth_fraction / math.comb(len(self.axes), condition_count) / len(self.tests)
        return math.log(fraction) + sum(
            self.axes[axis_index].log_alpha_fractions[condition_index] for axis_index, condition_index in parent
        )

    def find_candidates(self, allowed_pairs: set[AxisIndices] | None) -> list[Candidate]:
        """Return the candidates by descending score. `allowed_pairs`, if given, are the pairs of axes to cross."""
        scan_axes, row_count = self.create_scanner(), len(self.remaining_mask)

        def run_scans(jobs: Sequence[tuple[AxisIndices, Conjunction]]) -> list[Candidate]:
            results = parallel_map(lambda job: scan_axes(*job), jobs, row_count > CHUNK_ROW_COUNT // 4)
            return sorted(itertools.chain(*results), key=lambda candidate: -candidate.score)

        all_axes = range(len(self.axes))
        singles = run_scans([((index,), ()) for index in all_axes])
        ranked_axes = list(dict.fromkeys([*(candidate.axis_indices[0] for candidate in singles), *all_axes]))
        crossed_axes = sorted(ranked_axes[: self.crossed_count])
        axis_pairs = itertools.combinations(crossed_axes, 2) if allowed_pairs is None else sorted(allowed_pairs)
        pairs = run_scans([(axis_pair, ()) for axis_pair in axis_pairs]) if self.depth > 1 else []
        beam = pairs[:_BEAM_WIDTH] if self.depth > 2 else []
        triples = run_scans(
            [((index,), pair.conditions) for pair in beam for index in crossed_axes if index not in pair.axis_indices]
        )
        return sorted([*singles, *pairs, *triples], key=lambda candidate: -candidate.score)
