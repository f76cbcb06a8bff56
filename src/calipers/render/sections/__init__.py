"""The sections of a report, in order. To add one, write a function from a `ReportData` to a `Section`."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from calipers.core.document import Block, Section, Text
from calipers.core.option_names import convert_options
from calipers.core.schema.report import ReportData
from calipers.core.task import get_task
from calipers.render.sections import (
    advice,
    comparison,
    errors,
    fairness,
    overview,
    periods,
    provenance,
    slices,
    validation,
)
from calipers.render.sections.findings import render_findings

type Renderer = Callable[[ReportData], Section | None]  # None omits the section

# These follow the header, the verdict and the findings. A task's own sections come between the two lists.
LEADING_RENDERERS: list[Renderer] = [
    overview.render_requirements,
    comparison.render_comparison,
    overview.render_summary,
    periods.render_periods,
]
TRAILING_RENDERERS: list[Renderer] = [
    slices.render_weak_slices,
    slices.render_named_slices,
    fairness.render_fairness,
    validation.render_folds,
    validation.render_training,
    errors.render_error_analysis,
    advice.render_next_steps,
    advice.render_checklist,
    overview.render_assumptions,
    provenance.render_provenance,
]
# The findings whose slices are those of these sections, and not rows of the slice tables.
_SLICE_FINDING_CODES: dict[Renderer, tuple[str, ...]] = {
    comparison.render_comparison: ("candidate_worse", "slice_got_worse", "cannot_tell"),
    fairness.render_fairness: ("disparity",),
}


def _render_shared_sections(report: ReportData, renderers: list[Renderer]) -> Iterator[Section]:
    for renderer in renderers:
        if section := renderer(report):
            codes = _SLICE_FINDING_CODES.get(renderer)
            yield replace(section, finding_codes=codes, has_own_slices=True) if codes else section


def _render_task_sections(report: ReportData) -> Iterator[Section]:
    """Yield the task's own sections. A spec's first section is the evidence for the findings that no other declares."""
    for spec in get_task(report.task).sections:
        if sections := [section for renderer in spec.renderers if (section := renderer(report))]:
            declared_codes = {code for section in sections[1:] for code in section.finding_codes}
            codes = [finding.code for finding in spec.findings if finding.code not in declared_codes]
            yield replace(sections[0], finding_codes=[*sections[0].finding_codes, *codes])
            yield from sections[1:]


def _convert_block[B: Block](block: B) -> B | Text:
    return Text(convert_options(block.text), block.style) if isinstance(block, Text) else block


def _convert_section(section: Section) -> Section:
    """Return `section` with keywords for the flags that its renderer wrote."""
    blocks, terminal_blocks = map(_convert_block, section.blocks), map(_convert_block, section.terminal_blocks)
    return replace(section, blocks=list(blocks), terminal_blocks=list(terminal_blocks))


def render_sections(report: ReportData) -> list[Section]:
    """Return the sections of `report`. The first is the title of the page."""
    body = [
        *_render_shared_sections(report, LEADING_RENDERERS),
        *_render_task_sections(report),
        *_render_shared_sections(report, TRAILING_RENDERERS),
    ]
    opening = [provenance.render_header(report), overview.render_verdict(report), render_findings(report, body)]
    sections = [*filter(None, opening), *body]
    return list(map(_convert_section, sections)) if report.provenance.interface == "python" else sections
