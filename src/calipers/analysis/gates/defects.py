"""Evaluate a requirement on the number of defects, such as `defects<=0`."""

from collections import Counter

from calipers.core.requirements import FAIL, INCONCLUSIVE, PASS, UNMUTED_DEFECTS, Requirement, Status
from calipers.core.schema.overview import RequirementResult
from calipers.core.schema.report import ReportData
from calipers.errors import format_plural
from calipers.formatting import format_conditions, format_sentence

_MAX_NAMED_DEFECTS = 10


def _list_unmuted_defects(report: ReportData) -> list[str]:
    return [
        f"{finding.code} in {format_conditions(finding.where)!r}" if finding.where else finding.code
        for finding in report.findings
        if finding.severity == "error"
    ]


def _select_status(requirement: Requirement, defect_count: int, is_complete: bool) -> Status:
    """Return the status of `defect_count`, which is only a lower bound unless `is_complete`."""
    if requirement.is_met_by(defect_count):
        return PASS if is_complete else INCONCLUSIVE
    return FAIL if is_complete or requirement.direction < 0 else INCONCLUSIVE


def evaluate_defect_count(report: ReportData, requirement: Requirement) -> RequirementResult:
    """Return the report's entry for `requirement`. It cannot pass if a check was skipped."""
    if not (diagnosis := report.diagnosis):
        evidence = "Not judged: this report has no diagnosis. Evaluate the data again."
        return RequirementResult(requirement=requirement.text, status=INCONCLUSIVE, evidence=evidence)
    defects = _list_unmuted_defects(report)
    muted_codes = [code for code in diagnosis.defects if code in report.muted]
    counts_muted = requirement.metric.casefold() != UNMUTED_DEFECTS
    if counts_muted:
        defects += [f"{code} (muted)" for code in muted_codes]
    noun = "defect" if counts_muted else "unmuted defect"
    if defects:
        names = [name if count == 1 else f"{name} ({count} times)" for name, count in Counter(defects).items()]
        if len(names) > _MAX_NAMED_DEFECTS:
            names[_MAX_NAMED_DEFECTS:] = ["and others"]
        sentences = [f"{format_plural(len(defects), noun)}: {'; '.join(names)}"]
    else:
        sentences = [f"No {noun} was found in {format_plural(diagnosis.checks, 'check')}"]
    if muted_codes and not counts_muted:
        sentences.append(f"Muted, and not counted: {', '.join(dict.fromkeys(muted_codes))}")
    sentences += [f"Not checked: {reason}" for reason in diagnosis.skipped]
    return RequirementResult(
        requirement=requirement.text,
        status=_select_status(requirement, len(defects), is_complete=not diagnosis.skipped),
        evidence=" ".join(map(format_sentence, sentences)),
    )
