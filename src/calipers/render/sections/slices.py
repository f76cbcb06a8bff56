"""The slices that the search discovered, and those that the user requested."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from calipers.core.document import (
    Block,
    Cell,
    Figure,
    Link,
    Section,
    Table,
    TerminalBlock,
    Text,
    get_metric_title,
    get_metric_titles,
)
from calipers.core.schema.base import Conditions
from calipers.core.schema.models import WorseSlice
from calipers.core.schema.report import ReportData
from calipers.core.schema.slices import SliceLoss, SliceResult, SliceSearch
from calipers.errors import format_list, format_plural
from calipers.formatting import (
    format_distinct_numbers,
    format_inline_title,
    format_number,
    format_percent,
    format_sentence,
)
from calipers.render.cells import create_count_cell, create_estimate_cell, create_percent_cell, create_point_cell

MAX_EXPANDED_SLICES = 12
MAX_SLICES = 150
MAX_TERMINAL_SLICES = 4
MAX_DATED_SLICES = 40
_DATE_PATTERN = re.compile(r"[0-9]{4}-(0[1-9]|1[0-2]|Q[1-4])\b")
_NAMED_ANCHOR, _DISCOVERED_ANCHOR = "slice", "weak-slice"
KIND_DESCRIPTIONS = {
    "errors": "more errors",
    "hard": "hard, and the scores show it",
    "underestimated": "scores too low",
    "overestimated": "scores too high",
    "misleading": "scores mislead",
    "noisy": "larger errors than at like predictions",
}
# For a task without classes, whose outputs are not scores.
_QUANTITY_KIND_DESCRIPTIONS = {
    "hard": "hard, and the predictions show it",
    "underestimated": "predictions too low",
    "overestimated": "predictions too high",
    "misleading": "predictions mislead",
}


def get_slice_metric(report: ReportData) -> str:
    """Return the metric that slices are judged by: the primary one, or in a report without a diagnosis their loss's."""
    return report.slicing.metric if report.slicing and not report.diagnosis else report.primary


def _get_start_date(entry: SliceResult) -> str | None:
    """Return the ISO date or month at which `entry` starts, "" if it is open, or None unless it is a range of dates."""
    (condition, *others) = entry.where.values()
    bounds = [condition.get("from"), condition.get("to")] if isinstance(condition, dict) else [condition]
    is_date = not others and any(isinstance(bound, str) and _DATE_PATTERN.match(bound) for bound in bounds)
    return (bounds[0] or "") if is_date else None


def has_chronological_slices(report: ReportData) -> bool:
    """Return whether the named slices are the dates of one column, and few enough to show them all."""
    dated = [entry for entry in report.slices if None not in entry.where.values()]
    is_one_column = len({tuple(entry.where) for entry in report.slices}) == 1
    return is_one_column and 1 < len(dated) <= MAX_DATED_SLICES and None not in map(_get_start_date, dated)


def list_named_slices(report: ReportData) -> list[SliceResult]:
    """Return `report.slices` as they are shown: dates in time order, with missing ones last, and others worst first."""
    if not has_chronological_slices(report):
        return report.slices
    return sorted(report.slices, key=lambda entry: (None in entry.where.values(), _get_start_date(entry) or ""))


def _describe_kind(report: ReportData, kind: str) -> str:
    descriptions = KIND_DESCRIPTIONS if report.classes else KIND_DESCRIPTIONS | _QUANTITY_KIND_DESCRIPTIONS
    return descriptions.get(kind, kind)


def _format_status(report: ReportData, entry: SliceResult) -> str:
    """Return the kind of weakness of `entry` and a warning about its size, each where it applies."""
    clauses = []
    if entry.kind:
        clauses.append(f"weak: {_describe_kind(report, entry.kind)}")
    if not entry.judged:
        clauses.append("too few rows to judge")
    elif entry.noisy:
        clauses.append("few rows")
    return ", ".join(clauses)


