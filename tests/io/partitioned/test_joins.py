"""A truth file and a comparison by id give the in-memory report on partitions, and the same errors."""

import numpy as np
import polars as pl
import pytest
from partitioned_tables import find_differences, make_table, write_partitions

import calipers
from calipers.io.partitioned import opening
from calipers.io.partitioned.table import PartitionedTable

FRAME = make_table("binary", 0, 500).with_columns(id=np.arange(500) * 7)
NEW_MODEL = FRAME.select("id", score=pl.col("score") * 0.8 + pl.col("label") * 0.1)
ID_EXPRESSIONS = {
    "integers": pl.col("id"),
    "text": pl.format("case {}", "id"),
    "versions": pl.format("1.{}", "id"),  # a text file parses 1.7 and 1.70 as one number
}


def shuffle_rows(frame):
    return frame.sample(fraction=1, shuffle=True, seed=1)


@pytest.fixture
def run_both_ways(small_partitions, monkeypatch):
    """Return a function that gives the result of `compute(**options)` in memory, and on partitions."""
    monkeypatch.setattr("calipers.io.partitioned.fragments.MAX_PARTITION_BYTES", 4000)
    monkeypatch.delattr(PartitionedTable, "materialize_table")

    def run(compute, scheduler=None):
        with monkeypatch.context() as in_memory:
            in_memory.setattr(opening, "MAX_IN_MEMORY_PARTITIONS", 1000)
            expected = compute()
        return expected, compute(scheduler=scheduler)

    return run


@pytest.mark.parametrize(
    ("id_kind", "suffix", "use_cluster"),
    [("integers", "parquet", False), ("versions", "csv", False), ("text", "parquet", True)],
)
def test_truth_file_is_joined_by_id(id_kind, suffix, use_cluster, run_both_ways, tmp_path, request):
    frame = FRAME.with_columns(id=ID_EXPRESSIONS[id_kind])
    pattern = write_partitions(frame.select("id", "score", "age"), tmp_path / "predictions", 0, suffix)
    write_partitions(shuffle_rows(frame.select("id", "label", "region")), tmp_path / "truth", 1, suffix)
    in_memory, partitioned = run_both_ways(
        lambda **options: calipers.evaluate(pattern, truth_file=tmp_path / "truth", slices="region", **options),
        request.getfixturevalue("client") if use_cluster else None,
    )
    assert find_differences(in_memory.to_dict(), partitioned.to_dict()) == []
    assert find_differences(calipers.evaluate(FRAME).to_dict()["metrics"], partitioned.to_dict()["metrics"]) == []
    assert in_memory.to_dict()["provenance"]["data_hash"] == partitioned.to_dict()["provenance"]["data_hash"]


def test_submission_column_with_the_name_of_the_truth_is_the_prediction(run_both_ways, tmp_path):
    truth = make_table("regression", 0, 500).with_row_index("id")
    truth.select("id", target="prediction").write_parquet(tmp_path / "submission.parquet")
    shuffle_rows(truth.select("id", "target")).write_parquet(tmp_path / "truth.parquet")
    in_memory, partitioned = run_both_ways(
        lambda **options: calipers.evaluate(
            tmp_path / "submission.parquet", truth_file=tmp_path / "truth.parquet", **options
        )
    )
    assert find_differences(in_memory.to_dict(), partitioned.to_dict()) == []
    assert partitioned.metrics["mae"].value == pytest.approx((truth["target"] - truth["prediction"]).abs().mean())


@pytest.mark.parametrize("use_cluster", [False, True])
def test_tables_are_compared_by_id(use_cluster, run_both_ways, tmp_path, request):
    incomplete = NEW_MODEL.with_columns(pl.when(pl.col("id") % 11 != 0).then("score"))
    models = {
        "old": write_partitions(FRAME, tmp_path / "old", 0),
        "new": write_partitions(shuffle_rows(incomplete), tmp_path / "new", 1),
    }
    in_memory, partitioned = run_both_ways(
        lambda **options: calipers.compare(models, id="id", slices="region", weight="w", drop_missing=True, **options),
        request.getfixturevalue("client") if use_cluster else None,
    )
    assert partitioned.comparisons[0].difference.value > 0
    assert find_differences(in_memory.to_dict(), partitioned.to_dict()) == []


def test_table_in_memory_is_compared_with_a_partitioned_one(run_both_ways, tmp_path):
    models = {"old": write_partitions(FRAME, tmp_path, 0), "new": shuffle_rows(NEW_MODEL)}
    in_memory, partitioned = run_both_ways(lambda **options: calipers.compare(models, id="id", **options))
    assert find_differences(in_memory.to_dict(), partitioned.to_dict()) == []


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (NEW_MODEL[4:], r"'old' has 4 ids that 'new' lacks, such as 0, 7, 14"),
        (pl.concat([NEW_MODEL, NEW_MODEL[:1].with_columns(id=pl.lit(3, pl.Int64))]), "'new' has 1 id that 'old' lacks"),
        (pl.concat([NEW_MODEL, NEW_MODEL[1:2]]), r"of 'new' repeats an id in 1 row, first at record 501: 7"),
        (NEW_MODEL.with_columns(NEW_MODEL["id"].clone().scatter(400, None)), r"is missing in .*first at record 401"),
        (
            NEW_MODEL.with_columns(label=FRAME["label"].to_numpy() ^ (np.arange(500) % 200 == 9)),
            r"truth .* differs .* in 3 rows",
        ),
    ],
    ids=["fewer", "more", "repeated", "missing", "other truth"],
)
def test_misaligned_tables_are_rejected(other, message, run_both_ways, tmp_path):
    other.write_parquet(tmp_path / "new.parquet")
    models = {"old": write_partitions(FRAME, tmp_path / "old", 0), "new": tmp_path / "new.parquet"}

    def get_error_code(**options):
        with pytest.raises(calipers.InputError, match=message) as raised:
            calipers.compare(models, id="id", **options)
        return raised.value.code

    assert len(set(run_both_ways(get_error_code))) == 1
