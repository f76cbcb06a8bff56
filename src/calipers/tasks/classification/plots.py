"""The plots of a classification report: ranking, thresholds, calibration, per-class results and confusions."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from calipers.core.document import get_metric_title
from calipers.core.schema.report import ReportData
from calipers.formatting import format_count, format_percent
from calipers.render.plots.axes import (
    BLUE,
    MUTED_COLOR,
    RED,
    REFERENCE_LINE_STYLE,
    SERIES_COLORS,
    UNIT_AXIS_LIMITS,
    PlotLayout,
    draw_line,
    label_axes,
    to_float_array,
)
from calipers.render.plots.catalogue import register_plot
from calipers.render.plots.estimates import MAX_ROWS, draw_intervals, format_interval_label
from calipers.render.plots.matrices import draw_heat_map, select_labels
from calipers.render.plots.text import truncate_label
from calipers.tasks.classification.render.classes import has_class_metrics, sort_classes_by_metric
from calipers.tasks.classification.rows import get_class_noun
from calipers.tasks.classification.schema import ClassCurve, ClassificationReport

type LegendEntries = list[tuple[Artist, object]]


def _has_curves(report: ReportData) -> bool:
    return isinstance(report, ClassificationReport) and bool(report.curves)


def _has_calibration(report: ReportData) -> bool:
    return isinstance(report, ClassificationReport) and bool(report.calibration)


def _has_class_results(report: ReportData) -> bool:
    return isinstance(report, ClassificationReport) and has_class_metrics(report)


def _has_confusion(report: ReportData) -> bool:
    return isinstance(report, ClassificationReport) and bool(report.confusion)


def _get_curves(report: ClassificationReport) -> list[ClassCurve]:
    assert report.curves
    return report.curves


def _draw_operating_point(
    ax: Axes, report: ClassificationReport, x: Sequence[float | None], y: Sequence[float | None]
) -> LegendEntries:
    """Mark the point of `x` and `y`, which are series of the first curve, at the threshold, if there is one curve."""
    curves = _get_curves(report)
    if len(curves) > 1 or report.threshold is None or report.threshold.value not in curves[0].threshold:
        return []
    index = curves[0].threshold.index(report.threshold.value)
    marker = ax.plot(to_float_array([x[index]]), to_float_array([y[index]]), "o", color=RED)[0]
    return [(marker, f"Threshold {report.threshold.value:.3g}")]


def _draw_threshold_line(ax: Axes, report: ClassificationReport) -> None:
    if report.threshold is not None:
        ax.axvline(report.threshold.value, **REFERENCE_LINE_STYLE)


@register_plot(_has_curves)
def roc(ax: Axes, report: ClassificationReport) -> PlotLayout:
    """Recall against the false positive rate, with the line of chance."""
    curves = _get_curves(report)
    legend_entries: LegendEntries = [
        (draw_line(ax, index, [0, *curve.fpr], [0, *curve.tpr]), curve.label) for index, curve in enumerate(curves)
    ]
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    ax.set(xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)
    legend_entries += _draw_operating_point(ax, report, curves[0].fpr, curves[0].tpr)
    return label_axes(ax, "ROC", "False positive rate", "Recall", legend_entries)


@register_plot(_has_curves)
def precision_recall(ax: Axes, report: ClassificationReport) -> PlotLayout:
    """Precision against recall, with each base rate."""
    curves = _get_curves(report)
    legend_entries: LegendEntries = []
    for index, curve in enumerate(curves):
        first_precision = next((value for value in curve.precision if value is not None), None)
        # Draw steps, as average precision sums them: linear interpolation would overstate the precision.
        line = draw_line(ax, index, [0, *curve.tpr], [first_precision, *curve.precision], "steps-pre")
        legend_entries.append((line, curve.label))
        base_rate_color = SERIES_COLORS[index % len(SERIES_COLORS)] if len(curves) > 1 else MUTED_COLOR
        ax.axhline(curve.base_rate, **REFERENCE_LINE_STYLE).set_color(base_rate_color)
    ax.set(xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)
    legend_entries += _draw_operating_point(ax, report, curves[0].tpr, curves[0].precision)
    return label_axes(ax, "Precision and recall", "Recall", "Precision", legend_entries)


@register_plot(_has_curves)
def threshold(ax: Axes, report: ClassificationReport) -> PlotLayout:
    """Precision, recall and F1 at each threshold, for the positive class or the one that ranks worst."""
    curve = _get_curves(report)[0]
    series = {"Precision": curve.precision, "Recall": curve.tpr, "F1": curve.f1}
    legend_entries: LegendEntries = [
        (draw_line(ax, index, [*curve.threshold], values, "steps-post"), name)
        for index, (name, values) in enumerate(series.items())
    ]
    _draw_threshold_line(ax, report)
    ax.set(ylim=UNIT_AXIS_LIMITS)
    ax.locator_params(nbins=6)
    return label_axes(ax, f"Class {truncate_label(curve.label)}, by threshold", "Threshold", "Value", legend_entries)


@register_plot(_has_curves)
def scores(ax: Axes, report: ClassificationReport) -> PlotLayout:
    """The scores of the positive class, or of the one that ranks worst, and of the other rows."""
    curve = _get_curves(report)[0]
    histogram = curve.histogram
    legend_entries: LegendEntries = []
    for proportions, color, label in ((histogram.positives, BLUE, curve.label), (histogram.negatives, RED, "The rest")):
        patch = ax.stairs(
            to_float_array(proportions), histogram.edges, fill=True, facecolor=(color, 0.25), edgecolor=color, lw=1
        )
        legend_entries.append((patch, label))
    _draw_threshold_line(ax, report)
    ax.locator_params(nbins=6)
    return label_axes(ax, "Scores by true class", "Score", "Share of the class", legend_entries)


@register_plot(_has_calibration)
def reliability(ax: Axes, report: ClassificationReport) -> PlotLayout:
    """How often an outcome happens against the probability stated for it."""
    assert report.calibration
    probabilities = to_float_array([entry.stated for entry in report.calibration.bins])
    rates = [entry.observed for entry in report.calibration.bins]
    ax.plot(probabilities, to_float_array([rate.value for rate in rates]), "o", color=BLUE, markersize=4.5)
    ax.vlines(probabilities, [rate.low for rate in rates], [rate.high for rate in rates], color=BLUE, linewidth=1.2)
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    ax.set(xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)
    return label_axes(ax, "Reliability", "Stated probability", "Observed frequency")


@register_plot(_has_class_results)
def classes(ax: Axes, report: ClassificationReport) -> PlotLayout:
    """Each class's recall, or its ranking where there are only scores, with the lowest first."""
    entries = sort_classes_by_metric(report)[:MAX_ROWS]
    metric_name = "recall" if "recall" in entries[0].metrics else next(iter(entries[0].metrics))
    title = f"{get_metric_title(report, metric_name)} by {get_class_noun(report.task)}"
    if len(entries) < len(report.classes):
        title += f": the lowest {len(entries)} of {len(report.classes):,}"
    macro_average = report.metrics.get(f"{metric_name}_macro")
    return draw_intervals(
        ax,
        [entry.label for entry in entries],
        [entry.metrics[metric_name] for entry in entries],
        title,
        format_interval_label(report, metric_name),
        ("Macro average", macro_average.value) if macro_average is not None and macro_average.defined else None,
        [0] if report.lowest_recall and report.lowest_recall.distinguishable else [],
    )


@register_plot(_has_confusion, lambda report: {"": {}, "_normalised": {"normalise": True}})
def confusion(ax: Axes, report: ClassificationReport, normalise: bool = False) -> PlotLayout:
    """True against predicted classes, as counts or, with `normalise`, as shares of each true class."""
    matrix = report.confusion
    assert matrix
    indices = select_labels(matrix.labels, (label for pair in matrix.pairs for label in (pair.truth, pair.predicted)))
    cells = np.array(matrix.normalised if normalise else matrix.counts, float)[np.ix_(indices, indices)]
    labels: list[object] = [matrix.labels[index] for index in indices]
    title = "Share of each true class" if normalise else "Confusion counts"
    if not matrix.whole or len(indices) < len(matrix.labels):
        title += f": the most confused part, {len(indices)} classes of {len(report.classes):,}"
    layout = label_axes(ax, title, "Predicted", "True")
    format_cell = format_percent if normalise else format_count
    return draw_heat_map(ax, layout, cells, (labels, labels), format_cell, highlight_errors=True)
