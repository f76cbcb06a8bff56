"""The catalog of findings, and their order in a report."""

from collections.abc import Iterable, Set
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple

from calipers.analysis.symptoms import remove_symptoms
from calipers.core.section import FindingSpec
from calipers.core.task import iterate_tasks, list_tasks
from calipers.errors import InputError, format_list, quote_value, suggest_closest_match
from calipers.results import Finding
from calipers.settings import to_list

# The findings that every task can raise. A task declares its own in its `SectionSpec` records.
_SHARED_FINDINGS = [
    FindingSpec("leakage", "An input gives the truth away", 18, "error"),
    FindingSpec("suspiciously_perfect", "The result is suspiciously perfect", 20),
    FindingSpec("train_test_overlap", "Test rows or units are also in the training data", 28, "error"),
    FindingSpec("case_variants", "Labels or slice values differ only in letter case or width", 65),
    FindingSpec("dropped_rows", "Rows with missing values were dropped", 70),
    FindingSpec("disparity", "Protected groups differ significantly", 130, "error"),
    FindingSpec("candidate_worse", "The candidate is worse than an earlier model", 140, "error"),
    FindingSpec("slice_got_worse", "The candidate is worse in a slice", 145, "error"),
    FindingSpec("drift", "The model has drifted", 147, "error"),
    FindingSpec("unlabeled_shift", "The latest rows have shifted, and have no truth yet", 148),
    FindingSpec("cannot_tell", "The models do not differ significantly", 150),
    FindingSpec("no_better_than_baseline", "The model does not clearly beat the baseline", 200),
    FindingSpec("dominant_rows", "A few rows decide the result", 205),
    FindingSpec("label_noise", "Many errors are wrong labels", 210),
    FindingSpec("missing_features", "Many errors come from what the input lacks", 220),
    FindingSpec("distribution_shift", "Many errors are unlike the training data", 230),
    FindingSpec("conflicting_labels", "Identical inputs have different labels", 240),
    FindingSpec("review_too_small", "Too few errors were reviewed", 250),
    FindingSpec("review_unmatched", "The review's verdicts are not about these rows", 260),
    FindingSpec("linear_is_better", "A linear model does better", 262, "error"),
    FindingSpec("broken_feature", "A feature is broken in a slice", 265, "error"),
    FindingSpec("model_wrong_in_slice", "The model is systematically wrong in a slice", 270, "error"),
    FindingSpec("unused_feature", "The residuals depend on a column", 275, "error"),
    FindingSpec("weak_slice", "A slice has larger errors than comparable rows", 290),
    FindingSpec("label_shift", "The truth is distributed unlike the training data's", 320),
    FindingSpec("feature_shift", "Features are distributed unlike the training data's", 330),
    FindingSpec("overfitting", "The model does much better on its training rows", 340),
    FindingSpec("more_data_would_help", "The learning curve is still rising", 350, "info"),
    FindingSpec("expected_change", "The rows got harder, as the model's outputs show", 380, "info"),
    FindingSpec("unlabeled_rows", "The latest rows have no truth yet", 390, "info"),
    FindingSpec("hard_slice", "A slice is harder, without a defect", 400, "info"),
    FindingSpec("possible_unit", "Rows may not be independent", 510),
    FindingSpec("few_rows", "There are under 1,000 rows", 520),
    FindingSpec("possible_weight", "A column looks like weights", 560),
]
_SEVERITY_ORDER = ("error", "warning", "info")
_MIN_REQUEST_RANK, _MIN_MODEL_RANK = 100, 200


class RankedFindings(NamedTuple):
    findings: list[Finding]  # in report order, with their titles and severities
    muted: list[Finding]


@cache
def get_finding_specs() -> dict[str, FindingSpec]:
    """Return every kind of finding by its code, in ascending order of rank."""
    task_specs = (spec for task in list_tasks() for section in task.sections for spec in section.findings)
    return {spec.code: spec for spec in sorted((*_SHARED_FINDINGS, *task_specs), key=lambda spec: spec.rank)}


@cache
def _get_finding_spec(code: str) -> FindingSpec:
    """Return the kind of finding with `code`. A report's own task is imported already, so this imports no other."""
    task_specs = (spec for task in iterate_tasks() for section in task.sections for spec in section.findings)
    return next(spec for spec in chain(_SHARED_FINDINGS, task_specs) if spec.code == code)


def is_invalidating(finding: Finding) -> bool:
    """Return whether `finding` is an error in the evaluation itself, so that its numbers cannot be trusted."""
    return finding.severity == "error" and _get_finding_spec(finding.code).rank < _MIN_REQUEST_RANK


def _get_sort_key(finding: Finding, requested_columns: Set[str]) -> tuple[float, ...]:
    """Order by severity. Within one, validity is first, then what the user asked about, then the largest gain."""
    rank = _get_finding_spec(finding.code).rank
    is_requested = rank < _MIN_MODEL_RANK or not requested_columns.isdisjoint(finding.where or ())
    relative_gain = (finding.gain and finding.gain.relative) or 0.0
    return (
        _SEVERITY_ORDER.index(str(finding.severity)),
        rank >= _MIN_REQUEST_RANK,
        not is_requested,
        min(rank, _MIN_MODEL_RANK),
        -relative_gain,
        rank,
    )


def rank_findings(findings: Iterable[Finding], mute: object, requested_columns: Set[str]) -> RankedFindings:
    """Complete `findings` from the catalog, sort them stably, and separate those whose code is in the option `mute`."""
    muted_codes = to_list(mute)
    for code in muted_codes:
        specs = get_finding_specs()
        if not isinstance(code, str) or code not in specs:
            raise InputError(
                f"There is no finding {quote_value(code)} to mute.",
                suggest_closest_match(str(code), specs).strip() or f"The codes are {format_list(specs, 100)}.",
                code="invalid_option",
                option="mute",
            )
    completed = (
        replace(
            finding,
            title=finding.title or _get_finding_spec(finding.code).title,
            severity=finding.severity or _get_finding_spec(finding.code).severity,
        )
        for finding in findings
    )
    ranked = sorted(remove_symptoms(list(completed)), key=lambda finding: _get_sort_key(finding, requested_columns))
    return RankedFindings(
        [finding for finding in ranked if finding.code not in muted_codes],
        [finding for finding in ranked if finding.code in muted_codes],
    )