def _format_note(report: ReportData, entry: SliceResult) -> str:
    """Return the status of `entry`, with its observed and predicted means, since no metric may show a bias."""
    status = _format_status(report, entry)
    note = format_sentence(status) if status else ""
    if not (outcome := entry.outcome):
        return note
    if report.classes:
        return (
            f"{note} {format_percent(outcome.seen)} are positive, against {format_percent(outcome.expected)} predicted."
        )
    seen, expected = format_distinct_numbers(outcome.seen, outcome.expected)
    return f"{note} The mean truth is {seen}, against {expected} predicted."


def _build_slice_table(report: ReportData, entries: Sequence[SliceResult], anchor_prefix: str) -> Table:
    slice_metric = get_slice_metric(report)
    loss_metric = report.slicing.metric if report.slicing else slice_metric
    extra_metrics = [name for name in (report.primary, loss_metric) if name != slice_metric]
    rows = [
        [
            Cell(
                entry.name,
                note=_format_note(report, entry),
                tone="bad" if entry.weak else "",
                anchor=f"{anchor_prefix}-{number}",
            ),
            create_count_cell(entry.rows),
            create_estimate_cell(entry.metrics[slice_metric]),
            create_estimate_cell(entry.difference.get(slice_metric), signed=True),
            *(create_estimate_cell(entry.metrics[name]) for name in extra_metrics),
            create_percent_cell(entry.share_of_errors),
        ]
        for number, entry in enumerate(entries[:MAX_SLICES], 1)
    ]
    slice_title, *extra_titles = get_metric_titles(report, [slice_metric, *extra_metrics])
    columns = ["Where", "Rows", slice_title, "Against the rest", *extra_titles, "Of all errors"]
    return Table(columns, rows, omitted_row_count=len(entries) - len(rows))


def _build_terminal_table(report: ReportData, entries: Sequence[SliceResult], title: str) -> Table:
    slice_metric = get_slice_metric(report)
    rows = [
        [
            Cell(entry.name, tone="bad" if entry.weak else ""),
            Cell(_format_status(report, entry).removeprefix("weak: ").partition(",")[0]),
            create_count_cell(entry.rows),
            create_estimate_cell(entry.metrics[slice_metric]),
        ]
        for entry in entries[:MAX_TERMINAL_SLICES]
    ]
    columns = [title, "", "Rows", get_metric_title(report, slice_metric)]
    return Table(columns, rows, text_column_count=2, omitted_row_count=len(entries) - len(rows))


def _build_headline_table(report: ReportData, entries: Sequence[SliceResult]) -> Table:
    rows = [
        [Cell(entry.name), *(create_point_cell(entry.metrics[name]) for name in report.headline)]
        for entry in entries[:MAX_SLICES]
    ]
    columns = ["Where", *get_metric_titles(report, report.headline)]
    return Table(columns, rows, omitted_row_count=len(entries) - len(rows), collapsed_label="Other metrics by slice")


def _describe_search(search: SliceSearch) -> str:
    slice_count, column_count = format_plural(search.tested, "slice"), format_plural(len(search.columns), "column")
    summary = f"The search allowed for {slice_count} of {column_count}."
    columns_by_reason: dict[str, list[str]] = {}
    for column, reason in search.left_out.items():
        columns_by_reason.setdefault(reason, []).append(column)
    exclusions = "; ".join(f"{format_list(columns, 6)} ({reason})" for reason, columns in columns_by_reason.items())
    return f"{summary} Left out: {exclusions}." if exclusions else summary


def describe_redaction(entries: Iterable[SliceResult | WorseSlice]) -> list[Text]:
    """Return a note that names the columns whose values are redacted in `entries`, if there are any."""
    columns = dict.fromkeys(
        name
        for entry in entries
        for name, condition in entry.where.items()
        if isinstance(condition, dict) and "value_of_row" in condition
    )
    note = f"Values of {format_list(columns)} may identify someone, so a row (counted from 0) stands for each."
    return [Text(f"{note} --slice or --examples shows them.", "quiet")] if columns else []


