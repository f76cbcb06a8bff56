"""The registry of plots. To add one, put `@register_plot` on a function that draws a report on an Axes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from calipers.core.schema.report import ReportData
from calipers.render.plots.axes import PlotLayout

type DrawFunction = Callable[..., PlotLayout]  # takes `ax`, `report` and the plot's own options
type PlotVariants = Mapping[str, Mapping[str, object]]  # the options of each exported file, by file name suffix


@dataclass(frozen=True)
class Plot:
    """A registered plot. Its functions take the report type of the task that registered it."""

    draw: DrawFunction
    is_applicable: Callable[[Any], object]
    list_variants: Callable[[Any], PlotVariants]


PLOTS: dict[str, Plot] = {}


def register_plot[R: ReportData](
    is_applicable: Callable[[R], object], variants: Callable[[R], PlotVariants] = lambda report: {"": {}}
) -> Callable[[DrawFunction], DrawFunction]:
    """Return a decorator that registers a draw function under its `__name__`.

    The plot applies to a report for which `is_applicable` is truthy. That function is called on the reports of every
    task, so a plot of one task's fields must check the report's type. `variants` is called only where it applies.
    """

    def register_function(draw: DrawFunction) -> DrawFunction:
        PLOTS[draw.__name__] = Plot(draw, is_applicable, variants)
        return draw

    return register_function
