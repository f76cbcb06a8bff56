"""Error analysis: the results of a review, the words associated with errors, and the worst rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import UNSET

from calipers.annotations.questions import DEFAULT_SCALE, Scale
from calipers.core.document import Block, Cell, Section, Table, TerminalBlock, Text
from calipers.core.schema.errors import (
    AccuracyCheck,
    CauseShare,
    ErrorWords,
    ExampleRow,
    LabelConflicts,
    RatingCheck,
    ReviewResult,
)
from calipers.core.schema.report import ReportData
from calipers.errors import format_list, format_plural, quote_value
from calipers.formatting import format_estimate, format_number, format_p_value, format_percent, join_with_conjunction
from calipers.render.cells import create_count_cell, create_percent_cell
from calipers.results import Estimate

MAX_TERMINAL_WORDS = 6
_FINDING_CODES = ("label_noise", "missing_features", "distribution_shift", "conflicting_labels", "review_too_small")


class _Subsection(NamedTuple):
    blocks: Sequence[Block] = ()
    terminal_blocks: Sequence[TerminalBlock] = ()


def _create_proportion_cell(proportion: Estimate) -> Cell:
    interval = f"{format_percent(proportion.low)} to {format_percent(proportion.high)}"
    return Cell(format_percent(proportion.value), interval, sort_key=proportion.value)


def _describe_skipped_rows(skipped_count: int) -> str:
    """Return a sentence with a leading space, or "" if `skipped_count` is 0."""
    if not skipped_count:
        return ""
    return f" {format_plural(skipped_count, 'row')} of the sample went unanswered, which may bias this."


def _describe_decisions(causes: Sequence[CauseShare]) -> Iterator[str]:
    """Yield a sentence for each of `causes` whose share exceeds its limit, or may exceed it."""
    decisions = [(entry, entry.decision) for entry in causes if entry.decision]
    for entry, decision in decisions:
        limit = format_percent(decision.limit)
        if decision.side == "above":
            yield f"Over {limit} come from {entry.cause}. {entry.remedy}"
        elif decision.side == "unsure" and entry.count:
            advice = f"read about {decision.more:,} more" if decision.more else "more reading is unlikely to settle it"
            yield f"The sample is too small to tell whether over {limit} come from {entry.cause}: {advice}."
    if causes[0].remedy and all(entry.share.value <= decision.limit for entry, decision in decisions):
        yield f"The commonest cause in the sample is {causes[0].cause}. {causes[0].remedy}"


def _render_causes(review: ReviewResult) -> _Subsection:
    population = f"{review.errors:,} worst rows" if review.worst else format_plural(review.errors, "error")
    exclusion_note = ""
    if excluded_count := review.reviewed - review.sampled:
        exclusion_note = (
            f" Left out of the shares: {format_plural(excluded_count, 'verdict')} outside this model's random sample "
            "(`calipers review` fills the gaps)."
        )
    if not review.causes:
        if not excluded_count:
            return _Subsection()
        summary = Text(f"No random sample of the {population} has been read.{exclusion_note}")
        return _Subsection([summary], [summary])

    skipped_note = _describe_skipped_rows(review.skipped)
    summary = Text(f"Read at random: {review.sampled:,} of the {population}.{skipped_note}{exclusion_note}")
    rows = [
        [Cell(entry.cause), create_count_cell(entry.count), _create_proportion_cell(entry.share)]
        for entry in review.causes
        if entry.count
    ]
    table = Table(["Cause", "Rows", "Share"], rows)
    blocks: list[Block] = [summary, table, *map(Text, _describe_decisions(review.causes))]
    if unobserved_causes := [entry for entry in review.causes if not entry.count]:
        names = join_with_conjunction([entry.cause for entry in unobserved_causes])
        upper_bound = format_percent(unobserved_causes[0].share.high)
        blocks.append(Text(f"Not seen, though each could be up to {upper_bound}: {names}.", "quiet"))
    if review.corrected:
        correction_note = (
            f"A corrected label is on record for {format_plural(review.corrected, 'row')}, and no metric here uses it: "
            "correcting only the errors flatters a model, as the wrong labels that it agrees with stay wrong."
        )
        blocks.append(Text(correction_note, "quiet"))
    return _Subsection(blocks, [summary, table])


def _render_accuracy_check(check: AccuracyCheck) -> _Subsection:
    accuracy = _create_proportion_cell(check.accuracy)
    summary = Text(
        f"Of {format_plural(check.sampled, 'prediction')} checked at random, {accuracy.text} "
        f"({accuracy.secondary_text}) were judged right.{_describe_skipped_rows(check.skipped)}"
    )
    rows = [
        [
            Cell(f"{format_percent(band.start)} to {format_percent(band.end)}"),
            create_count_cell(band.rows),
            create_percent_cell(band.confidence),
            _create_proportion_cell(band.right),
        ]
        for band in check.calibration
    ]
    blocks: list[Block] = [summary]
    if rows:
        blocks.append(Table(["Confidence", "Rows", "Mean confidence", "Judged right"], rows))
    return _Subsection(blocks, [summary])


def _render_rating_check(check: RatingCheck) -> _Subsection:
    scale = Scale(check.scale.lowest, check.scale.highest, check.scale.pairwise) if check.scale else DEFAULT_SCALE
    rating_range = "0 (the first text wins) to 1 (the second wins)" if scale.pairwise else scale.format_range()
    summary = Text(
        f"The mean rating of {format_plural(check.sampled, 'prediction')} drawn at random, from {rating_range}, is "
        f"{format_estimate(check.mean)}.{_describe_skipped_rows(check.skipped)}"
    )
    return _Subsection([summary], [summary])


def _render_conflicts(conflicts: LabelConflicts) -> _Subsection:
    counts = f"{format_plural(conflicts.rows, 'row')}, in {format_plural(conflicts.groups, 'group')}"
    return _Subsection([Text(f"{counts}, have the same {format_list(conflicts.columns, 6)} and different labels.")])


def _render_error_words(result: ErrorWords) -> _Subsection:
    column = quote_value(result.column)
    vocabulary = f"{format_plural(result.tested, 'common word')} of {column}"
    redaction_notes = []
    if result.withheld:
        note = (
            f"Withheld: {format_plural(result.withheld, 'word')} of {column} that errors hold more often and that may "
            "identify someone. --examples shows them."
        )
        redaction_notes.append(Text(note, "quiet"))
    if not result.words:
        return _Subsection(redaction_notes or [Text(f"Of {vocabulary}, none is in more errors than chance explains.")])

    rows = [
        [
            Cell(entry.word),
            create_percent_cell(entry.in_errors),
            create_percent_cell(entry.in_others),
            Cell(format_p_value(entry.p_adjusted)),
        ]
        for entry in result.words
    ]
    table = Table(["Word", "Of the errors", "Of the other rows", "Adjusted p"], rows)
    method_note = (
        f"Tested: {vocabulary}, among texts of like length, at a false discovery rate of 5%. "
        "A word is no proof of a cause."
    )
    word_list = format_list((entry.word for entry in result.words), MAX_TERMINAL_WORDS)
    summary = Text(f"Words of {column} that errors hold more often than other rows do: {word_list}.")
    return _Subsection([summary, table, Text(method_note, "quiet"), *redaction_notes], [summary])


def _render_examples(examples: Sequence[ExampleRow]) -> _Subsection:
    has_truth, has_prediction = examples[0].truth is not UNSET, examples[0].prediction is not UNSET
    has_confidence = examples[0].confidence is not None

    def build_row(example: ExampleRow) -> list[Cell]:
        fields = " · ".join(f"{name}: {value}" for name, value in example.fields.items())
        cells = [Cell(str(example.row), note=fields, sort_key=example.row)]
        if has_truth:
            cells.append(Cell(example.truth or ""))
        if has_prediction:
            cells.append(Cell(example.prediction or ""))
        sort_value = example.confidence if has_confidence else example.loss
        return [*cells, Cell(format_number(sort_value), sort_key=sort_value)]

    text_columns = ["Worst rows"]
    if has_truth:
        text_columns.append("Truth")
    if has_prediction:
        text_columns.append("Prediction")
    columns = [*text_columns, "Confidence" if has_confidence else "Loss"]
    table = Table(columns, list(map(build_row, examples)), text_column_count=len(text_columns))
    privacy_note = Text("Rows count from 0. These are raw data: take care where the report goes.", "quiet")
    return _Subsection([table, privacy_note], [table])


def _render_subsections(report: ReportData) -> Iterator[_Subsection]:
    if review := report.review:
        yield _render_causes(review)
        if review.right:
            yield _render_accuracy_check(review.right)
        if review.rating:
            yield _render_rating_check(review.rating)
        yield from map(_render_rating_check, review.other_ratings or ())
    if report.conflicts:
        yield _render_conflicts(report.conflicts)
    yield from map(_render_error_words, report.error_words or ())
    if report.examples:
        yield _render_examples(report.examples)


def render_error_analysis(report: ReportData) -> Section | None:
    blocks: list[Block] = []
    terminal_blocks: list[TerminalBlock] = []
    for subsection in _render_subsections(report):
        blocks += subsection.blocks
        if terminal_blocks and subsection.terminal_blocks:
            terminal_blocks.append(Text(""))  # a blank line
        terminal_blocks += subsection.terminal_blocks
    return Section("Error analysis", blocks, terminal_blocks, _FINDING_CODES) if blocks else None
