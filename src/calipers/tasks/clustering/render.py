"""Render the clusters section."""

from msgspec import UNSET

from calipers.core.document import Block, Cell, Figure, Section, Table, Text
from calipers.formatting import format_count
from calipers.render.cells import build_matrix_table, create_count_cell, create_percent_cell
from calipers.tasks.clustering.schema import ClusteringReport, ClusterResult, ClusterSummary, PairCounts

MAX_TERMINAL_CLUSTERS = 6


def _create_cluster_cells(cluster: ClusterResult, has_truth: bool) -> list[Cell]:
    cells = [Cell(str(cluster.label))]
    if has_truth and cluster.purity is not UNSET:
        cells += [Cell(str(cluster.main_class)), create_percent_cell(cluster.purity)]
    return [*cells, create_count_cell(cluster.size)]


def _build_cluster_table(summary: ClusterSummary) -> Table:
    has_truth = summary.contingency is not UNSET
    rows = [_create_cluster_cells(cluster, has_truth) for cluster in summary.largest]
    columns = ["Cluster", "Main class", "Purity", "Size"] if has_truth else ["Cluster", "Size"]
    return Table(columns, rows, text_column_count=2 if has_truth else 1, omitted_row_count=summary.count - len(rows))


def _describe_pairs(pairs: PairCounts) -> Text:
    return Text(
        f"Of all pairs of rows, {format_count(pairs.together_in_both)} are rightly together and "
        f"{format_count(pairs.apart_in_both)} rightly apart; {format_count(pairs.together_in_class_only)} are wrongly "
        f"split and {format_count(pairs.together_in_cluster_only)} wrongly joined."
    )


def render_clusters(report: ClusteringReport) -> Section:
    summary, blocks = report.clusters, list[Block]()
    if (contingency := summary.contingency) is not UNSET:
        counts = build_matrix_table("Class \\ cluster", contingency.classes, contingency.clusters, contingency.counts)
        blocks.append(Figure("contingency", "A perfect clustering has one cell in each row and column.", counts))
    table = _build_cluster_table(summary)
    blocks.append(table)
    if summary.pairs is not UNSET:
        blocks.append(_describe_pairs(summary.pairs))
    return Section("Clusters", blocks, [table.limit_rows(MAX_TERMINAL_CLUSTERS)])
