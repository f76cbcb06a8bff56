"""Evaluate requirements. A requirement passes only if everything that its text covers was tested."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from calipers.analysis.gates.coverage import Coverage, NamedEstimate, evaluate_coverage
from calipers.analysis.gates.defects import evaluate_defect_count
from calipers.analysis.gates.periods import PERIOD_SCOPE, build_period_coverage, is_period_requirement
from calipers.analysis.gates.scopes import is_binned_discrete, match_values, select_indices, validate_class_scope
from calipers.analysis.gates.slices import build_slice_coverage, format_slice_value, list_dropped_values
from calipers.analysis.slices.entries import MIN_TESTABLE_ROWS, select_slice_metrics
from calipers.core.evaluation import Evaluation
from calipers.core.requirements import (
    GAP_METRICS,
    PASS,
    InvalidRequirementError,
    Requirement,
    match_name,
    parse_requirements,
    validate_requirements,
)
from calipers.core.schema.overview import RequirementResult
from calipers.core.schema.report import ReportData
from calipers.core.schema.slices import GroupResult, SliceResult
from calipers.data.names import tokenize_name
from calipers.errors import format_list, format_plural, quote_value, suggest_closest_match
from calipers.results import Estimate
from calipers.settings import to_list

BUILTIN_BASELINE = "builtin:baseline"
# The names that `compare` derives from a path called baseline when the file's stem alone is not unique.
_BASELINE_PATH = re.compile(r"(.*/)?baseline(\.\w+| \(\d+\)|/.*)?", re.IGNORECASE)
_RERUN_REMEDY = "Give the requirement as --require"


def _resolve_name(name: str, known_names: Iterable[str], location: str) -> str:
    known_names = list(known_names)
    if (match := match_name(name, known_names)) is None:
        raise InvalidRequirementError(
            f"There is no {quote_value(name)} {location}.{suggest_closest_match(name, known_names)}",
            f"There is {format_list(known_names)}.",
        )
    return match


def _get_estimate(name: str, estimates: Mapping[str, Estimate], location: str) -> Estimate:
    return estimates[_resolve_name(name, estimates, location)]


def _select_by_columns[T](entries: Sequence[T], get_columns: Callable[[T], Iterable[str]], scope: str) -> list[T]:
    """Return the `entries` that have the columns of `scope`, spelt exactly or else in any case and spacing."""
    exact = [entry for entry in entries if ",".join(get_columns(entry)) == scope]
    return exact or [entry for entry in entries if tokenize_name(",".join(get_columns(entry))) == tokenize_name(scope)]


def _build_difference_coverage(report: ReportData, requirement: Requirement) -> Coverage:
    """Cover a difference from another model. A model's name takes precedence over the built-in baseline."""
    requested_name = requirement.comparison_model
    assert requested_name
    names = [model.name for model in report.models]
    model_name = match_name(requested_name, names)
    if model_name is not None and model_name != names[-1]:
        differences = {
            pair.metric: pair.difference for pair in report.comparisons if (pair.a, pair.b) == (model_name, names[-1])
        }
        estimate = _get_estimate(requirement.metric, differences, "compared")
        return Coverage([(f"the difference from {model_name}", estimate)])
    is_shadowed = any(map(_BASELINE_PATH.fullmatch, names))
    if requested_name == BUILTIN_BASELINE or (requested_name == "baseline" and not is_shadowed):
        estimate = _get_estimate(requirement.metric, report.baseline.delta, "with a baseline")
        return Coverage([("the difference from baseline", estimate)])
    choices = format_list([BUILTIN_BASELINE if is_shadowed else "baseline", *names[:-1]])
    raise InvalidRequirementError(
        f"A difference can be from {choices}, not {quote_value(requested_name)}.",
        None if model_name is None else f"{quote_value(model_name)} is the candidate, because it is the last model.",
    )


