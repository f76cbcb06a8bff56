"""Findings about a review: frequent causes, and a store that does not match the data."""

from calipers.analysis.errors.annotation_index import AnnotationIndex
from calipers.annotations.questions import CAUSE, CAUSES
from calipers.annotations.store import StoreContents
from calipers.core.schema.errors import ReviewResult
from calipers.errors import format_plural
from calipers.formatting import format_code_list, format_percent, format_percent_estimate
from calipers.results import Finding


def build_cause_findings(review: ReviewResult) -> list[Finding]:
    """Return a finding for each cause whose estimated share exceeds its threshold."""
    population = "worst rows" if review.worst else "errors"
    findings = []
    for entry in review.causes:
        share, decision = entry.share, entry.decision
        if decision is None or share.value <= decision.limit:
            continue
        summary = (
            f"In a random sample of {review.sampled:,} {population}, {entry.count:,} were attributed to {entry.cause}: "
            f"{format_percent_estimate(share)}."
        )
        threshold, remedy = format_percent(decision.limit), CAUSES[entry.cause].remedy
        if decision.side == "above":
            findings.append(
                Finding(entry.cause.replace(" ", "_"), f"{summary} That is significantly above {threshold}.", remedy)
            )
            continue
        remedy_clause = remedy[0].lower() + remedy[1:]
        if decision.more:
            size = review.sampled + review.skipped + decision.more
            command = f"`calipers review --size {size}`"
            remedy = f"Review about {decision.more:,} more with {command}. If it holds, {remedy_clause}"
        else:
            remedy = f"A larger sample is unlikely to settle it. To be safe, {remedy_clause}"
        message = f"{summary} That is above {threshold}, but not significantly."
        findings.append(Finding("review_too_small", message, remedy))
    return findings


def build_unmatched_findings(annotation_index: AnnotationIndex, contents: StoreContents) -> list[Finding]:
    """Return a finding if no annotation matches a row, or if no rating applies because a rated column is missing."""
    log = contents.annotations
    if log and all(annotation_index.find_row_index(annotation.key) is None for annotation in log):
        row_count = len({annotation.key for annotation in log})
        message = f"The review store has verdicts on {format_plural(row_count, 'row')}, and none is in this data."
        remedy = "Name this data's own store with --reviews. Verdicts follow rows best where --id is given."
        return [Finding("review_unmatched", message, remedy)]
    rated_names = contents.lists.rated_columns[-1] if contents.lists.rated_columns else []
    data_names = annotation_index.evaluation.dataset.table.frame.columns
    missing_names = [name for name in rated_names if name not in data_names]
    questions = {annotation.question for annotation in log} - {CAUSE}
    if (
        missing_names
        and questions
        and not any(annotation_index.get_latest_annotations(question, log) for question in questions)
    ):
        message = (
            f"The stored ratings were given on rows with {format_code_list(missing_names)}, which this data lacks."
        )
        remedy = "Keep those columns, or name another store with --reviews."
        return [Finding("review_unmatched", message, remedy, columns=missing_names)]
    return []
