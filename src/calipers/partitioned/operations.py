"""Run functions of in-memory values on data that may be partitioned.

Given in-memory `values`, each operation only calls its function. Given partitioned ones, it calls the function on every
partition, with each `Partitioned` in the arguments replaced by its value there, also inside tuples, lists, dicts and
dataclasses. A computation is therefore written once, and in-memory data is the case of one partition.
"""

import operator
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import partial, wraps
from typing import Any, NoReturn

import numpy as np

from calipers.arrays import Array, concatenate_nested, sample_strided, sum_nested
from calipers.partitioned.coroutines import compute_once, run_coroutines, wait_for_result
from calipers.partitioned.executor import Executor, Handle
from calipers.partitioned.graph import Call, Layout, Node, find_layout
from calipers.partitioned.passes import Reduction, Shuffle, get_result, run_reductions


class Partitioned(Node):
    """An array, a series or any other value with one instance for each partition.

    It has a length, `ndim` and `dtype`, but no arithmetic or indexing: only the operations of this module compute on
    it. `sizes` is the row count of each partition, which otherwise takes a pass.
    """

    is_partitioned = True

    def __init__(self, layout: Layout, definition: Call | list[Handle], sizes: Array | None = None) -> None:
        super().__init__(layout, definition)
        self._sizes_cache: dict[str, Any] = {} if sizes is None else {"sizes": sizes}
        self._template_cache: dict[str, object] = {}

    @classmethod
    def from_handles(cls, executor: Executor, handles: Iterable[Handle], sizes: Array | None = None) -> Partitioned:
        """Return a value with a new layout, which has a partition for each of `handles`."""
        handles = list(handles)
        return cls(Layout(executor, len(handles)), handles, sizes)

    @property
    def partition_sizes(self) -> Array:
        return compute_once(self._sizes_cache, "sizes", lambda: np.array(collect_partitions(len, self)))

    @property
    def start_indices(self) -> Array:
        """The global index of each partition's first row."""
        return self.partition_sizes.cumsum() - self.partition_sizes

    def split_indices(self, indices: Array) -> tuple[Partitioned, Array, Array]:
        """Return each partition's part of the global `indices`, the partitions that have some, and the inverse order.

        The last result is cached, so that the arrays fetched in one pass share one copy of the indices in its graph.
        """
        if (entry := self._sizes_cache.get("split")) is None or entry[0] is not indices:
            offsets = self.start_indices
            order = np.argsort(indices, kind="stable")
            groups = np.split(indices[order], np.searchsorted(indices[order], offsets[1:]))
            local_indices = [(group - offset).astype(np.int32) for group, offset in zip(groups, offsets, strict=True)]
            result = (
                Partitioned(self.layout, list(local_indices)),
                np.flatnonzero(list(map(len, groups))),
                order.argsort(),
            )
            entry = self._sizes_cache["split"] = indices, result
        return entry[1]

    @property
    def template(self) -> Any:
        """An in-memory array or series with no rows, of the same type and width."""
        take_none = Call(operator.getitem, (self, slice(0)))
        return compute_once(self._template_cache, "template", lambda: _compute_in_partition(self.layout, take_none, 0))

    ndim = property(lambda self: self.template.ndim)
    dtype = property(lambda self: self.template.dtype)
    shape = property(lambda self: (len(self), *self.template.shape[1:]))

    def __len__(self) -> int:
        return int(self.partition_sizes.sum())

    def _reject_array_use(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("Partitioned data is not an array. Pass a function of one partition to `map_reduce`.")

    # Python and NumPy would otherwise give these a meaning that is wrong for the rows.
    __array__ = __bool__ = __eq__ = __ne__ = _reject_array_use
    __hash__ = Node.__hash__


def is_partitioned(value: object) -> bool:
    """Return whether `value` is a `Partitioned`, or a record whose `is_partitioned` is True."""
    return getattr(value, "is_partitioned", False) is True


def get_layout(values: object) -> Layout:
    """Return the layout of the partitioned `values`."""
    layout = find_layout(values)
    assert layout is not None
    return layout


def _compute_in_partition(layout: Layout, call: Call, partition_index: int) -> Any:
    """Return the result of `call` in one partition. That is one task, so it does not wait for a shared pass."""
    run_reductions([request := Reduction(layout, call, sum_nested)], [partition_index])
    return get_result(request)


def map_concurrently[T, R](function: Callable[[T], R], items: Iterable[T], data: object) -> list[R]:
    """Return `[function(item) for item in items]`. If `data` is partitioned, the calls share their passes."""
    return run_coroutines(function, items) if is_partitioned(data) else [function(item) for item in items]


def call_concurrently(data: object, *functions: Callable[[], object]) -> list[Any]:
    """Return the result of each of `functions`. If `data` is partitioned, they share their passes."""
    return map_concurrently(operator.call, functions, data)


def map_partitions[R](function: Callable[..., R], values: object, *arguments: object) -> R:
    """Return `function(values, *arguments)`. For partitioned `values` it is deferred, and computed in every pass."""
    if not is_partitioned(values):
        return function(values, *arguments)
    return Partitioned(get_layout(values), Call(function, (values, *arguments)))  # type: ignore[return-value]


def copy_sizes[R](values: R, source: object) -> R:
    """Return `values`, which have as many rows as `source` in every partition. That saves a pass to count them."""
    if isinstance(values, Partitioned):
        # Only the cache is shared: a reference to `source` would keep its partitions stored.
        values._sizes_cache = getattr(source, "first_array", source)._sizes_cache  # type: ignore[attr-defined]
    return values


def map_elementwise(function: Callable[..., object], values: object, *arguments: object) -> Any:
    """Like `map_partitions`, for a `function` that returns one element for each row of `values`."""
    return copy_sizes(map_partitions(function, values, *arguments), values)


def persist_partitions[R](values: R) -> R:
    """Return `values`. If they are partitioned, the first pass that computes them also stores them."""
    if isinstance(values, Partitioned):
        values.should_persist = True
    return values


def _call_if_nonempty(function: Callable[..., object], values: Sized, *arguments: object) -> object:
    return function(values, *arguments) if len(values) else None


def map_reduce[R](
    function: Callable[..., R], values: object, *arguments: object, merge: Callable[..., object] = sum_nested
) -> R:
    """Call `function(values, *arguments)` on each non-empty partition of `values`, and `merge` the results.

    The default `merge` adds them. If every partition is empty, return the result for the first.
    """
    if not is_partitioned(values):
        return function(values, *arguments)
    layout = get_layout(values)
    result = wait_for_result(Reduction(layout, Call(_call_if_nonempty, (function, values, *arguments)), merge))
    return _compute_in_partition(layout, Call(function, (values, *arguments)), 0) if result is None else result


def _wrap_result(function: Callable[..., object], *arguments: object) -> list[object]:
    return [function(*arguments)]


def collect_partitions[R](function: Callable[..., R], values: object, *arguments: object) -> list[R]:
    """Return `function(values, *arguments)`, which must be small, for each partition."""
    if not is_partitioned(values):
        return [function(values, *arguments)]
    call = Call(_wrap_result, (function, values, *arguments))
    return wait_for_result(Reduction(get_layout(values), call, operator.add))


def shuffle_partitions(
    split: Callable[..., Sequence[object]],
    values: object,
    *arguments: object,
    combine: Callable[..., object],
    target: Layout | None = None,
) -> Partitioned:
    """Repartition `values` into `target`, or into a new layout with as many partitions.

    `split(values, *arguments)` returns a shard for each partition of the target, where `combine(*shards)` joins them.
    """
    request = Shuffle(get_layout(values), Call(split, (values, *arguments)), combine, target=target)
    return Partitioned(*wait_for_result(request))


def distribute_values(values: Iterable[object], like: object) -> Partitioned:
    """Return a value in the layout of `like`, which is one of the small in-memory `values` in each partition."""
    return Partitioned(get_layout(like), list(values))


def _decorate_with[F: Callable[..., object]](operation: Callable[..., object], function: F) -> F:
    @wraps(function)
    def call_function(values: object, *arguments: object) -> object:
        return operation(call_function, values, *arguments) if is_partitioned(values) else function(values, *arguments)

    return call_function  # type: ignore[return-value]


def sum_over_partitions[F: Callable[..., object]](function: F) -> F:
    """Decorate an additive `function`: its result for all rows is the sum of its results for their partitions."""
    return _decorate_with(map_reduce, function)


def elementwise[F: Callable[..., object]](function: F) -> F:
    """Decorate a `function` whose result has an element for each row of its first argument, from that row alone."""
    return _decorate_with(map_elementwise, function)


@elementwise
def take_column(matrix: Array, index: int | slice) -> Array:
    return matrix[:, index]


def sum_by_code(codes: Array, weight: Array | None = None, code_count: int = 0) -> Array:
    """Return `np.bincount` of all the rows."""
    return map_reduce(np.bincount, codes, weight, code_count)


def compute_range(values: Array) -> tuple[float, float]:
    """Return the minimum and the maximum of `values`."""

    def merge_ranges(left: tuple[float, float], right: tuple[float, float]) -> tuple[float, float]:
        return np.minimum(left[0], right[0]), np.maximum(left[1], right[1])

    return map_reduce(lambda partition: (partition.min(), partition.max()), values, merge=merge_ranges)


def compute_mean(values: Array, weight: Array | None = None) -> Any:
    """Return the weighted mean of `values` along their first axis."""

    def sum_values(partition: Array, weight: Array | None) -> tuple[Array, float]:
        if weight is None:
            return partition.sum(0), len(partition)
        return np.einsum("i...,i", partition, weight), weight.sum()

    return np.divide(*map_reduce(sum_values, values, weight))


def get_row_offset(values: Any) -> int | Partitioned:
    """Return the global index of the first row of `values`: 0 in memory, or one index for each partition."""
    return distribute_values(values.start_indices.tolist(), values) if is_partitioned(values) else 0


def _take_local_rows(take: Callable[..., object], indices: Array, values: object, *arguments: object) -> object:
    return take(values, indices, *arguments)


def fetch_rows[R](values: Partitioned, take: Callable[..., R], indices: Array, *arguments: object) -> R:
    """Return the rows of `values` at a few global `indices`, in that order.

    `take(partition, local_indices, *arguments)` is called only on the partitions that contain some of them.
    """
    local_indices, used_partitions, inverse_order = values.split_indices(indices)
    take_local_rows = partial(_take_local_rows, take)
    if len(used_partitions) > 1:
        rows: Any = map_reduce(take_local_rows, local_indices, values, *arguments, merge=concatenate_nested)
    else:
        call = Call(take_local_rows, (local_indices, values, *arguments))
        rows = _compute_in_partition(values.layout, call, int(used_partitions.sum()))
    return rows[inverse_order]


def take_rows(values: Any, indices: Array | slice) -> Any:
    """Return `values[indices]`.

    Of partitioned `values`, partitioned `indices` select within each partition, and in-memory ones fetch those rows.
    """
    if not isinstance(values, Partitioned) or isinstance(indices, Partitioned):
        return map_partitions(operator.getitem, values, indices)
    if isinstance(indices, slice):
        indices = np.arange(*indices.indices(len(values)))
    return fetch_rows(values, operator.getitem, indices)


def sample_rows(values: Sized, target_count: int) -> Any:
    """Return `sample_strided(values, target_count)` in memory."""
    indices = sample_strided(range(len(values)), target_count)
    return take_rows(values, slice(None, None, indices.step))


def _select_top_k(k: int, indices: Array, *keys: Array) -> tuple[Array, ...]:
    """Return `indices` and `keys` at the `k` rows with the lexicographically highest `keys`, in row order."""
    accepted: list[Array] = []
    candidates = np.arange(len(indices))
    for key in keys:
        if len(candidates) > k:
            values = key[candidates]
            threshold = np.partition(values, -k)[-k]
            accepted.append(candidates[values > threshold])
            candidates, k = candidates[values == threshold], k - len(accepted[-1])
    selected = np.sort(np.concatenate([*accepted, candidates[:k]]))
    return tuple(values[selected] for values in (indices, *keys))


def find_top_k_indices(k: int, primary_key: Array, *secondary_keys: Array) -> Array:
    """Return the ascending indices of the `k` rows with the highest `primary_key`.

    Ties are broken by `secondary_keys`, and then by the lower index.
    """

    def select_in_partition(key: Array, offset: int, *other_keys: Array) -> tuple[Array, ...]:
        return _select_top_k(k, np.arange(offset, offset + len(key)), key, *other_keys)

    def merge_selections(*selections: tuple[Array, ...]) -> tuple[Array, ...]:
        return _select_top_k(k, *concatenate_nested(*selections))

    offset = get_row_offset(primary_key)
    return map_reduce(select_in_partition, primary_key, offset, *secondary_keys, merge=merge_selections)[0]