def _list_range_omissions(
    report: ReportData, evaluation: Evaluation | None, groups: Iterable[GroupResult]
) -> list[str]:
    """Describe the columns whose ranges in `groups` may hide discrete values.

    Without `evaluation` the values are unknown, so every column with integer bounds is described.
    """
    columns_with_edges = {text.rpartition("=")[0] for text in to_list(report.provenance.settings.get("edges"))}
    bounds_by_column: dict[str, list[object]] = {}
    for group in groups:
        for name, condition in group.where.items():
            if isinstance(condition, dict) and "other" not in condition and name not in columns_with_edges:
                bounds_by_column.setdefault(name, []).extend(condition.get("length", condition).values())

    def may_be_discrete(name: str) -> bool:
        if evaluation is None:
            return all(isinstance(bound, int | None) for bound in bounds_by_column[name])
        return is_binned_discrete(evaluation.dataset, name)

    return [
        f"the separate values of {quote_value(name)}, which this report has in ranges. {_RERUN_REMEDY}, or give --edges"
        for name in filter(may_be_discrete, bounds_by_column)
    ]


def _list_undefined_group_omissions(requirement: Requirement, groups: Sequence[GroupResult], gap: str) -> list[str]:
    """Describe the `groups` that lack the value or the interval of a metric that `gap` is computed from."""

    def is_testable(estimate: Estimate) -> bool:
        return math.isfinite(estimate.value if requirement.uses_point_estimate else estimate.low)

    reason = "is undefined" if requirement.uses_point_estimate else "is undefined or has no interval"
    return [
        f"{format_list(names, 3)}, where {metric} {reason}"
        for metric in GAP_METRICS[gap]
        if (names := [group.name for group in groups if not is_testable(group.metrics[metric])])
    ]


def _build_gap_coverage(report: ReportData, evaluation: Evaluation | None, requirement: Requirement) -> Coverage:
    sections = report.fairness or []
    if (column := requirement.get_column(has_classes=False)) is not None:
        sections = _select_by_columns(sections, lambda section: section.columns, column)
    if not sections:
        raise InvalidRequirementError(
            f"{requirement.metric} needs the column of the groups.", "Give it as --protected.", option="protected"
        )
    coverage = Coverage()
    for section in sections:
        gap = _resolve_name(requirement.metric, section.gaps, "gap")
        coverage.targets.append((f"the gap by {', '.join(section.columns)}", section.gaps[gap].estimate))
        if evaluation is not None:
            coverage.omissions.extend(list_dropped_values(evaluation, tuple(section.columns)))
        coverage.omissions.extend(_list_undefined_group_omissions(requirement, section.groups, gap))
    groups = [group for section in sections for group in section.groups]
    coverage.omissions.extend(_list_range_omissions(report, evaluation, groups))
    return coverage


def _build_class_coverage(report: ReportData, requirement: Requirement) -> Coverage:
    """Cover the classes. A multilabel task's label that is absent from the truth is tested as a pool, if defined."""
    if not report.classes:
        raise InvalidRequirementError(
            f"{quote_value(requirement.text)} is per class, but a {report.task} task has none."
        )
    sliced_columns = [name for entry in report.slices for name in entry.where]
    protected_columns = [name for section in report.fairness or () for name in section.columns]
    validate_class_scope(requirement, [*sliced_columns, *protected_columns])
    coverage = Coverage()
    for index in select_indices(requirement, [entry.label for entry in report.classes]):
        entry = report.classes[index]
        name = f"class {quote_value(entry.label)}"
        estimate = _get_estimate(requirement.metric, entry.metrics, "by class")
        if entry.support or requirement.scope_value:
            coverage.targets.append((name, estimate))
        elif estimate.defined:
            coverage.pools.append((f"{name}, which the truth never has", estimate))
    return coverage


def _is_remainder_slice(entry: SliceResult) -> bool:
    """Return whether `entry` pools the values of a column that the report does not list separately."""
    return any(isinstance(condition, dict) and "other" in condition for condition in entry.where.values())


