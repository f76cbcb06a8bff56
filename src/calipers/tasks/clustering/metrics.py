"""Metrics of clusterings: against true classes, or from the features alone."""

from calipers.arrays import Array, divide_or_nan, subtract_with_tolerance
from calipers.core.metric import LOSS_RANGE, SIGNED_RANGE, MetricCatalog
from calipers.errors import format_plural
from calipers.inference.intervals import compute_debiased_interval
from calipers.tasks.clustering.agreement import AGREEMENT, ClusterAgreement
from calipers.tasks.clustering.geometry import GEOMETRY, NOISE_LABEL, ClusterGeometry
from calipers.tasks.clustering.rows import ClusteringRows

CATALOG = MetricCatalog()
CLUSTERING = frozenset({"clustering"})
TRIVIAL_PARTITIONS = "classes and clusters are both one group, or both single rows"
ONE_GROUP = "there is one class and one cluster"


def _has_truth(rows: ClusteringRows) -> bool:
    return rows.truth is not None


@CATALOG.add(
    "Adjusted Rand",
    CLUSTERING,
    AGREEMENT,
    is_default=_has_truth,
    range=SIGNED_RANGE,
    undefined_reason=TRIVIAL_PARTITIONS,
    suspicious_value=0.9999,
)
def ari(agreement: ClusterAgreement) -> Array:
    """Agreement on pairs of rows beyond chance. Random clusters give 0, however many there are."""
    max_same_both_weight = (agreement.same_class_weight + agreement.same_cluster_weight) / 2
    return divide_or_nan(
        subtract_with_tolerance(agreement.same_both_weight, agreement.expected_same_both_weight),
        subtract_with_tolerance(max_same_both_weight, agreement.expected_same_both_weight),
    )


@CATALOG.add("Rand index", CLUSTERING, AGREEMENT, is_default=_has_truth, undefined_reason="there is only one row")
def rand(agreement: ClusterAgreement) -> Array:
    """The share of pairs of rows that are rightly together or apart. It is high by chance with many clusters."""
    return 1 - divide_or_nan(
        agreement.same_class_weight + agreement.same_cluster_weight - 2 * agreement.same_both_weight,
        agreement.pair_weight,
    )


def _compute_mean_entropy(agreement: ClusterAgreement) -> Array:
    return (agreement.class_entropy + agreement.cluster_entropy) / 2


@CATALOG.add(
    "AMI", CLUSTERING, AGREEMENT, is_default=_has_truth, range=SIGNED_RANGE, undefined_reason=TRIVIAL_PARTITIONS
)
def ami(agreement: ClusterAgreement) -> Array:
    """Shared information beyond chance. It suits unequal cluster sizes."""
    expected_information = agreement.compute_expected_information()
    return divide_or_nan(
        agreement.mutual_information - expected_information,
        subtract_with_tolerance(_compute_mean_entropy(agreement), expected_information),
    )


@CATALOG.add(
    "NMI", CLUSTERING, AGREEMENT, is_default=_has_truth, interval=compute_debiased_interval, undefined_reason=ONE_GROUP
)
def nmi(agreement: ClusterAgreement) -> Array:
    """Shared information as a share of the mean entropy. More clusters raise it by chance."""
    return divide_or_nan(agreement.mutual_information, _compute_mean_entropy(agreement))


@CATALOG.add(
    "Homogeneity",
    CLUSTERING,
    AGREEMENT,
    is_default=_has_truth,
    interval=compute_debiased_interval,
    undefined_reason="the truth has only one class",
)
def homogeneity(agreement: ClusterAgreement) -> Array:
    """How far each cluster holds only one class."""
    return divide_or_nan(agreement.mutual_information, agreement.class_entropy)


@CATALOG.add(
    "Completeness",
    CLUSTERING,
    AGREEMENT,
    is_default=_has_truth,
    interval=compute_debiased_interval,
    undefined_reason="there is only one cluster",
)
def completeness(agreement: ClusterAgreement) -> Array:
    """How far each class stays in one cluster."""
    return divide_or_nan(agreement.mutual_information, agreement.cluster_entropy)


@CATALOG.add(
    "V-measure",
    CLUSTERING,
    AGREEMENT,
    is_default=_has_truth,
    interval=compute_debiased_interval,
    undefined_reason=ONE_GROUP,
)
def v_measure(agreement: ClusterAgreement) -> Array:
    """The harmonic mean of homogeneity and completeness. It equals NMI."""
    return nmi(agreement)


def _describe_noise(geometry: ClusterGeometry) -> str | None:
    if not geometry.noise_count:
        return None
    return f"leaves out {format_plural(geometry.noise_count, 'row')} of noise (cluster {NOISE_LABEL})"


_GEOMETRY_TRAITS = {
    "input_kind": "features",
    "is_default": lambda rows: rows.features is not None,
    "interval": "the clusters were fitted to these same distances",
    "remark": _describe_noise,
}


@CATALOG.add("Silhouette", CLUSTERING, GEOMETRY, range=SIGNED_RANGE, max_rows=10_000, **_GEOMETRY_TRAITS)
def silhouette(geometry: ClusterGeometry) -> Array:
    """How much closer rows are to their own cluster than to the next. It favours round clusters."""
    return geometry.compute_silhouette()


@CATALOG.add(
    "Davies-Bouldin",
    CLUSTERING,
    GEOMETRY,
    direction=-1,
    range=LOSS_RANGE,
    undefined_reason="two clusters share a centre",
    **_GEOMETRY_TRAITS,
)
def davies_bouldin(geometry: ClusterGeometry) -> Array:
    """How much each cluster overlaps its nearest neighbour. Lower is better."""
    return geometry.compute_max_overlaps().mean(axis=0)


@CATALOG.add(
    "Calinski-Harabasz",
    CLUSTERING,
    GEOMETRY,
    range=LOSS_RANGE,
    undefined_reason="no cluster has any spread",
    **_GEOMETRY_TRAITS,
)
def calinski_harabasz(geometry: ClusterGeometry) -> Array:
    """Variance between clusters over variance within them. Compare it only on the same rows."""
    between_sum_of_squares = (geometry.sizes * (geometry.centroids**2).sum(1)).sum()
    return divide_or_nan(
        between_sum_of_squares * (len(geometry.rows) - len(geometry.sizes)),
        geometry.within_sum_of_squares * (len(geometry.sizes) - 1),
    )
