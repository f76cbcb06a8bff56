"""Data larger than memory: reports on Parquet files, also compared with local-mode PySpark."""

import tempfile
from pathlib import Path

from benchmarks.harness import MILLION, Benchmark
from benchmarks.inputs import bind_size, make_group_columns, make_scores

ROWS_PER_FILE = 2 * MILLION
SLICES = {"plan": 3, "region": 5, "channel": 10}


def write_prediction_files(rng, size, rows_per_file=ROWS_PER_FILE):
    """Write `size` binary predictions as Parquet files. All scores are distinct, the worst case for rank metrics."""
    directory = tempfile.TemporaryDirectory()
    for file_index, start in enumerate(range(0, size, rows_per_file)):
        row_count = min(rows_per_file, size - start)
        truth, score = make_scores(rng, row_count)
        frame = make_group_columns(rng, row_count, SLICES).with_columns(label=truth, score=score)
        frame.write_parquet(Path(directory.name, f"part-{file_index:03}.parquet"))
    return (directory,)


def wrap_calipers(**options):
    def prepare(directory):
        import calipers

        def run():
            metrics = calipers.evaluate(directory.name, **options).metrics
            return metrics["roc_auc"].value, metrics["f1"].value

        return run

    return prepare


def prepare_spark(directory):
    """Start the Spark session before returning the function to time, so that JVM start-up is excluded."""
    from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
    from pyspark.sql import SparkSession, functions

    settings = {"spark.driver.memory": "12g", "spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    settings |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.log.level": "ERROR"}
    session = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()

    def run():
        frame = session.read.parquet(directory.name).select("label", "score")
        frame = frame.withColumn("prediction", (functions.col("score") >= 0.5).cast("double"))
        auc_evaluator = BinaryClassificationEvaluator(rawPredictionCol="score", numBins=0)
        f1_evaluator = MulticlassClassificationEvaluator(metricName="fMeasureByLabel", metricLabel=1)
        return auc_evaluator.evaluate(frame), f1_evaluator.evaluate(frame)

    return run


BENCHMARKS = [
    Benchmark(
        "Large data: 200M rows, 3 slice columns",
        bind_size(write_prediction_files, 200 * MILLION),
        wrap_calipers(slices=list(SLICES)),
        {},
        max_memory_mb=1500,
        group="reports",
        is_slow=True,
    ),
    Benchmark(
        "Large data: ROC-AUC and F1, 20M rows",
        bind_size(write_prediction_files, 20 * MILLION),
        wrap_calipers(metrics=["roc_auc", "f1"]),
        {"PySpark": prepare_spark},
        3,
    ),
]
