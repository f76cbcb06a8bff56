"""The row losses of two models, in the terms in which their primary metric can differ."""

from typing import NamedTuple

import numpy as np

from calipers.analysis.losses import get_primary_losses
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.task import get_task

_MIN_PROBABILITY = 1e-6  # bounds the log loss of one row


class PairedLosses(NamedTuple):
    """The loss of an earlier model and of the candidate on each row."""

    before: Array
    after: Array


def _compute_log_losses(evaluation: Evaluation) -> Array | None:
    """Return each row's log loss if the primary metric reads scores, and those are binary probabilities."""
    scores = get_task(evaluation.rows.task).scores
    binary = scores.get_binary_scores(evaluation.rows) if scores else None
    if evaluation.primary_metric.input_kind != "score" or binary is None or not binary.is_probability:
        return None
    return -np.log(np.maximum(np.where(binary.is_positive, binary.score, 1 - binary.score), _MIN_PROBABILITY))


def _compute_balanced_errors(evaluation: Evaluation) -> Array | None:
    """Return each row's error over the weight of its class, if the primary metric reads labels and is no row mean."""
    rows, metric, task = evaluation.rows, evaluation.primary_metric, get_task(evaluation.rows.task)
    if not task.classes or metric.input_kind == "score" or metric.name == get_primary_losses(evaluation).metric_name:
        return None
    if (classes := task.describe_outputs(rows).classes) is None or classes.prediction is None:
        return None
    class_weights = np.bincount(classes.truth, rows.weight)
    return (classes.truth != classes.prediction) * (len(rows) / class_weights[classes.truth])


def list_paired_losses(baseline: Evaluation, candidate: Evaluation) -> list[PairedLosses]:
    """Return the losses that can show a change in the primary metric, closest first. The rows are in memory.

    The error rate misses a change in the ranking, or in the recall of a rare class, so a second loss covers those.
    The result is empty if the models share no loss function.
    """
    paired_losses = []
    for compute_losses in (_compute_log_losses, _compute_balanced_errors):
        before, after = compute_losses(baseline), compute_losses(candidate)
        if before is not None and after is not None:
            paired_losses.append(PairedLosses(before, after))
    old_losses, new_losses = get_primary_losses(baseline), get_primary_losses(candidate)
    if old_losses.name == new_losses.name:
        paired_losses.append(PairedLosses(old_losses.values, new_losses.values))
    return paired_losses
