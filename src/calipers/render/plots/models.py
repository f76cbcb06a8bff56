"""Plots of model comparisons and of cross-validation."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from calipers.core.document import get_metric_title, get_metric_titles
from calipers.core.schema.report import ReportData
from calipers.formatting import format_percent
from calipers.render.plots.axes import (
    BLUE,
    RED,
    REFERENCE_LINE_STYLE,
    UNIT_AXIS_LIMITS,
    PlotLayout,
    draw_line,
    label_axes,
    to_float_array,
)
from calipers.render.plots.catalogue import register_plot
from calipers.render.plots.estimates import MAX_ROWS, draw_intervals, format_interval_label, validate_metric_name
from calipers.render.plots.text import truncate_label
from calipers.render.sections.comparison import sort_models_by_rank
from calipers.results import Estimate

MAX_MODELS = 2 * MAX_ROWS


@register_plot(lambda report: report.models)
def models(ax: Axes, report: ReportData, metric: str | None = None) -> PlotLayout:
    """Plot each model's `metric` (default: the primary metric) with its own interval, best first."""
    ranked_models = sort_models_by_rank(report)[:MAX_MODELS]
    metric = validate_metric_name(metric or report.primary, ranked_models[0].metrics)
    return draw_intervals(
        ax,
        [model.name for model in ranked_models],
        [model.metrics[metric] for model in ranked_models],
        f"{get_metric_title(report, metric)} by model",
        format_interval_label(report, metric),
    )


@register_plot(lambda report: report.comparisons)
def differences(ax: Axes, report: ReportData) -> PlotLayout:
    """Plot the last model minus each other: on the headline metrics for two models, on the primary metric for more."""
    candidate_name = report.models[-1].name
    pairs = [pair for pair in report.comparisons if pair.b == candidate_name]
    if len(report.models) == 2:
        pairs_by_metric = {pair.metric: pair for pair in pairs}
        pairs = [pairs_by_metric[name] for name in report.headline]
        labels = get_metric_titles(report, report.headline)
        title = f"{truncate_label(candidate_name)} less {truncate_label(report.models[0].name)}"
    else:
        pairs = [pair for pair in pairs if pair.metric == report.primary][:MAX_MODELS]
        labels = [pair.a for pair in pairs]
        title = f"{get_metric_title(report, report.primary)} of {truncate_label(candidate_name)}, less"
    return draw_intervals(
        ax,
        labels,
        [pair.difference for pair in pairs],
        title,
        f"Difference, with its {format_percent(report.confidence)} interval",
        reference=("No difference", 0),
        highlighted=[index for index, pair in enumerate(pairs) if pair.better is not None],
    )


@register_plot(lambda report: any(model.curve for model in report.models))
def model_curves(ax: Axes, report: ReportData, precision: bool = False) -> PlotLayout:
    """Plot each model's ROC curve or, with `precision=True`, its precision-recall curve."""
    curves = [(model.name, model.curve) for model in report.models if model.curve]
    legend_entries = []
    for index, (name, curve) in enumerate(curves):
        if precision:
            line = draw_line(ax, index, curve.tpr, curve.precision, "steps-pre")
        else:
            line = draw_line(ax, index, curve.fpr, curve.tpr)
        legend_entries.append((line, name))
    ax.set(xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)
    if precision:
        return label_axes(ax, "Precision and recall by model", "Recall", "Precision", legend_entries)
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    return label_axes(ax, "ROC by model", "False positive rate", "Recall", legend_entries)


def _draw_fold_markers(ax: Axes, estimates: Sequence[Estimate], marker: str, color: str) -> Artist:
    values = to_float_array([estimate.value for estimate in estimates])
    return ax.plot(np.arange(len(values)), values, marker, color=color, markersize=4.5)[0]


@register_plot(lambda report: report.folds)
def folds(ax: Axes, report: ReportData, metric: str | None = None) -> PlotLayout:
    """Plot each fold's test value of `metric` (default: the primary metric), and its training value if it has one."""
    metric = validate_metric_name(metric or report.primary, report.folds[0].metrics)
    test_estimates = [fold.metrics[metric] for fold in report.folds]
    legend_entries = [(_draw_fold_markers(ax, test_estimates, "o", BLUE), "Test")]
    if report.folds[0].train_metrics:
        train_estimates = [fold.train_metrics[metric] for fold in report.folds]
        legend_entries.append((_draw_fold_markers(ax, train_estimates, "D", RED), "Train"))
    ax.locator_params(axis="x", integer=True)
    return label_axes(ax, "By fold", "Fold, counting from 0", get_metric_title(report, metric), legend_entries)


@register_plot(lambda report: report.learning_curve)
def learning_curve(ax: Axes, report: ReportData) -> PlotLayout:
    """Plot the test and training values of the primary metric against the number of training rows."""
    points = report.learning_curve.points if report.learning_curve else []
    row_counts = [point.rows for point in points]
    legend_entries = [
        (draw_line(ax, 0, row_counts, [point.test for point in points]), "Test"),
        (draw_line(ax, 1, row_counts, [point.train for point in points]), "Train"),
    ]
    for line, _ in legend_entries:
        line.set(marker="o", markersize=4)
    return label_axes(ax, "Learning curve", "Training rows", get_metric_title(report, report.primary), legend_entries)
