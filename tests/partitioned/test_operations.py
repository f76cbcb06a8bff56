"""Operations on partitions equal NumPy on the whole, share their passes, and reject what would be silently wrong."""

import operator
import threading
from dataclasses import dataclass

import numpy as np
import pytest

from calipers.errors import UndefinedMetricError
from calipers.executors.local import LocalExecutor
from calipers.executors.progress import Progress
from calipers.partitioned import operations
from calipers.partitioned.coroutines import compute_once
from calipers.partitioned.operations import (
    Partitioned,
    call_concurrently,
    map_concurrently,
    map_elementwise,
    map_partitions,
    map_reduce,
    persist_partitions,
    take_rows,
)
from calipers.statistics.sorting import RowRanks, sort_weighted_values

VALUES = np.random.default_rng(0).integers(0, 40, 300) / 4


class RecordingExecutor(LocalExecutor):
    def __init__(self, directory):
        super().__init__(directory, Progress())
        self.calls = []

    def reduce(self, *arguments):
        self.calls.append("reduce")
        return super().reduce(*arguments)

    def shuffle(self, *arguments):
        self.calls.append("shuffle")
        return super().shuffle(*arguments)


@pytest.fixture
def executor(tmp_path):
    return RecordingExecutor(tmp_path)


@pytest.fixture
def values(executor):
    return Partitioned.from_handles(executor, np.split(VALUES, [70, 70, 71, 200]))


def collect_values(values):
    return np.concatenate(operations.collect_partitions(np.asarray, values))


def test_operations_equal_numpy(values):
    weights = map_elementwise(np.sqrt, values)
    indices = np.array([299, 70, 0, 70, 150])
    assert operations.compute_range(values) == (VALUES.min(), VALUES.max())
    assert operations.compute_mean(values, weights) == pytest.approx(np.average(VALUES, weights=np.sqrt(VALUES)))
    assert take_rows(values, indices).tolist() == VALUES[indices].tolist()
    assert take_rows(values, slice(5, None, 9)).tolist() == VALUES[5::9].tolist()
    assert (
        collect_values(take_rows(values, map_elementwise(np.less, values, 3))).tolist() == VALUES[VALUES < 3].tolist()
    )
    assert operations.find_top_k_indices(9, values).tolist() == sorted(np.argsort(-VALUES, kind="stable")[:9])


def test_ranks_and_quantiles_equal_their_definitions(values):
    (midranks,) = RowRanks(values).sum_lower_ranked(map_elementwise(np.ones_like, values))
    expected = (VALUES[:, None] > VALUES).sum(1) + (VALUES[:, None] == VALUES).sum(1) / 2
    assert collect_values(midranks).tolist() == expected.tolist()
    assert sort_weighted_values(values).compute_quantile(0.5) == np.median(VALUES)


def test_partitioned_values_are_found_inside_records(values):
    @dataclass(frozen=True)
    class Record:
        columns: dict

    def sum_products(first, record):
        return float(first @ record.columns["second"][0])

    assert map_reduce(sum_products, values, Record({"second": [values]})) == VALUES @ VALUES


def test_concurrent_chains_share_passes_and_one_shuffle(values, executor):
    def compute_median_deviation(power):
        powers = map_elementwise(np.power, values, power)
        for _ in range(power):  # chains of different lengths
            mean = operations.compute_mean(powers)
        return sort_weighted_values(map_elementwise(np.subtract, powers, mean)).compute_quantile(0.5)

    results = map_concurrently(
        lambda powers: map_concurrently(compute_median_deviation, powers, values), [[1, 2], [3]], values
    )
    expected = [np.median(VALUES**power) - np.mean(VALUES**power) for power in (1, 2, 3)]
    assert [*results[0], *results[1]] == pytest.approx(expected)
    assert executor.calls == ["reduce"] * 4 + ["shuffle"] + ["reduce"] * 2


def test_cache_entry_is_computed_once_and_delays_no_pass(values, executor):
    cache = {}

    def sum_deviations():
        mean = compute_once(cache, "mean", lambda: operations.compute_mean(values))
        return map_reduce(lambda partition: abs(partition - mean).sum(), values)

    results = map_concurrently(operator.call, [sum_deviations] * 3, values)
    assert results == pytest.approx([abs(VALUES - VALUES.mean()).sum()] * 3)
    assert executor.calls == ["reduce"] * 2


def test_persisted_value_is_computed_once_for_each_partition(values):
    lengths = []
    doubled = persist_partitions(
        map_partitions(lambda partition: lengths.append(len(partition)) or 2 * partition, values)
    )
    assert lengths == []
    assert map_reduce(np.sum, doubled) == map_reduce(np.sum, doubled) == 2 * VALUES.sum()
    assert sorted(lengths) == sorted(values.partition_sizes)


@pytest.mark.parametrize("has_valid_request", [False, True])
def test_each_request_of_a_pass_gets_its_own_error(has_valid_request, values):
    def raise_undefined(partition, reason):
        raise UndefinedMetricError(reason)

    def get_reason(reason):
        if reason is None:
            return map_reduce(len, values)
        with pytest.raises(UndefinedMetricError) as raised:
            map_reduce(raise_undefined, values, reason)
        return str(raised.value)

    reasons = ["first", "second", None][: 2 + has_valid_request]
    assert map_concurrently(get_reason, reasons, values) == ["first", "second", 300][: len(reasons)]


def test_unexpected_error_ends_every_coroutine(values):
    threads = []

    def sum_values(function):
        threads.append(threading.current_thread())
        return map_reduce(function, values)

    with pytest.raises(ZeroDivisionError):
        call_concurrently(values, lambda: sum_values(np.sum), lambda: sum_values(lambda partition: 1 // 0))
    for thread in threads:
        thread.join(60)
    assert [thread.is_alive() for thread in threads] == [False, False]


@pytest.mark.parametrize(
    "misuse",
    [
        np.asarray,
        np.sum,
        bool,
        lambda values: values == 1,
        lambda values: values + 1,
        lambda values: values[0],
        lambda values: map_reduce(lambda partition: map_reduce(np.sum, values), values),
    ],
)
def test_partitioned_value_does_not_act_as_an_array(misuse, values):
    with pytest.raises(TypeError):
        misuse(values)


def test_values_of_different_layouts_cannot_be_combined(values, executor):
    with pytest.raises(ValueError, match="different layouts"):
        map_reduce(np.dot, values, Partitioned.from_handles(executor, np.array_split(VALUES, 5)))
