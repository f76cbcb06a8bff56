"""Infer the independent units from the data, where the losses cluster by entity or are autocorrelated in time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calipers.analysis.dependence.detection import Dependence, InferredDesign, infer_design
from calipers.analysis.dependence.sample import DependenceSample
from calipers.analysis.dependence.units import encode_units
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.task import get_task
from calipers.data.dataset import Dataset
from calipers.formatting import format_code
from calipers.settings import NO_UNIT
from calipers.statistics.blocks import Blocks

_MIN_ROW_COUNT = 100


def get_inferred_unit(dataset: Dataset) -> str | None:
    """Return the column of entities that was inferred to be the unit. It is None for blocks of time."""
    name = dataset.diagnostics.inferred_options.get("unit")
    return name if isinstance(name, str) else None


def _describe_pattern(dependence: Dependence) -> str:
    relation = "cluster by" if dependence.candidate.periods is None else "show autocorrelation along"
    return f"{relation} {format_code(dependence.candidate.column)} (design effect {dependence.design_effect:,.1f})"


def _describe_design(sample: DependenceSample, design: InferredDesign) -> str:
    candidate = design.units.candidate
    if candidate.periods is None:
        units = "each of its values as one independent unit"
    else:
        units = f"{np.count_nonzero(np.bincount(candidate.codes)):,} consecutive periods as independent units"
    subject = "The errors" if sample.is_complete else f"In a sample of {len(sample.indices):,} rows, the errors"
    sentences = [f"{subject} {_describe_pattern(design.units)}, so intervals and tests treat {units}."]
    if design.crossed:
        sentences.append(
            f"The errors also {_describe_pattern(design.crossed)}, "
            f"so each metric's variance is multiplied by {design.variance_inflation:.1f}."
        )
    return " ".join([*sentences, f"To treat the rows as independent, give --unit {NO_UNIT}."])


def _attach_units(evaluation: Evaluation, unit: Array, blocks: Blocks, design: InferredDesign, note: str) -> Evaluation:
    """Return `evaluation` with the codes `unit`, their `blocks` and the assumption `note`."""
    dataset, evaluator = evaluation.dataset, evaluation.evaluator
    candidate = design.units.candidate
    inferred_unit = {"unit": candidate.column} if candidate.periods is None else {}
    diagnostics = replace(
        dataset.diagnostics,
        assumptions=[*dataset.diagnostics.assumptions, note],
        inferred_options=dataset.diagnostics.inferred_options | inferred_unit,
    )
    rows, inflation = evaluator.rows.replace(unit=unit), evaluator.variance_inflation * design.variance_inflation
    return replace(
        evaluation,
        dataset=replace(dataset, rows=dataset.rows.replace(unit=unit), diagnostics=diagnostics),
        evaluator=MetricEvaluator(rows, blocks, evaluator.confidence, variance_inflation=inflation),
    )


def apply_dependence(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Return `evaluations`, which have the same rows, with shared units and blocks if the data shows dependence.

    The columns and the option `unit` are those of the last. A declared unit, or "none", leaves them unchanged.
    """
    rows, settings = evaluations[-1].rows, evaluations[-1].settings
    if settings.unit is not None or settings.assumes_independent_rows or len(rows) < _MIN_ROW_COUNT:
        return list(evaluations)
    sample = DependenceSample(evaluations)
    if (design := infer_design(sample)) is None:
        return list(evaluations)
    unit, note = encode_units(sample, design.units.candidate), _describe_design(sample, design)
    blocks = get_task(rows.task).assign_blocks(rows.replace(unit=unit), settings.seed)
    return [_attach_units(evaluation, unit, blocks, design, note) for evaluation in evaluations]
