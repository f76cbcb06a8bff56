"""Flatten every estimate of a report into one long table."""

import math
from collections.abc import Iterator

import polars as pl

from calipers.core.schema.base import Estimates
from calipers.core.schema.report import ReportData
from calipers.data.rows import Label

_TABLE_SCHEMA = {
    "scope": pl.String,
    "group": pl.String,
    "metric": pl.String,
    **dict.fromkeys(("value", "low", "high"), pl.Float64),
    "method": pl.String,
    "note": pl.String,
}


def _list_estimate_groups(report: ReportData) -> Iterator[tuple[str, Label | None, Estimates]]:
    """Yield the scope, the group and the estimates of each entry of `report`."""
    yield "overall", None, report.metrics
    yield "baseline", None, report.baseline.metrics
    yield "over_baseline", None, report.baseline.delta
    yield from (("class", entry.label, entry.metrics) for entry in report.classes)
    yield from (("model", model.name, model.metrics) for model in report.models)
    yield from (("comparison", f"{pair.b} - {pair.a}", {pair.metric: pair.difference}) for pair in report.comparisons)
    yield from (("fold", fold.fold, fold.metrics) for fold in report.folds)
    yield from (("fold_train", fold.fold, fold.train_metrics) for fold in report.folds)
    yield from (("period", period.name, period.metrics) for period in report.periods or ())
    yield from (
        ("change", str(change.time), {change.metric: change.difference}) for change in report.change_points or ()
    )
    if report.training:
        yield "train", None, report.training.metrics
        yield from (("fitted_baseline", baseline.name, baseline.metrics) for baseline in report.training.baselines)
    for scope, entries in (("slice", report.slices), ("weak_slice", report.weak_slices)):
        yield from ((scope, entry.name, entry.metrics) for entry in entries)
        yield from ((f"{scope}_over_rest", entry.name, entry.difference) for entry in entries)
    for section in report.fairness or ():
        yield from (("group", group.name, group.metrics) for group in section.groups)
        yield from (("group_over_reference", group.name, group.difference) for group in section.groups)
        yield "gap", ", ".join(section.columns), {name: gap.estimate for name, gap in section.gaps.items()}
    gains = [(f"{number}. {finding.code}", finding.gain) for number, finding in enumerate(report.findings, 1)]
    yield from (("gain", name, {gain.metric: gain.estimate}) for name, gain in gains if gain)
    if report.diagnosis and (total_gain := report.diagnosis.gain):
        yield "total_gain", None, {total_gain.metric: total_gain.estimate}
    yield from report.list_task_estimates()


def build_long_table(report: ReportData) -> pl.DataFrame:
    """Return one row for each estimate of `report`, with null for an undefined number."""
    rows = [
        (
            scope,
            None if group is None else str(group),
            metric,
            *(float(x) if math.isfinite(x) else None for x in (estimate.value, estimate.low, estimate.high)),
            estimate.method,
            estimate.note,
        )
        for scope, group, estimates in _list_estimate_groups(report)
        for metric, estimate in estimates.items()
    ]
    return pl.DataFrame(rows, _TABLE_SCHEMA, orient="row")
