"""Plots of forecasts: a series with its bands, and the error by horizon."""

import itertools
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import EngFormatter, MaxNLocator

from calipers.arrays import Array
from calipers.core.document import get_metric_title
from calipers.core.schema.report import ReportData
from calipers.errors import InputError, format_list, quote_value
from calipers.formatting import format_percent
from calipers.render.plots.axes import (
    BLUE,
    REFERENCE_LINE_STYLE,
    TEXT_COLOR,
    LegendEntry,
    PlotLayout,
    label_axes,
    to_float_array,
)
from calipers.render.plots.catalogue import PlotVariants, register_plot
from calipers.render.plots.text import truncate_label
from calipers.tasks.forecast.schema import ForecastReport, SeriesPath

_MAX_AXIS_RATIO = 2.0


def _list_path_variants(report: ForecastReport) -> PlotVariants:
    paths = report.forecast.paths
    return {f"_{index}" if len(paths) > 1 else "": {"series": path.name} for index, path in enumerate(paths, 1)}


def _get_path(report: ForecastReport, series: object) -> SeriesPath:
    paths = report.forecast.paths
    if path := next((path for path in paths if series is None or path.name == str(series)), None):
        return path
    remedy = f"The report keeps {format_list(path.name for path in paths)}."
    raise InputError(
        f"There is no path of the series {quote_value(series)}.", remedy, code="invalid_option", option="series"
    )


def _set_time_axis(ax: Axes, path: SeriesPath) -> Array:
    """Format the horizontal axis of `ax`, and return the position of each time of `path` on it."""
    if not isinstance(path.times[0], str):
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        return np.array(path.times, float)
    locator = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return date2num(np.array(path.times, "M8[us]"))  # type: ignore[no-untyped-call]


def _format_value_axis(ax: Axes) -> None:
    """Shorten large ticks. Matplotlib's default would put a multiplier or an offset where the title is."""
    low, high = ax.get_ylim()
    ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-7, 15))
    if high - low >= max(1e4, abs(high) / 1e3):
        ax.yaxis.set_major_formatter(EngFormatter(sep=""))


@register_plot(lambda report: isinstance(report, ForecastReport) and report.forecast.paths, _list_path_variants)
def forecasts(ax: Axes, report: ForecastReport, series: object = None) -> PlotLayout:
    """The truth of one series, with its latest forecasts and their interval."""
    path = _get_path(report, series)
    times = _set_time_axis(ax, path)
    forecast, lower, upper = map(to_float_array, (path.forecast, path.lower, path.upper))
    (truth_line,) = ax.plot(times, to_float_array(path.truth), ".-", color=TEXT_COLOR, linewidth=1, markersize=2)
    entries: dict[str, LegendEntry] = {"truth": (truth_line, "Truth")}
    for window in itertools.starmap(slice, itertools.pairwise([*path.starts, len(times)])):
        (line,) = ax.plot(times[window], forecast[window], ".-", color=BLUE, linewidth=1.3, markersize=3)
        entries["forecast"] = line, "Forecast"
        if path.level:
            band = ax.fill_between(times[window], lower[window], upper[window], color=BLUE, alpha=0.18, linewidth=0)
            entries["band"] = band, format_percent(path.level)
    _format_value_axis(ax)
    title = "Forecasts" if path.kind == "only" else f"Forecasts of series {truncate_label(path.name)}"
    return replace(label_axes(ax, title, "Time", "", list(entries.values())), left=0.7)


def _has_horizons(report: ReportData) -> bool:
    return isinstance(report, ForecastReport) and bool(report.forecast.horizons)


@register_plot(_has_horizons)
def error_by_horizon(ax: Axes, report: ForecastReport) -> PlotLayout:
    """The primary metric at each horizon, with its interval and the baseline."""
    entries, name = report.forecast.horizons, report.forecast.metric
    horizons = [(entry.first + entry.last) / 2 for entry in entries]
    estimates = [entry.metrics[name] for entry in entries]
    values, lows, highs = np.array([[each.value, each.low, each.high] for each in estimates]).T
    legend_entries: list[LegendEntry] = [(ax.plot(horizons, values, "o-", color=BLUE, markersize=3.5)[0], "Model")]
    ax.vlines(horizons, lows, highs, color=BLUE, alpha=0.45, linewidth=1.5)
    naive = to_float_array([entry.naive.value if entry.naive else None for entry in entries])
    if np.isfinite(naive).any():
        legend_entries.append((ax.plot(horizons, naive, **REFERENCE_LINE_STYLE)[0], "Baseline"))
    lines = np.append(values, naive)
    if len(lines := lines[np.isfinite(lines)]) and lines.min() > 0:  # a very wide interval would flatten the lines
        ax.set_ylim(0, min(ax.get_ylim()[1], _MAX_AXIS_RATIO * lines.max()))
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    _format_value_axis(ax)
    return replace(
        label_axes(ax, "Error by horizon", "Horizon", get_metric_title(report, name), legend_entries), left=0.7
    )
