"""Differences between protected groups. The section reports gaps, and never states that a model is fair."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calipers.analysis.fairness_findings import build_fairness_section
from calipers.analysis.losses import get_row_losses
from calipers.analysis.slices.entries import MIN_RELIABLE_ROWS, MIN_TESTABLE_ROWS
from calipers.analysis.slices.groups import build_groups
from calipers.core.evaluation import Evaluation
from calipers.core.group_evaluator import GroupEvaluator
from calipers.core.metric import Metric
from calipers.core.requirements import FAIRNESS_GAPS
from calipers.core.schema.base import Conditions
from calipers.core.schema.slices import FairnessGap, FairnessResult, GroupResult
from calipers.core.section import SectionResult
from calipers.core.task import get_task
from calipers.data.groupings import Grouping
from calipers.data.labels import canonicalize_label, casefold_label
from calipers.data.rows import Label
from calipers.errors import InputError, format_list, format_plural
from calipers.formatting import (
    format_condition_value,
    format_conditions,
    format_inline_title,
)
from calipers.inference.differences import Measurement, subtract_measurements
from calipers.inference.gaps import GroupComparison
from calipers.inference.intervals import JackknifeResult
from calipers.partitioned.operations import map_concurrently
from calipers.results import Estimate, to_json_number
from calipers.settings import to_list

MAX_GROUPS = 200


@dataclass(frozen=True)
class _ProtectedGroup:
    conditions: Conditions
    row_count: int
    measurements: dict[Metric, Measurement]

    @property
    def name(self) -> str:
        return format_conditions(self.conditions)

    def match_values(self, normalized_values: set[Label]) -> set[Label]:
        """Return the `normalized_values` that name one of the group's conditions, as "value" or "column=value"."""
        return normalized_values & {
            _normalize_value(text)
            for column, condition in self.conditions.items()
            for text in (format_condition_value(condition), f"{column}={format_condition_value(condition)}")
        }

    def build_result(self, reference: _ProtectedGroup) -> GroupResult:
        names, measurements = [metric.name for metric in self.measurements], list(self.measurements.values())
        differences = subtract_measurements(measurements, list(reference.measurements.values()))
        return GroupResult(
            where=self.conditions,
            name=self.name,
            rows=self.row_count,
            noisy=self.row_count < MIN_RELIABLE_ROWS,
            metrics={name: measurement.estimate for name, measurement in zip(names, measurements, strict=True)},
            difference={} if self is reference else dict(zip(names, differences, strict=True)),
        )

    def get_jackknife(self, metric: Metric) -> JackknifeResult | None:
        """Return the scalar result of `metric`, or None if it is undefined or has no interval."""
        estimate, result, entry = self.measurements[metric]
        return result.select_entry(entry) if result and estimate.defined else None


@dataclass(frozen=True)
class _TestFamily:
    """The tests of one kind of gap. `test_count` groupings share the family-wise error rate `alpha`."""

    alpha: float
    test_count: int

    @property
    def alpha_per_test(self) -> float:
        return self.alpha / self.test_count

    def build_gap(
        self,
        title: str,
        metric_name: str | None,
        estimate: Estimate,
        p_value: float | None = None,
        lowest: str | None = None,
        highest: str | None = None,
    ) -> FairnessGap:
        """Return the gap, with the Bonferroni correction applied to the unadjusted `p_value`."""
        adjusted_p_value = None if p_value is None else min(1.0, p_value * self.test_count)
        return FairnessGap(
            title=title,
            value=to_json_number(estimate.value),
            low=to_json_number(estimate.low),
            high=to_json_number(estimate.high),
            method=estimate.method,
            note=estimate.note,
            p=adjusted_p_value,
            distinguishable=adjusted_p_value is not None and adjusted_p_value <= self.alpha,
            highest=highest,
            lowest=lowest,
            metric=metric_name,
        )


def select_fairness_metrics(evaluation: Evaluation) -> list[Metric]:
    """Return the metrics to compare protected groups on; none if no column is protected."""
    if not evaluation.dataset.groupings.protected:
        return []
    rows = evaluation.rows
    task = get_task(rows.task)
    return list(map(task.get_metric, task.list_fairness_metrics(rows) or [get_row_losses(rows).metric_name]))


def _normalize_value(value: object) -> Label:
    return casefold_label(canonicalize_label(value))


