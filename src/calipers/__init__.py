"""Calipers evaluates machine-learning models: the right metrics, honest intervals, and what to do next."""

from importlib import import_module
from typing import TYPE_CHECKING

from calipers.runtime.fork import register_fork_handlers
from calipers.version import VERSION

if TYPE_CHECKING:
    from calipers import metrics
    from calipers.api import compare, cross_validate, evaluate, evaluate_model
    from calipers.core.custom_metric import custom_metric
    from calipers.core.requirements import RequirementError
    from calipers.errors import InputError
    from calipers.persistence import load, reproduce
    from calipers.report import Report
    from calipers.results import Estimate, Finding, Gain
    from calipers.trends.api import Trend, trend

register_fork_handlers()

__version__ = VERSION
__all__ = [
    "Estimate",
    "Finding",
    "Gain",
    "InputError",
    "Report",
    "RequirementError",
    "Trend",
    "compare",
    "cross_validate",
    "custom_metric",
    "evaluate",
    "evaluate_model",
    "load",
    "metrics",
    "reproduce",
    "trend",
]

# The public names are imported on first use, so that `calipers --help` and the bare metrics import only what they
# need. A name that is not listed here is in `api`.
_MODULE_BY_NAME = {
    "Estimate": "results",
    "Finding": "results",
    "Gain": "results",
    "InputError": "errors",
    "Report": "report",
    "RequirementError": "core.requirements",
    "Trend": "trends.api",
    "custom_metric": "core.custom_metric",
    "load": "persistence",
    "reproduce": "persistence",
    "trend": "trends.api",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'calipers' has no attribute {name!r}")
    if name == "metrics":
        return import_module("calipers.metrics")
    return getattr(import_module(f"calipers.{_MODULE_BY_NAME.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
