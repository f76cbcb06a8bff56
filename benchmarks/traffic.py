"""Measure a Dask cluster's tasks and traffic, and project them to 10 billion rows. Run: python -m benchmarks.traffic"""

import argparse
import logging
import math
import time
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks.harness import MILLION
from benchmarks.large import ROWS_PER_FILE, SLICES, write_prediction_files

WORKER_COUNT = 2
PARTITION_COUNTS = (6, 12)  # the difference between the runs excludes what a report costs at any size

PROJECTED_ROW_COUNT = 10_000 * MILLION
PROJECTED_WORKER_COUNT, PROJECTED_THREADS_PER_WORKER, PROJECTED_BYTES_PER_THREAD = 100, 2, 8 * 2**30
SCHEDULER_SECONDS_PER_TASK = 0.001
NETWORK_BYTES_PER_SECOND = 10e9 / 8


class Usage(NamedTuple):
    task_count: float
    shuffled_bytes: float  # including those that stay on their worker
    transferred_bytes: float  # between workers, outside the shuffle
    client_bytes: float
    compute_seconds: float  # the workers' CPU time


def count_sent_bytes(dask_worker):
    """Return the bytes that `dask_worker` shuffled, sent to other workers, and sent to the client."""
    digests, log = dask_worker.digests_total, dask_worker.transfer_outgoing_log
    shuffled_bytes = sum(value for key, value in digests.items() if key[-2:] == ("p2p-shards", "bytes"))
    sent_bytes = [
        sum(entry["total"] for entry in log if bool(entry["who"]) == to_worker) for to_worker in (True, False)
    ]
    return [shuffled_bytes, *sent_bytes]


def measure_usage(partition_count, rows_per_partition, slices):
    """Evaluate `partition_count` files on a new cluster. Without a memory limit, each stays one partition."""
    import dask
    from distributed import Client, get_task_stream

    import calipers

    (directory,) = write_prediction_files(
        np.random.default_rng(0), partition_count * rows_per_partition, rows_per_partition
    )
    log_limits = {"admin.low-level-log-length": None, "scheduler.dashboard.tasks.task-stream-length": 10**7}
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        dask.config.set({f"distributed.{key}": value for key, value in log_limits.items()}),
        mock.patch("calipers.io.partitioned.fragments.MAX_PARTITION_ROWS", rows_per_partition),
        Client(n_workers=WORKER_COUNT, silence_logs=logging.ERROR, **options) as client,
    ):
        client.run(set_partition_rows, rows_per_partition)
        with get_task_stream(client) as tasks:
            calipers.evaluate(directory.name, slices=slices, scheduler=client)
        sent_bytes = np.sum(list(client.run(count_sent_bytes).values()), 0)
        compute_seconds = sum(client.run(time.process_time).values())
    return Usage(len(tasks.data), *sent_bytes, compute_seconds)


def set_partition_rows(row_count):
    from calipers.io.partitioned import fragments

    fragments.MAX_PARTITION_ROWS = row_count


def measure_partition_usage(rows_per_partition, slices):
    """Return the usage of each further partition, and the whole usage of the larger run."""
    small, large = (measure_usage(count, rows_per_partition, slices) for count in PARTITION_COUNTS)
    return Usage(*np.subtract(large, small) / np.ptp(PARTITION_COUNTS)), large


def project_usage(partition, total, rows_per_partition):
    """Return the cells of a projection from the results of `measure_partition_usage`, by their titles."""
    from calipers.executors.cluster import MERGE_FAN_IN, compute_partition_scale

    thread_count = PROJECTED_WORKER_COUNT * PROJECTED_THREADS_PER_WORKER
    scale = int(compute_partition_scale(PROJECTED_ROW_COUNT / ROWS_PER_FILE, thread_count, PROJECTED_BYTES_PER_THREAD))
    partition_count = math.ceil(PROJECTED_ROW_COUNT / ROWS_PER_FILE / scale)
    task_count = total.task_count + (partition_count - PARTITION_COUNTS[-1]) * partition.task_count
    task_count *= 1 + 1 / (MERGE_FAN_IN - 1)  # as if every task were a leaf of a reduction tree
    size_ratio = PROJECTED_ROW_COUNT / rows_per_partition
    # On two workers half of the transfers are local; on a hundred, almost none.
    transferred_bytes = total.transferred_bytes / PARTITION_COUNTS[-1] / (1 - 1 / WORKER_COUNT)
    worker_bytes = (partition.shuffled_bytes + transferred_bytes) * size_ratio / PROJECTED_WORKER_COUNT
    network_seconds = worker_bytes / NETWORK_BYTES_PER_SECOND
    return {
        "Partitions": f"{partition_count:,} of {scale * ROWS_PER_FILE // MILLION}M rows",
        "Scheduling, at 1 ms a task": f"{task_count:,.0f} tasks, {task_count * SCHEDULER_SECONDS_PER_TASK:.0f} s",
        "Sent by each worker, at 10 Gbit/s": f"{worker_bytes / 1e9:.1f} GB, {network_seconds:.0f} s",
        "Computing, at the measured CPU time": f"{partition.compute_seconds * size_ratio / thread_count:.0f} s",
    }


def describe_usage(partition, total):
    return {
        "Tasks for each further partition": f"{partition.task_count:.1f}",
        f"Tasks for all {PARTITION_COUNTS[-1]} partitions": f"{total.task_count:,}",
        "Shuffled for each partition": f"{partition.shuffled_bytes / 1e6:.0f} MB",
        "Other transfers for each partition": f"{total.transferred_bytes / PARTITION_COUNTS[-1] / 1e6:.0f} MB",
        "To the client, in all": f"{total.client_bytes / 1e6:.0f} MB",
    }


def print_table(columns):
    print(f"| | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for title in next(iter(columns.values())):
        print(f"| {title} | {' | '.join(cells[title] for cells in columns.values())} |")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows-per-partition", type=int, default=ROWS_PER_FILE)
    row_count = parser.parse_args().rows_per_partition
    cases = {"No slices": [], f"{sum(SLICES.values())} slices in {len(SLICES)} columns": list(SLICES)}
    usages = {title: measure_partition_usage(row_count, slices) for title, slices in cases.items()}
    print_table({title: describe_usage(*usage) for title, usage in usages.items()})
    print_table({title: project_usage(*usage, row_count) for title, usage in usages.items()})


if __name__ == "__main__":
    main()
