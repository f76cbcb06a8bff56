"""Range-partition sorted runs, so that each partition holds one interval of the keys of every run."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array, concatenate_nested, sample_indices
from calipers.partitioned.operations import (
    Partitioned,
    collect_partitions,
    distribute_values,
    get_layout,
    shuffle_partitions,
)

_MAX_TIE_LENGTH = 64
_SAMPLED_KEY_COUNT = 1024  # keys sampled from each partition to choose the range edges


class SortedRun(NamedTuple):
    """Ascending `keys`, with a column of `payloads` for each. Without `payloads`, every payload is 1."""

    keys: Array
    payloads: Array | None = None

    def merge_ties(self) -> SortedRun:
        """If there is a long tie, return distinct keys with summed payloads. A range edge cannot split a tie."""
        if not (self.keys[_MAX_TIE_LENGTH:] == self.keys[:-_MAX_TIE_LENGTH]).any():
            return self
        starts = np.flatnonzero(np.append(True, self.keys[1:] != self.keys[:-1]))
        if self.payloads is None:
            return SortedRun(self.keys[starts], np.diff(starts, append=len(self.keys))[None].astype(np.float64))
        return SortedRun(self.keys[starts], np.add.reduceat(self.payloads, starts, 1))


type SortedRuns = Sequence[SortedRun]  # runs that are split at the same edges


class _Shard(NamedTuple):
    """The parts of one partition's runs in one range. They are concatenated, because each array costs a message."""

    lengths: Array
    has_payloads: Array
    keys: Array
    payloads: Array  # of the runs that have them

    @classmethod
    def from_runs(cls, runs: SortedRuns) -> _Shard:
        payloads = [run.payloads for run in runs if run.payloads is not None]
        return cls(
            np.array([len(run.keys) for run in runs]),
            np.array([run.payloads is not None for run in runs]),
            np.concatenate([run.keys for run in runs]),
            np.concatenate(payloads, 1) if payloads else np.zeros((0, 0)),
        )

    def to_runs(self) -> SortedRuns:
        ends = self.lengths.cumsum().tolist(), (self.lengths * self.has_payloads).cumsum().tolist()
        return [
            SortedRun(self.keys[end - length : end], self.payloads[:, stop - length : stop] if has_payloads else None)
            for length, has_payloads, end, stop in zip(self.lengths.tolist(), self.has_payloads, *ends, strict=True)
        ]


def _split_runs(runs: SortedRuns, edges: Array) -> list[_Shard]:
    """Return the part of `runs` in each range between `edges`. A range includes its lower edge."""

    def split_run(keys: Array, payloads: Array | None) -> list[SortedRun]:
        bounds = pairwise([0, *keys.searchsorted(edges).tolist(), len(keys)])
        return [SortedRun(keys[i:j], None if payloads is None else payloads[:, i:j]) for i, j in bounds]

    return list(map(_Shard.from_runs, zip(*(split_run(*run) for run in runs), strict=True)))


def _merge_runs(runs: SortedRuns) -> SortedRun:
    keys = np.concatenate([run.keys for run in runs])
    if not (payload_count := max(0 if run.payloads is None else len(run.payloads) for run in runs)):
        keys.sort()
        return SortedRun(keys)
    payloads = [np.ones((payload_count, len(run.keys))) if run.payloads is None else run.payloads for run in runs]
    order = np.argsort(keys, kind="stable")  # the stable sort merges sorted runs instead of sorting them again
    return SortedRun(keys[order], np.hstack(payloads).take(order, 1))


def _merge_shards(*shards: _Shard) -> SortedRuns:
    return [_merge_runs(runs) for runs in zip(*(shard.to_runs() for shard in shards), strict=True)]


def _sample_keys(keys: Array) -> tuple[Array, Array]:
    """Return a random sample of `keys`, and the number of keys that each represents."""
    sample = keys[sample_indices(len(keys), _SAMPLED_KEY_COUNT, len(keys))]
    return sample, np.full(len(sample), len(keys) / max(1, len(sample)))


def _compute_balanced_edges(keys: object) -> Array:
    """Return the edges that split the partitioned `keys` into one range for each partition, of about equal sizes."""
    range_count = get_layout(keys).partition_count
    sample, counts = concatenate_nested(*collect_partitions(_sample_keys, keys))
    if not len(sample):
        return np.zeros(range_count - 1)
    order = np.argsort(sample)
    edge_indices = counts[order].cumsum().searchsorted(np.arange(1, range_count) * counts.sum() / range_count)
    return sample[order][edge_indices]


def shuffle_runs(runs: object, keys: object) -> Partitioned:
    """Repartition `runs`, which has `SortedRuns` in each partition, into ranges that balance `keys`.

    `keys` has the values of all the runs in any order. Sampling those saves storing the runs before they are split.
    """
    return shuffle_partitions(_split_runs, runs, _compute_balanced_edges(keys), combine=_merge_shards)


def return_runs(runs: object, source: Partitioned) -> Partitioned:
    """Repartition `runs`, whose keys are global indices into `source`, into the layout of `source`."""
    edges = source.start_indices[1:]
    return shuffle_partitions(_split_runs, runs, edges, combine=_merge_shards, target=source.layout)


def sum_lower_ranges(sum_range: Callable[[SortedRuns], Array], ranges: Partitioned) -> tuple[Partitioned, Array]:
    """Return the sum of `sum_range` over the ranges below each of `ranges`, and over all of them."""
    sums = collect_partitions(sum_range, ranges)
    *offsets, total = np.cumsum([0 * sums[0], *sums], 0)
    return distribute_values(offsets, ranges), total
