"""The findings and the lead sentences of a comparison."""

from collections.abc import Mapping, Sequence

import numpy as np

from calipers.analysis.comparison.baselines import BaselineModel
from calipers.analysis.comparison.gains import estimate_overall_gain, estimate_slice_gain
from calipers.analysis.comparison.ranking import describe_candidate_rank, describe_undirected_metric
from calipers.analysis.comparison.worse_slices import SliceCheck, SliceRegression, select_slice_metric
from calipers.core.evaluation import Evaluation
from calipers.core.schema.models import ModelResult
from calipers.core.section import SectionResult
from calipers.errors import format_plural
from calipers.formatting import (
    choose_decimal_places,
    format_code,
    format_conditions_as_code,
    format_estimate,
    format_inline_title,
    format_number,
    format_p_value,
    join_with_conjunction,
)
from calipers.results import Estimate, Finding

_MAX_SLICE_FINDINGS = 3
_MAX_OVERLAP = 0.5  # the share of a slice's rows that may be in slices that already have a finding


def _describe_change(before: Estimate, after: Estimate, difference: Estimate) -> str:
    """Return "0.80 against 0.85, a difference of -0.05 (-0.07 to -0.03)", with enough digits to show that."""
    decimal_places = max(map(choose_decimal_places, (before, after, difference)))
    values = " against ".join(format_number(estimate.value, decimal_places) for estimate in (after, before))
    return f"{values}, a difference of {format_estimate(difference, signed=True)}"


def _describe_difference(baseline: BaselineModel, candidate: Evaluation) -> str:
    """Return the sentence on whether the candidate is better or worse than `baseline` overall."""
    pair, metric = baseline.pair, candidate.primary_metric
    name, title = format_code(pair.b), format_inline_title(metric.title)
    if not pair.difference.defined:
        return f"{name} cannot be compared with {baseline.description} on {title}: {pair.difference.note}."
    before, after = (model.evaluator.estimate_metric(metric) for model in (baseline.evaluation, candidate))
    evidence = _describe_change(before, after, pair.difference)
    if pair.p is None:
        return f"{name} could not be tested against {baseline.description} on {title}: {evidence}."
    is_planned = baseline.is_only_baseline or (baseline.is_better and "previous" in baseline.roles)
    p_value, label = (pair.p, "p") if is_planned else (pair.p_adjusted or pair.p, "adjusted p")
    relation = "better than" if pair.better == pair.b else "not significantly different from"
    return (
        f"{name} is {'worse than' if baseline.is_better else relation} {baseline.description} on {title}: {evidence}, "
        f"{label} {'' if p_value < 0.001 else '= '}{format_p_value(p_value)}."
    )


def _summarize_overall(
    candidate: Evaluation, models: Sequence[ModelResult], baselines: Sequence[BaselineModel]
) -> SectionResult:
    """Return the result against the previous and the best model. A regression is stated first."""
    if not candidate.primary_metric.direction:
        reason = f"{format_inline_title(candidate.primary_metric.title)} has no direction"
        return SectionResult(
            lead=[describe_undirected_metric(candidate.primary_metric, models)],
            skipped_checks=[f"{reason}, so an overall regression was not tested"],
        )
    previous, name = baselines[0], format_code(models[-1].name)
    better_models = [baseline for baseline in baselines if baseline.is_better]
    other_models = [baseline for baseline in baselines if not baseline.is_better and baseline.roles != ["first"]]
    # Being worse than the first model is news only if no other regression is stated.
    better_models = [baseline for baseline in better_models if baseline.roles != ["first"]] or better_models
    regressions = [_describe_difference(baseline, candidate) for baseline in better_models]
    lead = [*regressions, *(_describe_difference(baseline, candidate) for baseline in other_models)]
    if len(models) > 2 and models[-1].place == 1 and previous.pair.difference.defined:
        lead.append(describe_candidate_rank(candidate.primary_metric, models))
    findings = []
    if better_models:
        kept = better_models[0]
        tied_names = next(model.tied_with for model in models if model.name == kept.name)
        if better_models[-1].name not in tied_names:  # the best model is significantly better than the previous one
            kept = better_models[-1]
        remedy = f"Keep {format_code(kept.name)}."
        gain = estimate_overall_gain(kept, candidate)
        findings.append(Finding("candidate_worse", " ".join(regressions), remedy, cause="model_change", gain=gain))
    elif previous.pair.rows_needed and previous.pair.rows_needed > len(candidate.rows):
        message = (
            f"{format_plural(len(candidate.rows), 'row')} are too few to show whether {name} or "
            f"{format_code(previous.name)} is better."
        )
        remedy = f"Test on about {previous.pair.rows_needed:,} rows, for 80% power at the observed difference."
        findings.append(Finding("cannot_tell", message, remedy))
    untested = [format_code(baseline.name) for baseline in baselines if baseline.pair.p is None]
    return SectionResult(
        findings=findings,
        lead=lead,
        lead_findings=findings if better_models else [],
        check_count=len(baselines) - len(untested),
        skipped_checks=[f"the overall difference from {name} could not be tested" for name in untested],
    )


