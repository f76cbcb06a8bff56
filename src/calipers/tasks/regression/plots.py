"""Plots of a regression model's errors."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from calipers.core.schema.report import ReportData
from calipers.errors import InputError, format_list, quote_value
from calipers.render.plots.axes import (
    BLUE,
    REFERENCE_LINE_STYLE,
    UNIT_AXIS_LIMITS,
    PlotLayout,
    label_axes,
    to_float_array,
)
from calipers.render.plots.catalogue import PlotVariants, register_plot
from calipers.render.plots.text import estimate_text_width, truncate_label
from calipers.results import Estimate
from calipers.tasks.regression.schema import RegressionReport, TargetResiduals

_ERROR_LABEL = "Prediction minus truth"


def _has_residuals(report: ReportData) -> bool:
    return isinstance(report, RegressionReport) and bool(report.residuals)


def _list_target_variants(report: RegressionReport) -> PlotVariants:
    """Return the options of each target's file. Suffixes are numbers, since a target may not be a valid file name."""
    if len(report.residuals) == 1:
        return {"": {"target": report.residuals[0].target}}
    return {f"_{number}": {"target": entry.target} for number, entry in enumerate(report.residuals, 1)}


_register_target_plot = register_plot(_has_residuals, _list_target_variants)


def _get_target_residuals(report: RegressionReport, target: object) -> TargetResiduals:
    """Return the residuals of `target`, or of the first target if it is None."""
    for entry in report.residuals:
        if target is None or entry.target == target:
            return entry
    names = format_list(entry.target for entry in report.residuals)
    raise InputError(
        f"There is no target {quote_value(target)}.",
        f"The targets are {names}.",
        code="invalid_option",
        option="target",
    )


def _format_axes(
    ax: Axes, report: RegressionReport, entry: TargetResiduals, title: str, x_label: str, y_label: str
) -> PlotLayout:
    """Set the ticks, the title and the axis labels of `ax`, and return a layout that fits them."""
    # Matplotlib's default would put a multiplier or an offset where the title is.
    ax.ticklabel_format(useOffset=False, scilimits=(-7, 15))
    tick_label_widths = []
    for axis in (ax.xaxis, ax.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        if high - low >= max(1e4, abs(high) / 1e3):
            axis.set_major_formatter(EngFormatter(sep=""))
        tick_label_widths.append(
            max(map(estimate_text_width, axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))))
        )
    if tick_label_widths[0] > 0.5:
        ax.locator_params(axis="x", nbins=3)
    if len(report.residuals) > 1:
        title += f": {truncate_label(entry.target)}"
    return replace(label_axes(ax, title, x_label, y_label), left=max(PlotLayout.left, tick_label_widths[1] + 0.35))


def _draw_points(ax: Axes, report: RegressionReport, x: ArrayLike, y: ArrayLike) -> str:
    """Draw the points. Return a suffix for the axis label with their count, or "" if every row is drawn."""
    (points,) = ax.plot(x, y, "o", color=BLUE, alpha=0.5, markersize=3.2, markeredgewidth=0)
    point_count = len(points.get_path())
    return f" ({point_count} of {report.rows:,} rows)" if point_count < report.rows else ""


@_register_target_plot
def predicted_vs_actual(ax: Axes, report: RegressionReport, target: object = None) -> PlotLayout:
    """Predictions against true values, for the first target or the one named."""
    entry = _get_target_residuals(report, target)
    truth, prediction = to_float_array(entry.points.truth), to_float_array(entry.points.prediction)
    count_suffix = _draw_points(ax, report, truth, prediction)
    limits = [min(truth.min(), prediction.min()), max(truth.max(), prediction.max())]
    ax.plot(limits, limits, **REFERENCE_LINE_STYLE)
    return _format_axes(ax, report, entry, "Predicted against actual", f"Actual{count_suffix}", "Predicted")


@_register_target_plot
def residuals(ax: Axes, report: RegressionReport, target: object = None) -> PlotLayout:
    """Errors against predictions, for the first target or the one named."""
    entry = _get_target_residuals(report, target)
    truth, prediction = to_float_array(entry.points.truth), to_float_array(entry.points.prediction)
    count_suffix = _draw_points(ax, report, prediction, prediction - truth)
    ax.axhline(0, **REFERENCE_LINE_STYLE)
    return _format_axes(ax, report, entry, "Residuals", f"Predicted{count_suffix}", _ERROR_LABEL)


@_register_target_plot
def error_distribution(ax: Axes, report: RegressionReport, target: object = None) -> PlotLayout:
    """A histogram of the errors, for the first target or the one named."""
    entry = _get_target_residuals(report, target)
    shares, edges = to_float_array(entry.histogram.shares), entry.histogram.edges
    ax.stairs(shares, edges, fill=True, facecolor=(BLUE, 0.25), edgecolor=BLUE, linewidth=1)
    ax.axvline(0, **REFERENCE_LINE_STYLE)
    return _format_axes(ax, report, entry, "Distribution of errors", _ERROR_LABEL, "Share of rows")


def _draw_shares(ax: Axes, shares_by_level: dict[float, Estimate]) -> None:
    """Draw each observed share with its confidence interval against its nominal level."""
    levels = list(shares_by_level)
    values, lows, highs = np.array([(share.value, share.low, share.high) for share in shares_by_level.values()]).T
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    ax.vlines(levels, lows, highs, color=BLUE, linewidth=1.2)
    ax.plot(levels, values, "o", color=BLUE, markersize=3.5)
    limits = max(UNIT_AXIS_LIMITS[0], np.nanmin([*levels, *values, *lows]) - 0.1), UNIT_AXIS_LIMITS[1]
    ax.set(xlim=limits, ylim=limits)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


@register_plot(lambda report: isinstance(report, RegressionReport) and report.intervals and report.intervals.levels)
def coverage_by_level(ax: Axes, report: RegressionReport) -> PlotLayout:
    """The observed coverage of each prediction interval against its nominal level."""
    assert report.intervals
    _draw_shares(ax, {entry.level: entry.coverage for entry in report.intervals.levels})
    return label_axes(ax, "Coverage by level", "Nominal coverage", "Observed coverage")


@register_plot(lambda report: isinstance(report, RegressionReport) and report.intervals)
def quantile_calibration(ax: Axes, report: RegressionReport) -> PlotLayout:
    """The share of true values at or under each predicted quantile, against its level."""
    assert report.intervals
    _draw_shares(ax, {entry.level: entry.share_below for entry in report.intervals.quantiles})
    return label_axes(ax, "Calibration of quantiles", "Quantile level", "Truth at or under it")
