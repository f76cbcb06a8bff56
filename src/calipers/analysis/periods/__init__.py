"""Results over time: the metrics by period, change points, and the latest rows that have no truth yet."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from calipers.analysis.periods.changes import find_change_points, has_estimable_noise
from calipers.analysis.periods.drift import Fall, FallDiagnosis, describe_changes, list_falls
from calipers.analysis.periods.estimates import TimeEvaluator
from calipers.analysis.periods.grid import TimeGrid, build_cell_grid, build_period_grid
from calipers.analysis.periods.unlabeled import build_unlabeled_finding, measure_shifts, summarize_shifts
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.schema.periods import ChangePoint, PeriodResult, Timeline, UnlabeledRows
from calipers.core.section import SectionResult
from calipers.errors import format_plural
from calipers.formatting import format_code, format_inline_title, format_number
from calipers.inference.distributions import compute_normal_quantile
from calipers.ingestion.times import find_unlabeled_rows, get_time_column, read_times
from calipers.partitioned.operations import (
    compute_range,
    map_elementwise,
    map_partitions,
    map_reduce,
    persist_partitions,
)
from calipers.results import Estimate, Finding

_NO_TRUTH_ESTIMATE = Estimate(math.nan, note="these rows have no truth yet")
# Of the metric on all rows. A step in the last quarter is 2.3 times as uncertain, and is mostly found at a z of 6.
_DETECTABLE_STANDARD_ERRORS = 14
_MAX_UNLABELED_EXCESS = 0.1  # of the share of unlabeled rows during a fall, over that at other times


def _measure_periods(
    evaluator: TimeEvaluator, grid: TimeGrid, times: Array, unlabeled_times: Array | None
) -> list[PeriodResult]:
    periods, metrics = grid.assign_rows(times), evaluator.evaluation.metrics
    estimates = iter(evaluator.estimate_periods(periods.select_groups(np.flatnonzero(periods.sizes)), metrics))
    unlabeled_counts = 0 * periods.sizes if unlabeled_times is None else grid.assign_rows(unlabeled_times).sizes
    return [
        PeriodResult(
            start=grid.length.format_time(start),
            end=grid.length.format_time(end),
            name=grid.length.format_period(start, end),
            rows=int(row_count),
            unlabeled=int(unlabeled_count),
            metrics=next(estimates) if row_count else {metric.name: _NO_TRUTH_ESTIMATE for metric in metrics},
        )
        for start, end, row_count, unlabeled_count in zip(
            grid.starts, grid.length.find_ends(grid.starts), periods.sizes, unlabeled_counts, strict=True
        )
    ]


def _select_times(times: Array, mask: Array) -> Array | None:
    selected = persist_partitions(map_partitions(np.compress, mask, times))
    return selected if len(selected) else None


def _describe_recent_rows(
    evaluation: Evaluation, column: str, cells: TimeGrid, is_unlabeled: Array, last_time: float
) -> UnlabeledRows | None:
    """Return the summary of the input rows that are unlabeled and not earlier than `last_time`, if there are any."""
    all_times = read_times(evaluation.dataset, is_all_input=True)
    is_recent = map_elementwise(lambda mask, times: mask & (times >= last_time), is_unlabeled, all_times)
    if (recent_times := _select_times(all_times, is_recent)) is None:
        return None
    start = cells.length.format_time(map_reduce(cells.length.find_starts, recent_times, merge=np.union1d)[0])
    return summarize_shifts(start, len(recent_times), measure_shifts(evaluation, column, is_recent, len(recent_times)))


def _is_selective(fall: Fall, periods: Sequence[PeriodResult], recent_count: int) -> bool:
    """Return whether the truth is missing much more often during `fall`, apart from the last `recent_count` rows."""
    counts = np.array([[period.unlabeled, period.rows + period.unlabeled] for period in periods], float)
    last_labeled = max(index for index, period in enumerate(periods) if period.rows)
    counts[last_labeled] += counts[last_labeled + 1 :].sum(0) - recent_count
    counts[last_labeled + 1 :] = 0
    is_during = np.array([period.end for period in periods]) > np.array(fall.changes[0].time)
    if fall.recovery:
        is_during &= np.array([period.start for period in periods]) < np.array(fall.recovery.time)
    during, other = (counts[mask].sum(0) for mask in (is_during, ~is_during))
    return bool(during[0] / max(during[1], 1) - other[0] / max(other[1], 1) > _MAX_UNLABELED_EXCESS)


def _describe_course(
    evaluation: Evaluation, timeline: Timeline, periods: Sequence[PeriodResult], changes: Sequence[ChangePoint]
) -> str:
    """Return the verdict's sentence on a metric that never fell."""
    metric, labeled = evaluation.primary_metric, [period for period in periods if period.rows]
    if changes:
        return describe_changes(metric.title, timeline.column, changes)
    title = format_inline_title(metric.title)
    overall = evaluation.evaluator.estimate_metric(metric)
    if not timeline.tested:
        reason = "it has no interval" if math.isnan(overall.low) else "the rows or their distinct times are too few"
        return f"No change in {title} could be tested for, because {reason}."
    standard_error = (overall.high - overall.low) / 2 / compute_normal_quantile(evaluation.evaluator.confidence)
    size = float(f"{_DETECTABLE_STANDARD_ERRORS * standard_error:.1g}")
    is_large = size > (metric.range[1] - metric.range[0]) / 2
    missed = "Even a large one" if is_large else f"One under {format_number(size, -math.floor(math.log10(size)))}"
    return (
        f"No change in {title} was found over {format_plural(len(labeled), timeline.period_noun)}. "
        f"{missed} in the last quarter of the rows could have been missed."
    )


