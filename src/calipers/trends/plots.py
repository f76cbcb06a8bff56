"""The plots of a trend: one metric over the reports, on all rows or in one slice."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from calipers.core.document import Figure
from calipers.render.plots.axes import BLUE, MUTED_COLOR, PLOT_WIDTH_INCHES, PlotLayout, label_axes, to_float_array
from calipers.render.plots.text import estimate_text_width, get_literal_text_style, truncate_label
from calipers.results import Estimate
from calipers.trends.schema import TrendData

_MARGIN_SHARE = 0.1  # of the span of the reports, on each side
_HEIGHT_INCHES = 1.9


def _get_positions(trend: TrendData) -> list[float]:
    """Return the x of each report, from 0 to 1: by time if dates label them, and otherwise evenly spaced."""
    if trend.is_labelled_by_date and (span := trend.reports[-1].day):
        return [report.day / span for report in trend.reports]
    return np.linspace(0, 1, len(trend.reports)).tolist()


def _label_reports(ax: Axes, trend: TrendData, positions: Sequence[float]) -> None:
    """Label as many reports as fit without overlap, from the last one back."""
    labels = [truncate_label(report.label, 0.9) for report in trend.reports]
    min_gap = (max(map(estimate_text_width, labels)) + 0.12) / PLOT_WIDTH_INCHES * (1 + 2 * _MARGIN_SHARE)
    indices = [len(labels) - 1]
    for index in reversed(range(len(labels))):
        if positions[indices[0]] - positions[index] >= min_gap:
            indices.insert(0, index)
    shown_labels = [labels[index] for index in indices]
    ax.set_xticks([positions[index] for index in indices], shown_labels, **get_literal_text_style(*shown_labels))
    ax.set_xlim(-_MARGIN_SHARE, 1 + _MARGIN_SHARE)


def _draw_series(ax: Axes, positions: Sequence[float], estimates: Sequence[Estimate | None], color: str) -> Artist:
    values, lows, highs = (
        to_float_array([getattr(estimate, name, None) for estimate in estimates]) for name in ("value", "low", "high")
    )
    ax.vlines(positions, lows, highs, color=color, linewidth=1)
    return ax.plot(positions, values, "o-", color=color, linewidth=1.2, markersize=4 if len(values) < 25 else 2)[0]


def _draw_trend(ax: Axes, trend: TrendData, metric: str, slice_index: int | None = None) -> PlotLayout:
    positions, overall = _get_positions(trend), trend.metrics.get(metric)
    _label_reports(ax, trend, positions)
    for index in trend.marked_indices:
        ax.axvline((positions[index - 1] + positions[index]) / 2, color=MUTED_COLOR, linewidth=0.8, linestyle=":")
    if slice_index is None:
        assert overall
        _draw_series(ax, positions, overall.estimates, BLUE)
        layout = label_axes(ax, truncate_label(overall.title, PLOT_WIDTH_INCHES), "", "")
    else:
        entry = trend.slices[slice_index]
        legend = [(_draw_series(ax, positions, overall.estimates, MUTED_COLOR), "All rows")] if overall else []
        legend.insert(0, (_draw_series(ax, positions, entry.metric.estimates, BLUE), "The slice"))
        layout = label_axes(ax, truncate_label(entry.name, PLOT_WIDTH_INCHES - 0.4), "", entry.metric.title, legend)
    ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-7, 15))
    ax.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    tick_labels = ax.yaxis.get_major_formatter().format_ticks(list(ax.get_yticks()))
    left = max(layout.left, max(map(estimate_text_width, tick_labels)) + 0.35)
    return replace(layout, height=_HEIGHT_INCHES, bottom=0.28, left=left)


def create_draw_function(trend: TrendData, figure: Figure) -> Callable[[Axes], PlotLayout]:
    """Return the function that draws `figure`, whose options are "metric" and, for a slice, "slice_index"."""
    return partial(_draw_trend, trend=trend, **figure.options)  # type: ignore[arg-type]
