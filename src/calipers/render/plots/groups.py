"""Plots of estimates by slice and by protected group."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from calipers.core.document import get_metric_title
from calipers.core.schema.base import Conditions
from calipers.core.schema.report import ReportData
from calipers.core.schema.slices import FairnessResult
from calipers.errors import InputError, format_list
from calipers.formatting import format_condition_value
from calipers.render.plots.axes import PlotLayout
from calipers.render.plots.catalogue import register_plot
from calipers.render.plots.estimates import MAX_ROWS, draw_intervals, format_interval_label, validate_metric_name
from calipers.render.sections.fairness import format_group_name
from calipers.render.sections.slices import (
    get_slice_metric,
    has_chronological_slices,
    list_discovered_slices,
    list_named_slices,
)
from calipers.settings import to_list


def _format_slice_label(where: Conditions) -> str:
    return ", ".join(f"{column} {format_condition_value(condition)}" for column, condition in where.items())


@register_plot(lambda report: report.slices or report.weak_slices)
def slices(
    ax: Axes, report: ReportData, metric: str | None = None, found: bool = False, repeat: bool = True
) -> PlotLayout:
    """Plot `metric` for each requested slice or, with `found=True`, for each slice that the search discovered.

    With `repeat=False`, the discovered slices exclude the requested slices that are weak.
    """
    discovered_slices = report.weak_slices if repeat else list_discovered_slices(report)
    use_discovered = bool(discovered_slices) and (found or not report.slices)
    all_entries = discovered_slices if use_discovered else list_named_slices(report)
    entries = all_entries if not use_discovered and has_chronological_slices(report) else all_entries[:MAX_ROWS]
    metric = validate_metric_name(metric or get_slice_metric(report), entries[0].metrics)
    title = f"{get_metric_title(report, metric)} {'in weak slices' if use_discovered else 'by slice'}"
    if len(entries) < len(all_entries):
        title += f": the worst {len(entries)} of {len(all_entries):,}"
    return draw_intervals(
        ax,
        [_format_slice_label(entry.where) for entry in entries],
        [entry.metrics[metric] for entry in entries],
        title,
        format_interval_label(report, metric),
        reference=("All rows", report.metrics[metric].value) if metric in report.metrics else None,
        highlighted=[index for index, entry in enumerate(entries) if entry.weak],
    )


def _select_fairness_result(report: ReportData, columns: str | Sequence[str] | None) -> FairnessResult:
    """Return the result for the protected `columns`, or the first result if `columns` is None."""
    results = report.fairness or []
    for result in results:
        if columns is None or result.columns == to_list(columns):
            return result
    raise InputError(
        f"The protected columns are {format_list(result.columns for result in results)}.",
        code="unknown_column",
        option="columns",
    )


@register_plot(lambda report: report.fairness)
def fairness(
    ax: Axes, report: ReportData, columns: str | Sequence[str] | None = None, metric: str | None = None
) -> PlotLayout:
    """Plot `metric` for each group of a protected column, or of the intersection of several `columns`."""
    result = _select_fairness_result(report, columns)
    groups = sorted(result.groups, key=lambda group: -group.rows)[:MAX_ROWS]
    metric = validate_metric_name(metric or next(iter(groups[0].metrics)), groups[0].metrics)
    reference_group = next(group for group in result.groups if group.name == result.reference)
    return draw_intervals(
        ax,
        [format_group_name(group) for group in groups],
        [group.metrics[metric] for group in groups],
        f"{get_metric_title(report, metric)} by {', '.join(result.columns)}",
        format_interval_label(report, metric),
        reference=("Reference", reference_group.metrics[metric].value),
    )
