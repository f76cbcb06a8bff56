"""The plot of what correcting each defect would gain."""

from dataclasses import replace

from matplotlib.axes import Axes

from calipers.core.schema.overview import ReportedFinding
from calipers.core.schema.report import ReportData
from calipers.formatting import format_conditions_as_expression, format_percent
from calipers.render.plots.axes import REFERENCE_LINE_STYLE, PlotLayout
from calipers.render.plots.catalogue import register_plot
from calipers.render.plots.estimates import MAX_ROWS, draw_intervals
from calipers.render.sections.findings import format_gain_losses, get_relative_gain, list_relative_gains

_MAX_LABEL_INCHES = 2.4
_WIDTH_INCHES = 2.3  # with the labels, it fits a phone


def _format_subject(finding: ReportedFinding) -> str:
    if finding.where:
        return format_conditions_as_expression(finding.where)
    return ", ".join(finding.columns or ()) or finding.code.replace("_", " ")


@register_plot(list_relative_gains)
def gains(ax: Axes, report: ReportData) -> PlotLayout:
    """Plot the relative reduction in the task's loss from each finding's correction, and from all of them together."""
    entries = list_relative_gains(report)[:MAX_ROWS]
    labels = [f"{number}. {_format_subject(finding)}" for number, finding, _ in entries]
    estimates = [estimate for _, _, estimate in entries]
    total_gain = get_relative_gain(report.diagnosis.gain) if report.diagnosis and report.diagnosis.gain else None
    if total_gain and estimates != [total_gain]:
        labels.append("All together")
        estimates.append(total_gain)
    layout = draw_intervals(
        ax,
        labels,
        estimates,
        f"Gains, with {format_percent(report.confidence)} intervals",
        f"Reduction in {format_gain_losses(report)}",
        highlighted=[index for index, (_, finding, _) in enumerate(entries) if finding.severity == "error"],
        max_label_width=_MAX_LABEL_INCHES,
    )
    ax.axvline(0, **REFERENCE_LINE_STYLE)
    ax.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])  # ticks that whole percents can label
    ax.xaxis.set_major_formatter(lambda value, _: format_percent(value))
    return replace(layout, width=_WIDTH_INCHES)
