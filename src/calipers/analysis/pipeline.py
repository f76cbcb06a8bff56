"""Create an evaluation, run its sections, and assemble their results into a report."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from calipers.analysis.baseline import compute_baseline_section
from calipers.analysis.checklist import build_checklist
from calipers.analysis.checks import check_sample
from calipers.analysis.dependence import apply_dependence
from calipers.analysis.errors.section import compute_errors_section
from calipers.analysis.fairness import compute_fairness_section, select_fairness_metrics
from calipers.analysis.findings import rank_findings
from calipers.analysis.folds import FOLD_VARIANCE_INFLATION, compute_folds_section
from calipers.analysis.gates import evaluate_requirements
from calipers.analysis.gates.periods import list_other_requirements
from calipers.analysis.gates.scopes import add_required_groupings
from calipers.analysis.metric_selection import select_headline_metrics, select_metrics
from calipers.analysis.periods import add_periods
from calipers.analysis.provenance import compute_provenance_section
from calipers.analysis.slices.entries import select_slice_metrics
from calipers.analysis.slices.section import compute_slices_section
from calipers.analysis.subsample import describe_subsample, materialize_evaluation
from calipers.analysis.summary import build_summary_sentences, list_assumptions
from calipers.core.capabilities import ThresholdDecision
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.requirements import describe_metrics
from calipers.core.schema.overview import EMPTY_DIAGNOSIS, ReportedFinding
from calipers.core.schema.report import ReportData
from calipers.core.section import SectionFunction, SectionResult
from calipers.core.task import get_task
from calipers.data.dataset import Dataset
from calipers.ingestion.prepare import prepare_dataset
from calipers.ingestion.times import attach_time_column
from calipers.io.partitioned.opening import open_table
from calipers.partitioned.operations import map_concurrently
from calipers.results import SCHEMA_VERSION
from calipers.settings import Settings
from calipers.statistics.blocks import Blocks

# These follow the task's own sections. Their order is that of assumptions, and of findings of equal rank.
_SHARED_SECTIONS: tuple[SectionFunction, ...] = (
    compute_slices_section,
    compute_fairness_section,
    compute_folds_section,
    describe_subsample,
    compute_errors_section,
    check_sample,
)
# Every report has these fields. They are empty unless a section fills them.
_LIST_FIELDS = ("classes", "slices", "weak_slices", "models", "comparisons", "folds")


def create_evaluations(models: Sequence[tuple[Dataset, Settings]]) -> list[Evaluation]:
    """Return an evaluation of each of `models`, which have the same rows. All share the units and blocks of the last.

    A threshold is cross-fitted before units are inferred, so that inferring them changes no point value.
    """
    dataset, settings = models[-1]
    task = get_task(dataset.rows.task)
    blocks = task.assign_blocks(dataset.rows, settings.seed)
    return (task.apply_dependence or apply_dependence)([create_evaluation(*model, blocks) for model in models])


def create_evaluation(dataset: Dataset, settings: Settings, blocks: Blocks | None = None) -> Evaluation:
    """Apply the threshold and select the metrics. Without `blocks`, also infer the units and assign blocks."""
    if blocks is None:
        return create_evaluations([(dataset, settings)])[0]
    dataset = attach_time_column(dataset, settings)
    other_requirements = list_other_requirements(dataset, settings.require)
    if other_requirements:
        dataset = add_required_groupings(dataset, replace(settings, require=other_requirements))
    task = get_task(dataset.rows.task)
    decision = ThresholdDecision(dataset.rows)
    if task.classes:
        decision = task.classes.apply_threshold(dataset.rows, blocks, settings.threshold, dataset.diagnostics)
    metrics, primary_metric, primary_reason = select_metrics(decision.rows, settings)
    variance_inflation = 1 if dataset.folds is None else FOLD_VARIANCE_INFLATION
    evaluator = MetricEvaluator(decision.rows, blocks, settings.confidence, variance_inflation=variance_inflation)
    return Evaluation(dataset, settings, evaluator, metrics, primary_metric, primary_reason, decision.section)


def _compute_overview_section(evaluation: Evaluation) -> SectionResult:
    """Return the overall metrics, and the findings and assumptions that were recorded while the input was read."""
    rows, diagnostics = evaluation.rows, evaluation.dataset.diagnostics
    estimates = evaluation.evaluator.estimate_metrics(evaluation.metrics)
    classes = get_task(rows.task).classes
    class_metrics = classes.list_metrics(evaluation) if classes else []
    fields = {
        "schema": SCHEMA_VERSION,
        "task": rows.task,
        "rows": len(rows),
        "weighted": rows.weight is not None,
        "confidence": float(evaluation.settings.confidence),
        "primary": evaluation.primary_metric.name,
        "primary_reason": evaluation.primary_reason,
        "positive": classes.get_positive_label(rows) if classes else None,
        "threshold": evaluation.threshold_section,
        "headline": select_headline_metrics(evaluation, estimates),
        "metrics": estimates,
        "about": describe_metrics(
            [*class_metrics, *select_slice_metrics(evaluation), *select_fairness_metrics(evaluation)]
        ),
        **{name: [] for name in _LIST_FIELDS},
    }
    return SectionResult(fields, list(diagnostics.findings), list(diagnostics.assumptions))


def _merge_results(results: Sequence[SectionResult]) -> SectionResult:
    """Concatenate `results` in order. In fields and in the lead sentences, a later section takes precedence."""
    return SectionResult(
        fields={name: value for result in results for name, value in result.fields.items()},
        findings=[finding for result in results for finding in result.findings],
        assumptions=[sentence for result in results for sentence in result.assumptions],
        lead=[sentence for result in reversed(results) for sentence in result.lead],
        lead_findings=[finding for result in results for finding in result.lead_findings],
        weaknesses=[sentence for result in results for sentence in result.weaknesses],
        check_count=sum(result.check_count for result in results),
        skipped_checks=[reason for result in results for reason in result.skipped_checks],
    )


def build_report(evaluation: Evaluation, extra_sections: Iterable[SectionFunction] = ()) -> ReportData:
    """Run every section. `extra_sections` are those of a comparison, a fitted model or a cross-validation."""
    task, settings = get_task(evaluation.rows.task), evaluation.settings
    sections = (
        _compute_overview_section,
        compute_baseline_section,
        *(spec.compute for spec in task.sections),
        *_SHARED_SECTIONS,
        *extra_sections,
        compute_provenance_section,
    )
    merged = _merge_results(
        map_concurrently(lambda compute_section: compute_section(evaluation), sections, evaluation.rows)
    )
    merged = add_periods(evaluation, merged)
    findings, muted = rank_findings(merged.findings, settings.mute, evaluation.dataset.groupings.columns)
    fields: dict[str, Any] = dict(merged.fields)  # the task's struct declares their types
    fields["diagnosis"] = msgspec.structs.replace(
        fields.get("diagnosis", EMPTY_DIAGNOSIS),
        defects=[finding.code for finding in (*findings, *muted) if finding.severity == "error"],
        checks=merged.check_count,
        skipped=list(merged.skipped_checks),
    )
    # The empty fields are computed from the report itself, below.
    report = task.report_type(
        **fields,
        findings=list(map(ReportedFinding.from_finding, findings)),
        muted=list(dict.fromkeys(finding.code for finding in muted)),
        assumptions=list_assumptions(evaluation, merged.assumptions),
        requirements=[],
        verdict=[],
        checklist=[],
        next_steps=[],
    )
    report = msgspec.structs.replace(report, requirements=evaluate_requirements(report, settings.require, evaluation))
    checklist, next_steps = build_checklist(evaluation, report)
    verdict = build_summary_sentences(evaluation, report, merged)
    return msgspec.structs.replace(report, verdict=verdict, checklist=checklist, next_steps=next_steps)


def evaluate_data(data: object, settings: Settings) -> tuple[ReportData, Evaluation]:
    """Return the report on `data`, and an evaluation that stays valid after the input is closed."""
    with open_table(data, settings) as table:
        evaluation = create_evaluation(prepare_dataset(data, settings, table), settings)
        return build_report(evaluation), materialize_evaluation(evaluation)
