"""The loss and the model's confidence on each row."""

from calipers.arrays import Array
from calipers.core.capabilities import RowLosses
from calipers.core.evaluation import Evaluation
from calipers.core.task import get_task
from calipers.data.rows import Rows

LOSSES_CACHE_KEY = "losses"


def get_row_losses(rows: Rows) -> RowLosses:
    """Return the task's loss on each of `rows`. The result is cached on `rows`."""
    return rows.get_or_compute(LOSSES_CACHE_KEY, lambda: get_task(rows.task).compute_row_losses(rows))


def get_primary_losses(evaluation: Evaluation) -> RowLosses:
    """Return the loss on each row that is closest to the primary metric. The result is cached on the rows."""
    rows, metric = evaluation.rows, evaluation.primary_metric
    compute_losses = get_task(rows.task).compute_primary_losses
    losses = rows.get_or_compute((LOSSES_CACHE_KEY, metric), lambda: compute_losses(rows, metric, evaluation.settings))
    return losses or get_row_losses(rows)


def compute_row_confidence(rows: Rows) -> Array | None:
    """Return the probability that the model gives each row's prediction, or None without probabilities."""
    scores = get_task(rows.task).scores
    return scores.compute_confidence(rows) if scores else None