def _list_assumptions(evaluator: TimeEvaluator, timeline: Timeline, periods: Sequence[PeriodResult]) -> list[str]:
    evaluation = evaluator.evaluation
    length = f"one {timeline.period}" if str(timeline.period).isalpha() else timeline.period
    hint = "" if evaluation.settings.period is not None else " To change that, give --period."
    assumptions = [f"The time is {format_code(timeline.column)}, in periods of {length}.{hint}"]
    if timeline.tested and not has_estimable_noise(evaluator) and not evaluation.settings.assumes_independent_rows:
        assumptions.append(
            "There are too few distinct times to measure how results vary over time, so the intervals of periods and "
            "the test for a change allow only for the sampling of rows."
        )
    if any("autocorrelation" in (entry.method or "") for period in periods for entry in period.metrics.values()):
        assumptions.append(
            "Where a metric varies over time by more than the sampling of rows explains, its intervals by period are "
            "widened to match."
        )
    return assumptions


def add_periods(evaluation: Evaluation, merged: SectionResult) -> SectionResult:
    """Return `merged`, the result of all other sections, with the results over time if the option `time` is given.

    A finding of `merged` that is about the same rows as a fall of the primary metric is merged into that fall's.
    """
    dataset, metric = evaluation.dataset, evaluation.primary_metric
    if (column := get_time_column(dataset)) is None:
        return merged
    times, has_dates = persist_partitions(read_times(dataset)), dataset.get_column(column).dtype.is_temporal()
    cells = build_cell_grid(evaluation, has_dates, times)
    unlabeled_times = recent = None
    if (is_unlabeled := find_unlabeled_rows(dataset, evaluation.settings)) is not None:
        unlabeled_times = _select_times(read_times(dataset, is_all_input=True), is_unlabeled)
        recent = _describe_recent_rows(evaluation, column, cells, is_unlabeled, compute_range(times)[1])
    grid = build_period_grid(evaluation, has_dates, times, *([] if unlabeled_times is None else [unlabeled_times]))
    evaluator = TimeEvaluator(evaluation, cells.assign_rows(times))
    periods, changes = _measure_periods(evaluator, grid, times, unlabeled_times), find_change_points(evaluator, cells)
    timeline = Timeline(column=column, period=grid.length.name, tested=changes is not None, unlabeled=recent)
    findings: list[Finding] = list(merged.findings)
    stated: list[Finding] = []
    for fall in list_falls(changes or [], metric.direction):
        is_selective = _is_selective(fall, periods, recent.rows if recent else 0)
        finding, replaced = FallDiagnosis(evaluation, column, fall).build_finding(findings, is_selective)
        findings = [other for other in findings if other not in replaced]
        stated.append(finding)
    lead = [] if stated else [_describe_course(evaluation, timeline, periods, changes or [])]
    stated += [build_unlabeled_finding(recent)] if recent else []
    return msgspec.structs.replace(
        merged,
        fields={**merged.fields, "periods": periods, "change_points": changes or [], "timeline": timeline},
        findings=[*stated, *findings],
        assumptions=[*merged.assumptions, *_list_assumptions(evaluator, timeline, periods)],
        lead=[*merged.lead, *lead, *(finding.message for finding in stated)],
        lead_findings=[*merged.lead_findings, *stated],
        check_count=merged.check_count + timeline.tested,
    )
