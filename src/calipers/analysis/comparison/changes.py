"""The rows on which the candidate's loss differs from an earlier model's."""

import numpy as np
import polars as pl

from calipers.analysis.comparison.baselines import BaselineModel
from calipers.analysis.comparison.worse_slices import SliceCheck
from calipers.analysis.errors.rows import build_row_table
from calipers.analysis.losses import get_primary_losses, get_row_losses
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.schema.models import BaselineCheck, ModelChanges
from calipers.errors import InputError, format_list, quote_value
from calipers.partitioned.operations import map_reduce


def _get_paired_losses(before: Evaluation, after: Evaluation) -> tuple[Array, Array] | None:
    """Return the row losses of both models, or None if they use different loss functions."""
    old_losses, new_losses = get_row_losses(before.rows), get_row_losses(after.rows)
    return (old_losses.values, new_losses.values) if old_losses.name == new_losses.name else None


def _count_changed_rows(old_losses: Array, new_losses: Array) -> Array:
    """Return the numbers of rows whose loss fell and rose."""
    return np.array([(new_losses < old_losses).sum(), (new_losses > old_losses).sum()])


def build_baseline_check(baseline: BaselineModel, candidate: Evaluation, slice_check: SliceCheck) -> BaselineCheck:
    """Return the report's entry on `baseline`. Its `changes` is None if the models use different loss functions."""
    changes = None
    if paired_losses := _get_paired_losses(baseline.evaluation, candidate):
        fixed_count, broken_count = map_reduce(_count_changed_rows, *paired_losses).tolist()
        losses = get_primary_losses(candidate)
        changes = ModelChanges(
            a=baseline.name,
            b=baseline.pair.b,
            loss=losses.name,
            share=losses.is_proportion,
            fixed=fixed_count,
            broken=broken_count,
            worse_slices=[regression.entry for regression in slice_check.regressions],
        )
    return BaselineCheck(
        roles=baseline.roles,
        candidate_worse=baseline.is_better,
        changes=changes,
        slices_tested=slice_check.tested_count,
        slices_skipped=slice_check.skip_reason,
    )


def build_changed_rows_table(evaluation: Evaluation, other_name: str | None) -> pl.DataFrame:
    """Return the rows whose loss differs from the model `other_name`, or the first, by descending increase."""
    other_models = evaluation.other_models
    if not other_models or (other_name is not None and other_name not in other_models):
        subject = "model" if other_name is None else f"model {quote_value(other_name)}"
        remedy = f"The other models are {format_list(other_models)}." if other_models else None
        raise InputError(f"There is no other {subject} in this report.", remedy, code="unknown_model", option="against")
    other = other_models[other_name or next(iter(other_models))]
    if (paired_losses := _get_paired_losses(other, evaluation)) is None:
        raise InputError(
            "One model has predicted labels and the other only scores.",
            "Give --threshold.",
            code="missing_option",
            option="threshold",
        )
    old_losses, new_losses = paired_losses
    loss_change = new_losses - old_losses
    indices = np.flatnonzero(loss_change)
    indices = indices[np.argsort(-loss_change[indices], kind="stable")]
    old_predictions = build_row_table(other, indices).get_column("prediction", default=None)
    kinds = pl.Series(["fixed", "broken"]).gather((loss_change[indices] > 0).astype(np.int64))
    return build_row_table(evaluation, indices, before=old_predictions, change=kinds, loss_change=loss_change[indices])
