"""The catalog of text metrics."""

from calipers.core.metric import MetricCatalog

CATALOG = MetricCatalog()
TEXT = frozenset({"text"})
