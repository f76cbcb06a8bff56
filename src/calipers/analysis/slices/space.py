"""All the slices that a report tests: those that the user named, and those that the search covers."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calipers.analysis.redaction import redact_conditions
from calipers.analysis.slices.eligible import ColumnSelection, select_columns
from calipers.analysis.slices.entries import MIN_TESTABLE_ROWS
from calipers.analysis.slices.groups import Groups, build_groups
from calipers.analysis.slices.search import MIN_SLICE_ROWS, AxisIndices, SearchAxis, SearchPass
from calipers.analysis.subsample import get_random_subsample
from calipers.arrays import Array, sample_strided
from calipers.core.evaluation import Evaluation
from calipers.core.schema.base import Conditions
from calipers.data.binning import BinnedColumn
from calipers.inference.distributions import compute_normal_quantile
from calipers.inference.score_tests import MeanShiftTest, SliceTest, compute_residuals
from calipers.kernels.threads import CHUNK_ROW_COUNT, parallel_map

MIN_CROSSED_COLUMNS, _MAX_CROSSED_COLUMNS = 5, 30
_MAX_RESCANNED_PAIRS = 24  # the number of column pairs that are scanned again after a slice's rows are removed
_MAX_EXACT_TESTS = 30  # in each pass

type Tests = Mapping[str, SliceTest]  # by the kind of weakness
type TestBuilder = Callable[[Array], Tests]  # takes the mask of the rows that remain


@dataclass(frozen=True)
class SignificantSlice:
    """A slice of the sample in which the test of `kind` rejects."""

    where: Conditions  # not redacted
    row_indices: Array
    kind: str
    p_value: float  # adjusted for every slice and kind that the call covered


@dataclass(frozen=True)
class SliceSpace:
    """The slices of `sample`, which is in memory. Each method controls the family-wise error rate at its `alpha`."""

    sample: Evaluation
    selection: ColumnSelection
    named_groups: Sequence[Groups]
    is_sampled: bool  # whether `sample` omits rows

    @property
    def columns(self) -> Sequence[BinnedColumn]:
        return self.selection.searched

    @property
    def feature_names(self) -> Sequence[str]:
        return self.selection.feature_names

    @cached_property
    def axes(self) -> list[SearchAxis]:
        axes = parallel_map(SearchAxis.from_column, self.columns, len(self.sample.rows) > CHUNK_ROW_COUNT)
        return [axis for axis in axes if len(axis.first_codes)]

    @property
    def depth(self) -> int:
        return min(self.sample.settings.depth, len(self.axes))

    @cached_property
    def named_count(self) -> int:
        """The number of named slices that have enough rows to be tested."""
        return sum(int((groups.sizes >= MIN_TESTABLE_ROWS).sum()) for groups in self.named_groups)

    def count_searched(self, depth: int | None = None) -> int:
        """Return the number of slices of up to `depth` conditions."""
        # Coefficient k of this polynomial is the number of conjunctions of k conditions.
        conjunction_counts = np.atleast_1d(np.poly([-float(len(axis.first_codes)) for axis in self.axes]))
        return round(conjunction_counts[1 : (depth or self.depth) + 1].sum())

    @property
    def family_count(self) -> int:
        """2 if there are both named and searched slices, which then share an error rate, and otherwise 1."""
        return 2 if self.named_count and self.axes else 1

    def redact(self, where: Conditions) -> Conditions:
        """Return `where` as a report may show it."""
        return redact_conditions(self.sample, where, self.columns)

    def build_loss_test(self, losses: Array, remaining_mask: Array | bool = True) -> MeanShiftTest:
        """Return the test for a higher mean of `losses` than the other rows of `remaining_mask` have."""
        if not (np.isin(sample_strided(losses, 200), (0, 1)).all() and losses.max() <= 1):
            # Winsorized, so that one outlier cannot make a slice significant. Negative losses are inverse-weighted
            # estimates, whose mean that would bias.
            if losses.min() >= 0:
                losses = np.minimum(losses, max(np.quantile(sample_strided(losses, 20_000), 0.99), 3 * losses.mean()))
            # Scaled, so that the test's minimum effect size is a fraction of the mean loss.
            losses = losses / (losses.max() or 1)
            losses = losses * losses.mean() / (losses.var() or 1)
        weights = self.sample.rows.weights * remaining_mask
        return MeanShiftTest(compute_residuals(losses, weights, np.zeros(len(losses), np.intp)))

    def list_named_within(self, outer: SignificantSlice, min_share: float) -> list[Conditions]:
        """Return the named slices on a column of `outer` that have at least `min_share` of their rows in it."""
        return [
            groups.get_conditions(group)
            for groups in self.named_groups
            if any(column.name in outer.where for column in groups.columns)
            for group in np.flatnonzero(
                np.bincount(groups.codes[outer.row_indices], minlength=len(groups.sizes)) >= min_share * groups.sizes
            ).tolist()
        ]

    def test_named(self, tests: Tests, alpha: float) -> list[SignificantSlice]:
        """Return each named slice that one of `tests` rejects, by ascending p-value."""
        test_count = max(1, self.named_count * len(tests))
        min_z = compute_normal_quantile(1 - 2 * min(alpha / test_count, 0.499)) - 1
        slices = []
        for groups, (kind, test) in itertools.product(self.named_groups, tests.items()):
            z_scores = test.approximate_z_scores([np.bincount(groups.codes, summand) for summand in test.summands])
            for group in np.flatnonzero((z_scores > min_z) & (groups.sizes >= MIN_TESTABLE_ROWS)).tolist():
                row_indices = groups.get_row_indices(group)
                if (p_value := test_count * test.compute_p_value(row_indices, self.sample.rows.unit)) <= alpha:
                    slices.append(SignificantSlice(groups.get_conditions(group), row_indices, kind, p_value))
        return sorted(slices, key=lambda result: result.p_value)

    def scan(
        self,
        tests: Tests,
        alpha: float,
        remaining_mask: Array | None = None,
        depth: int | None = None,
        crossed_count: int | None = None,
        allowed_pairs: set[AxisIndices] | None = None,
    ) -> tuple[Iterator[SignificantSlice], set[AxisIndices]]:
        """Return the searched slices that one of `tests` rejects, strongest first, and the pairs worth another scan.

        At most one slice is returned for each set of columns and kind. `allowed_pairs` are the pairs of axes to cross.
        """
        row_count = len(self.sample.rows)
        if not self.axes or not tests:
            return iter(()), set()
        mask = np.ones(row_count, bool) if remaining_mask is None else remaining_mask
        # On few rows only a strong fault is detectable, and its columns have a signal alone.
        crossed_count = crossed_count or int(np.clip(row_count // 200, MIN_CROSSED_COLUMNS, _MAX_CROSSED_COLUMNS))
        search_pass = SearchPass(self.axes, min(depth or self.depth, self.depth), dict(tests), mask, crossed_count)
        # The scan only approximates the skewness, so its cutoff is more lenient than the exact test's.
        min_score = -math.log(alpha) - 4
        candidates = [entry for entry in search_pass.find_candidates(allowed_pairs) if entry.score > min_score]

        def generate_slices() -> Iterator[SignificantSlice]:
            for candidate in candidates[:_MAX_EXACT_TESTS]:
                row_indices = search_pass.select_row_indices(candidate.conditions)
                p_value = tests[candidate.kind].compute_p_value(row_indices[mask[row_indices]], self.sample.rows.unit)
                if (p_value := p_value / math.exp(candidate.log_alpha_fraction)) <= alpha:
                    where = {
                        self.axes[axis_index].column.name: self.axes[axis_index].get_condition(condition_index)
                        for axis_index, condition_index in sorted(candidate.conditions)
                    }
                    yield SignificantSlice(where, row_indices, candidate.kind, p_value)

        axis_pairs = (pair for candidate in candidates for pair in itertools.combinations(candidate.axis_indices, 2))
        return generate_slices(), set(list(dict.fromkeys(axis_pairs))[:_MAX_RESCANNED_PAIRS])

    def search(
        self,
        build_tests: TestBuilder,
        alpha: float,
        remaining_mask: Array | None = None,
        crossed_count: int | None = None,
    ) -> Iterator[SignificantSlice]:
        """Yield the strongest slice, clear its rows in `remaining_mask` so that no effect recurs, and repeat."""
        mask = np.ones(len(self.sample.rows), bool) if remaining_mask is None else remaining_mask
        allowed_pairs = None
        while self.axes and mask.sum() >= 2 * MIN_SLICE_ROWS:
            slices, allowed_pairs = self.scan(build_tests(mask), alpha, mask, None, crossed_count, allowed_pairs)
            if (strongest := next(slices, None)) is None:
                return
            mask[strongest.row_indices] = False
            yield strongest


def get_slice_space(evaluation: Evaluation) -> SliceSpace:
    """Return the slices of `evaluation`, or for large data those of its random subsample. The result is cached."""

    def create_space() -> SliceSpace:
        sample = get_random_subsample(evaluation)
        named_groups = [build_groups(sample, grouping) for grouping in evaluation.dataset.groupings.slices]
        return SliceSpace(sample, select_columns(sample), named_groups, len(sample.rows) < len(evaluation.rows))

    return evaluation.rows.get_or_compute("slice_space", create_space)
