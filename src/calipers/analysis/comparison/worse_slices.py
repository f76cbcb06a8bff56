"""Find the slices in which the candidate is worse than an earlier model.

A test of the paired row losses selects slices and controls the family-wise error rate. A slice is reported only if the
paired interval of the primary metric on its rows also shows the candidate to be worse.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calipers.analysis.comparison.baselines import BaselineModel
from calipers.analysis.comparison.losses import list_paired_losses
from calipers.analysis.comparison.pairs import run_paired_test
from calipers.analysis.comparison.threshold_variance import estimate_threshold_inflation
from calipers.analysis.losses import get_primary_losses, get_row_losses
from calipers.analysis.slices.entries import MIN_TESTABLE_ROWS
from calipers.analysis.slices.search import MIN_SLICE_ROWS
from calipers.analysis.slices.space import SignificantSlice, SliceSpace, Tests, get_slice_space
from calipers.analysis.subsample import get_random_subsample
from calipers.arrays import Array, divide_or_nan
from calipers.core.evaluation import Evaluation
from calipers.core.metric import Metric
from calipers.core.schema.models import MetricChange, WorseSlice
from calipers.core.task import get_task
from calipers.formatting import format_conditions
from calipers.inference.distributions import compute_normal_tail

_MAX_WORSE_SLICES = 5


class SliceRegression(NamedTuple):
    entry: WorseSlice
    change: MetricChange
    row_indices: Array  # into the random subsample


class SliceCheck(NamedTuple):
    """The result of checking the slices against one earlier model."""

    regressions: Sequence[SliceRegression] = ()
    tested_count: int = 0
    skip_reason: str | None = None  # why no slice was tested


@dataclass(frozen=True)
class _SignFlipTest:
    """Test whether a slice's paired differences sum above 0. Under the null hypothesis each sign is random."""

    differences: Array  # weighted
    variance_inflation: float
    threshold_inflation: float  # of the sum over all rows; thresholds shift every row, so a slice has its share of it
    # Different thresholds trade many cheap errors for a few costly ones, which a small slice can lack by chance. With
    # this flag, a slice's variance is at least that of as many changed rows from the whole data.
    has_pooled_variance: bool

    @cached_property
    def _total_squares(self) -> float:
        return float(self.summands[1].sum()) or 1.0

    @cached_property
    def summands(self) -> tuple[Array, ...]:
        squares = self.differences**2
        if not self.has_pooled_variance or not squares.any():
            return self.differences, squares
        return self.differences, squares, (squares > 0) * squares[squares > 0].mean()

    def approximate_z_scores(self, sums: Sequence[Array], min_z: float = 0.5) -> Array:
        total, sum_of_squares = sums[0], np.maximum(sums[1], sums[-1])
        variance = self.variance_inflation * np.where(sum_of_squares > 1e-12, sum_of_squares, 0)
        if self.threshold_inflation > 1:
            variance = variance * (1 + (self.threshold_inflation - 1) * sum_of_squares / self._total_squares)
        return np.nan_to_num(divide_or_nan(np.maximum(total, 0), np.sqrt(variance)))

    def compute_p_value(self, indices: Array, unit: Array | None) -> float:
        differences = (
            self.differences[indices] if unit is None else np.bincount(unit[indices], self.differences[indices])
        )
        sums = [np.asarray(differences.sum()), np.asarray((differences**2).sum())]
        sums += [np.asarray(summand[indices].sum()) for summand in self.summands[2:]]
        return float(compute_normal_tail(self.approximate_z_scores(sums)))


def select_slice_metric(candidate: Evaluation) -> Metric:
    """Return the primary metric or, if that has no direction, the metric that is closest to the row loss."""
    if candidate.primary_metric.direction:
        return candidate.primary_metric
    return get_task(candidate.rows.task).get_metric(get_row_losses(candidate.rows).metric_name)


