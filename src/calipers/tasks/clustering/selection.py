"""The primary metric of the clustering task."""

from calipers.core.metric import Metric
from calipers.settings import Settings
from calipers.tasks.clustering.metrics import CATALOG
from calipers.tasks.clustering.rows import ClusteringRows


def select_primary_metric(rows: ClusteringRows, settings: Settings) -> tuple[Metric, str]:
    if rows.truth is None:
        return CATALOG.get("silhouette"), "there are no true classes to compare with"
    return CATALOG.get("ari"), "it ignores what clusters are called, and chance gives 0"
