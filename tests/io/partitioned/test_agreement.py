"""In-memory, streamed and distributed evaluation give equal reports for any partitioning."""

import numpy as np
import polars as pl
import pytest
from conftest import import_or_skip
from partitioned_tables import TASK_OPTIONS, TASKS, find_differences, make_table, write_partitions
from sklearn import metrics as oracle

import calipers
from calipers.analysis import subsample
from calipers.core.catalog import list_metrics
from calipers.io.partitioned import table as partitioned_table

pytestmark = pytest.mark.usefixtures("small_partitions")
SAMPLING_OPTIONS = {"weight": "w", "unit": "user"}


def make_options(task, frame, use_all_metrics):
    options = dict(TASK_OPTIONS.get(task, {}))
    if use_all_metrics:
        inferred_task = calipers.evaluate(frame, **options).to_dict()["task"]
        options["metrics"] = [metric.name for metric in list_metrics(inferred_task) if "bertscore" not in metric.name]
    return options


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("task", TASKS)
def test_streamed_equals_in_memory(task, seed, tmp_path, temporary_root):
    frame = make_table(task, seed)
    options = make_options(task, frame, seed > 1) | (SAMPLING_OPTIONS if seed % 2 else {})
    options |= {"slices": ["region", "age"], "protected": "region"} if seed < 2 else {}
    streamed = calipers.evaluate(write_partitions(frame, tmp_path / "logs", seed), **options).to_dict()
    assert find_differences(calipers.evaluate(frame, **options).to_dict(), streamed) == []
    assert str(tmp_path) not in str(streamed)
    assert list(temporary_root.iterdir()) == []


@pytest.mark.parametrize(("seed", "task"), list(enumerate(TASKS)))
def test_a_cluster_equals_in_memory(task, seed, tmp_path, client):
    frame = make_table(task, 10 + seed, 400)
    options = make_options(task, frame, False) | (SAMPLING_OPTIONS if seed % 2 else {"slices": "region"})
    distributed = calipers.evaluate(write_partitions(frame, tmp_path, seed), scheduler=client, **options).to_dict()
    assert find_differences(calipers.evaluate(frame, **options).to_dict(), distributed) == []


@pytest.mark.parametrize("seed", range(12))
def test_ranks_and_medians_are_exact_for_any_partitioning(seed, tmp_path):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(200, 1500))
    values = rng.integers(0, rng.choice([2, 7, 10**9]), row_count) / 7
    values = np.sort(values) if seed % 3 == 0 else values
    frame = pl.DataFrame({"y": rng.integers(0, 2, row_count), "v": values, "t": rng.integers(0, 9, row_count) / 3})
    weight = rng.integers(1, 5, row_count) if seed % 2 else np.ones(row_count, int)
    pattern = write_partitions(frame.with_columns(w=weight), tmp_path, seed)
    ranking_report = calipers.evaluate(
        pattern, truth="y", score="v", weight="w", metrics=["roc_auc", "average_precision"]
    )
    for name, estimate in ranking_report.metrics.items():
        expected = getattr(oracle, f"{name}_score")(frame["y"], values, sample_weight=weight)
        assert estimate.value == pytest.approx(expected, abs=1e-12)
    regression_report = calipers.evaluate(
        pattern, truth="t", prediction="v", weight="w", task="regression", metrics="median_ae"
    )
    expected = np.median(np.repeat(abs(frame["t"].to_numpy() - values), weight))
    assert regression_report.metrics["median_ae"].value == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("rule", ["f1", "recall=0.9", "cost:fp=1,fn=5", 0.3])
def test_a_chosen_threshold_is_the_same(rule, tmp_path):
    frame = make_table("binary", 5)
    streamed = calipers.evaluate(write_partitions(frame, tmp_path, 0), threshold=rule, weight="w").to_dict()
    assert find_differences(calipers.evaluate(frame, threshold=rule, weight="w").to_dict(), streamed) == []


def test_missing_rows_are_dropped_and_counted_in_every_partition(tmp_path):
    frame = make_table("binary", 1).with_columns(pl.when(pl.int_range(700) % 9 != 0).then("score"))
    pattern = write_partitions(frame, tmp_path, 1)
    with pytest.raises(calipers.InputError, match=r"record 1 of part-0\.parquet"):
        calipers.evaluate(pattern)
    options = {"drop_missing": True, "slices": "region", "examples": 5}
    streamed = calipers.evaluate(pattern, **options).to_dict()
    assert find_differences(calipers.evaluate(frame, **options).to_dict(), streamed) == []


