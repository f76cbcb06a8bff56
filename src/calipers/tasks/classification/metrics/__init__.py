"""Metrics of predicted labels, of ranking by score and of probabilities."""

# isort: off
# The order of these imports is the order of the metrics in a report.
from calipers.tasks.classification.metrics import labels
from calipers.tasks.classification.metrics import ranks
from calipers.tasks.classification.metrics import probabilities

# isort: on
from calipers.tasks.classification.metrics.catalog import CATALOG

__all__ = ["CATALOG", "labels", "probabilities", "ranks"]
