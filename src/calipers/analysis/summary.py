"""The sentences of a report's verdict, and its list of assumptions."""

from collections.abc import Iterable, Sequence, Set

from calipers.analysis.diagnosis.reporting import MIN_RELATIVE_GAIN
from calipers.core.evaluation import Evaluation
from calipers.core.schema.overview import ReportedFinding
from calipers.core.schema.report import ReportData
from calipers.core.section import SectionResult
from calipers.core.task import get_task
from calipers.errors import format_list, format_plural
from calipers.formatting import (
    choose_decimal_places,
    format_code,
    format_estimate,
    format_inline_title,
    format_interval,
    format_number,
    format_percent,
    format_point_estimate,
    format_sentence,
    join_with_conjunction,
)
from calipers.results import Gain, classify_difference

_MAX_STATED_DEFECTS = 2
# Warnings that do not describe the model, or whose numbers the verdict has already.
_UNSTATED_CODES = {"no_better_than_baseline", "few_rows", "cannot_tell", "possible_unit", "possible_weight"}
_UNMET_STATUS_PHRASES = {"fail": "failed", "inconclusive": "could not be decided"}
_RELATION_PHRASES = {"better": "better than", "worse": "worse than", "unclear": "not significantly different from"}


def _describe_primary_metric(evaluation: Evaluation, report: ReportData) -> str:
    subject = format_inline_title(evaluation.primary_metric.title)
    if report.models:
        subject = f"for {format_code(report.models[-1].name)}, {subject}"
    estimate = evaluation.evaluator.estimate_metric(evaluation.primary_metric)
    row_count_text = format_plural(report.rows, "row")
    if not estimate.defined:
        return format_sentence(f"{subject} is undefined on these {row_count_text}: {estimate.note}")
    value_text = format_point_estimate(estimate)
    if interval := format_interval(estimate):
        value_text += f" ({format_percent(report.confidence)} interval {interval})"
    return format_sentence(f"{subject} is {value_text} on {row_count_text}")


def _describe_baseline(evaluation: Evaluation, report: ReportData) -> str | None:
    metric, baseline = evaluation.primary_metric, report.baseline
    if (estimate := baseline.metrics.get(metric.name)) is None or not estimate.defined:
        return None
    gain, rule = baseline.delta[metric.name], baseline.rule[metric.name]
    value_text = format_number(estimate.value, choose_decimal_places(evaluation.evaluator.estimate_metric(metric)))
    if relation := classify_difference(gain, metric.direction):
        return (
            f"That is {_RELATION_PHRASES[relation]} {rule}, which scores {value_text}: "
            f"a difference of {format_estimate(gain, signed=True)}."
        )
    return f"The baseline, {rule}, gives {value_text}."


def _describe_requirements(report: ReportData) -> str | None:
    statuses: list[str] = [result.status for result in report.requirements]
    unmet_phrases = [
        f"{statuses.count(status)} {phrase}" for status, phrase in _UNMET_STATUS_PHRASES.items() if status in statuses
    ]
    if unmet_phrases:
        return f"Of {format_plural(len(statuses), 'requirement')}, {join_with_conjunction(unmet_phrases)}."
    return "Every requirement holds." if statuses else None


def _describe_gain(gain: Gain, report: ReportData) -> str:
    metric = report.about.get(gain.metric)
    title = format_inline_title(metric.title if metric else get_task(report.task).get_metric(gain.metric).title)
    return format_sentence(f"{gain.correction} would improve {title} by {format_estimate(gain.estimate)}")


