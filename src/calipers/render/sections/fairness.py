"""Rates by protected group, and the gaps between groups."""

from msgspec.structs import replace

from calipers.core.document import Block, Cell, Figure, Section, Table, TerminalBlock, Text, get_metric_titles
from calipers.core.schema.report import ReportData
from calipers.core.schema.slices import FairnessGap, FairnessResult, GroupResult
from calipers.formatting import format_condition_value, format_inline_title, format_sentence
from calipers.render.cells import create_count_cell, create_estimate_cell, create_p_value_cell

MAX_GROUPS = 20
MAX_TERMINAL_GROUPS = 6


def format_group_name(group: GroupResult) -> str:
    return ", ".join(map(format_condition_value, group.where.values()))


def _build_group_table(report: ReportData, result: FairnessResult, show_differences: bool = False) -> Table:
    """Return each group's rates or, with `show_differences`, their differences from the reference group."""
    metric_names = list(result.groups[0].metrics)

    def build_row(group: GroupResult) -> list[Cell]:
        annotation = "reference" if group.name == result.reference else "noisy" if group.noisy else ""
        estimates = group.difference if show_differences else group.metrics
        return [
            Cell(format_group_name(group), annotation),
            create_count_cell(group.rows),
            *(create_estimate_cell(estimates.get(name), signed=show_differences) for name in metric_names),
        ]

    columns = [", ".join(result.columns), "Rows", *get_metric_titles(report, metric_names)]
    return Table(columns, list(map(build_row, result.groups)))


def _build_gap_row(gap: FairnessGap) -> list[Cell]:
    notes = []
    if gap.distinguishable and gap.lowest:
        notes.append(f"Lowest: {gap.lowest}. Highest: {gap.highest}.")
    if gap.note:
        notes.append(format_sentence(gap.note))
    evidence = "–" if gap.p is None else "significant" if gap.distinguishable else "not significant"
    return [
        Cell(gap.title, note=" ".join(notes)),
        Cell(evidence, tone="bad" if gap.distinguishable else ""),
        create_estimate_cell(gap.estimate),
        create_p_value_cell(gap.p),
    ]


def _build_gap_table(result: FairnessResult) -> Table:
    columns = [f"Gap by {', '.join(result.columns)}", "Evidence", "Size", "p"]
    return Table(columns, list(map(_build_gap_row, result.gaps.values())), text_column_count=2)


def _describe_significant_gaps(result: FairnessResult) -> str:
    if all(gap.p is None for gap in result.gaps.values()):
        return "No gap could be tested."
    gaps = [
        f"{format_inline_title(gap.title)} {create_estimate_cell(gap.estimate).text}"
        for gap in result.gaps.values()
        if gap.distinguishable
    ]
    return f"Significant, each tested alone: {', '.join(gaps)}." if gaps else "No gap is significant."


def render_fairness(report: ReportData) -> Section | None:
    if not report.fairness:
        return None
    caveat = (
        "These are disparities, not a ruling, and a gap that is not significant may still be real. Each gap here is "
        "tested alone. The verdict and the findings also adjust for the number of metrics."
    )
    blocks: list[Block] = [Text(caveat, "quiet")]
    terminal_blocks: list[TerminalBlock] = []
    for result in report.fairness:
        for metric in list(result.groups[0].metrics)[:2]:
            options = {"columns": result.columns, "metric": metric}
            blocks.append(Figure("fairness", "The dashed line is the reference group.", options=options))
        group_table = _build_group_table(report, result)
        difference_table = _build_group_table(report, result, show_differences=True)
        blocks += [
            group_table.limit_rows(MAX_GROUPS).drop_intervals(),
            _build_gap_table(result),
            replace(group_table, collapsed_label="Every group, with intervals"),
            replace(difference_table, collapsed_label="Differences from the reference group"),
        ]
        if len(result.columns) == 1 or len(report.fairness) == 1:
            terminal_blocks += [
                group_table.limit_rows(MAX_TERMINAL_GROUPS).drop_intervals().limit_columns(5),
                Text(_describe_significant_gaps(result), "quiet"),
            ]
    return Section("Fairness", blocks, terminal_blocks)
