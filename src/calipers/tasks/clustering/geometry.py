"""Euclidean distances within and between clusters."""

from dataclasses import dataclass

import numpy as np

from calipers.arrays import Array, divide_or_nan, subtract_with_tolerance, sum_nested
from calipers.errors import UndefinedMetricError
from calipers.kernels.threads import make_chunk_slices, parallel_map
from calipers.partitioned.operations import map_partitions, map_reduce, persist_partitions, sample_rows, sum_by_code
from calipers.statistics.base import Statistic, map_chunks
from calipers.tasks.clustering.rows import ClusteringRows

NOISE_LABEL = -1  # the label that DBSCAN, HDBSCAN and OPTICS give a row that is in no cluster


def _compute_distances(first_points: Array, second_points: Array) -> Array:
    """Return the Euclidean distance from each of `first_points` to each of `second_points`."""
    from scipy.spatial.distance import cdist

    if first_points.shape[1] < 16:
        return cdist(first_points, second_points)
    # A matrix product is far faster with many features, but has rounding error where points coincide.
    squared_norms = np.einsum("ij,ij->i", first_points, first_points)[:, None] + np.einsum(
        "ij,ij->i", second_points, second_points
    )
    squared_distances = squared_norms - 2 * first_points @ second_points.T
    squared_distances[squared_distances < 1e-13 * squared_norms] = 0
    return np.sqrt(squared_distances, out=squared_distances)


def compute_centroid_distances(rows: ClusteringRows) -> tuple[Array, Array]:
    """Return each cluster's centroid, and each row's distance from the centroid of its cluster.

    Centroids are relative to a typical row, to limit cancellation. That of an empty cluster is NaN.
    """
    sizes, origin = sum_by_code(rows.prediction, rows.weight), np.median(sample_rows(rows.get_features(), 30), 0)

    def sum_chunk_features(chunk: ClusteringRows, _: slice) -> Array:
        values = (chunk.get_features() - origin).T
        values = values if chunk.weight is None else values * chunk.weight
        return np.array([np.bincount(chunk.prediction, feature, len(sizes)) for feature in values])

    def compute_chunk_distances(chunk: ClusteringRows, _: slice) -> Array:
        offsets = chunk.get_features() - origin
        offsets -= centroids.take(chunk.prediction, 0)
        return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))

    sums = map_reduce(lambda partition: sum_nested(*map_chunks(sum_chunk_features, partition, len(sizes))), rows)
    centroids = divide_or_nan(sums, sizes).T.copy()
    distances = rows.map_rows(
        lambda partition: np.concatenate([np.empty(0), *map_chunks(compute_chunk_distances, partition)])
    )
    return centroids, persist_partitions(distances)


@dataclass(frozen=True)
class ClusterGeometry:
    """The non-empty clusters, with `centroids` relative to the mean of all rows."""

    rows: ClusteringRows
    sizes: Array
    centroids: Array
    radii: Array  # the mean distance from the centroid
    within_sum_of_squares: float  # the sum of the squared distances
    noise_count: int  # the rows that are in no cluster, which `rows` excludes

    def compute_max_overlaps(self) -> Array:
        """Return each cluster's maximum, over other clusters, of the sum of both radii over the centroid distance."""
        radii = self.radii

        def compute_chunk_overlaps(chunk: slice) -> Array:
            overlap = divide_or_nan(
                radii[chunk, None] + radii, _compute_distances(self.centroids[chunk], self.centroids)
            )
            np.fill_diagonal(overlap[:, chunk], 0)
            return overlap.max(1)

        return np.concatenate(
            parallel_map(compute_chunk_overlaps, make_chunk_slices(len(radii), max(1, 2**20 // len(radii))))
        )

    def compute_silhouette(self) -> Array:
        """Return the mean silhouette of `rows`, which must be in memory. A row in a singleton cluster scores 0."""
        rows, order = self.rows, np.argsort(self.rows.prediction, kind="stable")
        _, starts, cluster_codes = np.unique(rows.prediction[order], return_index=True, return_inverse=True)
        features = rows.get_features()
        points, weight = np.ascontiguousarray((features - features.mean(0))[order]), rows.weights[order]

        def compute_chunk_silhouettes(chunk: slice) -> Array:
            distances = _compute_distances(points[chunk], points)
            sums = np.add.reduceat(distances if rows.weight is None else distances * weight, starts, axis=-1)
            own_cells = (np.arange(len(sums)), cluster_codes[chunk])
            intra_distance = divide_or_nan(
                sums[own_cells], subtract_with_tolerance(self.sizes[own_cells[1]], weight[chunk])
            )
            sums[own_cells] = np.inf
            nearest_distance = (sums / self.sizes).min(1)
            return np.nan_to_num(
                divide_or_nan(nearest_distance - intra_distance, np.maximum(intra_distance, nearest_distance))
            )

        silhouettes = np.concatenate(
            parallel_map(compute_chunk_silhouettes, make_chunk_slices(len(points), max(16, 2**18 // len(points))))
        )
        return np.average(silhouettes, weights=weight)


def _sum_distances(rows: ClusteringRows, distances: Array) -> tuple[Array, float]:
    """Return the weighted sum of `distances` in each cluster, and that of all their squares."""
    weighted_distances = distances if rows.weight is None else distances * rows.weight
    return np.bincount(rows.prediction, weighted_distances), float((weighted_distances * distances).sum())


class _GeometryStatistic(Statistic[ClusteringRows, ClusterGeometry]):
    def compute_value(self, rows: ClusteringRows) -> ClusterGeometry:
        rows.get_features()  # missing features take precedence over the other reasons for being undefined
        noise_count = 0
        if NOISE_LABEL in rows.clusters:
            noise_code = rows.clusters.index(NOISE_LABEL)
            clustered_rows = rows.take(
                map_partitions(lambda codes: np.flatnonzero(codes != noise_code), rows.prediction)
            )
            noise_count, rows = len(rows) - len(clustered_rows), clustered_rows
        sizes = sum_by_code(rows.prediction, rows.weight)
        nonempty_codes = np.flatnonzero(sizes)
        if not 2 <= len(nonempty_codes) < len(rows):
            raise UndefinedMetricError("it needs at least two clusters, and fewer clusters than rows")
        centroids, distances = compute_centroid_distances(rows)
        distance_sums, sum_of_squares = map_reduce(_sum_distances, rows, distances)
        radii, sizes = distance_sums[nonempty_codes] / sizes[nonempty_codes], sizes[nonempty_codes]
        centroids = centroids[nonempty_codes] - np.average(centroids[nonempty_codes], 0, sizes)
        return ClusterGeometry(rows, sizes, centroids, radii, sum_of_squares, noise_count)


GEOMETRY = _GeometryStatistic()