def list_discovered_slices(report: ReportData) -> list[SliceResult]:
    """Return `report.weak_slices` without those that `report.slices` already marks as weak."""
    requested_conditions = [entry.where for entry in report.slices if entry.weak]
    return [entry for entry in report.weak_slices if entry.where not in requested_conditions]


def find_slice_link(report: ReportData, where: Conditions) -> Link | None:
    """Return the link to the table row of the slice `where`, or None if no table has it."""
    tables = (
        ("Weak slices", _DISCOVERED_ANCHOR, list_discovered_slices(report) if report.search else []),
        ("Slices", _NAMED_ANCHOR, list_named_slices(report)),
    )
    for title, anchor_prefix, entries in tables:
        for number, entry in enumerate(entries[:MAX_SLICES], 1):
            if entry.where == where:
                return Link(title, f"{anchor_prefix}-{number}")
    return None


def render_weak_slices(report: ReportData) -> Section | None:
    search = report.search
    if not search:
        return None
    entries = list_discovered_slices(report)
    notes = []
    if not report.weak_slices:
        message = "No slice is weaker than chance explains." if search.columns else "No column could be searched."
        notes.append(Text(message))
    elif duplicate_count := len(report.weak_slices) - len(entries):
        notes.append(
            Text(f"The search found {format_plural(duplicate_count, 'slice')} that you asked for: see Slices.")
        )
    notes.append(Text(_describe_search(search), "quiet"))
    if not entries:
        return Section("Weak slices", notes)
    redaction_notes = describe_redaction(entries)
    caption = "Defects of the model come first."
    figure = Figure("slices", caption, options={"found": True, "repeat": False})
    blocks: list[Block] = [figure, _build_slice_table(report, entries, _DISCOVERED_ANCHOR), *redaction_notes, *notes]
    terminal_blocks: list[TerminalBlock] = [_build_terminal_table(report, entries, "Weak slices found")]
    return Section("Weak slices", blocks, [*terminal_blocks, *redaction_notes])


def _describe_weakness_rule(report: ReportData, slicing: SliceLoss) -> str:
    if report.diagnosis:
        title = format_inline_title(get_metric_title(report, report.primary))
        rule = f"a test for defects rejects there, or its {title} is significantly worse than that of the other rows"
    else:
        overall_loss = format_percent(slicing.overall) if slicing.share else format_number(slicing.overall)
        rule = f"its {slicing.loss} ({overall_loss} overall) is above that of the other rows"
    return (
        f"A slice is weak if {rule}, allowing for how many slices were tested. "
        "Under 50 rows a slice is marked as having few, and under 10 it is not judged."
    )


def render_named_slices(report: ReportData) -> Section | None:
    entries, slicing = list_named_slices(report), report.slicing
    if not entries or not slicing:
        return None
    table = _build_slice_table(report, entries, _NAMED_ANCHOR)
    order, row_limit = "Worst first", MAX_EXPANDED_SLICES
    if has_chronological_slices(report):
        order, row_limit = "In time order", len(entries)
    blocks: list[Block] = [
        Figure("slices", f"{order}. Diamonds are weak by more than chance explains."),
        table.limit_rows(row_limit),
        Text(_describe_weakness_rule(report, slicing), "quiet"),
    ]
    if len(entries) > row_limit:
        # An anchor is unique, so it stays with the row of the expanded table.
        repeated_rows = [[replace(row[0], anchor=""), *row[1:]] for row in table.rows[:MAX_EXPANDED_SLICES]]
        label = f"{'The worst' if table.omitted_row_count else 'All'} {len(table.rows)} slices"
        blocks.append(replace(table, rows=[*repeated_rows, *table.rows[MAX_EXPANDED_SLICES:]], collapsed_label=label))
    if len(report.headline) > 1:
        blocks.append(_build_headline_table(report, entries))
    return Section("Slices", blocks, [_build_terminal_table(report, report.slices, "Slices, worst first")])
