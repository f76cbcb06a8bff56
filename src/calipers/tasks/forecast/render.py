"""Render the sections on forecasts."""

from collections.abc import Iterable

from calipers.core.document import Block, Cell, Figure, Section, Table, Text, get_metric_title, get_metric_titles
from calipers.core.schema.base import Estimates
from calipers.formatting import format_percent
from calipers.render.cells import create_count_cell, create_estimate_cell, create_point_cell
from calipers.results import classify_difference
from calipers.tasks.forecast.schema import ForecastReport, NaiveResult, SeriesPath

_MAX_TERMINAL_HORIZONS = 6
_MAX_TERMINAL_SERIES = 3
_TONES = {"better": "good", "worse": "bad"}
_PATH_SUBJECTS = {"typical": "The series with the median result", "worst": "The worst series", "only": "The series"}


def _create_metric_cells(estimates: Estimates, names: Iterable[str]) -> list[Cell]:
    return [create_estimate_cell(estimates.get(name), signed=name == "bias") for name in names]


def _create_baseline_row(report: ForecastReport, entry: NaiveResult, name: str) -> list[Cell]:
    tone = _TONES.get(classify_difference(entry.delta[name], report.about[name].better) or "", "")
    return [
        Cell(entry.name.capitalize(), note=entry.rule.partition(" (")[0] if name == next(iter(entry.metrics)) else ""),
        Cell(get_metric_title(report, name)),
        create_count_cell(entry.rows),
        create_point_cell(entry.metrics[name]),
        create_point_cell(entry.model[name]),
        create_estimate_cell(entry.delta[name], signed=True, tone=tone),
    ]


def _create_path_figure(path: SeriesPath) -> Figure:
    band = f", with its {format_percent(path.level)} interval" if path.level else ""
    caption = f"{_PATH_SUBJECTS.get(path.kind, 'A series')}: the latest forecast of each time{band}."
    return Figure("forecasts", caption, options={"series": path.name})


def render_forecasts(report: ForecastReport) -> Section:
    summary = report.forecast
    blocks: list[Block] = list(map(_create_path_figure, summary.paths))
    columns, tables = ["Rule", "Metric", "Rows", "Rule's value", "Model", "Model minus rule"], []
    if any(entry.metrics for entry in summary.baselines):
        rows = [_create_baseline_row(report, entry, name) for entry in summary.baselines for name in entry.metrics]
        blocks.append(Table(columns, rows, text_column_count=2))
        first_rows = [_create_baseline_row(report, entry, next(iter(entry.metrics))) for entry in summary.baselines]
        tables.append(Table(columns, first_rows, text_column_count=2))
    codes = ["lagging_forecast", "naive_forecast", "no_better_than_baseline"]
    return Section("Forecasts and naive rules", blocks, tables, codes)


def render_horizons(report: ForecastReport) -> Section | None:
    if not (entries := report.forecast.horizons):
        return None
    first_name, *names = entries[0].metrics
    rows = [
        [
            Cell(entry.label, sort_key=entry.first),
            create_count_cell(entry.rows),
            *_create_metric_cells(entry.metrics, [first_name]),
            create_point_cell(entry.naive),
            *_create_metric_cells(entry.metrics, names),
        ]
        for entry in entries
    ]
    columns = ["Horizon", "Rows", get_metric_title(report, first_name), "Baseline", *get_metric_titles(report, names)]
    figure = Figure("error_by_horizon", "The horizon counts time steps after the cutoff.", Table(columns, rows))
    stride = -(-(len(rows) - 1) // (_MAX_TERMINAL_HORIZONS - 1))
    terminal_rows = [*rows[:-1:stride], rows[-1]]
    terminal_table = Table(columns, terminal_rows, omitted_row_count=len(rows) - len(terminal_rows))
    return Section("By horizon", [figure], [terminal_table.limit_columns(4)], ["horizon_bias"])


def render_worst_series(report: ForecastReport) -> Section | None:
    summary = report.forecast
    if not (entries := summary.worst_series):
        return None
    first_name, *names = entries[0].metrics
    rows = [
        [
            Cell(entry.name),
            create_count_cell(entry.rows),
            create_point_cell(entry.metrics[first_name]),
            create_point_cell(entry.naive),
            *_create_metric_cells(entry.metrics, names),
        ]
        for entry in entries
    ]
    columns = ["Series", "Rows", get_metric_title(report, first_name), "Baseline", *get_metric_titles(report, names)]
    table = Table(columns, rows, omitted_row_count=summary.series - len(rows))
    text = "The series with the largest errors. Some are here by chance, so no claim is made about any."
    if summary.worse_than_naive is not None:
        text += (
            f" The baseline does better than the model in {summary.worse_than_naive:,} of {summary.series:,} series."
        )
    return Section(
        "Worst series", [Text(text, "quiet"), table], [table.limit_rows(_MAX_TERMINAL_SERIES).limit_columns(4)]
    )
