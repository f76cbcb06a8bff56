"""The findings and the lead sentences about gaps between protected groups.

A gap's own p-value allows for its pairs of groups and for the protected columns. A finding also allows for the kinds of
gap, so that equal groups get one with a probability of at most alpha.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calipers.analysis.slices.entries import MIN_TESTABLE_ROWS
from calipers.arrays import Array, divide_or_nan
from calipers.core.catalog import get_metric
from calipers.core.evaluation import Evaluation
from calipers.core.metric import UNIT_RANGE, Metric
from calipers.core.requirements import FAIRNESS_GAPS
from calipers.core.schema.slices import FairnessGap, FairnessResult, GroupResult
from calipers.core.section import SectionResult
from calipers.errors import format_plural
from calipers.formatting import (
    choose_decimal_places,
    format_code,
    format_conditions_as_code,
    format_estimate,
    format_inline_title,
    format_number,
    format_p_value,
    format_point_estimate,
    join_with_conjunction,
)
from calipers.inference.differences import combine_margins, estimate_difference
from calipers.inference.distributions import compute_normal_quantile
from calipers.results import Estimate, Finding
from calipers.settings import to_list

# Groups with different base rates differ in these under a model with equal error rates, so other gaps lead.
_BASE_RATE_METRICS = ("selection_rate", "precision")
_ERROR_NAMES = {"fpr": "false positives", "recall": "false negatives", "precision": "false positives"}
_MAX_BOUNDED_GAPS = 2  # in the sentence on the gaps that the data cannot rule out


@dataclass(frozen=True)
class _Disparity:
    """A pair of groups that shows a significant gap in `metric`. `affected` is the subject of the finding."""

    metric: Metric
    affected: GroupResult
    other: GroupResult
    reference_name: str
    z_score: float

    def get_priority(self, prefers_reference: bool) -> tuple[bool | float, ...]:
        """Return a key that is highest for the disparity to state first."""
        return (
            not (self.affected.noisy or self.other.noisy),
            self.metric.name not in _BASE_RATE_METRICS,
            prefers_reference and self.reference_name in (self.affected.name, self.other.name),
            self.z_score,
        )

    def estimate_gap(self) -> Estimate:
        """Return the absolute difference of the groups, with the interval that the section shows if it has one."""
        name = self.metric.name
        if self.other.name == self.reference_name:
            difference = self.affected.difference[name]
        elif self.affected.name == self.reference_name:
            difference = self.other.difference[name]
        else:
            difference = estimate_difference(self.other.metrics[name], self.affected.metrics[name])
        return difference if difference.value > 0 else Estimate(-difference.value, -difference.high, -difference.low)


def _list_tested_gaps(result: FairnessResult) -> list[FairnessGap]:
    """Return the gaps that have a test of their own. The ratio and equalised odds repeat those."""
    if sum(group.rows >= MIN_TESTABLE_ROWS for group in result.groups) < 2:
        return []
    return [gap for name, gap in result.gaps.items() if name in FAIRNESS_GAPS and gap.p is not None]


def _compute_pair_z_scores(estimates: Sequence[Estimate], confidence: float) -> Array:
    """Return the z-score of each row's estimate minus each column's, or 0 where that is not positive."""
    values, lows, highs = np.array([[estimate.value, estimate.low, estimate.high] for estimate in estimates]).T
    margins = combine_margins((values - lows)[:, None], highs - values, 0.0)
    return np.fmax(compute_normal_quantile(confidence) * divide_or_nan(values[:, None] - values, margins), 0)


def _list_disparities(result: FairnessResult, metric: Metric, confidence: float) -> list[_Disparity]:
    """Return the pairs of groups that differ significantly in `metric`, or else the pair that is closest to that."""
    groups = [group for group in result.groups if group.rows >= MIN_TESTABLE_ROWS]
    z_scores = _compute_pair_z_scores([group.metrics[metric.name] for group in groups], confidence)
    min_z = min(z_scores.max(), compute_normal_quantile(1 - (1 - confidence) / math.comb(len(groups), 2)))

    def build_disparity(higher_index: int, lower_index: int) -> _Disparity:
        higher, lower = groups[higher_index], groups[lower_index]
        if metric.direction:
            is_higher_affected = metric.direction < 0
        elif metric.range[0] < 0:  # a signed error, which is best at 0
            is_higher_affected = abs(higher.metrics[metric.name].value) > abs(lower.metrics[metric.name].value)
        else:
            is_higher_affected = lower.name == result.reference
        affected, other = (higher, lower) if is_higher_affected else (lower, higher)
        return _Disparity(metric, affected, other, result.reference, float(z_scores[higher_index, lower_index]))

    return [build_disparity(*pair) for pair in np.argwhere(z_scores >= min_z).tolist() if pair[0] != pair[1]]


def _is_rate(metric: Metric) -> bool:
    return metric.trials is not None and metric.range == UNIT_RANGE


def _describe_values(disparity: _Disparity) -> str:
    """Return the groups' values and their gap, as "44.8% against 23.5%, a gap of 21.4 points (18.2 to 24.5)"."""
    estimates = [group.metrics[disparity.metric.name] for group in (disparity.affected, disparity.other)]
    gap = disparity.estimate_gap()
    if not _is_rate(disparity.metric):
        return f"{' against '.join(map(format_point_estimate, estimates))}, a gap of {format_estimate(gap)}"
    decimal_places = max(1, choose_decimal_places(gap) - 2)
    affected, other, value, low, high = (
        format_number(100 * number, decimal_places) for number in (*map(float, estimates), gap.value, gap.low, gap.high)
    )
    return f"{affected}% against {other}%, a gap of {value} points ({low} to {high})"


