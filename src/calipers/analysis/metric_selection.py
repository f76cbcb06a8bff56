"""Select the metrics of a report, and its primary metric."""

from collections.abc import Mapping
from typing import NamedTuple

from calipers.analysis.requested import add_required_metrics, resolve_requested_metrics
from calipers.core.catalog import list_metrics
from calipers.core.evaluation import Evaluation
from calipers.core.metric import Metric
from calipers.core.task import get_task
from calipers.data.rows import Rows
from calipers.results import Estimate
from calipers.settings import Settings


class MetricSelection(NamedTuple):
    metrics: list[Metric]
    primary_metric: Metric
    reason: str  # for the choice of `primary_metric`


def select_metrics(rows: Rows, settings: Settings) -> MetricSelection:
    """Return `settings.metrics` or the task's defaults, plus the primary metric and those that requirements name."""
    task, requested_metrics = get_task(rows.task), resolve_requested_metrics(settings.metrics, rows.task)
    if requested_metrics and not settings.priority:
        primary_metric, reason = requested_metrics[0], "you named it first"
    else:
        primary_metric, reason = task.select_primary_metric(rows, settings)
    metrics = requested_metrics or [
        *(metric for metric in list_metrics(rows.task) if metric.is_default(rows)),
        *map(task.get_metric, task.list_data_metrics(rows)),
    ]
    if primary_metric not in metrics:
        metrics = [primary_metric, *metrics]
    return MetricSelection(add_required_metrics(metrics, settings.require, rows), primary_metric, reason)


def select_headline_metrics(evaluation: Evaluation, estimates: Mapping[str, Estimate]) -> list[str]:
    """Return the metric names for a summary, primary first. A default one must be defined in `estimates`."""
    if evaluation.settings.metrics:
        names = [metric.name for metric in evaluation.metrics]
    else:
        task = get_task(evaluation.rows.task)
        extra_names = task.list_extra_headlines(evaluation.settings)
        candidates = (*task.list_data_headlines(evaluation.rows), *task.headline_metrics, *extra_names)
        names = [name for name in candidates if name in estimates and estimates[name].defined]
    return list(dict.fromkeys([evaluation.primary_metric.name, *names]))
