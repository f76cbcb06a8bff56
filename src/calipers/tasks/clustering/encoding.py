"""Encode the rows of clustering."""

from collections.abc import Mapping

from calipers.data.columns import Column
from calipers.data.labels import factorize_columns
from calipers.errors import InputError
from calipers.tasks.clustering.rows import ClusteringRows


def encode_clusters(columns: Mapping[str, Column]) -> ClusteringRows:
    if "prediction" not in columns:
        raise InputError(
            "Clustering needs each row's cluster (--prediction).", code="missing_role", option="prediction"
        )
    if "truth" not in columns and "features" not in columns:
        cause = "Clusters need true classes (--truth) or features (--feature) to be judged by."
        raise InputError(cause, code="missing_role", option="truth")
    clusters, *classes = factorize_columns(*(columns[role] for role in ("prediction", "truth") if role in columns))
    rows = ClusteringRows("clustering", clusters.codes, tuple(clusters.labels))
    if classes:
        rows.truth, rows.labels = classes[0].codes, tuple(classes[0].labels)
    if "features" in columns:
        rows.features = columns["features"].to_floats().reshape(len(rows), -1)
    return rows