def _describe_disparity(disparity: _Disparity) -> str:
    metric = disparity.metric
    affected, other = (
        f"{'the reference group ' if group.name == disparity.reference_name else ''}"
        f"{format_conditions_as_code(group.where)} ({format_plural(group.rows, 'row')})"
        for group in (disparity.affected, disparity.other)
    )
    is_higher = disparity.affected.metrics[metric.name].value > disparity.other.metrics[metric.name].value
    if metric.direction:
        claim = f"does worse for {affected} than for {other}"
    elif metric.range[0] < 0:
        claim = f"{'over' if is_higher else 'under'}-predicts for {affected} relative to {other}"
    else:
        claim = f"predicts positive {'more' if is_higher else 'less'} often for {affected} than for {other}"
    return f"The model {claim}: {format_inline_title(metric.title)} is {_describe_values(disparity)}."


def _build_remedy(disparity: _Disparity) -> str:
    metric, group = disparity.metric, format_conditions_as_code(disparity.affected.where)
    if metric.direction:
        return f"Audit the {_ERROR_NAMES.get(metric.name, 'errors')} with {group} for biased labels and features."
    if metric.range[0] < 0:
        return f"Recalibrate the model for {group}."
    return f"Check whether the base rate of {group} justifies that selection rate."


def _format_columns(results: Sequence[FairnessResult]) -> str:
    names = dict.fromkeys(name for result in results for name in result.columns)
    return join_with_conjunction(list(map(format_code, names)))


def _build_finding(evaluation: Evaluation, result: FairnessResult, metrics: Sequence[Metric]) -> Finding:
    """Return the finding on `result`, which has a significant gap in each of `metrics`."""
    confidence, has_reference = evaluation.evaluator.confidence, bool(to_list(evaluation.settings.reference_group))
    disparities = (disparity for metric in metrics for disparity in _list_disparities(result, metric, confidence))
    main = max(disparities, key=lambda disparity: disparity.get_priority(has_reference))
    message = _describe_disparity(main)
    if titles := [format_inline_title(metric.title) for metric in metrics if metric is not main.metric]:
        message += f" The {_format_columns([result])} groups also differ in {join_with_conjunction(titles)}."
    return Finding("disparity", message, _build_remedy(main), where=main.affected.where, columns=list(result.columns))


def _describe_undetected_gaps(results: Sequence[FairnessResult], task_name: str, kind_count: int) -> str:
    """Return the sentences for `results`, which were tested and have no finding."""
    gaps = [gap for result in results for gap in _list_tested_gaps(result)]
    sentence = f"No gap between the groups of {_format_columns(results)} is significant"
    if (nearest := min(gaps, key=lambda gap: gap.p or 0)).distinguishable:
        title = format_inline_title(get_metric(str(nearest.metric), task_name).title)
        sentence += f" across {kind_count} metrics ({title} alone has p = {format_p_value(nearest.p)})"
    upper_bounds: dict[str, float] = {}
    for gap in gaps:
        if gap.metric is not None and gap.high is not None:
            upper_bounds[gap.metric] = max(gap.high, upper_bounds.get(gap.metric, 0))
    phrases = []
    for name in sorted(upper_bounds, key=lambda name: name in _BASE_RATE_METRICS)[:_MAX_BOUNDED_GAPS]:
        metric, bound = get_metric(name, task_name), upper_bounds[name]
        size = (
            f"{format_number(100 * bound, 1 if bound >= 0.01 else None)} points"
            if _is_rate(metric)
            else format_number(bound)
        )
        phrases.append(f"{size} in {format_inline_title(metric.title)}")
    if not phrases:
        return f"{sentence}, but the groups are too small to rule out a gap of any size."
    smallest_size = min(group.rows for result in results for group in result.groups)
    return (
        f"{sentence}. With {format_plural(smallest_size, 'row')} in the smallest group, the data could hide a gap of "
        f"up to {join_with_conjunction(phrases, 'or')}."
    )


def build_fairness_section(evaluation: Evaluation, results: list[FairnessResult]) -> SectionResult:
    """Return the `fairness` field with its findings and lead sentences. It is empty if `results` is."""
    if not results:
        return SectionResult()
    confidence, task_name = evaluation.evaluator.confidence, evaluation.rows.task
    requested_groupings = evaluation.dataset.groupings.protected
    kind_count = len({gap.metric for result in results for gap in _list_tested_gaps(result)})
    findings: list[Finding] = []
    equal_results: list[FairnessResult] = []
    untested_results: list[FairnessResult] = []
    for result in results:
        gaps, is_requested = _list_tested_gaps(result), tuple(result.columns) in requested_groupings
        metric_names = [str(gap.metric) for gap in gaps if (gap.p or 0) * kind_count <= 1 - confidence]
        # The gap of the added intersection repeats those of its columns, so it is reported only if they have none.
        if metric_names and (is_requested or not findings):
            findings.append(_build_finding(evaluation, result, [get_metric(name, task_name) for name in metric_names]))
        elif is_requested:
            (equal_results if gaps else untested_results).append(result)
    lead = [finding.message for finding in findings]
    if equal_results:
        lead.append(_describe_undetected_gaps(equal_results, task_name, kind_count))
    skipped_checks = []
    if untested_results:
        columns = _format_columns(untested_results)
        reason = f"no metric is defined in two groups of {MIN_TESTABLE_ROWS} or more rows"
        lead.append(f"Gaps between the groups of {columns} were not checked, because {reason}.")
        skipped_checks.append(f"the groups of {columns} were not compared, because {reason}")
    return SectionResult(
        {"fairness": results},
        findings,
        lead=lead,
        lead_findings=findings,
        check_count=sum(len(_list_tested_gaps(result)) for result in results),
        skipped_checks=skipped_checks,
    )
