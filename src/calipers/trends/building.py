"""Collect the metrics and the slices of several reports into series."""

import datetime
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from calipers.core.schema.overview import MetricDescription
from calipers.core.schema.report import ReportData
from calipers.core.schema.slices import SliceResult
from calipers.errors import InputError, format_list, quote_value, suggest_closest_match
from calipers.formatting import join_with_conjunction
from calipers.results import Estimate
from calipers.trends.differences import compare_inputs
from calipers.trends.findings import list_finding_changes, list_standing_findings
from calipers.trends.ordering import SourceReport, label_reports, sort_reports
from calipers.trends.schema import Change, MetricTrend, SliceTrend, TrendData, TrendReport

_MAX_HEADLINE_COUNT = 6


def _check_sources(sources: Sequence[SourceReport]) -> None:
    if len(sources) < 2:
        cause = f"A trend needs two or more reports, and got {sources[0].name + ' alone' if sources else 'none'}."
        remedy = "Give a saved JSON report for each version or date. To show one report, use `calipers render`."
        raise InputError(cause, remedy, code="too_few_reports")
    names_by_task = defaultdict(list)
    for source in sources:
        names_by_task[source.data.task].append(source.name)
    if len(names_by_task) > 1:
        groups = [f"{task} ({format_list(names, 3)})" for task, names in names_by_task.items()]
        cause = f"The reports are of different tasks: {join_with_conjunction(groups)}."
        raise InputError(cause, "Give the reports of one task.", code="mixed_tasks")


def _compute_change(old: Estimate, new: Estimate) -> Change:
    has_intervals = math.isfinite(old.low + old.high + new.low + new.high)
    intervals_overlap = old.low <= new.high and new.low <= old.high if has_intervals else None
    return Change(value=new.value - old.value, intervals_overlap=intervals_overlap)


def _build_metric_trend(name: str, description: MetricDescription, estimates: list[Estimate | None]) -> MetricTrend:
    defined = [estimate for estimate in estimates if estimate and estimate.defined]
    return MetricTrend(
        name=name,
        title=description.title,
        better=description.better,
        estimates=estimates,
        change=_compute_change(defined[0], defined[-1]) if len(defined) > 1 else None,
        latest_change=_compute_change(*defined[-2:]) if len(defined) > 1 else None,
    )


def _build_metric_trends(reports: Sequence[ReportData]) -> dict[str, MetricTrend]:
    """Return each metric that any report has, in the order of the latest reports."""
    trends = {}
    for report in reversed(reports):
        for name in report.metrics:
            if name not in trends:
                estimates = [other.metrics.get(name) for other in reports]
                trends[name] = _build_metric_trend(name, report.about[name], estimates)
    return trends


def _select_headline(metrics: dict[str, MetricTrend], last: ReportData, requested: Sequence[str]) -> list[str]:
    """Return the `requested` metrics, or else those headlines of the `last` report that have two or more values."""
    shared_names = [name for name, metric in metrics.items() if metric.change is not None]
    if not shared_names:
        cause = "No metric has a value in two of the reports."
        raise InputError(cause, "Evaluate each version with the same --metric.", code="no_shared_metric")
    for name in requested:
        if name not in shared_names:
            cause = f"Fewer than two reports have the metric {quote_value(name)}."
            remedy = suggest_closest_match(name, shared_names).strip() or f"Use {format_list(shared_names, 20)}."
            raise InputError(cause, remedy, code="unknown_metric", option="metrics")
    names = [name for name in dict.fromkeys([last.primary, *last.headline]) if name in shared_names]
    return list(dict.fromkeys(requested)) or (names or shared_names)[:_MAX_HEADLINE_COUNT]


def _is_portable(entry: SliceResult) -> bool:
    """Return whether the slice means the same in any report, which a row number or "any of 12 others" does not."""
    conditions = (condition for condition in entry.where.values() if isinstance(condition, dict))
    return all(condition.keys().isdisjoint({"value_of_row", "other"}) for condition in conditions)


def _build_slice_trend(entries: list[SliceResult | None], reports: Sequence[ReportData], primary: str) -> SliceTrend:
    """Return the series of one slice, in `primary` unless another metric is in more of its `entries`."""
    present = [(entry, report) for entry, report in zip(entries, reports, strict=True) if entry]
    counts = Counter(name for entry, report in present for name in entry.metrics if name in report.about)
    name = max(counts, key=lambda name: (counts[name], name == primary))
    description = next(report.about[name] for _, report in reversed(present) if name in report.about)
    return SliceTrend(
        name=present[-1][0].name,
        where=present[-1][0].where,
        rows=[entry.rows if entry else None for entry in entries],
        weak=[entry.weak if entry else None for entry in entries],
        metric=_build_metric_trend(
            name, description, [entry.metrics.get(name) if entry else None for entry in entries]
        ),
    )


def _build_slice_trends(reports: Sequence[ReportData], primary: str) -> list[SliceTrend]:
    """Return the slices with equal conditions in two or more reports: weak in the last, then most often weak, first."""
    entries_by_key: dict[str, list[SliceResult | None]] = defaultdict(lambda: [None] * len(reports))
    for index, report in reversed(list(enumerate(reports))):
        for entry in filter(_is_portable, (*report.weak_slices, *report.slices)):
            entries_by_key[json.dumps(entry.where, sort_keys=True)][index] = entry
    trends = [
        _build_slice_trend(entries, reports, primary)
        for entries in entries_by_key.values()
        if sum(entry is not None for entry in entries) > 1
    ]
    return sorted(trends, key=lambda trend: (not trend.weak[-1], -trend.weak.count(True)))


def _generate_notes(reports: Sequence[ReportData], labels: Sequence[str], has_ties: bool) -> Iterator[str]:
    if has_ties:
        yield "Some reports have the same date and version, and are in the order given. Set --date or --model-version."
    for (old, new), label in zip(pairwise(reports), labels[1:], strict=True):
        versions = [(report.provenance.versions.get("calipers"), bool(report.diagnosis)) for report in (old, new)]
        if versions[0] != versions[1]:
            yield (
                f"Another release of Calipers wrote {label} than the report before it, so a finding that appears or "
                "goes away there may reflect a change in the checks."
            )


def build_trend(sources: Sequence[SourceReport], requested_metrics: Sequence[str]) -> TrendData:
    """Return the trend of `sources`. Raises `InputError` unless they are two or more dated reports of one task."""
    _check_sources(sources)
    sources, has_ties = sort_reports(sources)
    reports, labels = [source.data for source in sources], label_reports(sources)
    metrics, start = _build_metric_trends(reports), sources[0].time
    headline = _select_headline(metrics, reports[-1], requested_metrics)
    comparisons = [None, *(compare_inputs(old, new) for old, new in pairwise(reports))]
    entries = [
        TrendReport(
            label=label,
            file=source.file_name,
            date=source.data.header.date,
            day=(source.time - start) / datetime.timedelta(days=1),
            model=source.data.header.model,
            data=source.data.header.data,
            confidence=source.data.confidence,
            comparison=comparison,
        )
        for source, label, comparison in zip(sources, labels, comparisons, strict=True)
    ]
    return TrendData(
        task=reports[0].task,
        primary=headline[0],
        headline=headline,
        is_labelled_by_date=all(entry.label == entry.date for entry in entries),
        reports=entries,
        metrics=metrics,
        slices=_build_slice_trends(reports, headline[0]),
        finding_changes=list_finding_changes(reports, labels),
        standing_findings=list_standing_findings(reports, labels),
        notes=list(_generate_notes(reports, labels, has_ties)),
    )
