"""A comparison of models: their ranking, their pairwise differences, and the rows that changed."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from calipers.core.document import (
    Block,
    Cell,
    Figure,
    Section,
    Table,
    TerminalBlock,
    Text,
    get_metric_title,
    get_metric_titles,
)
from calipers.core.schema.models import BaselineCheck, ModelChanges, ModelResult, PairComparison
from calipers.core.schema.report import ReportData
from calipers.errors import format_list, format_plural
from calipers.formatting import format_code, format_inline_title, join_with_conjunction
from calipers.render.cells import (
    UNDEFINED_CELL,
    create_count_cell,
    create_estimate_cell,
    create_number_cell,
    create_p_value_cell,
    create_percent_cell,
    create_point_cell,
)
from calipers.render.sections.slices import describe_redaction

MAX_TERMINAL_MODELS = 10
MAX_PAIRS = 50
_RANK_NOTE = "A rank is 1 plus the number of significantly better models, after Holm's adjustment over all pairs."


def sort_models_by_rank(report: ReportData) -> list[ModelResult]:
    return sorted(report.models, key=lambda model: model.place)


def _build_ranking_table(report: ReportData, metric_names: Sequence[str]) -> Table:
    """Return the models, best first. Only the first of `metric_names` has intervals."""
    model_count_by_rank = Counter(model.rank for model in report.models)

    def build_row(model: ModelResult) -> list[Cell]:
        rank = f"{model.rank}=" if model_count_by_rank[model.rank] > 1 else str(model.rank)
        tie_note = f"Not significantly different from {format_list(model.tied_with, 4)}." if model.tied_with else ""
        return [
            Cell(rank, sort_key=model.place),
            Cell(model.name, note=tie_note),
            create_estimate_cell(model.metrics[metric_names[0]]),
            *(create_point_cell(model.metrics[name]) for name in metric_names[1:]),
        ]

    columns = ["Rank", "Model", *get_metric_titles(report, metric_names)]
    return Table(columns, list(map(build_row, sort_models_by_rank(report))), text_column_count=2)


def _build_difference_cells(pair: PairComparison) -> list[Cell]:
    tone = "" if pair.better is None else "good" if pair.better == pair.b else "bad"
    return [create_estimate_cell(pair.difference, signed=True, tone=tone), create_p_value_cell(pair.p_adjusted)]


def _build_two_model_table(report: ReportData, metric_names: Sequence[str]) -> Table:
    pairs_by_metric = {pair.metric: pair for pair in report.comparisons}
    rows = [
        [
            Cell(get_metric_title(report, name), tone="strong" if name == report.primary else ""),
            *(create_point_cell(model.metrics[name]) for model in report.models),
            *_build_difference_cells(pairs_by_metric[name]),
        ]
        for name in metric_names
    ]
    return Table(["Metric", *(model.name for model in report.models), "Difference", "p"], rows)


def _build_pair_table(report: ReportData) -> Table:
    pairs = [pair for pair in report.comparisons if pair.metric == report.primary]
    rows = [
        [
            Cell(pair.b),
            Cell(pair.a),
            *_build_difference_cells(pair),
            create_count_cell(pair.rows_needed) if pair.rows_needed else UNDEFINED_CELL,
        ]
        for pair in pairs[:MAX_PAIRS]
    ]
    columns = ["Model", "Minus", "Difference", "Adjusted p", "Rows needed"]
    return Table(
        columns,
        rows,
        text_column_count=2,
        omitted_row_count=len(pairs) - len(rows),
        collapsed_label="Each pair of models",
    )


def _build_worse_slice_table(report: ReportData, changes: ModelChanges) -> Table:
    """Return the slices with the metric that they are judged by. A stored report may have only their mean losses."""
    create_loss_cell = create_percent_cell if changes.share else create_number_cell
    title, extra_columns, rows = changes.loss, [], []
    for entry in changes.worse_slices:
        cells = [create_loss_cell(entry.before), create_loss_cell(entry.after)]
        if change := entry.change:
            title, extra_columns = format_inline_title(get_metric_title(report, change.metric)), ["Difference"]
            difference_cell = create_estimate_cell(change.difference, signed=True, tone="bad")
            cells = [create_point_cell(change.before), create_point_cell(change.after), difference_cell]
        rows.append([Cell(entry.name, tone="bad"), create_count_cell(entry.rows), *cells])
    return Table([f"Slices with worse {title}", "Rows", changes.a, changes.b, *extra_columns], rows)


def _describe_slice_check(check: BaselineCheck) -> str | None:
    """Return the sentence that tells a check that found no slice from one that did not run."""
    if check.slices_skipped:
        return f"Slices were not checked, because {check.slices_skipped}."
    if check.changes is None or check.changes.worse_slices:
        return None
    if check.candidate_worse:
        return f"The regression is not significantly concentrated in any slice ({check.slices_tested:,} tested)."
    return f"No slice is significantly worse ({check.slices_tested:,} tested)."


def _render_changes(
    report: ReportData, name: str, changes: ModelChanges | None, check: BaselineCheck | None
) -> list[TerminalBlock]:
    """Return the candidate's changes from the model `name`. A stored report may have no `check`."""
    subject = format_code(name)
    if check and len(report.models) > 2:
        subject += f" (the {join_with_conjunction(check.roles)} model)"
    if changes:
        summary = (
            f"Against {subject}, {format_code(changes.b)} has a lower loss on {format_plural(changes.fixed, 'row')} "
            f"and a higher loss on {changes.broken:,}."
        )
    else:
        summary = f"Rows were not compared with {subject}, whose outputs have another loss function."
    if check and (slice_sentence := _describe_slice_check(check)):
        summary += f" {slice_sentence}"
    blocks: list[TerminalBlock] = [Text(summary)]
    if changes and changes.worse_slices:
        blocks += [_build_worse_slice_table(report, changes), *describe_redaction(changes.worse_slices)]
    return blocks


def _render_all_changes(report: ReportData) -> list[TerminalBlock]:
    """Return the changes from each checked model, latest first."""
    blocks: list[TerminalBlock] = []
    for model in reversed(report.models):
        if check := model.check:
            blocks += _render_changes(report, model.name, check.changes, check)
    if not blocks and report.changes:
        return _render_changes(report, report.changes.a, report.changes, None)
    return blocks


def render_comparison(report: ReportData) -> Section | None:
    if not report.models:
        return None
    blocks: list[Block] = [
        Figure("differences", "A difference whose interval crosses the dashed line is not significant.")
    ]
    if any(model.curve for model in report.models):
        blocks.append(Figure("model_curves", "Nearer the top left is better."))
    if len(report.models) == 2:
        terminal_table = _build_two_model_table(report, report.headline)
        blocks.append(terminal_table)
        if other_metrics := [name for name in report.metrics if name not in report.headline]:
            other_table = _build_two_model_table(report, other_metrics)
            blocks.append(replace(other_table, collapsed_label=f"{len(other_metrics)} more metrics"))
    else:
        terminal_table = _build_ranking_table(report, report.headline[:3]).limit_rows(MAX_TERMINAL_MODELS)
        blocks += [
            Figure("models", "Best first."),
            _build_ranking_table(report, report.headline[:5]),
            Text(_RANK_NOTE, "quiet"),
            _build_pair_table(report),
        ]
    change_blocks = _render_all_changes(report)
    candidate_note = Text(f"The rest of this report is about {format_code(report.models[-1].name)}.", "quiet")
    return Section(
        "Comparison", [*blocks, *change_blocks, candidate_note], [terminal_table, *change_blocks, candidate_note]
    )
