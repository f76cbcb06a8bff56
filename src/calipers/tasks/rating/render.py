"""Render the agreement section."""

from calipers.core.document import Cell, Section, Table
from calipers.render.cells import create_count_cell, create_estimate_cell
from calipers.tasks.rating.schema import RatingReport

MAX_TERMINAL_PAIRS = 6
_METRIC_TITLES = {"kappa": "Kappa", "spearman": "Spearman", "kendall": "Kendall", "mae": "MAE"}


def render_agreement(report: RatingReport) -> Section | None:
    entries = report.agreement
    if not entries:
        return None
    names = [name for name in _METRIC_TITLES if any(name in entry.metrics for entry in entries)]
    rows = [
        [
            Cell(f"{entry.a} and {entry.b}"),
            create_count_cell(entry.rows),
            *(create_estimate_cell(entry.metrics.get(name)) for name in names),
        ]
        for entry in entries
    ]
    table = Table(["Agreement of", "Rows", *(_METRIC_TITLES[name] for name in names)], rows)
    return Section("Agreement", [table], [table.limit_rows(MAX_TERMINAL_PAIRS).drop_intervals()])
