"""The checklist of a sound evaluation. An item is done only if the report has evidence for it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from calipers.analysis.checks import SMALL_SAMPLE_ROW_COUNT
from calipers.core.capabilities import ChecklistStatus
from calipers.core.catalog import find_metric
from calipers.core.evaluation import Evaluation
from calipers.core.schema.overview import ChecklistItem
from calipers.core.schema.report import ReportData
from calipers.core.task import get_task
from calipers.errors import format_plural
from calipers.formatting import format_inline_title, format_sentence, join_with_conjunction

MAX_FINDING_STEPS = 5
_MIN_REVIEWED_ERRORS = 30
_STATUS_NAMES: dict[bool | None, Literal["done", "not done", "unknown"]] = {
    True: "done",
    False: "not done",
    None: "unknown",
}


class Checklist(NamedTuple):
    items: list[ChecklistItem]
    next_steps: list[str]


def _assess_primary_metric(evaluation: Evaluation, report: ReportData) -> ChecklistStatus:
    metric = evaluation.primary_metric
    title = format_inline_title(metric.title)
    if not evaluation.evaluator.estimate_metric(metric).defined:
        return ChecklistStatus(False, f"{title} is undefined on these rows", "Choose a metric that these rows define.")
    finding_codes = {*report.muted, *(finding.code for finding in report.findings)}
    if "imbalanced" in finding_codes and metric.hides_imbalance:
        return ChecklistStatus(
            False, f"{title} leads although the classes are imbalanced", "Lead with --metric f1_macro."
        )
    if evaluation.settings.metrics and find_metric(metric.name, report.task) is not metric:
        return ChecklistStatus(None, f"{title} is your own metric")
    return ChecklistStatus(True, f"{title} leads because {report.primary_reason}")


def _assess_holdout(evaluation: Evaluation, report: ReportData) -> ChecklistStatus:
    next_step = "Confirm that no test row, or unit, was used in training or tuning."
    if validation := report.validation:
        if validation.units_shared:
            return ChecklistStatus(
                None, "each row was predicted from earlier rows, but a unit can be on both sides", next_step
            )
        return ChecklistStatus(
            True, f"each row was predicted by a model that was fitted without it, in {validation.method}"
        )
    if training := report.training:
        overlap = training.overlap
        if (overlap.rows and not overlap.by_chance) or overlap.units:
            return ChecklistStatus(False, "the training data has some of the test rows or units")
        if overlap.rows:
            return ChecklistStatus(
                None, "the features are so few that rows repeat by chance, which would hide a leak", next_step
            )
        scope = "row" if overlap.units is None else "row or unit"
        return ChecklistStatus(True, f"no test {scope} is among the {training.rows:,} training rows")
    return ChecklistStatus(None, "only predictions were seen, not the training data", next_step)


def _assess_confusions(evaluation: Evaluation, report: ReportData) -> ChecklistStatus:
    return get_task(report.task).assess_confusions(report)


def _assess_slices(evaluation: Evaluation, report: ReportData) -> ChecklistStatus:
    named_columns = {column for result in report.slices for column in result.where}
    searched_columns = set(report.search.columns if report.search else ()) - named_columns
    phrases = [
        f"{format_plural(len(columns), 'column')} {origin}"
        for origin, columns in (("named", named_columns), ("searched", searched_columns))
        if columns
    ]
    return ChecklistStatus(
        len(named_columns | searched_columns) >= 2,
        join_with_conjunction(phrases) or "no column was sliced",
        "Slice by at least two columns that matter, such as region or age (--slice).",
    )


def _assess_review(evaluation: Evaluation, report: ReportData) -> ChecklistStatus:
    reviewed_count = report.review.reviewed if report.review else 0
    return ChecklistStatus(
        reviewed_count >= _MIN_REVIEWED_ERRORS,
        f"{format_plural(reviewed_count, 'error')} reviewed" if reviewed_count else "no review is on record",
        f"Read at least {_MIN_REVIEWED_ERRORS} errors, and name the cause of each (calipers review).",
    )


def _assess_sample_size(evaluation: Evaluation, report: ReportData) -> ChecklistStatus:
    row_count_text = format_plural(report.rows, "row")
    if report.folds:
        return ChecklistStatus(True, f"{row_count_text} in {format_plural(len(report.folds), 'fold')}")
    if report.rows >= SMALL_SAMPLE_ROW_COUNT:
        return ChecklistStatus(True, f"not needed with {row_count_text}")
    if not get_task(report.task).is_supervised:
        return ChecklistStatus(None, f"{row_count_text}, in a task where it seldom applies")
    return ChecklistStatus(False, f"{row_count_text}, and no folds were seen")


def _assess_baseline(evaluation: Evaluation, report: ReportData) -> ChecklistStatus:
    estimate = report.baseline.metrics.get(report.primary)
    if estimate is not None and estimate.defined:
        return ChecklistStatus(True, f"compared with {report.baseline.rule[report.primary]}")
    return ChecklistStatus(
        False, "the primary metric has no baseline", "Compare with a simple model (calipers compare)."
    )


def _assess_versions(evaluation: Evaluation, report: ReportData) -> ChecklistStatus:
    header = report.header
    versions = {"model": header.model.version, "data": header.data.version}
    if missing := [name for name, version in versions.items() if not version]:
        flags = ", ".join(f"--{name}-version" for name in missing)
        return ChecklistStatus(
            False, f"no {join_with_conjunction(missing, 'or')} version was given", f"Record the versions ({flags})."
        )
    return ChecklistStatus(True, f"{header.date}, model {header.model.version}, data {header.data.version}")


CHECKLIST_ITEMS: dict[str, Callable[[Evaluation, ReportData], ChecklistStatus]] = {
    "The metric suits the task and the class balance": _assess_primary_metric,
    "The test data was held out": _assess_holdout,
    "Confusions were examined": _assess_confusions,
    "At least two columns were sliced": _assess_slices,
    f"At least {_MIN_REVIEWED_ERRORS} errors were reviewed": _assess_review,
    "Cross-validation was used where there are under 1,000 rows": _assess_sample_size,
    "There is a baseline": _assess_baseline,
    "The date, model version and data version are recorded": _assess_versions,
}


def build_checklist(evaluation: Evaluation, report: ReportData) -> Checklist:
    """Assess each item. The next steps are the remedies of the first errors and warnings, then of open items."""
    statuses = {item: assess_item(evaluation, report) for item, assess_item in CHECKLIST_ITEMS.items()}
    items = [
        ChecklistItem(item=item, status=_STATUS_NAMES[status.is_done], evidence=format_sentence(status.evidence))
        for item, status in statuses.items()
    ]
    steps = [finding.remedy for finding in report.findings[:MAX_FINDING_STEPS] if finding.severity != "info"]
    steps += [status.next_step for status in statuses.values() if not status.is_done and status.next_step]
    return Checklist(items, list(dict.fromkeys(steps)))
