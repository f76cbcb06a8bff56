"""The verdict, the requirements, the summary table and the assumptions."""

from collections.abc import Sequence

from calipers.core.document import Block, Cell, Section, Table, TerminalBlock, Text, get_metric_title
from calipers.core.schema.overview import ReportedFinding
from calipers.core.schema.report import ReportData
from calipers.errors import format_plural
from calipers.formatting import (
    choose_decimal_places,
    format_inline_title,
    format_interval,
    format_percent,
    format_point_estimate,
    format_sentence,
    join_with_conjunction,
)
from calipers.render.cells import create_estimate_cell, create_number_cell
from calipers.render.sections.findings import MIN_TERMINAL_FINDINGS
from calipers.results import classify_difference

_LEAD_SENTENCE_COUNT = 2
_STATUS_TONES = {"pass": "good", "fail": "bad", "inconclusive": "strong"}
_DIFFERENCE_TONES: dict[str | None, str] = {"better": "good", "worse": "bad"}


def _restates_finding(sentence: str, finding: ReportedFinding) -> bool:
    """Return whether `sentence` of the verdict is the message, the remedy or the gain of `finding`."""
    return (
        sentence == finding.message
        or sentence.casefold().endswith(finding.remedy.casefold())
        or bool(finding.gain and sentence.casefold().startswith(finding.gain.correction.casefold()))
    )


def render_verdict(report: ReportData) -> Section:
    lead, details = report.verdict[:_LEAD_SENTENCE_COUNT], report.verdict[_LEAD_SENTENCE_COUNT:]
    messages = {finding.message for finding in report.findings}
    paragraphs: list[list[str]] = []
    for sentence in details:
        if sentence in messages or not paragraphs:
            paragraphs.append([])
        paragraphs[-1].append(sentence)
    blocks = [Text(" ".join(lead), "lead"), *(Text(" ".join(paragraph)) for paragraph in paragraphs)]
    # A terminal has one screen, and lists these findings just below.
    listed_findings = report.findings[:MIN_TERMINAL_FINDINGS]
    new_details = [text for text in details if not any(_restates_finding(text, entry) for entry in listed_findings)]
    return Section("Verdict", blocks, [Text(" ".join([*lead, *new_details]), "lead")])


def render_requirements(report: ReportData) -> Section | None:
    if not report.requirements:
        return None
    rows = [
        [Cell(result.requirement), Cell(result.status, tone=_STATUS_TONES[result.status]), Cell(result.evidence)]
        for result in report.requirements
    ]
    table = Table(["Requirement", "Result", "Evidence"], rows, text_column_count=3)
    return Section("Requirements", [table], [table])


def _build_metric_row(report: ReportData, metric: str) -> list[Cell]:
    description, estimate = report.about[metric], report.metrics[metric]
    baseline, difference = report.baseline.metrics.get(metric), report.baseline.delta.get(metric)
    note = f"{description.about} {format_sentence(estimate.note)}" if estimate.note else description.about
    tone = "strong" if metric == report.primary else ""
    difference_class = classify_difference(difference, description.better) if difference else None
    return [
        Cell(description.title, note=note, tone=tone),
        Cell(format_point_estimate(estimate), sort_key=estimate.value if estimate.defined else None, tone=tone),
        Cell(format_interval(estimate) or "–"),
        create_number_cell(baseline.value if baseline else None, choose_decimal_places(estimate)),
        create_estimate_cell(difference, signed=True, tone=_DIFFERENCE_TONES.get(difference_class, "")),
    ]


def _build_metric_table(report: ReportData, metric_names: Sequence[str], collapsed_label: str = "") -> Table:
    columns = ["Metric", "Value", f"{format_percent(report.confidence)} interval", "Baseline", "Difference"]
    return Table(columns, [_build_metric_row(report, name) for name in metric_names], collapsed_label=collapsed_label)


def _group_titles_by_note(report: ReportData, metric_names: Sequence[str]) -> dict[str, list[str]]:
    """Return the titles of those of `metric_names` whose estimate has a note, by note."""
    titles_by_note: dict[str, list[str]] = {}
    for name in metric_names:
        if note := report.metrics[name].note:
            titles_by_note.setdefault(note, []).append(get_metric_title(report, name))
    return titles_by_note


def _build_undefined_metric_table(report: ReportData, metric_names: Sequence[str]) -> Table:
    rows = [
        [Cell("; ".join(titles)), Cell(format_sentence(note))]
        for note, titles in _group_titles_by_note(report, metric_names).items()
    ]
    return Table(
        ["Metrics", "Why"],
        rows,
        text_column_count=2,
        collapsed_label=format_plural(len(metric_names), "undefined metric"),
    )


def render_summary(report: ReportData) -> Section:
    primary_title = format_inline_title(get_metric_title(report, report.primary))
    primary_reason = Text(format_sentence(f"{primary_title} leads because {report.primary_reason}"), "quiet")
    table = _build_metric_table(report, report.headline)
    blocks: list[Block] = [table, primary_reason]
    if rules := list(dict.fromkeys(report.baseline.rule.values())):
        suffix = ", as suits each metric" if len(rules) > 1 else ""
        blocks.append(Text(f"The baseline is {', or '.join(rules)}{suffix}.", "quiet"))
    other_metrics = [name for name in report.metrics if name not in report.headline]
    if defined_metrics := [name for name in other_metrics if report.metrics[name].defined]:
        blocks.append(_build_metric_table(report, defined_metrics, format_plural(len(defined_metrics), "more metric")))
    if undefined_metrics := [name for name in other_metrics if not report.metrics[name].defined]:
        blocks.append(_build_undefined_metric_table(report, undefined_metrics))
    if report.models:  # a terminal shows the comparison's table instead
        return Section("Summary", blocks)
    terminal_blocks: list[TerminalBlock] = [table.drop_intervals(), primary_reason]
    for note, titles in _group_titles_by_note(report, report.headline).items():
        terminal_blocks.append(Text(f"{join_with_conjunction(titles)}: {note}.", "quiet"))
    return Section("Summary", blocks, terminal_blocks)


def render_assumptions(report: ReportData) -> Section:
    text = " ".join(report.assumptions)
    return Section("Assumed", [Text(text)], [Text(text, "quiet")], ("possible_unit", "possible_weight"))
