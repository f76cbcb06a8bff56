"""The clusters section: each cluster's size and purity, the contingency table and the pair counts."""

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.section import SectionResult
from calipers.errors import format_plural
from calipers.formatting import format_code, format_percent
from calipers.partitioned.operations import sum_by_code
from calipers.tasks.clustering.agreement import AGREEMENT
from calipers.tasks.clustering.geometry import NOISE_LABEL
from calipers.tasks.clustering.rows import ClusteringRows
from calipers.tasks.clustering.schema import ClusterResult, ClusterSummary, ContingencyTable, PairCounts

MAX_LISTED_CLUSTERS = 100


def _list_noise_assumptions(rows: ClusteringRows) -> list[str]:
    if NOISE_LABEL not in rows.clusters:
        return []
    noise_count = int(sum_by_code(rows.prediction, None, len(rows.clusters))[rows.clusters.index(NOISE_LABEL)])
    return [
        f"Cluster {NOISE_LABEL} is noise, with {format_plural(noise_count, 'row')}. Metrics of distances leave it out, "
        "and metrics against the true classes count it as one cluster."
    ]


def _describe_cluster(evaluation: Evaluation[ClusteringRows], code: int, weight: float) -> ClusterResult:
    """Return the result of the cluster with this `code` and total `weight`."""
    rows = evaluation.rows
    label, size = rows.clusters[code], evaluation.to_user_weight(weight)
    if rows.truth is None:
        return ClusterResult(label=label, size=size)
    class_codes, cluster_codes, cell_weights = rows.compute_contingency()
    cells = np.flatnonzero(cluster_codes == code)
    largest_cell = cells[cell_weights[cells].argmax()]
    purity = min(1.0, float(cell_weights[largest_cell] / weight))
    return ClusterResult(label=label, size=size, main_class=rows.labels[class_codes[largest_cell]], purity=purity)


def _list_weaknesses(clusters: list[ClusterResult]) -> list[str]:
    """Return a sentence on the cluster with the most weight outside its main class, unless all `clusters` are pure."""
    impure = [
        (cluster, cluster.purity) for cluster in clusters if isinstance(cluster.purity, float) and cluster.purity < 1
    ]
    if not impure:
        return []
    cluster, purity = max(impure, key=lambda pair: pair[0].size * (1 - pair[1]))
    return [
        f"Cluster {format_code(cluster.label)} has the most misassigned rows: {format_percent(purity)} of its rows are "
        f"of its main class, {format_code(cluster.main_class)}."
    ]


def _count_pairs(evaluation: Evaluation[ClusteringRows]) -> PairCounts:
    def to_user_pair_weight(weight: Array) -> float:
        # A pair's weight is a product of two weights, so it is scaled twice.
        return evaluation.to_user_weight(float(weight) * evaluation.dataset.weight_scale)

    agreement = evaluation.evaluator.compute_value(AGREEMENT)
    same_both, same_class = agreement.same_both_weight, agreement.same_class_weight
    same_cluster = agreement.same_cluster_weight
    return PairCounts(
        together_in_both=to_user_pair_weight(same_both),
        together_in_class_only=to_user_pair_weight(same_class - same_both),
        together_in_cluster_only=to_user_pair_weight(same_cluster - same_both),
        apart_in_both=to_user_pair_weight(agreement.pair_weight - same_class - same_cluster + same_both),
    )


def _build_contingency_table(evaluation: Evaluation[ClusteringRows], listed_clusters: Array) -> ContingencyTable:
    """Return the table of the largest classes against the sorted cluster codes in `listed_clusters`."""
    rows = evaluation.rows
    class_codes, cluster_codes, cell_weights = rows.compute_contingency()
    listed_classes = np.sort(np.argsort(-np.bincount(class_codes, cell_weights), kind="stable")[:MAX_LISTED_CLUSTERS])
    is_listed = np.isin(class_codes, listed_classes) & np.isin(cluster_codes, listed_clusters)
    row_indices = np.searchsorted(listed_classes, class_codes[is_listed])
    column_indices = np.searchsorted(listed_clusters, cluster_codes[is_listed])
    matrix = np.zeros((len(listed_classes), len(listed_clusters)))
    matrix[row_indices, column_indices] = cell_weights[is_listed]
    return ContingencyTable(
        classes=[rows.labels[code] for code in listed_classes],
        clusters=[rows.clusters[code] for code in listed_clusters],
        counts=[[evaluation.to_user_weight(cell) for cell in row] for row in matrix.tolist()],
        whole=bool(is_listed.all()),
    )


def compute_clusters_section(evaluation: Evaluation[ClusteringRows]) -> SectionResult:
    rows = evaluation.rows
    weights = sum_by_code(rows.prediction, rows.weight, len(rows.clusters))
    largest_codes = np.argsort(-weights, kind="stable")[:MAX_LISTED_CLUSTERS]
    largest = [_describe_cluster(evaluation, code, weights[code]) for code in largest_codes]
    if rows.truth is None:
        summary = ClusterSummary(count=len(weights), largest=largest)
    else:
        contingency = _build_contingency_table(evaluation, np.sort(largest_codes))
        summary = ClusterSummary(
            count=len(weights), largest=largest, pairs=_count_pairs(evaluation), contingency=contingency
        )
    return SectionResult(
        {"clusters": summary}, assumptions=_list_noise_assumptions(rows), weaknesses=_list_weaknesses(largest)
    )
