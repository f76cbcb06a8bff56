"""Match findings between consecutive reports. Those of the severity "info" describe any model, and are left out."""

from collections.abc import Sequence
from itertools import pairwise

from calipers.core.schema.overview import ReportedFinding
from calipers.core.schema.report import ReportData
from calipers.trends.schema import FindingChange, StandingFinding


def _is_same_condition(first: object, second: object) -> bool:
    """Return whether two conditions on a column are equal or overlapping ranges, since a search moves range edges."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return first == second
    edges = (first.get("from"), second.get("to")), (second.get("from"), first.get("to"))
    return first.keys() == second.keys() and all(
        start is None or end is None or isinstance(start, str) != isinstance(end, str) or start < end
        for start, end in edges
    )


def _is_same_finding(first: ReportedFinding, second: ReportedFinding) -> bool:
    """Return whether two findings have one code and one subject. A report without severities has only codes."""
    if first.code != second.code or not (first.severity and second.severity):
        return first.code == second.code
    if "info" in (first.severity, second.severity):
        return False
    first_where, second_where = first.where or {}, second.where or {}
    if not (first_where or second_where):
        first_columns, second_columns = set(first.columns or ()), set(second.columns or ())
        return first_columns == second_columns or bool(first_columns & second_columns)
    return first_where.keys() == second_where.keys() and all(
        _is_same_condition(condition, second_where[name]) for name, condition in first_where.items()
    )


def _has_finding(report: ReportData, finding: ReportedFinding) -> bool:
    return finding.code in report.muted or any(_is_same_finding(finding, other) for other in report.findings)


def _list_problems(report: ReportData) -> list[ReportedFinding]:
    return [finding for finding in report.findings if finding.severity != "info"]


def list_finding_changes(reports: Sequence[ReportData], labels: Sequence[str]) -> list[FindingChange]:
    """Return the findings that appeared or went away in each report. A muted code does neither."""
    return [
        FindingChange(
            label=label,
            change="appeared" if owner is new else "went_away",
            code=finding.code,
            severity=finding.severity or None,
            title=finding.title,
            message=finding.message,
            where=finding.where or None,
        )
        for (old, new), label in zip(pairwise(reports), labels[1:], strict=True)
        for owner, other in ((new, old), (old, new))
        for finding in _list_problems(owner)
        if not _has_finding(other, finding)
    ]


def list_standing_findings(reports: Sequence[ReportData], labels: Sequence[str]) -> list[StandingFinding]:
    """Return the findings of the last of `reports`, each with the start of its unbroken run of reports."""
    standing_findings = []
    for finding in _list_problems(reports[-1]):
        index = len(reports) - 1
        while index and _has_finding(reports[index - 1], finding):
            index -= 1
        standing_findings.append(
            StandingFinding(
                since=labels[index],
                code=finding.code,
                severity=finding.severity or None,
                title=finding.title,
                message=finding.message,
                remedy=finding.remedy,
            )
        )
    return standing_findings