def _compute_gaps(
    groups: Sequence[_ProtectedGroup], metrics: Sequence[Metric], family: _TestFamily, has_units: bool
) -> dict[str, FairnessGap]:
    """Return each gap that is computed from one of `metrics`, by name."""
    metrics_by_name = {metric.name: metric for metric in metrics}
    gaps: dict[str, FairnessGap] = {}
    comparisons: dict[str, GroupComparison] = {}
    for gap_name, (metric_name, title) in FAIRNESS_GAPS.items():
        if (metric := metrics_by_name.get(metric_name)) is None:
            continue
        defined = [(group, result) for group in groups if (result := group.get_jackknife(metric))]
        if len(defined) < 2:
            note = f"{format_inline_title(metric.title)} is defined in fewer than two groups"
            gaps[gap_name] = family.build_gap(title, metric_name, Estimate(math.nan, note=note))
            continue
        is_testable = np.array([group.row_count >= MIN_TESTABLE_ROWS for group, _ in defined])
        comparison = comparisons[metric_name] = GroupComparison(
            [result for _, result in defined], is_testable, metric.trials is not None, has_units
        )
        estimate = comparison.estimate_max_difference(family.alpha_per_test)
        if undefined_count := len(groups) - len(defined):
            note = f"leaves out {format_plural(undefined_count, 'group')} where it is undefined"
            estimate = replace(estimate, note=note)
        # The p-value depends only on the testable groups, so the extremes are named among those.
        order = [i for i in np.argsort(comparison.values).tolist() if is_testable[i] or is_testable.sum() < 2]
        lowest, highest = defined[order[0]][0].name, defined[order[-1]][0].name
        gaps[gap_name] = family.build_gap(title, metric_name, estimate, comparison.p_value, lowest, highest)
        if metric_name == "selection_rate":
            ratio = comparison.estimate_min_ratio(family.alpha_per_test)
            gaps["demographic_parity_ratio"] = family.build_gap(
                "Demographic parity ratio", metric_name, ratio, comparison.p_value, lowest, highest
            )
    if "fpr_difference" in gaps:
        rate_comparisons = [comparisons[name] for name in ("recall", "fpr") if name in comparisons]
        gaps["equalized_odds_difference"] = _compute_equalized_odds_gap(rate_comparisons, family)
    return gaps


def _compute_equalized_odds_gap(comparisons: Sequence[GroupComparison], family: _TestFamily) -> FairnessGap:
    """Return the larger of the gaps in `comparisons`, which are of the true and the false positive rate."""
    title = "Equalised odds difference"
    if len(comparisons) < 2:
        return family.build_gap(title, None, Estimate(math.nan, note="it needs both rates in two groups"))
    estimates = [comparison.estimate_max_difference(family.alpha_per_test / 2) for comparison in comparisons]
    value, low, high = np.max([[estimate.value, estimate.low, estimate.high] for estimate in estimates], 0).tolist()
    p_value = 2 * min(comparison.p_value for comparison in comparisons)
    return family.build_gap(title, None, Estimate(value, low, high, estimates[0].method), p_value)


def _select_reference_group(groups: Sequence[_ProtectedGroup], reference_values: set[Label]) -> _ProtectedGroup:
    """Return the largest of the `groups` that match the most `reference_values`."""
    return max(groups, key=lambda group: (len(group.match_values(reference_values)), group.row_count))


def _build_protected_groups(
    evaluation: Evaluation, grouping: Grouping, metrics: Sequence[Metric]
) -> list[_ProtectedGroup]:
    groups = build_groups(evaluation, grouping)
    if len(groups.sizes) > MAX_GROUPS:
        raise InputError(
            f"{format_list(grouping)} make {len(groups.sizes):,} protected groups, and the limit is {MAX_GROUPS}.",
            "Merge the rare values, bin numeric columns with --edges, or use --slice.",
            code="too_many_groups",
            option="edges",
        )
    measurements = GroupEvaluator(evaluation.evaluator, [groups.assignment]).measure_metrics(metrics)
    return [
        _ProtectedGroup(groups.get_conditions(index), size, {metric: measurements[metric][index] for metric in metrics})
        for index, size in enumerate(groups.sizes.tolist())
    ]


def _list_protected_groupings(evaluation: Evaluation) -> list[Grouping]:
    """Return the protected groupings, and their intersection if that has at most `MAX_GROUPS` groups."""
    groupings = evaluation.dataset.groupings.protected
    intersection = tuple(dict.fromkeys(name for grouping in groupings for name in grouping))
    if len(groupings) < 2 or intersection in groupings:
        return groupings
    return [*groupings, intersection] if len(build_groups(evaluation, intersection).sizes) <= MAX_GROUPS else groupings


def compute_fairness_section(evaluation: Evaluation) -> SectionResult:
    """Return the `fairness` field, which is absent if no column is protected."""
    metrics, groupings = select_fairness_metrics(evaluation), _list_protected_groupings(evaluation)
    family = _TestFamily(1 - evaluation.evaluator.confidence, len(groupings))
    reference_values = set(map(_normalize_value, to_list(evaluation.settings.reference_group)))
    unmatched_values, results = set(reference_values), []
    all_groups = map_concurrently(
        lambda names: _build_protected_groups(evaluation, names, metrics), groupings, evaluation.rows
    )
    for grouping, groups in zip(groupings, all_groups, strict=True):
        reference = _select_reference_group(groups, reference_values)
        unmatched_values -= reference.match_values(reference_values)
        results.append(
            FairnessResult(
                columns=list(grouping),
                reference=reference.name,
                groups=[group.build_result(reference) for group in groups],
                gaps=_compute_gaps(groups, metrics, family, evaluation.rows.unit is not None),
            )
        )
    if unmatched_values:
        raise InputError(
            f"No protected group is {format_list(unmatched_values)}.",
            "Give a value of a --protected column.",
            code="unknown_group",
            option="reference_group",
        )
    return build_fairness_section(evaluation, results)
