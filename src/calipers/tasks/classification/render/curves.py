"""Render the sections on scores: ranking curves, thresholds and calibration."""

import math

from calipers.core.document import Block, Cell, Figure, Section, Slider, Table
from calipers.core.schema.overview import Threshold
from calipers.errors import quote_value
from calipers.formatting import format_count, format_number, format_percent
from calipers.render.cells import create_count_cell, create_estimate_cell, create_number_cell
from calipers.tasks.classification.decisions import DEFAULT_THRESHOLD
from calipers.tasks.classification.schema import ClassCurve, ClassificationReport

_SLIDER_TITLES = ("True positives", "False negatives", "False positives", "True negatives", "Precision", "Recall", "F1")


def render_curves(report: ClassificationReport) -> Section | None:
    if not report.curves:
        return None
    roc_caption = "Nearer the top left is better. The dashed line is chance."
    if 1 < len(report.curves) < len(report.classes):
        roc_caption += f" These {len(report.curves)} classes rank worst."
    precision_figure = Figure("precision_recall", "Nearer the top right is better. The base rate is dashed.")
    return Section("Curves", [Figure("roc", roc_caption), precision_figure])


def _format_remainder(total: float, count: float) -> str:
    """Format `total` - `count`, as 0 where the two sums of weights differ only by rounding."""
    return format_count(0 if math.isclose(total, count, rel_tol=1e-12) else total - count)


def _build_threshold_slider(curve: ClassCurve, threshold: Threshold | None) -> Slider:
    """Return a slider over the thresholds of `curve` in ascending order, initially at `threshold`."""
    steps = [
        [
            str(curve.threshold[index]),  # at full precision, so that passing it as --threshold gives the same counts
            format_count(curve.tp[index]),
            _format_remainder(curve.positives, curve.tp[index]),
            format_count(curve.fp[index]),
            _format_remainder(curve.negatives, curve.fp[index]),
            *(format_number(rates[index], 3) for rates in (curve.precision, curve.tpr, curve.f1)),
        ]
        for index in reversed(range(len(curve.threshold)))
    ]
    caption = f"A row is predicted {quote_value(curve.label)} if its score reaches the threshold."
    if threshold is None:
        caption += " The slider does not change the rest of the report."
    elif threshold.rule:
        caption += " These counts are in-sample, while the summary is cross-fitted, so the two can differ."
    values, initial_value = curve.threshold[::-1], DEFAULT_THRESHOLD if threshold is None else threshold.value
    initial_index = values.index(initial_value) if initial_value in values else len(steps) // 2
    return Slider("Threshold", _SLIDER_TITLES, steps, initial_index, caption)


def render_threshold(report: ClassificationReport) -> Section | None:
    if not report.curves or report.positive is None:
        return None
    blocks: list[Block] = [
        Figure("scores", "The less they overlap, the better a threshold can do."),
        Figure("threshold", "A higher threshold gives up recall, usually for precision."),
        _build_threshold_slider(report.curves[0], report.threshold),
    ]
    return Section("Threshold", blocks)


def render_calibration(report: ClassificationReport) -> Section | None:
    if not (calibration := report.calibration):
        return None
    rows = [
        [
            Cell(f"{format_percent(entry.start)} to {format_percent(entry.end)}", sort_key=entry.start),
            create_count_cell(entry.count),
            create_number_cell(entry.stated, 3),
            create_estimate_cell(entry.observed),
        ]
        for entry in calibration.bins
    ]
    caption = f"The probability of {calibration.of}. Points under the dashed line claim more than happens."
    table = Table(["Probability", "Count", "Stated", "Observed"], rows)
    return Section("Calibration", [Figure("reliability", caption, table)], finding_codes=["poor_calibration"])
