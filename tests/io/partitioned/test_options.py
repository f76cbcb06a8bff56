"""Each option and each form of output gives the in-memory report on partitions."""

import datetime

import numpy as np
import polars as pl
import pytest
from partitioned_tables import TASK_OPTIONS, TASKS, find_differences, make_table, write_partitions

import calipers

pytestmark = pytest.mark.usefixtures("small_partitions")
ROW_INDEX = pl.int_range(pl.len())


def compute_match_rate(y_true, y_pred):
    return float(np.mean(np.asarray(y_true) == np.asarray(y_pred)))


# By name: the table, the columns to add or replace, the columns to drop, and the options.
CASES = {
    "missing labels": (
        "multilabel",
        {"true_a": pl.when(ROW_INDEX % 7 != 0).then("true_a").otherwise(-100)},
        [],
        {"ignore_label": -100, "slices": "region", "metrics": ["f1_macro", "roc_auc_macro", "roc_auc_micro"]},
    ),
    "label scores that are not probabilities": ("multilabel", {"prob_a": 3 * pl.col("prob_a")}, [], {}),
    "confidence only": ("labels", {"confidence": 0.3 + pl.col("age") / 200}, [], {"slices": "region"}),
    "two targets": (
        "regression",
        {"height": pl.col("target") + pl.col("age"), "height_pred": pl.col("prediction") + 50},
        [],
        {"truth": ["target", "height"], "prediction": ["prediction", "height_pred"], "slices": "region"},
    ),
    "one extreme error": (
        "regression",
        {"prediction": pl.when(ROW_INDEX == 400).then(1e6).otherwise("prediction")},
        [],
        {"quantile": 0.9},
    ),
    "noise without truth": (
        "clustering",
        {"cluster": pl.when(ROW_INDEX % 9 == 0).then(-1).otherwise("cluster")},
        ["label"],
        {"features": ["x", "z"], "slices": "region", "task": "clustering"},
    ),
    "many slices": ("binary", {"shop": pl.format("s{}", ROW_INDEX % 130)}, [], {"slices": "shop", "weight": "w"}),
    "crossed slices and dates": (
        "binary",
        {"day": pl.lit(datetime.date(2026, 1, 1)) + pl.duration(days=ROW_INDEX // 5)},
        [],
        {"slices": ["region,age", "day"], "protected": ["region", "age"]},
    ),
    "folds": ("multiclass", {"part": ROW_INDEX % 3}, [], {"fold": "part"}),
    "requirements": (
        "binary",
        {},
        [],
        {"slices": "region", "protected": "region", "require": ["f1>0.2", "roc_auc[region=north]>0.6", "f1[region]>0"]},
    ),
    "costs and a weak slice": (
        "binary",
        {"score": pl.when(pl.col("age") > 65).then(1 - pl.col("score")).otherwise("score")},
        [],
        {"threshold": "cost:fp=1,fn=3"},
    ),
    "verdicts": (
        "rating",
        {"rating": pl.col("rating").replace_strict({1: "loss", 2: "loss", 3: "tie"}, default="win")},
        ["ann", "bob"],
        {"rating": "rating", "slices": "region"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_streamed_equals_in_memory(case, tmp_path):
    task, columns, dropped_columns, options = CASES[case]
    frame = make_table(task, 6, 500).with_columns(**columns).drop("user", *dropped_columns)
    streamed = calipers.evaluate(write_partitions(frame, tmp_path, 0), **options).to_dict()
    assert find_differences(calipers.evaluate(frame, **options).to_dict(), streamed) == []


def test_custom_metric_equals_in_memory(tmp_path):
    frame, options = make_table("labels", 6, 300), {"metrics": compute_match_rate, "slices": "region"}
    in_memory, streamed = (calipers.evaluate(data, **options) for data in (frame, write_partitions(frame, tmp_path, 0)))
    expected, actual = (
        [report["metrics"], *(entry["metrics"] for entry in report["slices"])]
        for report in (in_memory.to_dict(), streamed.to_dict())
    )
    assert find_differences(expected, actual) == []


@pytest.mark.parametrize("task", TASKS)
def test_comparison_by_id_equals_in_memory(task, tmp_path):
    old = make_table(task, 7, 400).drop("user").with_row_index("id")
    outputs = [
        name for name in old.columns if name.startswith(("score", "p_", "pred", "prob", "cluster", "rating", "bob"))
    ]
    # The new model gives a fifth of the rows the outputs of the row before.
    new = old.with_columns(old.select(outputs)[np.arange(400) - (np.arange(400) % 5 == 1)]).reverse()
    options = {"id": "id", "slices": "region", **TASK_OPTIONS.get(task, {})}
    models = {"old": write_partitions(old, tmp_path / "old", 0), "new": write_partitions(new, tmp_path / "new", 1)}
    streamed = calipers.compare(models, **options).to_dict()
    assert find_differences(calipers.compare({"old": old, "new": new}, **options).to_dict(), streamed) == []
