"""Results over time: periods, change points, and the latest rows that have no truth yet."""

from collections.abc import Sequence

from msgspec.structs import replace

from calipers.core.document import Block, Cell, Figure, Section, Table, TerminalBlock, Text, get_metric_titles
from calipers.core.schema.periods import ChangePoint, PeriodResult, Timeline, UnlabeledRows
from calipers.core.schema.report import ReportData
from calipers.errors import format_plural
from calipers.formatting import format_inline_title
from calipers.render.cells import (
    create_count_cell,
    create_estimate_cell,
    create_number_cell,
    create_p_value_cell,
    create_percent_cell,
)

MAX_EXPANDED_PERIODS = 14
MAX_TERMINAL_PERIODS = 6
MAX_PERIOD_METRICS = 4
_FINDING_CODES = ("drift", "expected_change", "unlabeled_rows", "unlabeled_shift")


def _build_period_table(report: ReportData, timeline: Timeline, periods: Sequence[PeriodResult]) -> Table:
    metric_names = list(dict.fromkeys([report.primary, *report.headline]))[:MAX_PERIOD_METRICS]
    rows = [
        [
            Cell(
                period.name,
                note=f"{format_plural(period.unlabeled, 'row')} without a truth." if period.unlabeled else "",
                sort_key=index,
            ),
            create_count_cell(period.rows),
            *(create_estimate_cell(period.metrics[name]) for name in metric_names),
        ]
        for index, period in enumerate(periods)
    ]
    return Table([timeline.period_noun.capitalize(), "Rows", *get_metric_titles(report, metric_names)], rows)


def _select_last_rows(table: Table, row_limit: int) -> Table:
    if len(table.rows) <= row_limit:
        return table
    title = f"{table.columns[0]}, last {row_limit} of {len(table.rows):,}"
    return replace(table, columns=[title, *table.columns[1:]], rows=table.rows[-row_limit:])


def _build_change_table(changes: Sequence[ChangePoint]) -> Table:
    rows = [
        [
            Cell(str(change.time), note="Gradual: this is the best split." if change.gradual else "", sort_key=index),
            create_estimate_cell(change.before),
            create_estimate_cell(change.after),
            create_estimate_cell(change.difference, signed=True),
            create_p_value_cell(change.p),
        ]
        for index, change in enumerate(changes)
    ]
    return Table(["Change point", "Before", "After", "Difference", "Adjusted p"], rows)


def _render_unlabeled_rows(unlabeled: UnlabeledRows) -> list[Block]:
    rows = [
        [
            Cell(shift.column, note="Shifted." if shift.shifted else "", tone="bad" if shift.shifted else ""),
            Cell(shift.role),
            create_number_cell(shift.labeled_mean),
            create_number_cell(shift.unlabeled_mean),
            create_percent_cell(shift.size),
            create_p_value_cell(shift.p),
        ]
        for shift in unlabeled.shifts
    ]
    text = (
        f"Without a truth yet: {format_plural(unlabeled.rows, 'row')} from {unlabeled.start} on. "
        "A shift in them says nothing certain about the model's accuracy, so none is estimated."
    )
    columns = ["Column", "Role", "Mean before", "Mean since", "Total variation distance", "Adjusted p"]
    table = Table(columns, rows, text_column_count=2, omitted_row_count=unlabeled.tested - len(rows))
    return [Text(text), table] if rows else [Text(text)]


def render_periods(report: ReportData) -> Section | None:
    periods, timeline, changes = report.periods, report.timeline, report.change_points
    if not periods or not timeline:
        return None
    table, title = _build_period_table(report, timeline, periods), report.about[report.primary].title
    caption = "Each vertical line is a change point, and each horizontal one the value between them."
    blocks: list[Block] = [Figure("periods", caption if changes else "The dashed line is the value on all rows.")]
    if changes:
        blocks.append(_build_change_table(changes))
    elif timeline.tested:
        blocks.append(Text(f"No change in {format_inline_title(title)} is larger than chance explains."))
    blocks.append(_select_last_rows(table, MAX_EXPANDED_PERIODS))
    if len(periods) > MAX_EXPANDED_PERIODS:
        blocks.append(replace(table, collapsed_label=f"All {format_plural(len(periods), timeline.period_noun)}"))
    if timeline.unlabeled:
        blocks += _render_unlabeled_rows(timeline.unlabeled)
    terminal_blocks: list[TerminalBlock] = [_select_last_rows(table, MAX_TERMINAL_PERIODS).limit_columns(3)]
    return Section("Over time", blocks, terminal_blocks, _FINDING_CODES, has_own_slices=True)
