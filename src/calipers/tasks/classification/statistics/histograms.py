"""Histograms of one class's scores by group, block and label, from which rank statistics get their replicates."""

import numpy as np

from calipers.arrays import Array, subtract_with_tolerance
from calipers.kernels.counting import compute_crosstab
from calipers.kernels.ordering import find_bin_indices
from calipers.kernels.ranking import add_to_histograms
from calipers.kernels.threads import CHUNK_ROW_COUNT, make_chunk_slices, parallel_map
from calipers.partitioned.operations import map_reduce
from calipers.statistics.blocks import Blocks
from calipers.statistics.groups import GroupBatch
from calipers.tasks.classification.rows import ClassificationRows


def _build_bin_tables(edges: Array, distinct_edges: Array) -> Array:
    """Return, for each row of `edges`, its bin of each bin that `find_bin_indices` gives for all `distinct_edges`.

    A score's bin is the number of edges below it plus the number at or below it.
    """
    bin_count = 2 * len(distinct_edges) + 1
    steps = np.zeros((len(edges), bin_count + 2), np.uint8)
    edge_bins = 2 * distinct_edges.searchsorted(edges) + 1
    for offset in (0, 1):
        np.add.at(steps, (np.arange(len(edges))[:, None], edge_bins + offset), np.uint8(1))
    return steps[:, :bin_count].cumsum(1, dtype=np.uint8)


def _accumulate_histograms(
    rows: ClassificationRows, code: int, blocks: Blocks, groups: GroupBatch | None, edges: Array, bin_tables: Array
) -> Array:
    """Return the histograms of each group, of each group again in the bins of all rows, and of all rows.

    The second part is present only with complements. Without `groups` there is only the last.
    """
    group_count = 0 if groups is None else groups.group_count
    out = np.zeros((1 + (0 if groups is None else groups.size), int(bin_tables.max()) + 1, 2 * blocks.count))
    complement_tables = np.tile(bin_tables[-1], (group_count, 1))
    for chunk_slice in make_chunk_slices(len(rows), 4 * CHUNK_ROW_COUNT):
        chunk = rows.take(chunk_slice)
        truth, positive_value = chunk.get_class_truth(code)
        weight = chunk.weight if chunk.observed is None else chunk.get_label_weights(code)
        cells = (truth == positive_value) * np.uint16(blocks.count) + blocks.index[chunk_slice]
        bins = find_bin_indices(chunk.get_class_scores(code), edges)
        jobs = []
        for assignment, group_range in groups.iterate_assignments() if groups else ():
            arguments = bins, cells, weight, assignment.codes[chunk_slice]
            jobs.append((*arguments, bin_tables[group_range], out[group_range]))
            if groups and groups.has_complements:
                jobs.append((*arguments, complement_tables[group_range], out[group_count:][group_range]))
        parallel_map(lambda job: add_to_histograms(*job), jobs, len(chunk) > CHUNK_ROW_COUNT)
        if groups is None or groups.has_complements:
            out[-1] += compute_crosstab(bin_tables[-1].take(bins), cells, out[-1].shape, weight)
    return out


def compute_score_histograms(
    rows: ClassificationRows, code: int, blocks: Blocks, groups: GroupBatch | None, edges: Array
) -> Array:
    """Return the score histograms of the label `code`, with shape (blocks, batch, 2, bins), negatives first.

    `edges` has a row for each group, and then one for all complements. There is a bin at and between all finite edges.
    """
    distinct_edges = np.unique(edges[np.isfinite(edges)])
    if groups is None:
        bin_tables = np.arange(2 * len(distinct_edges) + 1, dtype=np.uint8)[None]
    else:
        bin_tables = _build_bin_tables(edges, distinct_edges)
    histograms = map_reduce(_accumulate_histograms, rows, code, blocks, groups, distinct_edges, bin_tables)
    if groups is None:
        histograms = histograms.compress(histograms[0].any(1) | (not len(distinct_edges)), 1)
    else:
        for complement in histograms[groups.group_count : -1]:
            complement[...] = subtract_with_tolerance(histograms[-1], complement)
        histograms = histograms[:-1]
    return histograms.reshape(len(histograms), -1, 2, blocks.count).transpose(3, 0, 2, 1)
