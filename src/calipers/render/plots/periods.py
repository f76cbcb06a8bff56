"""The plot of a metric over time."""

import datetime
import itertools
import math
from dataclasses import replace

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from calipers.core.document import get_metric_title
from calipers.core.schema.periods import Time
from calipers.core.schema.report import ReportData
from calipers.render.plots.axes import (
    BLUE,
    GRID_COLOR,
    RED,
    REFERENCE_LINE_STYLE,
    LegendEntry,
    PlotLayout,
    label_axes,
    to_float_array,
)
from calipers.render.plots.catalogue import register_plot
from calipers.render.plots.estimates import validate_metric_name

_WIDTH_INCHES = 6.2
_MAX_MARKED_PERIODS = 60  # with more, the intervals are a band


def _to_coordinate(time: Time) -> float:
    if not isinstance(time, str):
        return time
    return float(dates.date2num(datetime.datetime.fromisoformat(time)))  # type: ignore[no-untyped-call]


def _draw_levels(ax: Axes, report: ReportData, metric: str, start: float, end: float) -> list[LegendEntry]:
    """Draw the value of `metric` between its change points, or on all rows if it has none."""
    if not (changes := [change for change in report.change_points or () if change.metric == metric]):
        value = report.metrics[metric].value
        return [(ax.axhline(value, **REFERENCE_LINE_STYLE), "All rows")] if math.isfinite(value) else []
    times = [_to_coordinate(change.time) for change in changes]
    levels = [changes[0].before, *(change.after for change in changes)]
    for level, bounds in zip(levels, itertools.pairwise([start, *times, end]), strict=True):
        ax.plot(bounds, [level.value] * 2, **REFERENCE_LINE_STYLE)
    lines = [ax.axvline(time, color=RED, linewidth=1.2) for time in times]
    return [(lines[0], "Change point")]


@register_plot(lambda report: report.periods)
def periods(ax: Axes, report: ReportData, metric: str | None = None) -> PlotLayout:
    """Plot `metric` (default: the primary metric) in each period with its interval, and the change points."""
    entries, timeline = report.periods, report.timeline
    assert entries and timeline
    metric = validate_metric_name(metric or report.primary, entries[0].metrics)
    starts, ends = np.array([[_to_coordinate(entry.start), _to_coordinate(entry.end)] for entry in entries]).T
    values, lows, highs = (
        to_float_array([getattr(entry.metrics[metric], name) for entry in entries]) for name in ("value", "low", "high")
    )
    unlabeled_start = _to_coordinate(timeline.unlabeled.start) if timeline.unlabeled else math.inf
    centres = starts if timeline.period == 1 else (starts + np.minimum(ends, np.maximum(starts, unlabeled_start))) / 2
    if len(entries) <= _MAX_MARKED_PERIODS:
        ax.vlines(centres, lows, highs, color=BLUE, linewidth=1.5)
        ax.plot(centres, values, "o-", color=BLUE, linewidth=0.8, markersize=4.5)
    else:
        ax.fill_between(centres, lows, highs, color=BLUE, alpha=0.2, linewidth=0)
        ax.plot(centres, values, color=BLUE, linewidth=1)
    labeled_end = max(end for end, entry in zip(ends, entries, strict=True) if entry.rows)
    legend_entries = _draw_levels(ax, report, metric, starts[0], min(labeled_end, unlabeled_start))
    if timeline.unlabeled:
        legend_entries.append((ax.axvspan(unlabeled_start, ends[-1], color=GRID_COLOR, zorder=0), "No truth yet"))
    if isinstance(entries[0].start, str):
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=9))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    title = get_metric_title(report, metric)
    layout = label_axes(ax, f"{title} by {timeline.period_noun}", timeline.column, title, legend_entries)
    return replace(layout, width=_WIDTH_INCHES, height=2.2)
