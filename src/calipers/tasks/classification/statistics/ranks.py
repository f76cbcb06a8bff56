"""One-vs-rest rank statistics: exact values from sorted scores, and replicates from binned scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array, divide_or_nan, subtract_with_tolerance
from calipers.kernels.ordering import partition_by_code, sum_merged_ranks
from calipers.kernels.ranking import sum_binned_ranks, sum_complement_ranks
from calipers.kernels.threads import CHUNK_ROW_COUNT, make_chunk_slices, map_in_parallel, parallel_map
from calipers.partitioned.operations import (
    call_concurrently,
    map_partitions,
    map_reduce,
    persist_partitions,
)
from calipers.statistics.base import BatchStatistic
from calipers.statistics.blocks import Blocks, Prior
from calipers.statistics.groups import GroupAssignment, GroupBatch
from calipers.statistics.sorted_groups import SortedGroups, sort_by_group
from calipers.statistics.sorting import (
    RowRanks,
    SortedValues,
    make_sorted_values,
    sort_across_partitions,
    sort_in_memory,
)
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.statistics.histograms import compute_score_histograms

# Bin edges come from the positives' scores, and as many again from the negatives'.
_EDGE_COUNT = 48
_GROUP_EDGE_COUNT = 16
_MAX_CACHED_CLASSES = 16
_PARALLEL_ROW_THRESHOLD = 10_000  # with more rows, the classes are processed in parallel


def _sort_all_scores(rows: ClassificationRows, code: int) -> list[SortedValues]:
    score, (truth, positive_value) = rows.get_class_scores(code), rows.get_class_truth(code)
    weight, is_large = rows.weight, len(score) > CHUNK_ROW_COUNT
    if (observed_mask := rows.get_observed_mask(code)) is not None:
        score, truth = score[observed_mask], truth[observed_mask]
        weight = None if weight is None else weight[observed_mask]
    if weight is not None:
        masks = [truth == positive_value, truth != positive_value]
        return parallel_map(lambda mask: sort_in_memory(score[mask], weight[mask]), masks, is_large)
    buffer = np.empty(len(score))
    positive_count = partition_by_code(score, truth, positive_value, buffer)
    positives, negatives = buffer[:positive_count], buffer[positive_count:]
    parallel_map(np.ndarray.sort, [negatives, positives], is_large)
    return [make_sorted_values(positives, None), make_sorted_values(negatives, None)]


def _sort_partition_scores(rows: ClassificationRows, code: int, groups: GroupBatch | None) -> list[SortedValues]:
    if groups is None:
        return _sort_all_scores(rows, code)
    (truth, positive_value), observed_mask = rows.get_class_truth(code), rows.get_observed_mask(code)
    is_negative = truth != positive_value

    def split_by_label(assignment: GroupAssignment) -> GroupAssignment:
        codes = assignment.codes.astype(np.min_scalar_type(2 * assignment.count + 1)) * 2 + is_negative
        if observed_mask is not None:
            codes[~observed_mask] = 2 * assignment.count
        return GroupAssignment(codes, assignment.sizes.repeat(2))

    runs = sort_by_group(rows.get_class_scores(code), rows.weight, list(map(split_by_label, groups.assignments)))
    return runs + _sort_all_scores(rows, code) if groups.has_complements else runs


def sort_scores_by_label(
    rows: ClassificationRows, code: int, groups: GroupBatch | None = None
) -> Sequence[SortedValues]:
    """Return the sorted scores of the rows that have the label `code`, and of those that do not.

    With `groups`, there is such a pair for each group, and then one of all the rows if there are complements.
    """
    rows.require_score()

    def sort_scores() -> Sequence[SortedValues]:
        return sort_across_partitions(
            _sort_partition_scores, methodcaller("get_class_scores", code), rows, code, groups
        )

    # The sections read them again only for a few classes, and those of all classes would be as large as the input.
    if groups is None and (rows.class_count <= _MAX_CACHED_CLASSES or rows.is_partitioned):
        return rows.get_or_compute(("sorted_scores", code), sort_scores)
    return sort_scores()


def compute_weighted_placements(rows: ClassificationRows, code: int, weight: Array) -> Array:
    """Return the result of `compute_placements` with `weight` in place of the weights of `rows`. It is not cached."""

    def weight_class(partition: ClassificationRows, weight: Array, is_positive: bool) -> Array:
        truth, positive_value = partition.get_class_truth(code)
        return weight * ((truth == positive_value) == is_positive)

    def select_placements(partition: ClassificationRows, positives_below: Array, negatives_below: Array) -> Array:
        truth, positive_value = partition.get_class_truth(code)
        concordant_negatives = divide_or_nan(negatives_below, negative_total)
        return np.where(
            truth == positive_value, concordant_negatives, 1 - divide_or_nan(positives_below, positive_total)
        )

    class_weights = [rows.map_rows(weight_class, weight, is_positive) for is_positive in (True, False)]
    positive_total, negative_total = map_reduce(lambda *arrays: list(map(np.sum, arrays)), *class_weights)
    ranks = RowRanks(rows.map_rows(ClassificationRows.get_class_scores, code))
    return persist_partitions(rows.map_rows(select_placements, *ranks.sum_lower_ranked(*class_weights)))


def compute_placements(rows: ClassificationRows, code: int) -> Array:
    """Return each row's placement value for the label `code` against the rest.

    That is the proportion of the opposite class with which the row is concordant. A tie counts as 1/2.
    """
    return rows.get_or_compute(
        ("placements", code),
        lambda: compute_weighted_placements(rows, code, rows.map_rows(ClassificationRows.get_label_weights, code)),
    )


def _sum_sorted_scores(positives: SortedValues, negatives: SortedValues) -> list[float]:
    """Return [`concordant_pairs`, `precision_sum`] of `RankSums`."""
    scores = positives.score
    totals = (
        float(negatives.weight_offset),
        float(positives.total_weight - positives.weight_offset),
        float(negatives.total_weight - negatives.weight_offset),
    )
    weights = positives.weight, positives.local_cumulative_weights, negatives.local_cumulative_weights

    def sum_chunk(chunk: slice) -> tuple[float, float]:
        return sum_merged_ranks(scores[chunk], chunk.start, scores, negatives.score, *weights, totals)

    sums = [0.0, 0.0]
    for pairs, precisions in parallel_map(sum_chunk, make_chunk_slices(len(scores), CHUNK_ROW_COUNT // 4)):
        sums[0] += pairs
        sums[1] += precisions
    return sums


def _sum_complement_scores(pairs: Sequence[tuple[SortedValues, SortedValues]]) -> list[tuple[float, float]]:
    """Return `_sum_sorted_scores` of the complement of each of `pairs` within the last, which has all the rows."""
    *group_pairs, (positives, negatives) = pairs
    starts = np.flatnonzero(np.diff(positives.score, prepend=-np.inf))
    scores, counts = positives.score[starts], np.zeros((len(starts) + 1, 4))
    counts[:, 1] = positives.get_cumulative_weight(np.append(starts, len(positives)))
    counts[:-1, 0] = np.diff(counts[:, 1])
    counts[:-1, 2] = negatives.get_cumulative_weight(negatives.score.searchsorted(scores))
    counts[:-1, 3] = negatives.get_cumulative_weight(negatives.score.searchsorted(scores, "right"))

    def sum_complement(pair: tuple[SortedValues, SortedValues]) -> tuple[float, float]:
        totals = positives.total_weight - pair[0].total_weight, negatives.total_weight - pair[1].total_weight
        group_positives, group_negatives = (
            (np.append(run.score, np.inf), run.get_cumulative_weight(np.arange(len(run) + 1)) + 0.0) for run in pair
        )
        return sum_complement_ranks(
            scores, counts, float(totals[0]), float(totals[1]), *group_positives, *group_negatives
        )

    return parallel_map(sum_complement, group_pairs, len(scores) > _PARALLEL_ROW_THRESHOLD)


def _sum_score_range(scores: SortedGroups, has_complements: bool) -> Array:
    """Return `_sum_sorted_scores` along the batch axis, for one range of `sort_scores_by_label`."""
    pairs = list(zip(scores.runs[::2], scores.runs[1::2], strict=True))
    sums = [_sum_sorted_scores(*pair) for pair in pairs[: len(pairs) - has_complements]]
    return np.array([*sums, *(_sum_complement_scores(pairs) if has_complements else ())], np.float64)


def _compute_exact_sums(
    rows: ClassificationRows, code: int, groups: GroupBatch | None, sorted_scores: SortedGroups | None = None
) -> Array:
    """Return the fields of `RankSums` for the label `code`, with shape (4, batch). They are cached."""

    def compute_sums() -> Array:
        scores = SortedGroups(sort_scores_by_label(rows, code, groups)) if sorted_scores is None else sorted_scores
        has_complements, totals = groups is not None and groups.has_complements, scores.total_weights.reshape(-1, 2)
        if has_complements:
            totals = np.concatenate([totals[:-1], subtract_with_tolerance(totals[-1], totals[:-1])])
        return np.concatenate([map_reduce(_sum_score_range, scores, has_complements), totals], 1).T

    return rows.get_or_compute(("rank_sums", code, groups), compute_sums)


def _sample_bin_edges(rows: ClassificationRows, code: int, groups: GroupBatch | None) -> Array:
    """Return a row of bin edges for each pair of `sort_scores_by_label`. The same sort gives the exact sums."""

    def sample_edges() -> Array:
        scores = SortedGroups(sort_scores_by_label(rows, code, groups))
        edge_count = _EDGE_COUNT if groups is None else _GROUP_EDGE_COUNT
        sample = partial(scores.sample_order_statistics, edge_count)
        edges, _ = call_concurrently(rows, sample, partial(_compute_exact_sums, rows, code, groups, scores))
        return edges.reshape(-1, 2 * edge_count)

    return rows.get_or_compute(("bin_edges", code, groups), sample_edges)


def _sum_histograms(histograms: Array) -> Array:
    """Return the fields of `RankSums` from `histograms`, whose last axes are (negatives and positives, bins)."""
    out = np.zeros((4, *histograms.shape[-3::-1]))
    sum_binned_ranks(np.ascontiguousarray(histograms.T).reshape(histograms.shape[-1], 2, -1), out.reshape(4, -1))
    return out.swapaxes(1, -1)


def _make_histogram_prior(total: Array, class_count: int, observation_weight: Array) -> Prior:
    """Return a pseudo-positive with the negatives' score distribution, and a pseudo-negative with the positives'.

    Their weight decays with the observed overlap: the smaller of the two classes' counts within the other's range.
    """
    distributions = total / np.maximum(total.sum(-1, keepdims=True), 1e-300)
    pseudo_observations = np.zeros((2, *total.shape))
    pseudo_observations[0, :, 1], pseudo_observations[1, :, 0] = distributions[:, 0], distributions[:, 1]
    negatives, positives = total[:, 0], total[:, 1]
    from_lowest_positive, to_highest_negative = positives.cumsum(1) > 0, negatives[:, ::-1].cumsum(1)[:, ::-1] > 0
    overlap_weight = np.minimum((negatives * from_lowest_positive).sum(1), (positives * to_highest_negative).sum(1))
    overlap_count = overlap_weight / np.where(observation_weight > 0, observation_weight, 1)
    return Prior(pseudo_observations, 1 / max(2, class_count) / (1 + (overlap_count / 3) ** 2))


def _compute_replicate_sums(rows: ClassificationRows, code: int, blocks: Blocks, groups: GroupBatch | None) -> Array:
    """Return the fields of `RankSums` for the label `code`, with shape (4, replicates, batch)."""
    histograms = compute_score_histograms(rows, code, blocks, groups, _sample_bin_edges(rows, code, groups))
    exact, totals = _compute_exact_sums(rows, code, groups), histograms.sum(0)
    observation_weights = np.broadcast_to(blocks.observation_weight, len(totals))
    prior = _make_histogram_prior(totals, rows.class_count, observation_weights)

    def sum_replicates(chunk: slice) -> Array:
        chunk_prior = Prior(prior.pseudo_observations[:, chunk], np.asarray(prior.pseudo_count)[chunk])
        chunk_blocks = replace(blocks, observation_weight=observation_weights[chunk])
        return _sum_histograms(chunk_blocks.build_replicate_sums(histograms[:, chunk], chunk_prior))

    chunks = make_chunk_slices(len(totals), max(1, CHUNK_ROW_COUNT // histograms[:, 0].size))
    concordant_pairs, precision_sum, positives, negatives = np.concatenate(parallel_map(sum_replicates, chunks), -1)
    # Binning has a small bias, which in large data would exceed the sampling error, so every replicate is corrected.
    corrections = (exact - _sum_histograms(totals))[:2] / np.maximum([exact[2] * exact[3], exact[2]], 1e-300)
    return np.stack(
        [
            concordant_pairs + corrections[0] * positives * negatives,
            precision_sum + corrections[1] * positives,
            positives * (exact[2] > 0),
            negatives * (exact[3] > 0),
        ]
    )


@dataclass(frozen=True)
class RankSums:
    """The sums behind ROC-AUC and average precision. The last axis runs over the classes that were ranked."""

    concordant_pairs: Array  # pairs in which the positive has a higher score than the negative
    precision_sum: Array  # the precision at each positive's score, summed
    positives: Array
    negatives: Array


class RankingInput(NamedTuple):
    """The rows to rank, and the labels to rank them by."""

    rows: ClassificationRows
    codes: range
    repeat_count: int = 1  # the number of `rows` for each original row

    def map_classes(self, function: Callable[[int], Array]) -> list[Array]:
        return map_in_parallel(function, self.codes, self.rows, len(self.rows) > _PARALLEL_ROW_THRESHOLD)

    def repeat_codes(self, codes: Array) -> Array:
        """Return the entry of `codes`, which has one for each original row, for each of `rows`."""
        return codes if self.repeat_count == 1 else map_partitions(np.tile, codes, self.repeat_count)

    def repeat_groups(self, groups: GroupBatch | None) -> GroupBatch | None:
        if groups is None or self.repeat_count == 1:
            return groups
        return self.rows.get_or_compute(groups, lambda: groups.map_codes(self.repeat_codes))


@dataclass(frozen=True, eq=False)
class RankStatistic(BatchStatistic):
    select_input: Callable[[ClassificationRows], RankingInput]

    def _stack_classes(self, compute_sums: Callable[[int], Array], ranking: RankingInput, is_batch: bool) -> RankSums:
        class_sums = ranking.map_classes(compute_sums)
        sums = class_sums[0][..., None] if len(class_sums) == 1 else np.stack(class_sums, -1)
        return RankSums(*(sums if is_batch else sums[..., 0, :]))

    def compute_value(self, rows: ClassificationRows, groups: GroupBatch | None = None) -> RankSums:
        ranking = self.select_input(rows)
        groups = ranking.repeat_groups(groups)
        return self._stack_classes(lambda code: _compute_exact_sums(ranking.rows, code, groups), ranking, bool(groups))

    def prepare_replicates(self, rows: ClassificationRows, blocks: Blocks, groups: GroupBatch | None = None) -> None:
        ranking = self.select_input(rows)
        groups = ranking.repeat_groups(groups)
        ranking.map_classes(lambda code: _sample_bin_edges(ranking.rows, code, groups))

    def compute_replicates(
        self, rows: ClassificationRows, blocks: Blocks, groups: GroupBatch | None = None
    ) -> RankSums:
        ranking = self.select_input(rows)
        groups, ranked_blocks = ranking.repeat_groups(groups), replace(blocks, index=ranking.repeat_codes(blocks.index))

        def compute_class_replicates(code: int) -> Array:
            key = "rank_replicates", code, groups, blocks.cache_key, bool(np.any(blocks.observation_weight))
            return ranking.rows.get_or_compute(
                key, lambda: _compute_replicate_sums(ranking.rows, code, ranked_blocks, groups)
            )

        return self._stack_classes(compute_class_replicates, ranking, bool(groups))


def _flatten_truth(rows: ClassificationRows) -> Array:
    """Return the columns of the truth's indicator matrix, concatenated."""
    indicators = rows.truth.T if rows.truth.ndim == 2 else rows.truth == np.arange(rows.class_count)[:, None]
    return indicators.ravel().view(np.uint8)


