"""The row losses of clustering."""

import numpy as np

from calipers.arrays import Array
from calipers.core.capabilities import RowLosses
from calipers.tasks.clustering.geometry import compute_centroid_distances
from calipers.tasks.clustering.rows import ClusteringRows


def _compute_misassignment(rows: ClusteringRows) -> Array:
    """Return 0 for each row whose class and cluster are each other's largest match, and 1 for the others."""
    class_codes, cluster_codes, cell_weights = rows.compute_contingency()
    order = np.argsort(cell_weights, kind="stable")
    main_class, main_cluster = np.zeros(len(rows.clusters), np.intp), np.zeros(len(rows.labels), np.intp)
    main_class[cluster_codes[order]], main_cluster[class_codes[order]] = class_codes[order], cluster_codes[order]

    def mark_misassigned(partition: ClusteringRows) -> Array:
        truth, prediction = partition.get_truth(), partition.prediction
        return ((main_class[prediction] != truth) | (main_cluster[truth] != prediction)).astype(np.float64)

    return rows.map_rows(mark_misassigned)


def compute_row_losses(rows: ClusteringRows) -> RowLosses:
    """Return whether each row is misassigned, or without true classes its distance from its cluster's centroid."""
    if rows.truth is None:
        return RowLosses(
            compute_centroid_distances(rows)[1],
            "distance from the cluster's centre",
            "davies_bouldin",
            is_proportion=False,
        )
    return RowLosses(_compute_misassignment(rows), "share of misplaced rows", "ari", is_graded=False)
