"""The next steps and the checklist."""

from calipers.core.document import Check, Checklist, Section, Tasks
from calipers.core.schema.report import ReportData


def render_next_steps(report: ReportData) -> Section | None:
    return Section("Next steps", [Tasks(report.next_steps)]) if report.next_steps else None


def render_checklist(report: ReportData) -> Section | None:
    checks = [Check(entry.item, entry.status, entry.evidence) for entry in report.checklist]
    return Section("Checklist", [Checklist(checks)]) if checks else None