def _build_slice_finding(candidate: Evaluation, baseline: BaselineModel, regression: SliceRegression) -> Finding:
    (entry, change, indices), metric = regression, select_slice_metric(candidate)
    conditions, name = format_conditions_as_code(entry.where), format_code(baseline.pair.b)
    rows_text = f"{conditions} ({format_plural(entry.rows, 'row')})"
    if baseline.is_better:
        claim = f"The regression from {format_code(baseline.name)} is concentrated in {rows_text}"
    else:
        claim = f"{name} is worse than {baseline.description} for {rows_text}"
    return Finding(
        "slice_got_worse",
        f"{claim}: {format_inline_title(metric.title)} is "
        f"{_describe_change(change.before, change.after, change.difference)}.",
        f"Keep {format_code(baseline.name)} for {conditions} until {name} is fixed there.",
        where=entry.where,
        columns=list(entry.where),
        cause="model_change",
        gain=estimate_slice_gain(baseline, candidate, metric, indices, change.difference),
    )


def _summarize_slices(
    candidate: Evaluation, baselines: Sequence[BaselineModel], checks: Mapping[str, SliceCheck]
) -> SectionResult:
    """Return a finding for each distinct worse slice, or a sentence that none was found or that none was checked."""
    findings: list[Finding] = []
    reported_indices = np.zeros(0, np.intp)
    for baseline in baselines:
        entries = [
            (_build_slice_finding(candidate, baseline, regression), regression.row_indices)
            for regression in checks[baseline.name].regressions
        ]
        for finding, row_indices in sorted(entries, key=lambda entry: -entry[0].gain.value if entry[0].gain else 0):
            if np.isin(row_indices, reported_indices).mean() <= _MAX_OVERLAP and len(findings) < _MAX_SLICE_FINDINGS:
                findings.append(finding)
                reported_indices = np.union1d(reported_indices, row_indices)
    lead = [finding.message for finding in findings[:1]]
    checked = [baseline for baseline in baselines if not checks[baseline.name].skip_reason]
    if checked and not findings:
        count = f"{checks[checked[0].name].tested_count:,} tested"
        if any(baseline.is_better for baseline in checked):
            lead.append(f"The regression is not significantly concentrated in any slice ({count}).")
        else:
            names = join_with_conjunction([format_code(baseline.name) for baseline in checked], "or")
            lead.append(f"No slice is significantly worse than with {names} ({count}).")
    skipped_checks = []
    if skipped := [baseline.name for baseline in baselines if checks[baseline.name].skip_reason]:
        against = f" against {join_with_conjunction(list(map(format_code, skipped)))}" if checked else ""
        reason = checks[skipped[0]].skip_reason
        lead.append(f"Slices were not checked for regressions{against}, because {reason}.")
        skipped_checks.append(f"{reason}, so slices were not checked for regressions{against}")
    return SectionResult(
        findings=findings,
        lead=lead,
        lead_findings=findings[:1],
        check_count=sum(check.tested_count for check in checks.values()),
        skipped_checks=skipped_checks,
    )


def summarize_comparison(
    candidate: Evaluation,
    models: Sequence[ModelResult],
    baselines: Sequence[BaselineModel],
    checks: Mapping[str, SliceCheck],
) -> SectionResult:
    """Return everything but the fields of the comparison section. `checks` are by the name of the baseline."""
    overall, slices = _summarize_overall(candidate, models, baselines), _summarize_slices(candidate, baselines, checks)
    # A worse slice comes straight after the first sentence, unless the others state an overall regression.
    split_index = 1 if slices.findings and not overall.lead_findings else len(overall.lead)
    return SectionResult(
        findings=[*overall.findings, *slices.findings],
        lead=[*overall.lead[:split_index], *slices.lead, *overall.lead[split_index:]],
        lead_findings=[*overall.lead_findings, *slices.lead_findings],
        check_count=overall.check_count + slices.check_count,
        skipped_checks=[*overall.skipped_checks, *slices.skipped_checks],
    )
