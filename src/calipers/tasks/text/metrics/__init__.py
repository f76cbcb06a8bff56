"""Metrics of generated text."""

# isort: off
# The order of these imports is the order of the metrics in a report.
from calipers.tasks.text.metrics import overlap
from calipers.tasks.text.metrics import embeddings

# isort: on
from calipers.tasks.text.metrics.catalog import CATALOG

__all__ = ["CATALOG", "embeddings", "overlap"]
