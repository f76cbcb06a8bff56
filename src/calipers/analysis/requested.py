"""Resolve the metrics that the user requests: by name, as functions, or in requirements."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from calipers.core.catalog import find_metric, get_metric
from calipers.core.custom_metric import custom_metric
from calipers.core.metric import Metric
from calipers.core.requirements import describe_metrics, parse_requirements, validate_requirements
from calipers.core.task import get_task
from calipers.data.rows import Rows
from calipers.errors import InputError, quote_value
from calipers.settings import to_list


def _resolve_metric(request: object, task: str, name: str | None = None) -> Metric:
    """Return the metric for `request`: a name, a `Metric` or a function. `name` renames a custom one."""
    if isinstance(request, str):
        return get_metric(request, task)
    if isinstance(request, Metric):
        return replace(request, name=name, title=name) if name else request
    if not callable(request):
        raise InputError(
            f"A metric is a name or a function, not {quote_value(request)}.", code="invalid_option", option="metrics"
        )
    if getattr(request, "__module__", "") == "calipers.metrics" and hasattr(request, "__name__"):
        return get_metric(request.__name__, task)
    return custom_metric(request, name)


def _iterate_metrics(requests: object, task: str) -> Iterator[Metric]:
    for request in to_list(requests):
        if isinstance(request, Mapping):
            yield from (_resolve_metric(function, task, name) for name, function in request.items())
        else:
            yield _resolve_metric(request, task)


def resolve_requested_metrics(requests: object, task: str) -> list[Metric]:
    """Return the distinct metrics in `requests`, the value of the option `metrics`, in order."""
    metrics: dict[str, Metric] = {}
    for metric in _iterate_metrics(requests, task):
        if task not in metric.tasks:
            macro_average = find_metric(f"{metric.name}_macro", task)
            if macro_average and task in macro_average.tasks:
                remedy = f"Use {macro_average.name}."
            else:
                remedy = "Choose another, or give --task."
            raise InputError(
                f"{metric.name} is not a metric of a {task} task.", remedy, code="unsuitable_metric", option="metrics"
            )
        if metrics.setdefault(metric.name, metric) is not metric:
            raise InputError(
                f"Two metrics are called {quote_value(metric.name)}.",
                "Pass a dict of names to functions.",
                code="invalid_option",
                option="metrics",
            )
    return list(metrics.values())


def add_required_metrics(metrics: list[Metric], require: object, rows: Rows) -> list[Metric]:
    """Return `metrics` and those that the option `require` names. Gaps, classes and defect counts need none."""
    requirements = parse_requirements(require)
    has_classes = get_task(rows.task).classes is not None
    required_names = {
        requirement.metric
        for requirement in requirements
        if not (requirement.is_fairness_gap or requirement.is_defect_count or requirement.is_per_class(has_classes))
    }
    missing_names = sorted(required_names - {metric.name for metric in metrics})
    metrics = [*metrics, *resolve_requested_metrics(missing_names, rows.task)]
    validate_requirements(requirements, describe_metrics(metrics))
    return list(dict.fromkeys(metrics))
