"""Render the section on prediction intervals and quantiles."""

from calipers.core.document import Block, Cell, Figure, Section, Table, TerminalBlock, Text
from calipers.data.quantile_levels import format_percentage
from calipers.formatting import format_conditions
from calipers.render.cells import create_count_cell, create_estimate_cell
from calipers.results import Estimate
from calipers.tasks.regression.quantiles.schema import CoverageSlice, IntervalResult, IntervalSummary
from calipers.tasks.regression.schema import RegressionReport

_MAX_EXPANDED_QUANTILE_COUNT = 9
_INTERVAL_COLUMNS = ["Interval", "Coverage", "Mean width"]


def _create_share_cell(share: Estimate, level: float) -> Cell:
    return create_estimate_cell(share, tone="strong" if level < share.low or level > share.high else "")


def _create_interval_cells(entry: IntervalResult | CoverageSlice) -> list[Cell]:
    return [
        Cell(f"{format_percentage(entry.level)}%", sort_key=entry.level),
        _create_share_cell(entry.coverage, entry.level),
        create_estimate_cell(entry.width),
    ]


def _build_quantile_table(summary: IntervalSummary) -> Table:
    rows = [
        [
            Cell(f"{entry.level:g}", sort_key=entry.level),
            _create_share_cell(entry.share_below, entry.level),
            create_estimate_cell(entry.pinball),
        ]
        for entry in summary.quantiles
    ]
    label = f"The {len(rows)} quantiles" if len(rows) > _MAX_EXPANDED_QUANTILE_COUNT and summary.levels else ""
    return Table(["Quantile", "Truth at or under it", "Pinball loss"], rows, collapsed_label=label)


def render_intervals(report: RegressionReport) -> Section | None:
    if not (summary := report.intervals):
        return None
    quantile_table = _build_quantile_table(summary)
    terminal_blocks: list[TerminalBlock] = [quantile_table]
    figures = [Figure("quantile_calibration", "Above the dashed line a quantile is too high, and below it too low.")]
    if summary.levels:
        terminal_blocks = [Table(_INTERVAL_COLUMNS, list(map(_create_interval_cells, summary.levels)))]
        figures.insert(0, Figure("coverage_by_level", "Below the dashed line an interval covers less than it claims."))
    if summary.slices:
        rows = [
            [Cell(format_conditions(entry.where)), create_count_cell(entry.rows), *_create_interval_cells(entry)]
            for entry in summary.slices
        ]
        terminal_blocks.append(Table(["Slice where coverage fails", "Rows", *_INTERVAL_COLUMNS], rows))
    note = Text("A share is in bold where its confidence interval excludes the nominal level.", "quiet")
    blocks: list[Block] = [*terminal_blocks, *figures, *([quantile_table] if summary.levels else []), note]
    return Section("Prediction intervals", blocks, terminal_blocks, ("interval_coverage", "crossed_quantiles"), True)