def _select_pooled_classes(rows: ClassificationRows) -> RankingInput:
    """Return one binary problem with a row for each row and class of `rows`, for micro averages."""

    def flatten_rows() -> ClassificationRows:
        score = rows.require_score()
        return ClassificationRows(
            "binary",
            score=map_partitions(np.ravel, score if score.ndim == 2 else rows.probability_matrix, "F"),
            truth=map_partitions(_flatten_truth, rows),
            observed=None if rows.observed is None else map_partitions(np.ravel, rows.observed, "F"),
            weight=None if rows.weight is None else map_partitions(np.tile, rows.weight, rows.class_count),
            class_count=2,
            positive_code=1,
        )

    return RankingInput(rows.get_or_compute("pooled_rows", flatten_rows), range(1, 2), rows.class_count)


def _select_all_classes(rows: ClassificationRows) -> RankingInput:
    return RankingInput(rows, range(rows.class_count))


def _select_positive_class(rows: ClassificationRows) -> RankingInput:
    """Return the positive class, or all classes if there is none."""
    code = rows.positive_code
    return _select_all_classes(rows) if code is None else RankingInput(rows, range(code, code + 1))


POSITIVE_RANKS = RankStatistic(_select_positive_class)
CLASS_RANKS = RankStatistic(_select_all_classes)
POOLED_RANKS = RankStatistic(_select_pooled_classes)