def _describe_defects(report: ReportData, defects: Sequence[ReportedFinding], stated_messages: Set[str]) -> list[str]:
    """Return the count of `defects`, and the first few that the verdict has not stated, with one remedy."""
    assert report.diagnosis
    count = len(report.diagnosis.defects)
    muted_text = (
        f", {'which is' if count == 1 else f'{count - len(defects)} of them'} muted" if count > len(defects) else ""
    )
    unstated = [finding for finding in defects if finding.message not in stated_messages]
    included_text = ""
    if stated_count := len(defects) - len(unstated):
        included_text = ", counting the above" if stated_count < count else ", as above"
    sentences = [
        f"{format_plural(count, 'defect')} {'was' if count == 1 else 'were'} found{included_text}{muted_text}."
    ]
    if defects and defects[0].message in stated_messages:
        sentences.append(defects[0].remedy)
    for finding in unstated[:_MAX_STATED_DEFECTS]:
        sentences += [finding.message, *([_describe_gain(finding.gain, report)] if finding.gain else [])]
        if finding is defects[0]:
            sentences.append(finding.remedy)
    return sentences


def _describe_no_defect(report: ReportData) -> str:
    """Return the sentence that no defect was found, with how thoroughly the data could be checked."""
    diagnosis = report.diagnosis
    assert diagnosis
    sentence = "No defect was found"
    if diagnosis.checks > 1:
        sentence += f" in {format_plural(diagnosis.checks, 'check')}"
    if diagnosis.skipped:
        return f"{sentence}, but {'. Also, '.join(diagnosis.skipped)}."
    if diagnosis.detectable is None or diagnosis.loss is None:
        return f"{sentence}."
    title = format_inline_title(get_task(report.task).get_metric(diagnosis.loss).title)
    size = format_percent(float(f"{max(diagnosis.detectable, MIN_RELATIVE_GAIN):.1g}"))
    scope = (
        "" if report.search or report.slices else ", and with no other column only the overall calibration was tested"
    )
    return f"{sentence}. A bias that adds under {size} to {title} could have been missed{scope}."


def _describe_weakness(report: ReportData, merged_result: SectionResult, stated_messages: Set[str]) -> list[str]:
    """Return the most useful description of a model without defects: its first warning, or its weakest part."""
    warnings = [
        finding.message
        for finding in sorted(report.findings, key=lambda finding: not finding.where)
        if finding.severity == "warning"
        and finding.message not in stated_messages
        and finding.code not in _UNSTATED_CODES
    ]
    return [*warnings, *merged_result.weaknesses][:1]


def build_summary_sentences(evaluation: Evaluation, report: ReportData, merged_result: SectionResult) -> list[str]:
    """Return the verdict: what the user asked about, the result and its baseline, and then the defects.

    `merged_result` has the candidate sentences of all sections.
    """
    defects = [finding for finding in report.findings if finding.severity == "error"]
    stated_messages = {finding.message for finding in merged_result.lead_findings}
    sentences = [
        _describe_requirements(report),
        *merged_result.lead,
        _describe_primary_metric(evaluation, report),
        None if report.models else _describe_baseline(evaluation, report),  # a comparison shows it in its summary
    ]
    if report.diagnosis and report.diagnosis.defects:
        sentences += _describe_defects(report, defects, stated_messages)
    else:
        sentences += [_describe_no_defect(report), *_describe_weakness(report, merged_result, stated_messages)]
    return [sentence for sentence in sentences if sentence]


def list_assumptions(evaluation: Evaluation, section_assumptions: Iterable[str]) -> list[str]:
    """Return everything that was inferred about the input, so that the reader can detect a wrong inference."""
    rows, roles, threshold = evaluation.rows, evaluation.dataset.roles, evaluation.threshold_section
    task = get_task(rows.task)
    assumptions = [format_sentence(f"The task is {rows.task}{task.describe_rows(rows)}")]
    if roles:
        columns = "; ".join(f"{role} {format_list(names, 4)}" for role, names in roles.items())
        assumptions.append(format_sentence(f"Columns: {columns}"))
    assumptions += section_assumptions
    if rows.weight is not None and task.corrections.list_labels(rows):
        assumptions.append("Supports and counts are sums of weights, not rows.")
    if threshold and threshold.rule:
        assumptions.append(
            f"The threshold for {threshold.rule} is {format_number(threshold.value)}. Results are cross-fitted: each "
            "row is cut at a threshold chosen without it."
        )
    elif threshold and evaluation.settings.threshold is not None:
        assumptions.append(f"A score of {threshold.value:g} or more predicts positive.")
    return assumptions
