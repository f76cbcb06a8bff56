"""Cross-validation: metrics by fold, and the full report on the pooled out-of-fold predictions."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from calipers.analysis.comparison import create_comparison_section, create_paired_evaluations
from calipers.analysis.folds import Fold, summarize_folds
from calipers.analysis.pipeline import build_report
from calipers.core.evaluation import Evaluation, Invocation
from calipers.core.schema.models import Validation
from calipers.core.schema.report import ReportData
from calipers.core.section import SectionFunction, SectionResult
from calipers.core.task import get_role_rules
from calipers.data.dataset import Dataset
from calipers.data.labels import Factorization
from calipers.data.missing import ZERO_WEIGHT_MESSAGE
from calipers.data.roles import RoleResolver, resolve_column_name
from calipers.errors import format_list, quote_value
from calipers.ingestion.prepare import prepare_dataset
from calipers.io.partitioned.opening import load_table_in_memory
from calipers.models.containers import count_rows
from calipers.models.features import find_id_columns, to_model_input
from calipers.models.fitting import FitResult
from calipers.models.learning import compute_learning_curve_section
from calipers.models.live import build_model_settings
from calipers.models.outputs import concatenate_outputs
from calipers.models.plan import CrossValidationPlan, create_plan
from calipers.settings import CrossValidationSettings, Settings, to_list


def _list_plan_assumptions(plan: CrossValidationPlan, model: object) -> list[str]:
    assumptions = []
    if feature_names := plan.get_feature_columns(model):
        assumptions.append(f"The model learns from {format_list(feature_names, 8)}.")
        if id_names := [name for name in find_id_columns(plan.table.frame) if name in feature_names]:
            assumptions.append(
                f"{quote_value(id_names[0])} looks like an identifier. To keep it from the model, give it as --id."
            )
    assumptions.append(
        f"There are {plan.split_description}. Pooled rows share training data, so their intervals are widened."
    )
    return assumptions


def _pool_predictions(
    plan: CrossValidationPlan, model: object, results: Sequence[FitResult]
) -> tuple[Dataset, Settings]:
    """Return the dataset of each row's first out-of-fold prediction in `results`, and its settings.

    A row that no fold tests gets weight 0, which removes it.
    """
    row_count = count_rows(plan.X)
    tested_rows, first_indices = np.unique(np.concatenate([split.test for split in plan.splits]), return_index=True)
    output_indices = np.zeros(row_count, np.intp)
    output_indices[tested_rows] = first_indices
    outputs = concatenate_outputs([result.test for result in results]).take(output_indices)
    settings = build_model_settings(plan.settings, model, plan.get_adapter(model)(model), plan.X, plan.y, outputs)
    removal_reason = ZERO_WEIGHT_MESSAGE
    if len(tested_rows) < row_count:
        weights = 1.0 if plan.weights is None else np.asarray(plan.weights)
        settings = replace(settings, weight=np.isin(np.arange(row_count), tested_rows) * weights)
        removal_reason = "were only trained on" if np.all(weights) else "were only trained on or have weight zero"
    dataset = prepare_dataset(plan.table, settings)
    assumptions = [
        *(sentence.replace(ZERO_WEIGHT_MESSAGE, removal_reason) for sentence in dataset.diagnostics.assumptions),
        *outputs.assumptions,
        *_list_plan_assumptions(plan, model),
    ]
    fold_codes = np.repeat(np.arange(len(plan.splits)), [len(split.test) for split in plan.splits])[output_indices]
    if dataset.input_indices is not None:
        fold_codes = fold_codes[dataset.input_indices]
    diagnostics = replace(dataset.diagnostics, assumptions=assumptions)
    return replace(dataset, diagnostics=diagnostics, folds=Factorization(fold_codes, [])), settings


def _compute_validation_section(
    plan: CrossValidationPlan, folds: Sequence[Fold], results: Sequence[FitResult], evaluation: Evaluation
) -> SectionResult:
    """Return the summary of `folds`, with the fields `validation` and `timings`."""
    summary = summarize_folds(evaluation, folds)
    has_shared_units = plan.settings.time is not None and plan.settings.unit is not None
    fields = {
        **summary.fields,
        "validation": Validation(method=plan.split_description, units_shared=has_shared_units),
        "timings": {"fit_seconds": sum(result.elapsed_seconds for result in results)},
    }
    return copy.replace(summary, fields=fields)


def cross_validate_models(
    model: object, X: object, y: object, settings: CrossValidationSettings
) -> tuple[ReportData, Evaluation]:
    """Cross-validate `model`, or each model of a mapping on the same folds. `X` can be the path of a file."""
    table = load_table_in_memory(X, settings) if isinstance(X, str | os.PathLike) else None
    invocation = Invocation("cv", settings, {"": table} if table else {}, None)
    if y is None:
        y = settings.truth
    if table:
        truth_names = to_list(y) or [RoleResolver.find_truth_column(table, get_role_rules(settings))]
        X, y = to_model_input(table.frame), [resolve_column_name(table, name, "--truth") for name in truth_names]
    settings = replace(settings, truth=None)
    models = {str(name): value for name, value in model.items()} if isinstance(model, Mapping) else {"": model}
    plan = create_plan(models, X, y, settings, table)
    results = plan.fit_models(models, plan.splits)
    evaluations = create_paired_evaluations(
        {name: _pool_predictions(plan, models[name], results[name]) for name in models}
    )
    folds = {name: plan.build_folds(evaluations[name], plan.splits, results[name]) for name in models}
    *_, candidate_name = models
    candidate, candidate_folds = replace(evaluations[candidate_name], invocation=invocation), folds[candidate_name]
    sections: list[SectionFunction] = [
        partial(_compute_validation_section, plan, candidate_folds, results[candidate_name])
    ]
    if len(models) > 1:
        sections.append(
            create_comparison_section(
                evaluations, lambda a, b, metric: plan.compute_paired_test(folds[a], folds[b], metric)
            )
        )
    if settings.learning_curve:
        sections.append(partial(compute_learning_curve_section, plan, models[candidate_name], candidate_folds))
    return build_report(candidate, sections), candidate
