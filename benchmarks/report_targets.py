"""What slices, an unused column and large files add to a report. Every report has the default search on."""

from pathlib import Path

import numpy as np

from benchmarks import large
from benchmarks.harness import MILLION, Benchmark, LimitCheck, LimitResult, limit_rows
from benchmarks.inputs import bind_size, make_group_columns, make_scores
from benchmarks.slices import SLICE_CARDINALITIES

MAX_TASKS_PER_PARTITION = 30


def make_scored_frame(rng, size, cardinalities):
    truth, score = make_scores(rng, size)
    return make_group_columns(rng, size, cardinalities).with_columns(label=truth, score=score), list(cardinalities)


def make_frame_with_embeddings(rng, size):
    frame, columns = make_scored_frame(rng, size, {"region": 5})
    return frame.with_columns(embedding=rng.standard_normal((size, 768), np.float32)), columns


def wrap_report(has_slices=False, dropped_columns=()):
    def prepare(frame, slice_columns):
        import calipers

        frame, slices = frame.drop(dropped_columns), slice_columns if has_slices else None
        return lambda: calipers.evaluate(frame, slices=slices).metrics["roc_auc"].value

    return prepare


def prepare_polars_sort(directory):
    import polars as pl

    def run():  # returns None, since it computes no metric
        pl.read_parquet(Path(directory.name, "*.parquet")).sort("score")

    return run


def count_cluster_tasks(rng):
    from benchmarks.traffic import measure_partition_usage

    task_count = measure_partition_usage(limit_rows(250_000), list(large.SLICES))[0].task_count
    return LimitResult(task_count <= MAX_TASKS_PER_PARTITION, value=f"{task_count:.0f} tasks")


BENCHMARKS = [
    *(
        Benchmark(
            f"All metrics on {sum(cardinalities.values())} slices, {size_text} rows",
            bind_size(make_scored_frame, size, cardinalities=cardinalities),
            wrap_report(has_slices=True),
            {"no slices": wrap_report()},
            max_time_ratio=max_time_ratio,
            group="reports",
        )
        for cardinalities, size, size_text, max_time_ratio in (
            (SLICE_CARDINALITIES, MILLION, "1M", 2.5),
            ({"store": 100}, 20_000, "20,000", 4),
        )
    ),
    Benchmark(
        "An unused column of 768-wide embeddings, 20,000 rows",
        bind_size(make_frame_with_embeddings, 20_000),
        wrap_report(),
        {"without it": wrap_report(dropped_columns=["embedding"])},
        max_time_ratio=1.5,
        group="reports",
    ),
    Benchmark(
        "40M rows in Parquet, 3 slice columns",
        bind_size(large.write_prediction_files, 40 * MILLION),
        large.wrap_calipers(slices=list(large.SLICES)),
        {"Polars' read and sort": prepare_polars_sort},
        max_time_ratio=2.5,
        max_memory_mb=1500,
        group="reports",
    ),
    LimitCheck(
        "Tasks for each further partition on a cluster, 3 slice columns",
        count_cluster_tasks,
        f"At most {MAX_TASKS_PER_PARTITION}",
    ),
]
