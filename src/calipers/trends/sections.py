"""Lay out a trend as the sections of a document."""

import math
from collections.abc import Sequence

from calipers.core.document import Block, Cell, Facts, Figure, Item, Items, Section, Table, TerminalBlock, Text
from calipers.errors import format_plural
from calipers.formatting import (
    choose_decimal_places,
    format_conditions,
    format_estimate,
    format_inline_title,
    format_number,
    format_percent,
    format_sentence,
    join_with_conjunction,
)
from calipers.render.cells import UNDEFINED_CELL, create_count_cell, create_estimate_cell
from calipers.results import Estimate
from calipers.trends.schema import Change, FindingChange, MetricTrend, SliceTrend, TrendData, TrendReport

MAX_PLOTTED_SLICES = 6
MAX_TERMINAL_ROWS = 12
_MAX_SLICE_ROWS = 100
_CHANGE_COLUMNS = ("Latest", "Since previous", "Since first")
_UNPAIRED_NOTE = (
    "Each interval is that of one report. Saved reports hold no rows, so no change here is a paired test, and "
    "overlapping intervals can hide a real one. To test two models on the same rows, use `calipers compare`."
)
_STATUS_TEXTS = {"identical": "the same input, predictions included", "alike": "no recorded difference in the data"}
_CHANGE_TEXTS = {"appeared": "Appeared", "went_away": "Went away"}


def _list_values(trend: TrendData, metric: MetricTrend) -> list[tuple[str, Estimate]]:
    """Return the label and the estimate of each report in which `metric` is defined."""
    pairs = zip(trend.reports, metric.estimates, strict=True)
    return [(report.label, estimate) for report, estimate in pairs if estimate and estimate.defined]


def _describe_primary_metric(trend: TrendData) -> str:
    metric = trend.metrics[trend.primary]
    *earlier, previous, last = (f"{format_estimate(value)} in {label}" for label, value in _list_values(trend, metric))
    sentence = f"{format_inline_title(metric.title)} is {last}, against {previous}"
    if metric.latest_change and (overlap := metric.latest_change.intervals_overlap) is not None:
        sentence += f"; these intervals {'overlap' if overlap else 'do not overlap'}"
    return format_sentence(sentence) + (f" It started at {earlier[0]}." if earlier else "")


def _describe_differences(trend: TrendData) -> list[str]:
    comparisons = {report.label: report.comparison for report in trend.reports if report.comparison}

    def format_scope(labels: Sequence[str]) -> str:
        if len(labels) == len(comparisons) > 1:
            return "in every report"
        return f"in {join_with_conjunction(labels) if len(labels) <= 4 else format_plural(len(labels), 'report')}"

    if labels := [label for label, comparison in comparisons.items() if comparison.data_differences]:
        sentences = [f"The data changed {format_scope(labels)}, so a change there may not be due to the model."]
    elif all(comparison.status == "identical" for comparison in comparisons.values()):
        sentences = ["Every report has the same input, predictions included."]
    else:
        sentences = ["The reports record no difference in their data."]
    if labels := [label for label, comparison in comparisons.items() if comparison.setting_differences]:
        sentences.append(f"Settings that affect the results changed {format_scope(labels)}.")
    return sentences


def _list_latest_changes(trend: TrendData) -> list[FindingChange]:
    return [change for change in trend.finding_changes if change.label == trend.reports[-1].label]


def _describe_latest_changes(trend: TrendData) -> str:
    changes = [change.change for change in _list_latest_changes(trend)]
    clauses = [
        f"{format_plural(changes.count(change), 'finding')} {text.lower()}"
        for change, text in _CHANGE_TEXTS.items()
        if change in changes
    ]
    return f"In {trend.reports[-1].label}, {join_with_conjunction(clauses) or 'no finding appeared or went away'}."


def _render_header(trend: TrendData) -> Section:
    first, last = trend.reports[0], trend.reports[-1]
    model_names = list(dict.fromkeys(filter(None, (report.model.name for report in trend.reports))))
    levels = dict.fromkeys(format_percent(report.confidence) for report in trend.reports)
    facts = {
        "Task": trend.task.capitalize(),
        "Reports": f"{len(trend.reports):,}",
        "Dates": " to ".join(dict.fromkeys([first.date, last.date])),
        "Intervals": ", ".join(levels),
    }
    return Section(f"Trend of {model_names[0]}" if len(model_names) == 1 else "Trend", [Facts(facts)])


