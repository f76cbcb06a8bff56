"""Heat maps, such as confusion matrices and contingency tables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from numpy.typing import NDArray

from calipers.formatting import format_count
from calipers.render.plots.axes import BACKGROUND_COLOR, BLUE, MUTED_COLOR, RED, PlotLayout, label_rows
from calipers.render.plots.text import estimate_text_width, get_literal_text_style, truncate_label

MAX_MATRIX_LABELS = 20
_CELL_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * 0.48


def select_labels(labels: Sequence[object], preferred_labels: Iterable[object]) -> list[int]:
    """Return the indices of all `labels`, or of MAX_MATRIX_LABELS of them starting with `preferred_labels`."""
    if len(labels) <= MAX_MATRIX_LABELS:
        return list(range(len(labels)))
    indices = dict.fromkeys(labels.index(label) for label in chain(preferred_labels, labels) if label in labels)
    return list(indices)[:MAX_MATRIX_LABELS]


def draw_heat_map(
    ax: Axes,
    layout: PlotLayout,
    cells: NDArray[np.float64],
    labels: tuple[Sequence[object], Sequence[object]],
    format_value: Callable[[float], str] = format_count,
    highlight_errors: bool = False,
) -> PlotLayout:
    """Draw `cells` with the row and column `labels`, and return `layout` resized to fit.

    Values map to opacity, which works on light and dark backgrounds. A matrix over 5 by 5 omits its zeros. With
    `highlight_errors`, the cells off the diagonal are errors and are red.
    """
    row_labels, column_labels = labels
    is_small = max(cells.shape) <= 5
    positions = np.argwhere(cells >= 0 if is_small else cells > 0).tolist()
    texts = [format_value(float(cells[row, column])) for row, column in positions]
    error_mask = (np.eye(cells.shape[0], cells.shape[1]) == 0) & highlight_errors
    max_value, max_error = np.nanmax(cells, initial=0), np.nanmax(cells[error_mask], initial=0)
    font_size = "medium" if is_small else "small"
    face_colors = []
    for (row, column), text in zip(positions, texts, strict=True):
        is_error = error_mask[row, column]
        # Errors have their own scale: against a large diagonal they would all have the same shade.
        intensity = cells[row, column] / ((max_error if is_error else max_value) or 1)
        # The opacity skips the middle range, where neither text colour has enough contrast.
        is_dark = intensity > 0.7 and not is_error
        opacity = 0.6 + 0.4 * intensity if is_dark else 0.07 + 0.5 * intensity
        color = RED if is_error else BLUE
        face_colors.append(to_rgba(color if intensity else MUTED_COLOR, round(opacity, 2)))
        text_color = BACKGROUND_COLOR if is_dark else None
        ax.text(column, row, text, ha="center", va="center", size=font_size, color=text_color)
    polygons = [_CELL_CORNERS + position[::-1] for position in positions]
    ax.add_collection(PolyCollection(polygons, facecolors=face_colors, linewidths=0))

    tick_labels = [truncate_label(label, 1.2) for label in column_labels]
    cell_width = max(0.27, max(map(estimate_text_width, texts), default=0) * 0.85 + 0.05, 2.8 / len(tick_labels))
    label_width = max(map(estimate_text_width, tick_labels))
    is_rotated = label_width > cell_width - 0.04
    rotation = 90 if is_rotated else 0
    ax.set_xticks(range(len(tick_labels)), tick_labels, rotation=rotation, **get_literal_text_style(*tick_labels))
    ax.set_xlim(-0.5, len(tick_labels) - 0.5)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return replace(
        layout,
        width=cell_width * len(tick_labels),
        height=len(cells) * max(0.25, min(cell_width, 2.5 / len(cells), 0.95)),
        left=label_rows(ax, row_labels) + 0.35,
        bottom=label_width + 0.35 if is_rotated else layout.bottom,
    )
