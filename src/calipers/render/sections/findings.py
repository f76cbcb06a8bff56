"""The findings, each with its gain and a link to its evidence, and what the search for defects covered."""

from collections.abc import Sequence

from calipers.core.catalog import find_metric
from calipers.core.document import Block, Figure, Item, Items, Link, Section, TerminalBlock, Text
from calipers.core.schema.overview import ReportedFinding
from calipers.core.schema.report import ReportData
from calipers.formatting import (
    format_estimate,
    format_inline_title,
    format_percent_estimate,
    format_sentence,
    join_with_conjunction,
)
from calipers.render.sections.slices import find_slice_link
from calipers.results import Estimate, Gain

MIN_TERMINAL_FINDINGS = 3
MAX_TERMINAL_ERRORS = 5
_DEFAULT_EVIDENCE_SECTION = "Summary"


def format_metric_name(report: ReportData, name: str) -> str:
    """Return the title of the metric or loss `name`, which need not be in `report.about`, for use in a sentence."""
    description = report.about.get(name) or find_metric(name, report.task)
    return format_inline_title(description.title) if description else name.replace("_", " ")


def format_loss_name(report: ReportData) -> str:
    return format_metric_name(report, report.diagnosis.loss) if report.diagnosis and report.diagnosis.loss else "loss"


def _has_own_loss(report: ReportData, gain: Gain) -> bool:
    """Return whether `gain` corrects quantiles, so that its relative size is a share of its own metric."""
    metric = find_metric(gain.metric, report.task)
    return metric is not None and metric.input_kind == "quantiles"


def format_gain_losses(report: ReportData) -> str:
    """Return the names of the losses that the findings' relative gains are shares of, as "MSE or WIS"."""
    names = (
        format_metric_name(report, gain.metric) if _has_own_loss(report, gain) else format_loss_name(report)
        for finding in report.findings
        if (gain := finding.gain)
    )
    return join_with_conjunction(list(dict.fromkeys(names)), "or")


def get_relative_gain(gain: Gain) -> Estimate | None:
    if gain.relative is None:
        return None
    low, high = (float("nan") if bound is None else bound for bound in (gain.relative_low, gain.relative_high))
    return Estimate(gain.relative, low, high)


def list_relative_gains(report: ReportData) -> list[tuple[int, ReportedFinding, Estimate]]:
    """Return the number (from 1), the finding and the relative gain of each finding that has one."""
    return [
        (number, finding, relative_gain)
        for number, finding in enumerate(report.findings, 1)
        if finding.gain and (relative_gain := get_relative_gain(finding.gain))
    ]


def _format_gain(report: ReportData, gain: Gain) -> str:
    text = f"{format_estimate(gain.estimate)} in {format_metric_name(report, gain.metric)}"
    if relative_gain := get_relative_gain(gain):
        is_in_loss = (report.diagnosis and report.diagnosis.loss == gain.metric) or _has_own_loss(report, gain)
        loss_name = format_metric_name(report, gain.metric) if is_in_loss else format_loss_name(report)
        text += f". That removes {format_percent_estimate(relative_gain)} of the {loss_name}"
    return text


def _find_evidence(report: ReportData, finding: ReportedFinding, sections: Sequence[Section]) -> Link:
    """Return the link to the section that declares the code of `finding`, or to its slice, or to the summary."""
    showing_sections = [section for section in sections if finding.code in section.finding_codes]
    where = finding.where
    if finding.code == "unused_feature":  # it is about a whole column, whose strongest slice is listed
        names = finding.columns or ()
        where = next((entry.where for entry in report.weak_slices if not entry.where.keys().isdisjoint(names)), None)
    slice_link = find_slice_link(report, where) if where else None
    if slice_link and not any(section.has_own_slices for section in showing_sections):
        return slice_link
    section = next(iter(showing_sections or (entry for entry in sections if entry.title == _DEFAULT_EVIDENCE_SECTION)))
    return Link(section.title, section.anchor)


def _build_item(report: ReportData, finding: ReportedFinding, sections: Sequence[Section]) -> Item:
    gain = finding.gain
    return Item(
        finding.message,
        finding.remedy,
        finding.code,
        finding.title,
        severity=finding.severity or "",
        gain=f"Gain from {gain.correction}: {_format_gain(report, gain)}." if gain else "",
        evidence=_find_evidence(report, finding, sections),
    )


def _describe_total_gain(report: ReportData) -> list[Text]:
    if not (report.diagnosis and (gain := report.diagnosis.gain)):
        return []
    if any(finding.gain and finding.gain.relative == gain.relative for finding in report.findings):
        return [
            Text(
                "A correction's gain is a lower bound on what retraining, or repairing the cause, could give.", "quiet"
            )
        ]
    has_other_gains = any(_has_own_loss(report, finding.gain) for finding in report.findings if finding.gain)
    scope = " of the point prediction" if has_other_gains else ""
    text = (
        f"Gain from all corrections{scope} together: {_format_gain(report, gain)}. "
        "That is a lower bound on what retraining, or repairing the causes, could give."
    )
    return [Text(text)]


def _describe_skipped_checks(report: ReportData) -> list[Text]:
    if not (report.diagnosis and report.diagnosis.skipped):
        return []
    return [Text(format_sentence(f"Limits of this diagnosis: {'; '.join(report.diagnosis.skipped)}"), "quiet")]


def _build_gain_blocks(report: ReportData) -> list[Block]:
    """Return the plot of the gains, their total, and how they were measured."""
    blocks: list[Block] = []
    if list_relative_gains(report):
        caption = f"The share of the {format_gain_losses(report)} that each finding's correction removes."
        blocks.append(Figure("gains", f"{caption} Diamonds are defects."))
    blocks += _describe_total_gain(report)
    if gain_count := sum(bool(finding.gain) for finding in report.findings):
        order = ", and after the corrections of larger gain" if gain_count > 1 else ""
        blocks.append(Text(f"A gain is measured on rows that its correction was not fitted on{order}.", "quiet"))
    return blocks


def _build_terminal_items(items: Sequence[Item]) -> list[TerminalBlock]:
    """Return the first of `items` in full, and the codes of the others."""
    error_count = sum(item.severity == "error" for item in items)
    limit = max(MIN_TERMINAL_FINDINGS, min(error_count, MAX_TERMINAL_ERRORS))
    blocks: list[TerminalBlock] = [Items(items[:limit])] if items else []
    if names := [f"{item.tag} (error)" if item.severity == "error" else item.tag for item in items[limit:]]:
        blocks.append(Text(f"Other findings, in the saved report: {', '.join(names)}.", "quiet"))
    return blocks


def render_findings(report: ReportData, sections: Sequence[Section]) -> Section | None:
    """Return the findings, with links into `sections`. The gains come between the problems and the descriptions."""
    items = [_build_item(report, finding, sections) for finding in report.findings]
    problem_count = next((index for index, item in enumerate(items) if item.severity == "info"), len(items))
    blocks: list[Block] = [Items(items[:problem_count])] if problem_count else []
    blocks += _build_gain_blocks(report)
    if descriptions := items[problem_count:]:
        blocks.append(Items(descriptions, start=problem_count + 1))
    notes = _describe_skipped_checks(report)
    if report.muted:
        notes.append(Text(f"Muted: {join_with_conjunction(report.muted)}.", "quiet"))
    terminal_blocks = [*_build_terminal_items(items), *_describe_total_gain(report), *notes]
    return Section("Findings", [*blocks, *notes], terminal_blocks) if blocks or notes else None
