"""Draw the plots of a report on Matplotlib axes, or render them as image files."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from matplotlib.axes import Axes

from calipers.core.schema.report import ReportData
from calipers.errors import InputError, quote_value
from calipers.formatting import join_with_conjunction
from calipers.render.corruption import translate_corruption_errors
from calipers.render.plots.axes import PlotLayout
from calipers.render.plots.canvas import DRAWING_LOCK, draw_figure, render_image, use_plot_style
from calipers.render.plots.catalogue import PLOTS, Plot
from calipers.tasks import list_modules


@cache
def get_plots() -> dict[str, Plot]:
    """Return every plot by name. Importing a module of plots registers them."""
    task_modules = [path for path in list_modules("plots") if find_spec(path)]
    for path in (*task_modules, f"{__name__}.gains", f"{__name__}.groups", f"{__name__}.models", f"{__name__}.periods"):
        import_module(path)
    return PLOTS


def list_applicable_plots(report: ReportData) -> list[str]:
    return [name for name, plot in get_plots().items() if plot.is_applicable(report)]


def create_draw_function(report: ReportData, name: str, **options: object) -> Callable[[Axes], PlotLayout]:
    """Return a function that draws the plot `name` of `report` on an Axes. Raise InputError if it does not apply."""
    if name not in (applicable_names := list_applicable_plots(report)):
        remedy = f"It has {join_with_conjunction(applicable_names)}." if applicable_names else "It has no plots."
        raise InputError(f"This {report.task} report has no {name} plot.", remedy, code="inapplicable_plot")
    return partial(get_plots()[name].draw, report=report, **options)


def _draw_on_axes(draw: Callable[[Axes], PlotLayout], ax: Axes | None) -> Axes:
    """Call `draw` on `ax` in the user's style or, if `ax` is None, on a new pyplot figure in the Calipers style."""
    if ax is not None:
        with DRAWING_LOCK:
            draw(ax)
        return ax
    from matplotlib import pyplot

    # The first figure initializes the user's backend, whose rcParams `use_plot_style` would revert on exit.
    with DRAWING_LOCK:
        figure = pyplot.figure(facecolor="white", layout="none")
    with use_plot_style():
        return draw_figure(figure, draw)


class Plots:
    """The plots of a report. Each is a method, `name(ax=None, **options)`, that returns the Axes.

    Without `ax` a plot opens a pyplot figure. `dir(plots)` lists the plots that apply to the report.
    """

    def __init__(self, report: ReportData, source_path: Path | None = None) -> None:
        self._report = report
        self._source_path = source_path

    def __getattr__(self, name: str) -> Callable[..., Axes]:
        if name not in get_plots():
            raise AttributeError(
                f"There is no plot {quote_value(name)}. The plots are {join_with_conjunction(list(get_plots()))}."
            )

        def draw_plot(ax: Axes | None = None, **options: object) -> Axes:
            draw = create_draw_function(self._report, name, **options)
            inspect.signature(get_plots()[name].draw).bind(ax, self._report, **options)  # TypeError for a bad keyword
            with translate_corruption_errors(self._source_path):
                return _draw_on_axes(draw, ax)

        draw_plot.__name__, draw_plot.__doc__ = name, get_plots()[name].draw.__doc__
        return draw_plot

    def __dir__(self) -> list[str]:
        return list_applicable_plots(self._report)

    def __repr__(self) -> str:
        return f"<Plots: {', '.join(list_applicable_plots(self._report))}>"


def render_plot_files(report: ReportData, image_format: str) -> dict[str, bytes]:
    """Return the image of every variant of every plot that applies to `report`, by file name."""
    return {
        f"{name}{suffix}.{image_format}": render_image(create_draw_function(report, name, **options), image_format)
        for name in list_applicable_plots(report)
        for suffix, options in get_plots()[name].list_variants(report).items()
    }