def _explain_empty_space(space: SliceSpace) -> str:
    if space.named_groups:
        return f"no named slice has {MIN_TESTABLE_ROWS} rows"
    if not space.sample.settings.search:
        return "the search is off and no slice is named"
    if len(space.sample.rows) < 2 * MIN_SLICE_ROWS:
        return f"the search needs {2 * MIN_SLICE_ROWS} rows"
    return "the data has no column to slice by"


def _estimate_loss_inflation(baseline: Evaluation, candidate: Evaluation) -> float:
    """Return the variance inflation from threshold selection, for the primary metric or the mean loss if larger."""
    metrics, loss_metric_name = [candidate.primary_metric], get_primary_losses(candidate).metric_name
    if loss_metric_name != candidate.primary_metric.name:
        metrics.append(get_task(candidate.rows.task).get_metric(loss_metric_name))
    return max(estimate_threshold_inflation(baseline, candidate, metric) for metric in metrics)


def _confirm_regression(baseline: Evaluation, space: SliceSpace, result: SignificantSlice) -> SliceRegression | None:
    """Return the entry of `result` if the candidate's metric on its rows is worse than that of `baseline`."""
    metric, indices, samples = select_slice_metric(space.sample), result.row_indices, (baseline, space.sample)
    old, new = (sample.evaluator.take(indices) for sample in samples)
    difference = run_paired_test(old, new, metric).difference
    best_case = difference.high if metric.direction > 0 else difference.low
    if not metric.direction * (difference.value if math.isnan(best_case) else best_case) < 0:
        return None
    change = MetricChange(
        metric=metric.name, before=old.estimate_metric(metric), after=new.estimate_metric(metric), difference=difference
    )
    before, after = (
        float(np.average(get_primary_losses(sample).values[indices], weights=new.rows.weight)) for sample in samples
    )
    where = space.redact(result.where)
    entry = WorseSlice(
        where=where,
        name=format_conditions(where),
        rows=len(indices),
        before=before,
        after=after,
        p=result.p_value,
        change=change,
    )
    return SliceRegression(entry, change, indices)


def check_slices(baseline: BaselineModel, candidate: Evaluation, alpha: float) -> SliceCheck:
    """Return the named and searched slices where `candidate` is worse than `baseline`, by ascending p-value.

    A candidate that is worse overall is worse in most slices, so a slice must then exceed the overall increase in loss.
    """
    space, baseline_sample = get_slice_space(candidate), get_random_subsample(baseline.evaluation)
    if not (tested_count := space.named_count + space.count_searched()):
        return SliceCheck(skip_reason=_explain_empty_space(space))
    if not (paired_losses := list_paired_losses(baseline_sample, space.sample)):
        return SliceCheck(skip_reason="the models' outputs have no loss function in common")
    weights, inflation = space.sample.rows.weights, candidate.evaluator.variance_inflation
    threshold_inflation = _estimate_loss_inflation(baseline.evaluation, candidate)
    has_threshold_rule = bool(candidate.threshold_section and candidate.threshold_section.rule)
    # Divided by their scale, because the test treats a sum of squares under 1e-12 as 0.
    changes = [change / abs(change).max() for before, after in paired_losses if (change := after - before).any()]

    def build_tests(remaining_mask: Array | bool = True) -> Tests:
        remaining_weights, tests = weights * remaining_mask, {}
        for index, change in enumerate(changes):
            overall_increase = max(np.average(change, weights=remaining_weights), 0) if baseline.is_better else 0
            differences = remaining_weights * (change - overall_increase)
            tests[f"loss {index}"] = _SignFlipTest(differences, inflation, threshold_inflation, has_threshold_rule)
        return tests

    alpha /= space.family_count
    found_slices = itertools.islice(space.search(build_tests, alpha), _MAX_WORSE_SLICES)
    regressions: list[SliceRegression] = []
    seen_conditions = []
    for result in sorted([*space.test_named(build_tests(), alpha), *found_slices], key=lambda result: result.p_value):
        if result.where not in seen_conditions and len(regressions) < _MAX_WORSE_SLICES:
            seen_conditions.append(result.where)
            if regression := _confirm_regression(baseline_sample, space, result):
                regressions.append(regression)
    return SliceCheck(regressions, tested_count)
