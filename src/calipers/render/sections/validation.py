"""Results by cross-validation fold, and the comparison with the training data."""

from collections.abc import Sequence

from msgspec.structs import replace

from calipers.core.document import Block, Cell, Figure, Section, Table, Text, get_metric_title, get_metric_titles
from calipers.core.schema.models import ColumnShift, FoldResult, FoldSummary, TrainingResult
from calipers.core.schema.report import ReportData
from calipers.errors import format_plural
from calipers.formatting import format_sentence
from calipers.render.cells import (
    create_count_cell,
    create_estimate_cell,
    create_number_cell,
    create_p_value_cell,
    create_percent_cell,
    create_point_cell,
)

MAX_FOLDS = 100
MAX_EXPANDED_FOLDS = 10
MAX_FOLD_METRICS = 6
_TRAINING_FINDING_CODES = ("train_test_overlap", "linear_is_better", "label_shift", "feature_shift", "overfitting")


def _build_fold_summary_table(report: ReportData, summary: FoldSummary) -> Table:
    splits = {"Test": summary.test, "Train": summary.train} if summary.train else {"Test": summary.test}
    fold_count = len(report.folds)

    def build_row(metric: str) -> list[Cell]:
        undefined_count = fold_count - summary.test[metric].folds
        note = f"Undefined in {format_plural(undefined_count, 'fold')}." if undefined_count else ""
        cells = [Cell(get_metric_title(report, metric), note=note)]
        for split in splits.values():
            cells += [create_number_cell(split[metric].mean), create_number_cell(split[metric].spread)]
        return cells

    columns = [f"Over {format_plural(fold_count, 'fold')}"]
    for split_name in splits:
        columns += [f"{split_name} mean", f"{split_name} spread"]
    return Table(columns, list(map(build_row, report.headline)))


def _build_fold_table(report: ReportData) -> Table:
    metric_names = report.headline[:MAX_FOLD_METRICS]

    def build_row(fold: FoldResult) -> list[Cell]:
        parameters = ", ".join(f"{name} = {value}" for name, value in (fold.parameters or {}).items())
        return [
            Cell(str(fold.fold), note=parameters),
            create_count_cell(fold.rows),
            *(create_number_cell(fold.metrics[name].value) for name in metric_names),
        ]

    rows = list(map(build_row, report.folds[:MAX_FOLDS]))
    columns = ["Fold", "Rows", *get_metric_titles(report, metric_names)]
    collapsed_label = "Each fold" if len(report.folds) > MAX_EXPANDED_FOLDS else ""
    return Table(columns, rows, omitted_row_count=len(report.folds) - len(rows), collapsed_label=collapsed_label)


def render_folds(report: ReportData) -> Section | None:
    if not report.folds or not report.fold_summary:
        return None
    figures = [Figure("folds", "Each point is a fold.")]
    learning_curve_notes = []
    if report.learning_curve:
        figures.append(Figure("learning_curve", "The mean over folds, by the rows trained on."))
        learning_curve_notes.append(Text(report.learning_curve.answer))
    summary_table = _build_fold_summary_table(report, report.fold_summary)
    caveat = Text("Spread is the standard deviation over folds. It is not an interval.", "quiet")
    blocks: list[Block] = [*figures, summary_table, caveat, _build_fold_table(report), *learning_curve_notes]
    terminal_table = replace(summary_table, rows=summary_table.rows[:3])
    return Section("Folds", blocks, [terminal_table, *learning_curve_notes], ("overfitting", "more_data_would_help"))


def _describe_overlap_and_shift(training: TrainingResult) -> str:
    overlap, shift = training.overlap, training.shift
    row_overlap = f"{format_plural(overlap.rows, 'test row')} also in the {training.rows:,} training rows"
    clauses = [f"{row_overlap}, as chance explains" if overlap.by_chance else row_overlap]
    if overlap.units is not None:
        clauses.append(f"{format_plural(overlap.units, 'unit')} on both sides")
    clauses += [f"the truth has {'shifted' if entry.shifted else 'no clear shift'}" for entry in shift.labels]
    if shift.tested:
        shifted_count = sum(entry.shifted for entry in shift.features)
        clauses.append(f"{shifted_count} of {format_plural(shift.tested, 'feature')} shifted")
    return format_sentence("; ".join(clauses))


def _build_train_test_table(report: ReportData, training: TrainingResult) -> Table:
    estimates_by_column = [report.metrics, training.metrics, *(baseline.metrics for baseline in training.baselines)]
    rows = [
        [
            Cell(get_metric_title(report, name)),
            *(create_point_cell(estimates[name]) for estimates in estimates_by_column),
            create_estimate_cell(training.gap[name], signed=True),
        ]
        for name in report.headline
    ]
    baseline_titles = [baseline.name.title() for baseline in training.baselines]
    return Table(["Metric", "Test", "Train", *baseline_titles, "Train less test"], rows)


def _build_shift_table(shifts: Sequence[ColumnShift]) -> Table:
    rows = [
        [
            Cell(shift.column, tone="bad" if shift.shifted else ""),
            create_percent_cell(shift.size),
            create_p_value_cell(shift.p),
        ]
        for shift in shifts
    ]
    return Table(["Feature", "Total variation distance", "Adjusted p"], rows, collapsed_label="Shift by feature")


def render_training(report: ReportData) -> Section | None:
    training = report.training
    if not training:
        return None
    metric_tables = [_build_train_test_table(report, training)] if training.metrics else []
    summary = Text(_describe_overlap_and_shift(training))
    blocks: list[Block] = [*metric_tables, summary]
    if training.shift.features:
        blocks.append(_build_shift_table(training.shift.features))
    terminal_tables = [replace(table, rows=table.rows[:1]) for table in metric_tables]
    return Section("Against the training data", blocks, [*terminal_tables, summary], _TRAINING_FINDING_CODES)