@pytest.mark.parametrize("use_cluster", [False, True])
def test_models_are_compared_by_columns(use_cluster, tmp_path, request):
    frame = make_table("binary", 2).with_columns(new=pl.col("score") * 0.8 + pl.col("label") * 0.1)
    options = {"score": ["score", "new"], "unit": "user", "slices": "region"}
    scheduler = request.getfixturevalue("client") if use_cluster else None
    partitioned = calipers.compare(write_partitions(frame, tmp_path, 2), scheduler=scheduler, **options).to_dict()
    assert find_differences(calipers.compare(frame, **options).to_dict(), partitioned) == []


def test_the_script_of_all_the_references_chooses_the_tokeniser(tmp_path):
    chinese = pl.DataFrame({"reference": ["今天天气很好我们去公园散步" * 3] * 300, "prediction": "今天天气不好"})
    accents = pl.DataFrame({"reference": ["é"], "prediction": ["e\u0301"]})
    frame = pl.concat([make_table("text", 0, 200).select(chinese.columns), chinese, accents])
    streamed = calipers.evaluate(write_partitions(frame, tmp_path, 0), task="text").to_dict()
    assert "tok:zh" in streamed["metrics"]["bleu"]["note"]
    assert find_differences(calipers.evaluate(frame, task="text").to_dict(), streamed) == []


def test_bertscore_is_computed_per_partition(tmp_path):
    import_or_skip("transformers")
    frame = make_table("text", 3, 170)
    frame = frame.with_columns(frame["reference"].scatter(160, "a long text " * 200))
    options = {"metrics": "bertscore_f1", "bertscore_model": "distilbert-base-uncased", "bertscore_layer": 1}
    in_memory, streamed = (calipers.evaluate(data, **options) for data in (frame, write_partitions(frame, tmp_path, 0)))
    assert streamed.metrics["bertscore_f1"].value == pytest.approx(in_memory.metrics["bertscore_f1"].value, abs=1e-6)
    assert any("In 1 of 170 rows a text is longer" in finding.message for finding in streamed.findings)


def test_high_cardinality_units_are_hashed_without_being_split(tmp_path, monkeypatch):
    monkeypatch.setattr(partitioned_table, "MAX_EXACT_DISTINCT_COUNT", 100)
    monkeypatch.setattr("calipers.ingestion.partitioned.MAX_EXACT_DISTINCT_COUNT", 100)
    frame = pl.concat([make_table("labels", 0, 400).with_row_index("who")] * 3)
    in_memory, streamed = (
        calipers.evaluate(data, unit="who").metrics["accuracy"]
        for data in (frame, write_partitions(frame, tmp_path, 0))
    )
    assert streamed.value == in_memory.value
    assert streamed.high - streamed.low == pytest.approx(in_memory.high - in_memory.low, rel=0.1)


@pytest.mark.parametrize("task", ["binary", "regression", "text", "rating"])
def test_memory_and_partitions_diagnose_the_same_sample(task, tmp_path, monkeypatch):
    monkeypatch.setattr(subsample, "SAMPLE_SIZE", 400)
    monkeypatch.setattr(subsample, "WORST_ROW_COUNT", 20)
    frame, options = make_table(task, 4), {"slices": "region", "examples": 3, **TASK_OPTIONS.get(task, {})}
    in_memory, streamed = (
        calipers.evaluate(data, **options).to_dict() for data in (frame, write_partitions(frame, tmp_path, 0))
    )
    (_, memory_assumption, partition_assumption), *others = find_differences(in_memory, streamed)
    assert others == []
    assert partition_assumption == f"{memory_assumption[:-1]}, and identical inputs were not looked for."


def test_a_slice_found_in_a_sample_is_measured_on_all_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(subsample, "SAMPLE_SIZE", 1000)
    monkeypatch.setattr(subsample, "WORST_ROW_COUNT", 20)
    monkeypatch.setattr("calipers.io.partitioned.fragments.MAX_PARTITION_ROWS", 1000)
    frame = make_table("binary", 3, 6000)
    frame = frame.with_columns(score=pl.when(region="east").then(1 - pl.col("score")).otherwise("score"))
    in_memory, streamed = (calipers.evaluate(data) for data in (frame, write_partitions(frame, tmp_path, 0)))
    weak_slice = streamed.to_dict()["weak_slices"][0]
    assert (weak_slice["where"], weak_slice["rows"]) == ({"region": "east"}, (frame["region"] == "east").sum())
    assert find_differences(in_memory.to_dict()["weak_slices"][0]["metrics"], weak_slice["metrics"]) == []
    assert find_differences(in_memory.to_dict()["metrics"], streamed.to_dict()["metrics"]) == []
    for method_name in ("errors", "suspects"):
        assert (
            getattr(streamed, method_name)()["row"][:20].to_list()
            == getattr(in_memory, method_name)()["row"][:20].to_list()
        )
    assert len(streamed.errors()) <= 1040 < len(in_memory.errors())
    with pytest.raises(calipers.InputError, match="large"):
        streamed.predictions()