def _render_summary(trend: TrendData) -> Section:
    blocks = [
        Text(_describe_primary_metric(trend), "lead"),
        Text(" ".join([*_describe_differences(trend), _describe_latest_changes(trend)])),
        *(Text(note, "quiet") for note in (_UNPAIRED_NOTE, *trend.notes)),
    ]
    return Section("Summary", blocks, blocks)


def _create_change_cell(change: Change | None, direction: int, decimal_places: int) -> Cell:
    """Return a cell for `change`, which is marked if its intervals do not overlap."""
    if change is None:
        return UNDEFINED_CELL
    tone = ""
    if change.intervals_overlap is False:
        tone = "good" if direction * change.value > 0 else "bad" if direction else "strong"
    text = format_number(change.value, decimal_places, bool(change.value))
    return Cell(text, "no overlap" if tone else "", sort_key=change.value, tone=tone)


def _create_change_cells(trend: TrendData, metric: MetricTrend) -> list[Cell]:
    """Return the cells of `_CHANGE_COLUMNS` for `metric`."""
    estimates = [estimate for _, estimate in _list_values(trend, metric)] or [Estimate(math.nan)]
    decimal_places, changes = choose_decimal_places(estimates[-1]), (metric.latest_change, metric.change)
    cells = (_create_change_cell(change, metric.better, decimal_places) for change in changes)
    return [create_estimate_cell(estimates[-1]), *cells]


def _create_label_cells(trend: TrendData) -> list[Cell]:
    return [Cell(report.label, sort_key=index) for index, report in enumerate(trend.reports)]


def _build_series_table(trend: TrendData, metrics: Sequence[MetricTrend]) -> Table:
    rows = [
        [label, *(create_estimate_cell(metric.estimates[index]) for metric in metrics)]
        for index, label in enumerate(_create_label_cells(trend))
    ]
    return Table(["Report", *(metric.title for metric in metrics)], rows)


def _keep_last_rows(table: Table) -> list[TerminalBlock]:
    """Return `table`, whose rows are in date order, with only as many of the latest as suit a terminal."""
    omitted_count = max(0, len(table.rows) - MAX_TERMINAL_ROWS)
    notes = [Text(f"The first {omitted_count:,} are in the page (-o trend.html).", "quiet")] if omitted_count else []
    return [Table(table.columns, table.rows[omitted_count:], table.text_column_count), *notes]


def _render_metrics(trend: TrendData) -> Section:
    headline = [trend.metrics[name] for name in trend.headline]
    blocks: list[Block] = [Figure("metric_trend", "", options={"metric": metric.name}) for metric in headline]
    if trend.marked_indices:
        blocks.append(Text("A dotted line marks a change in the data or the settings.", "quiet"))
    change_rows = [[Cell(metric.title), *_create_change_cells(trend, metric)] for metric in headline]
    other_rows = [
        [Cell(metric.title), *map(create_estimate_cell, metric.estimates)]
        for name, metric in trend.metrics.items()
        if name not in trend.headline and _list_values(trend, metric)
    ]
    blocks += [
        Table(["Metric", *_CHANGE_COLUMNS], change_rows),
        _build_series_table(trend, headline),
    ]
    if other_rows:
        columns = ["Metric", *(report.label for report in trend.reports)]
        blocks.append(Table(columns, other_rows, collapsed_label=format_plural(len(other_rows), "more metric")))
    return Section("Metrics", blocks, _keep_last_rows(_build_series_table(trend, headline[:2])))


def _build_slice_details(trend: TrendData, entries: Sequence[SliceTrend]) -> Table:
    rows = [
        [
            Cell(entry.name),
            label,
            Cell("weak" if is_weak else ""),
            create_count_cell(count),
            create_estimate_cell(value),
        ]
        for entry in entries
        for label, is_weak, count, value in zip(
            _create_label_cells(trend), entry.weak, entry.rows, entry.metric.estimates, strict=True
        )
        if count is not None
    ]
    return Table(["Slice", "Report", "Status", "Rows", "Value"], rows, 3, collapsed_label="Each slice by report")


