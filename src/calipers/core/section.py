"""A section of the report: how it is computed, how it is rendered, and the findings that it can raise."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from calipers.core.document import Section
from calipers.core.evaluation import Evaluation
from calipers.core.schema.report import ReportData
from calipers.results import Finding, Severity


class FindingSpec(NamedTuple):
    """A kind of finding. `severity` applies unless a finding sets its own, and `rank` orders those without a gain.

    Ranks under 100 concern the validity of the evaluation, those under 200 what the user asked about, those up to 500
    the model, and the rest the method.
    """

    code: str
    title: str
    rank: int
    severity: Severity = "warning"


class SectionResult(Struct, frozen=True):
    """All that a section contributes to a report."""

    fields: Mapping[str, object] = {}  # of the report's struct, by name
    findings: Sequence[Finding] = ()
    assumptions: Sequence[str] = ()
    lead: Sequence[str] = ()  # sentences that open the verdict, on what the user asked about
    # The findings that `lead` states in full, which the verdict counts and does not repeat.
    lead_findings: Sequence[Finding] = ()
    weaknesses: Sequence[str] = ()  # descriptions, of which the verdict gives the first if there is no defect
    check_count: int = 0  # the number of hypotheses about defects that were tested
    skipped_checks: Sequence[str] = ()  # for each check for defects that could not run, a clause with the reason


type SectionFunction = Callable[[Evaluation], SectionResult]


class SectionSpec[D: ReportData = Any](Struct, frozen=True):
    """One of a task's own sections. Its struct is a field of `D`, the task's `report_type`."""

    compute: SectionFunction
    renderers: Sequence[Callable[[D], Section | None]] = ()
    findings: Sequence[FindingSpec] = ()
