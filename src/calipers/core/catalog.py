"""Find metrics by name, in one task or in all of them."""

import re
from collections.abc import Iterator
from importlib import import_module

from calipers.core.metric import Metric, MetricCatalog, make_unknown_metric_error
from calipers.tasks import TASK_PACKAGES, list_modules


def get_catalog(task: str) -> MetricCatalog:
    """Return the catalog of the package that has `task`."""
    return import_module(f"calipers.tasks.{TASK_PACKAGES[task]}.metrics").CATALOG


def _iterate_catalogs(task: str | None) -> Iterator[MetricCatalog]:
    """Yield the catalog of `task`, then all of them. Each is imported when it is reached."""
    if task is not None:
        yield get_catalog(task)
    yield from (import_module(path).CATALOG for path in list_modules("metrics"))


def list_metrics(task: str | None = None) -> list[Metric]:
    """Return the metrics of `task`, or of every task. Raises `ValueError` if two formulas share a name."""
    if task is not None:
        return [metric for metric in get_catalog(task).metrics.values() if task in metric.tasks]
    metrics: dict[str, Metric] = {}
    for catalog in _iterate_catalogs(None):
        for name, metric in catalog.metrics.items():
            if metrics.setdefault(name, metric).formula is not metric.formula:
                raise ValueError(f"Two task packages have different metrics named {name!r}.")
    return list(metrics.values())


def find_metric(name: str, task: str | None = None) -> Metric | None:
    """Return the metric with exactly this `name`, from `task` if it has one, or None."""
    return next(filter(None, (catalog.find(name) for catalog in _iterate_catalogs(task))), None)


def get_metric(name: str, task: str | None = None) -> Metric:
    """Return the metric that `name` spells in any letter case. Raises `InputError` if there is none."""
    key = re.sub(r"[\s-]+", "_", name.strip().lower()).replace("++", "pp")
    metric = find_metric(name, task) or find_metric(key, task)
    metric = metric or next((other for other in list_metrics() if other.name.lower() == key), None)
    if metric is None:
        raise make_unknown_metric_error(name, [other.name for other in list_metrics()])
    return metric
