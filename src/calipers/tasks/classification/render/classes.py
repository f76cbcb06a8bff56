"""Render the per-class results and the confusion matrix."""

import math

from msgspec.structs import replace

from calipers.core.document import Block, Cell, Figure, Section, Table, Text, get_metric_titles
from calipers.core.schema.overview import ClassResult
from calipers.render.cells import build_matrix_table, create_count_cell, create_estimate_cell, create_percent_cell
from calipers.tasks.classification.rows import get_class_noun
from calipers.tasks.classification.schema import ClassificationReport

MAX_CLASSES = 100
MAX_EXPANDED_CLASSES = 15
MAX_TERMINAL_CLASSES = 5
_SECTION_TITLES = {"class": "Classes", "label": "Labels"}


def has_class_metrics(report: ClassificationReport) -> bool:
    return bool(report.classes and report.classes[0].metrics)


def sort_classes_by_metric(report: ClassificationReport) -> list[ClassResult]:
    """Return `report.classes` by ascending recall, or by their first metric without it. Undefined values are last."""

    def get_sort_key(entry: ClassResult) -> float:
        estimate = entry.metrics.get("recall", next(iter(entry.metrics.values())))
        return estimate.value if estimate.defined else math.inf

    return sorted(report.classes, key=get_sort_key)


def _build_class_table(report: ClassificationReport, row_limit: int, metric_names: list[str]) -> Table:
    entries = sort_classes_by_metric(report)
    rows = [
        [
            Cell(str(entry.label)),
            create_count_cell(entry.support),
            *(create_estimate_cell(entry.metrics[name]) for name in metric_names),
        ]
        for entry in entries[:row_limit]
    ]
    columns = [get_class_noun(report.task).title(), "Weight" if report.weighted else "Support"]
    return Table([*columns, *get_metric_titles(report, metric_names)], rows, omitted_row_count=len(entries) - len(rows))


def render_classes(report: ClassificationReport) -> Section | None:
    if not has_class_metrics(report):
        return None
    metric_names = list(report.classes[0].metrics)
    blocks: list[Block] = []
    if len(report.classes) > 2:
        blocks.append(Figure("classes", "Lowest first. Where intervals overlap widely, the order may be chance."))
    blocks.append(_build_class_table(report, MAX_EXPANDED_CLASSES, metric_names))
    if len(report.classes) > MAX_EXPANDED_CLASSES:
        table = _build_class_table(report, MAX_CLASSES, metric_names)
        blocks.append(
            replace(table, collapsed_label=f"{'The lowest' if table.omitted_row_count else 'All'} {len(table.rows)}")
        )
    terminal_blocks = []
    if report.positive is None:
        terminal_blocks.append(_build_class_table(report, MAX_TERMINAL_CLASSES, metric_names[:2]))
    return Section(_SECTION_TITLES[get_class_noun(report.task)], blocks, terminal_blocks)


def render_confusions(report: ClassificationReport) -> Section | None:
    if not (confusion := report.confusion):
        return None
    labels: list[object] = list(confusion.labels)
    corner_title = "True \\ predicted, by weight" if report.weighted else "True \\ predicted"
    table = build_matrix_table(corner_title, labels, labels, confusion.counts)
    blocks: list[Block] = [
        Figure("confusion", "Rows by true and predicted class. Errors are orange, on a scale of their own.", table)
    ]
    if len(labels) <= 5:
        blocks.append(Figure("confusion", "The diagonal is each class's recall.", options={"normalise": True}))
    if report.task == "binary":
        terminal_blocks = [table] if table and report.positive is not None and len(labels) < 5 else []
        return Section("Confusions", blocks, terminal_blocks)
    rows = [
        [
            Cell(str(pair.truth)),
            Cell(str(pair.predicted)),
            Cell(pair.direction),
            create_count_cell(pair.count),
            create_count_cell(pair.reverse),
            create_percent_cell(pair.share_of_errors),
        ]
        for pair in confusion.pairs
    ]
    columns = ["True", "Predicted", "Direction", "Count", "Reverse", "Of all errors"]
    return Section(
        "Confusions", [*blocks, Table(columns, rows, text_column_count=3) if rows else Text("There are no errors.")]
    )
