"""Forest plots: one estimate with its interval on each row."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from calipers.core.document import get_metric_title
from calipers.core.schema.report import ReportData
from calipers.errors import InputError, format_list, quote_value
from calipers.formatting import format_percent
from calipers.render.plots.axes import (
    BLUE,
    RED,
    REFERENCE_LINE_STYLE,
    LegendEntry,
    PlotLayout,
    label_axes,
    label_rows,
    to_float_array,
)
from calipers.results import Estimate

MAX_ROWS = 20


def format_interval_label(report: ReportData, metric: str) -> str:
    return f"{get_metric_title(report, metric)}, with its {format_percent(report.confidence)} interval"


def validate_metric_name(name: str, available_names: Collection[str]) -> str:
    """Return `name`, or raise InputError if it is not in `available_names`."""
    if name not in available_names:
        raise InputError(
            f"This plot can show {format_list(available_names, 40)}, not {quote_value(name)}.",
            code="unknown_metric",
            option="metric",
        )
    return name


def draw_intervals(
    ax: Axes,
    labels: Sequence[object],
    estimates: Sequence[Estimate],
    title: str,
    x_label: str,
    reference: tuple[str, float] | None = None,
    highlighted: Collection[int] = (),
    max_label_width: float = 3.0,
) -> PlotLayout:
    """Draw a marker and an interval line for each of `estimates`.

    `reference` is the label and the value of a vertical line, which is omitted if the value is NaN. `highlighted` has
    the indices of the rows to draw as red diamonds. `max_label_width` is in inches.
    """
    values = to_float_array([estimate.value for estimate in estimates])
    lows = to_float_array([estimate.low for estimate in estimates])
    highs = to_float_array([estimate.high for estimate in estimates])
    for color, marker, is_highlighted in ((BLUE, "o", False), (RED, "D", True)):
        rows = np.array([row for row in range(len(labels)) if (row in highlighted) == is_highlighted], int)
        ax.hlines(rows, lows[rows], highs[rows], color=color, linewidth=1.5)
        ax.plot(values[rows], rows, marker, color=color, markersize=4.5)
    for row in np.flatnonzero(~np.isfinite(values)):
        ax.text(0.01, float(row), "undefined", transform=ax.get_yaxis_transform(), va="center", alpha=0.7)
    legend_entries: list[LegendEntry] = []
    if reference is not None and math.isfinite(reference[1]):
        legend_entries.append((ax.axvline(reference[1], **REFERENCE_LINE_STYLE), reference[0]))
    ax.locator_params(axis="x", nbins=5)
    layout = label_axes(ax, title, x_label, "", legend_entries)
    return replace(layout, height=0.21 * len(labels) + 0.15, left=label_rows(ax, labels, max_label_width) + 0.15)
