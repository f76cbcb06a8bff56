"""Style, size and encode the figures that Calipers creates."""

import io
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calipers.render.plots.axes import MUTED_COLOR, TEXT_COLOR, PlotLayout
from calipers.render.plots.text import FONT_SIZE, estimate_text_width

_RC_PARAMS: dict[str, Any] = {
    "font.size": FONT_SIZE,
    "text.color": TEXT_COLOR,
    "axes.titlesize": 10,
    "axes.labelcolor": MUTED_COLOR,
    "axes.edgecolor": MUTED_COLOR,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 5,
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in (("color", MUTED_COLOR), ("labelcolor", TEXT_COLOR))
    },
    **{f"{axis}tick.major.{key}": value for axis in "xy" for key, value in (("size", 2.5), ("width", 0.6))},
    "svg.fonttype": "none",
    "svg.hashsalt": "calipers",
}

# rcParams and the warning filters are global, so one thread at a time may override them or draw from them.
DRAWING_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must inherit neither a held lock nor the overrides
    os.register_at_fork(
        before=DRAWING_LOCK.acquire, after_in_parent=DRAWING_LOCK.release, after_in_child=DRAWING_LOCK.release
    )


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Hold DRAWING_LOCK and apply the Calipers style. The user's rcParams are restored on exit."""
    with DRAWING_LOCK, matplotlib.style.context(["default", _RC_PARAMS]):
        yield


def draw_figure(figure: Figure, draw: Callable[[Axes], PlotLayout]) -> Axes:
    """Call `draw` on new axes, and size `figure` to the layout that it returns. A layout engine would draw twice."""
    ax = figure.add_axes((0, 0, 1, 1))
    layout = draw(ax)
    width = layout.left + max(layout.width + layout.right, 1.1 * estimate_text_width(ax.get_title("left")))
    height = layout.bottom + layout.height + layout.top
    figure.set_size_inches(width, height)
    ax.set_position((layout.left / width, layout.bottom / height, layout.width / width, layout.height / height))
    ax.xaxis.set_label_coords(0.5, (0.2 - layout.bottom) / layout.height)
    ax.yaxis.set_label_coords((0.17 - layout.left) / layout.width, 0.5)
    return ax


def render_image(draw: Callable[[Axes], PlotLayout], image_format: str, transparent: bool = False) -> bytes:
    buffer = io.BytesIO()
    with use_plot_style(), warnings.catch_warnings():
        if image_format == "svg":  # the viewer renders SVG text with its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure()
        draw_figure(figure, draw)
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type") if image_format == "svg" else ("Software",))
        figure.savefig(buffer, format=image_format, dpi=200, metadata=metadata, transparent=transparent)
    return buffer.getvalue()
