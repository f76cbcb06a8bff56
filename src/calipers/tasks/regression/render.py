"""Render the residuals section: by target, or for one target by bin of the prediction."""

from collections.abc import Iterable

from calipers.core.document import Cell, Figure, Section, Table, Text
from calipers.core.schema.base import Estimates
from calipers.formatting import format_estimate, format_number
from calipers.render.cells import create_count_cell, create_estimate_cell
from calipers.tasks.regression.schema import RegressionReport, TargetResiduals

MAX_PLOTTED_TARGETS = 4
MAX_TERMINAL_TARGETS = 8
_METRIC_TITLES = {"mae": "MAE", "rmse": "RMSE", "r2": "R²", "bias": "Bias"}


def _list_metric_titles(names: Iterable[str]) -> list[str]:
    return [_METRIC_TITLES.get(name, name) for name in names]


def _create_metric_cells(estimates: Estimates, names: Iterable[str]) -> list[Cell]:
    return [create_estimate_cell(estimates.get(name), signed=name == "bias") for name in names]


def _describe_errors(residuals: TargetResiduals) -> Text:
    text = (
        f"Prediction minus truth has mean {format_estimate(residuals.mean, signed=True)} and standard deviation "
        f"{format_estimate(residuals.spread)}."
    )
    for direction, extreme in (("over", residuals.largest_over), ("under", residuals.largest_under)):
        if extreme:
            error = format_number(extreme.error, signed=True)
            text += f" The largest {direction}-prediction is {error}, in row {extreme.row}."
    return Text(text)


def _create_scatter_figures(residuals: TargetResiduals) -> list[Figure]:
    options = {"target": residuals.target}
    return [
        Figure("predicted_vs_actual", "A perfect model lies on the dashed line.", options=options),
        Figure("residuals", "A curve or a funnel means that the error depends on the prediction.", options=options),
    ]


def _render_multiple_targets(entries: list[TargetResiduals]) -> Section:
    names = list(entries[0].metrics)
    rows = [[Cell(str(entry.target)), *_create_metric_cells(entry.metrics, names)] for entry in entries]
    table = Table(["Target", *_list_metric_titles(names)], rows)
    figures = [figure for entry in entries[:MAX_PLOTTED_TARGETS] for figure in _create_scatter_figures(entry)]
    return Section("Residuals", [table, *figures], [table.limit_rows(MAX_TERMINAL_TARGETS).limit_columns(4)])


def _render_single_target(residuals: TargetResiduals) -> Section:
    names, summary = list(residuals.by_size[0].metrics), _describe_errors(residuals)
    rows = [
        [
            Cell(f"{format_number(entry.start)} to {format_number(entry.end)}", sort_key=entry.start),
            create_count_cell(entry.rows),
            *_create_metric_cells(entry.metrics, names),
        ]
        for entry in residuals.by_size
    ]
    histogram = Figure("error_distribution", "Without the most extreme 0.1% on each side.")
    table = Table(["Prediction", "Rows", *_list_metric_titles(names)], rows)
    return Section("Residuals", [summary, *_create_scatter_figures(residuals), histogram, table], [summary])


def render_residuals(report: RegressionReport) -> Section | None:
    entries = report.residuals
    if not entries:
        return None
    return _render_multiple_targets(entries) if len(entries) > 1 else _render_single_target(entries[0])
