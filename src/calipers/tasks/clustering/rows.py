"""The encoded rows of clustering."""

from dataclasses import dataclass

from calipers.arrays import Array
from calipers.data.labels import narrow_codes
from calipers.data.rows import Label, Rows
from calipers.errors import UndefinedMetricError
from calipers.kernels.counting import compute_sparse_crosstab


@dataclass
class ClusteringRows(Rows):
    """`prediction` has codes into `clusters`, and `truth` into `labels`. The truth or the features can be None."""

    ARRAY_FIELDS = ("truth", "prediction", "features")

    prediction: Array
    clusters: tuple[Label, ...]
    truth: Array | None = None
    labels: tuple[Label, ...] = ()
    features: Array | None = None

    @property
    def statistic_width(self) -> int:
        return max(1, len(self.labels))

    @property
    def schema(self) -> tuple[object, ...]:
        return *super().schema, self.labels, self.clusters

    def export_partition(self, start: int) -> dict[str, object]:
        return narrow_codes(super().export_partition(start), max(len(self.labels), len(self.clusters)))

    def get_truth(self) -> Array:
        """Return `truth`. Raises `UndefinedMetricError` if it is None."""
        if self.truth is None:
            raise UndefinedMetricError("there are no true classes to compare the clusters with", option="truth")
        return self.truth

    def get_features(self) -> Array:
        """Return `features`. Raises `UndefinedMetricError` if it is None."""
        if self.features is None:
            raise UndefinedMetricError("there are no features to measure distances in", option="feature")
        return self.features

    def compute_contingency(self) -> tuple[Array, Array, Array]:
        """Return the class code, the cluster code and the weight of each non-zero cell of the contingency table."""
        shape = len(self.labels), len(self.clusters)
        return self.get_or_compute(
            "contingency", lambda: compute_sparse_crosstab(self.get_truth(), self.prediction, shape, self.weight)
        )
