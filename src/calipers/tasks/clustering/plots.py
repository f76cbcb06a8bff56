"""Plots of clusters."""

import numpy as np
from matplotlib.axes import Axes
from msgspec import UNSET

from calipers.core.schema.report import ReportData
from calipers.render.plots.axes import PlotLayout, label_axes
from calipers.render.plots.catalogue import register_plot
from calipers.render.plots.matrices import draw_heat_map, select_labels
from calipers.tasks.clustering.schema import ClusteringReport


def _has_contingency(report: ReportData) -> bool:
    return isinstance(report, ClusteringReport) and report.clusters.contingency is not UNSET


@register_plot(_has_contingency)
def contingency(ax: Axes, report: ClusteringReport) -> PlotLayout:
    """How many rows of each class are in each cluster."""
    table, largest = report.clusters.contingency, report.clusters.largest
    assert table is not UNSET
    row_indices = select_labels(table.classes, (cluster.main_class for cluster in largest))
    column_indices = select_labels(table.clusters, (cluster.label for cluster in largest))
    cells = np.array(table.counts, float)
    is_complete = table.whole and cells.shape == (len(row_indices), len(column_indices))
    title = "Classes by cluster" if is_complete else "Classes by cluster: the largest"
    layout = label_axes(ax, title, "Cluster", "Class")
    labels = [table.classes[index] for index in row_indices], [table.clusters[index] for index in column_indices]
    return draw_heat_map(ax, layout, cells[np.ix_(row_indices, column_indices)], labels)
