"""The colours, labels and layout that all plots share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import NDArray

from calipers.core.document import escape_control_characters
from calipers.render.plots.text import estimate_text_width, get_literal_text_style, truncate_label


class LineStyle(TypedDict):
    color: str
    linewidth: float
    linestyle: tuple[int, tuple[int, int]]


# The Okabe-Ito palette, which is safe for colour-blind readers.
SERIES_COLORS = BLUE, RED, GREEN, *_ = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
TEXT_COLOR, MUTED_COLOR, GRID_COLOR, BACKGROUND_COLOR = "#1d2228", "#5d6670", "#dde1e5", "#ffffff"
REFERENCE_LINE_STYLE: LineStyle = {"color": MUTED_COLOR, "linewidth": 0.8, "linestyle": (0, (4, 3))}
UNIT_AXIS_LIMITS = (-0.02, 1.02)  # padded so that a line along 0 or 1 is not clipped
PLOT_WIDTH_INCHES = 3.3
_LEGEND_ROW_HEIGHT_INCHES = 0.19
_SERIES_LINE_STYLES = ("-", (0, (5, 1.5)), (0, (1, 1)))  # so that series differ in more than colour

type LegendEntry = tuple[Artist, object]  # an artist and its label


@dataclass(frozen=True)
class PlotLayout:
    """The size of the data area and the margins around it, in inches."""

    width: float = PLOT_WIDTH_INCHES
    height: float = 2.5
    left: float = 0.62
    bottom: float = 0.48
    top: float = 0.32
    right: float = 0.18


def to_float_array(values: Sequence[float | None]) -> NDArray[np.float64]:
    """Return `values` as an array with NaN, which Matplotlib does not draw, in place of None."""
    return np.array(values, float)


def _add_legend(ax: Axes, entries: Sequence[LegendEntry]) -> int:
    """Add a legend above the data area, where it covers no data, and return its row count."""
    labels = [truncate_label(label, 1.25) for _, label in entries]
    column_count = max(2, int(PLOT_WIDTH_INCHES / (0.42 + max(map(estimate_text_width, labels)))))
    legend = ax.legend(
        [artist for artist, _ in entries],
        ["key"] * len(entries),  # placeholders: Matplotlib would drop a label that starts with an underscore
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=column_count,
        frameon=False,
        borderpad=0,
        borderaxespad=0.3,
        handlelength=1.6,
        handletextpad=0.5,
        columnspacing=1.2,
        labelspacing=0.3,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **get_literal_text_style(label))
    return math.ceil(len(entries) / column_count)


def label_axes(
    ax: Axes, title: str, x_label: str, y_label: str, legend_entries: Sequence[LegendEntry] = ()
) -> PlotLayout:
    """Set the title, the axis labels and the legend of `ax`, and return a layout that fits them."""
    # They can contain the user's column and metric names.
    title, x_label, y_label = map(escape_control_characters, (title, x_label, y_label))
    legend_height = _LEGEND_ROW_HEIGHT_INCHES * _add_legend(ax, legend_entries) if legend_entries else 0
    ax.set_title(title, loc="left", y=1, pad=8 + 72 * legend_height, **get_literal_text_style(title))
    ax.set_xlabel(x_label, **get_literal_text_style(x_label))
    ax.set_ylabel(y_label, **get_literal_text_style(y_label))
    return PlotLayout(top=PlotLayout.top + legend_height)


def label_rows(ax: Axes, labels: Sequence[object], max_width: float = 1.5) -> float:
    """Label rows 0, 1, ... from the top down, and return the width of the widest label in inches."""
    texts = [truncate_label(label, max_width) for label in labels]
    ax.set_yticks(range(len(texts)), texts, **get_literal_text_style(*texts))
    ax.set_ylim(len(texts) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return max(map(estimate_text_width, texts))


def draw_line(
    ax: Axes, series_index: int, x: Sequence[float | None], y: Sequence[float | None], drawstyle: str = "default"
) -> Artist:
    """Draw a line in the colour and dash pattern of `series_index`, and return it."""
    color = SERIES_COLORS[series_index % len(SERIES_COLORS)]
    line_style = _SERIES_LINE_STYLES[series_index // 2 % len(_SERIES_LINE_STYLES)]
    return ax.plot(to_float_array(x), to_float_array(y), color=color, linestyle=line_style, drawstyle=drawstyle)[0]