def _build_listed_slice_coverage(report: ReportData, requirement: Requirement, entries: list[SliceResult]) -> Coverage:
    """Cover `entries` without their rows. They cannot be pooled or split, so whatever they omit is an omission."""
    remainders = [entry for entry in entries if _is_remainder_slice(entry)]
    entries = [entry for entry in entries if not _is_remainder_slice(entry)]
    values = [format_slice_value(entry.where) for entry in entries]
    omissions = [f"the slices that this report does not list. {_RERUN_REMEDY}"] if remainders else []
    omissions += _list_range_omissions(report, None, entries)

    def get_estimates(selected: Iterable[SliceResult]) -> list[NamedEstimate]:
        return [(entry.name, _get_estimate(requirement.metric, entry.metrics, "by slice")) for entry in selected]

    if requirement.scope_value is not None:
        if omissions and not match_values(requirement.scope_value, values):
            return Coverage(omissions=omissions)
        return Coverage(get_estimates(entries[index] for index in select_indices(requirement, values)))
    targets = get_estimates(entry for entry in entries if entry.judged)
    small_slices = get_estimates(entry for entry in entries if not entry.judged)
    if not targets:
        targets, small_slices = small_slices, []
    pools = get_estimates(remainders)
    if len(small_slices) == 1:
        return Coverage(targets, [*pools, *small_slices], omissions=omissions)
    if any(estimate.defined and not requirement.is_met_by(estimate.value) for _, estimate in small_slices):
        omissions.append(
            f"the pool of {format_plural(len(small_slices), 'slice')} under {MIN_TESTABLE_ROWS} rows. {_RERUN_REMEDY}"
        )
    return Coverage(targets, pools, small_slices, omissions)


def _build_coverage(report: ReportData, evaluation: Evaluation | None, requirement: Requirement) -> Coverage:
    if requirement.comparison_model:
        return _build_difference_coverage(report, requirement)
    if requirement.is_fairness_gap:
        return _build_gap_coverage(report, evaluation, requirement)
    if is_period_requirement(requirement, report.timeline.column if report.timeline else None):
        return build_period_coverage(
            report, requirement, lambda estimates: _get_estimate(requirement.metric, estimates, "by period")
        )
    if requirement.scope is None:
        return Coverage([(requirement.metric, _get_estimate(requirement.metric, report.metrics, "in this report"))])
    if (column := requirement.get_column(bool(report.classes))) is None:
        return _build_class_coverage(report, requirement)
    if not (entries := _select_by_columns(report.slices, lambda entry: entry.where, column)):
        if column == PERIOD_SCOPE:
            raise InvalidRequirementError(
                "The report has no periods.", "Give each row's time as --time.", option="time"
            )
        raise InvalidRequirementError(
            f"The report has no slices of {quote_value(column)}.", "Give it as --slice.", option="slices"
        )
    if len(groupings := sorted({tuple(entry.where) for entry in entries})) > 1:
        raise InvalidRequirementError(
            f"{quote_value(column)} matches several slicings.", f"Write one of {format_list(map(','.join, groupings))}."
        )
    if evaluation is None:
        return _build_listed_slice_coverage(report, requirement, entries)
    metrics = {metric.name: metric for metric in select_slice_metrics(evaluation)}
    metric = metrics[_resolve_name(requirement.metric, metrics, "by slice")]
    return build_slice_coverage(evaluation, requirement, metric, groupings[0])


def _list_unevaluated_omissions(report: ReportData, requirement: Requirement) -> list[str]:
    """Describe the rows without an output, unless they were dropped on request or no output could change a pass."""
    if (unevaluated := report.unevaluated_rows) is None or report.provenance.settings.get("drop_missing"):
        return []
    name = match_name(requirement.metric, unevaluated.shifts)
    if name and not (requirement.scope or requirement.comparison_model):
        mean = report.metrics[name]
        extremes = (
            Estimate(mean.value + shift, mean.low + shift, mean.high + shift) for shift in unevaluated.shifts[name]
        )
        if all(requirement.evaluate_status(extreme) == PASS for extreme in extremes):
            return []
    return [unevaluated.description]


def evaluate_requirements(report: ReportData, texts: object, evaluation: Evaluation | None) -> list[RequirementResult]:
    """Return the result of each requirement in `texts`. `evaluation` must have all the report's rows, or be None."""
    requirements = parse_requirements(texts)
    validate_requirements(requirements, report.about)
    results = []
    for requirement in requirements:
        if requirement.is_defect_count:
            results.append(evaluate_defect_count(report, requirement))
            continue
        coverage = _build_coverage(report, evaluation, requirement)
        coverage.omissions.extend(_list_unevaluated_omissions(report, requirement))
        results.append(evaluate_coverage(requirement, coverage, report.confidence))
    return results