def _render_slices(trend: TrendData) -> Section:
    if not trend.slices:
        return Section("Slices", [Text("No slice is in two reports. To follow a column, evaluate with its --slice.")])
    rows = [
        [
            Cell(entry.name),
            Cell(entry.metric.title),
            Cell(f"{entry.weak.count(True)} of {len(entry.weak)}", sort_key=entry.weak.count(True)),
            *_create_change_cells(trend, entry.metric),
        ]
        for entry in trend.slices
    ]
    table = Table(["Slice", "Metric", "Weak in", *_CHANGE_COLUMNS], rows, 2)
    figures = [
        Figure("slice_trend", "", options={"metric": entry.metric.name, "slice_index": index})
        for index, entry in enumerate(trend.slices[:MAX_PLOTTED_SLICES])
    ]
    blocks: list[Block] = [*figures, table.limit_rows(_MAX_SLICE_ROWS)]
    if any(None in entry.rows for entry in trend.slices):
        text = "A slice that the search found has values only in the reports where it was weak. Those values are biased"
        blocks.append(Text(f"{text} by that selection: to follow it in every report, evaluate with --slice.", "quiet"))
    blocks.append(_build_slice_details(trend, trend.slices[:_MAX_SLICE_ROWS]))
    return Section("Slices", blocks, [table.limit_rows(MAX_PLOTTED_SLICES).drop_intervals()])


def _build_change_table(changes: Sequence[FindingChange]) -> Table:
    rows = [
        [
            Cell(change.label, sort_key=index),
            Cell(_CHANGE_TEXTS[change.change], tone="bad" if change.change == "appeared" else "good"),
            Cell(change.severity or "–"),
            Cell(
                f"{change.title}: {format_conditions(change.where)}" if change.where else change.title,
                note=change.message.replace("`", ""),
            ),
        ]
        for index, change in enumerate(changes)
    ]
    return Table(["Report", "Change", "Severity", "Finding"], rows, 4)


def _render_findings(trend: TrendData) -> Section:
    last_label = trend.reports[-1].label
    items = [
        Item(
            f"{'New in' if finding.since == last_label else 'Since'} {finding.since}. {finding.message}",
            finding.remedy,
            finding.code,
            finding.title,
            finding.severity or "",
        )
        for finding in trend.standing_findings
    ]
    blocks: list[Block] = [
        Text(f"The errors and warnings of {last_label}:" if items else f"{last_label} has no error or warning.")
    ]
    terminal_blocks: list[TerminalBlock] = [Items(items[:3])] if items else []
    if items:
        blocks.append(Items(items))
    if changes := trend.finding_changes:
        blocks += [
            Text("What appeared or went away, with the message of the report that had it:"),
            _build_change_table(changes),
        ]
        terminal_blocks += _keep_last_rows(_build_change_table(changes))
    else:
        blocks.append(Text("No finding appeared or went away."))
    return Section("Findings", blocks, terminal_blocks)


def _describe_comparison(report: TrendReport) -> str:
    if not (comparison := report.comparison):
        return "–"
    clauses = [*(comparison.data_differences or [_STATUS_TEXTS[comparison.status]]), *comparison.setting_differences]
    return format_sentence("; ".join(clauses))


def _render_reports(trend: TrendData) -> Section:
    columns = {
        "Report": _create_label_cells(trend),
        "Date": [Cell(report.date, sort_key=report.day) for report in trend.reports],
        "Model": [Cell(report.model.version or report.model.name or "–") for report in trend.reports],
        "Against the report before": [Cell(_describe_comparison(report)) for report in trend.reports],
        "Rows": [create_count_cell(report.data.rows) for report in trend.reports],
    }
    for name in ("Date", "Model"):
        if all(cell.text in (label.text, "–") for cell, label in zip(columns[name], columns["Report"], strict=True)):
            del columns[name]
    table = Table(list(columns), list(zip(*columns.values(), strict=True)), len(columns) - 1)
    note = (
        "Reports record the number of rows, the classes, the baseline and the sizes of slices. Where those agree the "
        "rows can still differ: to record which data was used, evaluate with --data-version."
    )
    rows = [
        [Cell(report.label), Cell(_describe_comparison(report))] for report in trend.reports if report.has_changed_input
    ]
    terminal_blocks = _keep_last_rows(Table(["Report", "Against the report before"], rows, 2)) if rows else []
    return Section("Data and settings", [table, Text(note, "quiet")], terminal_blocks)


def render_trend_sections(trend: TrendData) -> list[Section]:
    """Return the header of `trend`, and then its sections."""
    renderers = (_render_header, _render_summary, _render_metrics, _render_findings, _render_slices, _render_reports)
    return [render(trend) for render in renderers]
