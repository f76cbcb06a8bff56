"""The catalog of classification metrics, and the sets of tasks that a metric can apply to."""

from calipers.core.metric import MetricCatalog

CATALOG = MetricCatalog()

BINARY = frozenset({"binary"})
SINGLE_LABEL = frozenset({"binary", "multiclass"})
MULTILABEL = frozenset({"multilabel"})
CLASSIFICATION = SINGLE_LABEL | MULTILABEL
