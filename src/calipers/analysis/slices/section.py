"""The section on defects and slices."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import numpy as np

from calipers.analysis.diagnosis.defects import DiagnosisResult, diagnose_model
from calipers.analysis.diagnosis.evidence import describe_outcome
from calipers.analysis.diagnosis.leakage import check_leakage
from calipers.analysis.diagnosis.reporting import NOISY, DiagnosedSlice
from calipers.analysis.errors.rows import compute_slice_mask
from calipers.analysis.losses import get_row_losses
from calipers.analysis.slices.advice import (
    MAX_FINDINGS,
    build_weakness_finding,
    describe_contrast,
    describe_named_slices,
)
from calipers.analysis.slices.entries import measure_slices
from calipers.analysis.slices.named import measure_named_slices
from calipers.analysis.slices.space import SliceSpace, get_slice_space
from calipers.analysis.slices.weakness import HARD, WeaknessTests
from calipers.core.evaluation import Evaluation
from calipers.core.schema.overview import EMPTY_DIAGNOSIS
from calipers.core.schema.slices import SliceLoss, SliceResult, SliceSearch
from calipers.core.section import SectionResult
from calipers.errors import format_plural
from calipers.formatting import format_conditions, format_conditions_as_code, format_percent, join_with_conjunction
from calipers.partitioned.coroutines import compute_once
from calipers.partitioned.operations import call_concurrently, compute_mean

_MAX_DETECTABLE_LOSS = 0.1  # where larger defects could hide, the rows are too few to clear a model
_MIN_CONCLUSIVE_ROWS = 200  # for a task without a proper loss
_MIN_COVERED_SHARE = 0.8  # of a named slice's rows, for it to have the defect of a slice that holds them


def _judge_named_slices(evaluation: Evaluation, tests: WeaknessTests, results: list[SliceResult]) -> list[SliceResult]:
    """Return `results`, the named slices, weak ones first, and then by the primary metric from the worst."""
    metric = evaluation.primary_metric
    if not results:
        return []
    defects = {
        repr(where): entry
        for entry in reversed(tests.diagnosis.slices)
        for where in tests.space.list_named_within(entry.result, _MIN_COVERED_SHARE)
    }

    def mark_result(result: SliceResult, weakness: tuple[str, float] | None) -> SliceResult:
        if result.judged and (defect := defects.get(repr(result.where))):
            outcome = defect.outcome if defect.result.where == result.where else None
            return msgspec.structs.replace(
                result, weak=True, kind=defect.result.kind, p=defect.result.p_value, outcome=outcome
            )
        return msgspec.structs.replace(result, weak=True, kind=weakness[0], p=weakness[1]) if weakness else result

    def get_sort_key(result: SliceResult) -> tuple[bool, bool, float, float]:
        estimate = result.metrics.get(metric.name)
        value = estimate.value * metric.direction if estimate and estimate.defined else math.inf
        return not result.weak, not result.judged, value, -result.loss

    return sorted(map(mark_result, results, tests.judge_named(results), strict=True), key=get_sort_key)


def _measure_found_slices(
    evaluation: Evaluation, space: SliceSpace, found: Sequence[DiagnosedSlice]
) -> list[SliceResult]:
    results = measure_slices(evaluation, [entry.result.where for entry in found]) if found else []
    return [
        msgspec.structs.replace(
            result,
            where=(where := space.redact(entry.result.where)),
            name=format_conditions(where),
            weak=True,
            kind=entry.result.kind.partition(":")[0],
            p=entry.result.p_value,
            outcome=entry.outcome,
        )
        for entry, result in zip(found, results, strict=True)
    ]


def _list_skipped_checks(evaluation: Evaluation, space: SliceSpace, diagnosis: DiagnosisResult) -> list[str]:
    reasons, row_count = list(diagnosis.skipped_checks), format_plural(len(evaluation.rows), "row")
    if (detectable := diagnosis.detectable_loss) is None:
        if len(evaluation.rows) < _MIN_CONCLUSIVE_ROWS:
            reasons.append(f"there are too few rows ({len(evaluation.rows):,}) to rule out a defect")
    elif detectable > _MAX_DETECTABLE_LOSS:
        size = (
            "a large defect"
            if detectable > 0.5
            else f"a defect that adds {format_percent(round(detectable, 2))} to the loss"
        )
        reasons.append(f"{row_count} could hide {size}")
    if space.selection.has_unsearched_columns:
        reasons.append("the columns were not searched")
    return reasons


def _describe_spread(tests: WeaknessTests, result: SliceResult, earlier: Sequence[SliceResult]) -> str:
    """Return the clause on the errors of `result`. The search had set the rows of the `earlier` slices aside."""
    sample = tests.space.sample
    mask, *earlier_masks = (compute_slice_mask(sample, entry.where) for entry in (result, *earlier))
    excluded_mask = np.any([np.zeros_like(mask), *earlier_masks], 0)
    clause = tests.describe_spread(np.flatnonzero(mask & ~excluded_mask), excluded_mask)
    names = [format_conditions_as_code(entry.where) for entry in earlier]
    return f"{clause}, leaving out {join_with_conjunction(names)}" if names else clause


def _compute_slice_fields(
    evaluation: Evaluation, space: SliceSpace, diagnosis: DiagnosisResult, get_named: Callable[[], list[SliceResult]]
) -> SectionResult:
    """Return the fields `slicing`, `slices`, `weak_slices` and `search`, and findings on slices without a defect."""
    tests, losses = WeaknessTests(space, diagnosis), get_row_losses(evaluation.rows)
    defective = diagnosis.slices if space.columns else []
    overall_loss, named, found = call_concurrently(
        evaluation.rows,
        lambda: float(compute_mean(losses.values, evaluation.rows.weight)),
        lambda: _judge_named_slices(evaluation, tests, get_named()),
        lambda: _measure_found_slices(evaluation, space, [*defective, *map(DiagnosedSlice, tests.search_slices())]),
    )
    slice_loss = SliceLoss(
        loss=losses.name, share=losses.is_proportion, metric=losses.metric_name, overall=overall_loss
    )
    defective_names = {result.name for result in found[: len(defective)]}

    def is_supported(result: SliceResult) -> bool:
        return result.name in defective_names or result.kind == NOISY or not tests.is_primary_better(result)

    def describe_result(result: SliceResult) -> str:
        if result.outcome:
            return describe_outcome(diagnosis.outputs, result.outcome)
        if result.kind == NOISY:
            earlier = list(itertools.takewhile(lambda other: other is not result, found)) if result in found else []
            return _describe_spread(tests, result, earlier)
        return describe_contrast(result, evaluation, slice_loss)

    found = list(filter(is_supported, found))
    explained = [entry.result.where for entry in diagnosis.slices]
    explained += [
        where for entry in diagnosis.slices for where in space.list_named_within(entry.result, _MIN_COVERED_SHARE)
    ]
    unexplained = {
        result.name: result
        for result in (*named, *found)
        if result.weak and result.where not in explained and result.name not in defective_names
    }
    hard = [result for result in unexplained.values() if result.kind == HARD]
    others = [result for result in unexplained.values() if result.kind != HARD]
    findings = [
        build_weakness_finding(result, describe_result(result)) for result in (*others[:MAX_FINDINGS], *hard[:1])
    ]
    fields: dict[str, object] = {"slicing": slice_loss, "slices": named, "weak_slices": found}
    if space.columns or space.selection.exclusion_reasons:
        names = [column.name for column in space.columns]
        fields["search"] = SliceSearch(
            columns=names, left_out=space.selection.exclusion_reasons, tested=space.count_searched()
        )
    lead = describe_named_slices(named, [describe_result(result) for result in named[:1] if result.weak])
    lead_findings = [finding for finding in findings if named and finding.where == named[0].where]
    return SectionResult(fields, findings, lead=lead, lead_findings=lead_findings)


def _diagnose_slices(evaluation: Evaluation, get_named: Callable[[], list[SliceResult]]) -> SectionResult:
    space, diagnosis = get_slice_space(evaluation), diagnose_model(evaluation)
    selection, outputs = space.selection, diagnosis.outputs
    has_slices = space.named_groups or space.columns or selection.exclusion_reasons
    result = _compute_slice_fields(evaluation, space, diagnosis, get_named) if has_slices else SectionResult()
    leakage = check_leakage(selection.detector, selection.leakage_candidates) if selection.detector else []
    summary = msgspec.structs.replace(
        EMPTY_DIAGNOSIS,
        loss=outputs.loss_metric if outputs else None,
        detectable=diagnosis.detectable_loss,
        gain=diagnosis.total_gain,
    )
    return msgspec.structs.replace(
        result,
        fields={**result.fields, "diagnosis": summary},
        findings=[*leakage, *diagnosis.findings, *result.findings],
        assumptions=diagnosis.assumptions,
        check_count=diagnosis.check_count or space.named_count + space.count_searched(),
        skipped_checks=_list_skipped_checks(evaluation, space, diagnosis),
    )


def compute_slices_section(evaluation: Evaluation) -> SectionResult:
    """Return the field `diagnosis` and those of slices, with the findings on defects, leakage and weak slices."""
    # The named slices are measured during the search, so that they share a shuffle with the slices that it finds.
    get_named = partial(compute_once, {}, "named", partial(measure_named_slices, evaluation))
    return call_concurrently(evaluation.rows, partial(_diagnose_slices, evaluation, get_named), get_named)[0]
