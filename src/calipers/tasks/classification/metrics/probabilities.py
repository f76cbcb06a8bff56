"""Metrics that take scores as probabilities."""

import math

import numpy as np

from calipers.arrays import Array
from calipers.core.metric import LOSS_RANGE, SIGNED_RANGE, is_never_reported
from calipers.errors import format_plural
from calipers.inference.intervals import compute_absolute_sum_interval
from calipers.statistics.base import Means, make_mean_statistic
from calipers.tasks.classification.metrics.catalog import BINARY, CATALOG, CLASSIFICATION
from calipers.tasks.classification.rows import ClassificationRows, take_by_label
from calipers.tasks.classification.statistics.calibration import CALIBRATION_GAPS

EPSILON = float(np.finfo(np.float64).eps)
# The prior's pseudo-observation is a confident error, which gives the truth this probability.
_PRIOR_TRUTH_PROBABILITY = 0.1


def _compute_truth_probabilities(rows: ClassificationRows) -> Array:
    """Return a new array of the probability of each row's truth. For multilabel it has a column for each label."""
    if rows.task != "multilabel" and rows.require_score().ndim == 2:
        return take_by_label(rows.probability_matrix, rows.truth)
    is_negative = rows.truth == 0 if rows.task == "multilabel" else rows.truth != int(rows.positive_code != 0)
    differences = is_negative - rows.clipped_probabilities
    return np.abs(differences, out=differences)


def _reduce_to_rows(rows: ClassificationRows, values: Array) -> Array:
    """Return `values` averaged over the labels if it is a matrix, and otherwise unchanged."""
    return values if values.ndim == 1 else rows.average_labels(values)


def _count_targets(rows: ClassificationRows) -> int:
    return rows.class_count if rows.task == "multilabel" else 1


def _compute_log_loss_terms(rows: ClassificationRows) -> list[Array]:
    """Return each row's log loss, and a term whose weighted sum is the number of rows that were clipped."""
    probabilities = _compute_truth_probabilities(rows)
    is_clipped = _reduce_to_rows(rows, probabilities < EPSILON) > 0
    log_probabilities = np.log(np.clip(probabilities, EPSILON, 1 - EPSILON, out=probabilities), out=probabilities)
    return [-_reduce_to_rows(rows, log_probabilities), is_clipped if rows.weight is None else is_clipped / rows.weight]


def _make_log_loss_pseudo_observations(rows: ClassificationRows) -> list[list[float]]:
    return [[-math.log(_PRIOR_TRUTH_PROBABILITY) / _count_targets(rows), 0]]


def _describe_clipping(means: Means) -> str | None:
    if not (row_count := round(float(means[1] * means.weight))):
        return None
    return f"{format_plural(row_count, 'row')} gave the truth probability 0, clipped to {EPSILON:.1e}"


@CATALOG.add(
    "Log loss",
    CLASSIFICATION,
    make_mean_statistic(_compute_log_loss_terms, _make_log_loss_pseudo_observations),
    input_kind="score",
    direction=-1,
    range=LOSS_RANGE,
    remark=_describe_clipping,
    is_default=lambda rows: rows.has_scores,
)
def log_loss(means: Means) -> Array:
    """The mean surprise at the truth. It punishes confident mistakes hardest."""
    return means[0]


def _compute_squared_errors(rows: ClassificationRows) -> Array:
    """Return each row's squared error: of one class if binary, summed if multiclass, and averaged if multilabel."""
    if rows.task == "multilabel" or (rows.task == "binary" and rows.require_score().ndim == 1):
        return _reduce_to_rows(rows, (1 - _compute_truth_probabilities(rows)) ** 2)
    errors = rows.probability_matrix
    errors[np.arange(len(rows)), rows.truth] -= 1
    return np.einsum("ij,ij->i", errors, errors) / (2 if rows.task == "binary" else 1)


def _make_brier_pseudo_observations(rows: ClassificationRows) -> list[list[float]]:
    return [[(1 - _PRIOR_TRUTH_PROBABILITY) ** 2 * (2 if rows.task == "multiclass" else 1) / _count_targets(rows)]]


@CATALOG.add(
    "Brier score",
    CLASSIFICATION,
    make_mean_statistic(lambda rows: [_compute_squared_errors(rows)], _make_brier_pseudo_observations),
    input_kind="score",
    direction=-1,
    range=LOSS_RANGE,
    is_default=lambda rows: rows.has_scores,
)
def brier(means: Means) -> Array:
    """The mean squared error of the probabilities. It matters when they are used as numbers."""
    return means[0]


@CATALOG.add(
    "Calibration error",
    CLASSIFICATION,
    CALIBRATION_GAPS,
    input_kind="score",
    direction=-1,
    interval=compute_absolute_sum_interval,
    is_default=lambda rows: rows.score is not None or rows.confidence is not None,
    has_baseline=False,
)
def ece(gaps: Array) -> Array:
    """The mean gap between stated probability and observed rate, in ten bins. It says if 0.8 means 80%."""
    return abs(gaps).sum(-1)


@CATALOG.add(
    "Calibration bias",
    BINARY,
    CALIBRATION_GAPS,
    input_kind="score",
    direction=0,
    range=SIGNED_RANGE,
    is_default=is_never_reported,
)
def calibration_bias(gaps: Array) -> Array:
    """The mean probability less the rate of positives. Above 0, the model expects too many."""
    return -gaps.sum(-1)
