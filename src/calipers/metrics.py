"""Every metric as a bare function for hot loops: `calipers.metrics.roc_auc(y_true, y_score)`.

Each function is created on first use, by the task package that defines its metric.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from calipers.core.catalog import list_metrics
from calipers.errors import suggest_closest_match
from calipers.tasks import list_modules


def _create_function(name: str) -> Callable[..., object] | None:
    """Return the function of the metric `name`, or None if no task has that metric."""
    for catalog_path, module_path in zip(list_modules("metrics"), list_modules("functional"), strict=True):
        if metric := import_module(catalog_path).CATALOG.find(name):
            module = import_module(module_path)
            if name in getattr(module, "FUNCTIONS", ()):
                return module.FUNCTIONS[name]
            function = module.make_function(metric)
            function.__name__ = function.__qualname__ = metric.name
            function.__module__ = __name__
            function.__doc__ = f"{metric.title}. {metric.description} NaN where it is undefined."
            return function
    modules = map(import_module, list_modules("functional"))
    return next((module.FUNCTIONS[name] for module in modules if name in getattr(module, "FUNCTIONS", ())), None)


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name.startswith("__") or (function := _create_function(name)) is None:
        hint = "" if name.startswith("__") else suggest_closest_match(name, __dir__())
        raise AttributeError(f"There is no metric {name!r}.{hint}")
    globals()[name] = function
    return function


def __dir__() -> list[str]:
    modules = map(import_module, list_modules("functional"))
    function_names = (name for module in modules for name in getattr(module, "FUNCTIONS", ()))
    return sorted({*function_names, *(metric.name for metric in list_metrics())})
