"""What a cluster needs of its client and its workers, and how much it asks of its scheduler."""

import gzip
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from dask.utils import key_split
from distributed import get_task_stream
from partitioned_tables import find_differences, make_table, write_partitions

import calipers
from calipers.analysis import subsample
from calipers.executors import cluster, code_version
from calipers.executors.progress import Progress
from calipers.io.partitioned import files, fragments, opening
from calipers.partitioned.operations import Partitioned, collect_partitions
from calipers.settings import Settings
from calipers.version import VERSION

pytestmark = pytest.mark.usefixtures("small_partitions")
FRAME = make_table("binary", 0, 300).drop("user").with_row_index("id")
GIGABYTE = 2**30


@pytest.fixture
def worker_directory(client, tmp_path, monkeypatch):
    """Return a directory, and a path that means that directory to the workers but nothing to the client."""
    if sys.platform != "linux":
        pytest.skip("it needs /proc/self")
    monkeypatch.chdir(tmp_path)
    directory = client.submit(Path.cwd, pure=False).result() / tmp_path.name
    directory.mkdir()
    return directory, f"/proc/self/cwd/{directory.name}"


def test_only_workers_see_the_files(client, worker_directory):
    directory, path = worker_directory
    write_partitions(FRAME.drop("label"), directory / "logs", 0)
    FRAME.select("id", "label").reverse().write_csv(directory / "truth.csv")
    with pytest.raises(calipers.InputError, match="no such"):
        calipers.evaluate(f"{path}/logs/*.parquet")
    expected = calipers.evaluate(directory / "logs", truth_file=directory / "truth.csv").to_dict()
    report = calipers.evaluate(f"{path}/logs", truth_file=f"{path}/truth.csv", scheduler=client).to_dict()
    assert find_differences(expected, report) == []
    assert report["provenance"]["data_hash"] == expected["provenance"]["data_hash"]


def test_gzip_file_is_split_through_a_worker(client, worker_directory, monkeypatch):
    monkeypatch.setattr(fragments, "MAX_PARTITION_BYTES", 4000)
    monkeypatch.setattr(files, "_HEAD_BYTES", 1000)
    directory, path = worker_directory
    (directory / "logs.csv.gz").write_bytes(gzip.compress(FRAME.write_csv().encode()))
    with opening.open_table(f"{path}/logs.csv.gz", Settings(scheduler=client)) as table:
        assert table.partitions.layout.partition_count > 2
        assert table.load_subsample(np.arange(FRAME.height)).frame["score"].equals(FRAME["score"])


@pytest.mark.parametrize("name", ["logs.parquet", "*.parquet"])
def test_file_that_only_the_client_sees_is_named(name, client, worker_directory, tmp_path):
    FRAME.write_parquet(tmp_path / "logs.parquet")
    with pytest.raises(calipers.InputError, match=r"\.parquet: the workers have no such file"):
        calipers.evaluate(f"/proc/self/cwd/{name}", scheduler=client)


def test_other_code_with_the_same_version_is_rejected(client, monkeypatch):
    with cluster.open_dask_executor(client, Progress()) as executor:
        monkeypatch.setattr(cluster, "get_code_version", lambda: f"{VERSION} (source 0)")
        with pytest.raises(calipers.InputError, match=r"and the client .* \(source 0\)") as raised_in_task:
            collect_partitions(abs, Partitioned.from_handles(executor, [1]))  # as for a worker that joins later
    with pytest.raises(calipers.InputError, match=rf"has Calipers {VERSION} \(source \w{{12}}") as raised_at_start:
        calipers.evaluate(FRAME, scheduler=client)
    assert raised_in_task.value.code == raised_at_start.value.code == "worker_version_mismatch"


def test_code_version_follows_the_source_but_not_its_line_endings(tmp_path, monkeypatch):
    monkeypatch.setattr(code_version, "__file__", str(tmp_path / "executors" / "code_version.py"))

    def compute_version(source):
        (tmp_path / "metrics.py").write_bytes(source)
        return code_version.get_code_version.__wrapped__()

    assert compute_version(b"x = 1\n") == compute_version(b"x = 1\r\n") != compute_version(b"x = 2\n")


@pytest.mark.parametrize(
    ("size", "thread_count", "memory_bytes", "expected"),
    [(5000, 200, 8 * GIGABYTE, 12.5), (5000, 200, 2 * GIGABYTE, 4), (100, 200, 8 * GIGABYTE, 1), (5000, 2, 0, 1)],
)
def test_partitions_grow_within_the_memory_of_a_thread(size, thread_count, memory_bytes, expected):
    assert cluster.compute_partition_scale(size, thread_count, memory_bytes) == expected


def test_many_files_form_few_partitions(client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "MEMORY_BYTES_PER_SCALE", 1)
    for index in range(12):
        FRAME[:150].write_parquet(tmp_path / f"{index:02}.parquet")
    with opening.open_table(tmp_path, Settings(scheduler=client)) as table:
        assert table.partitions.partition_sizes.tolist() == [450] * 4


def test_tasks_for_each_partition_do_not_depend_on_the_slices(client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "MAX_PARTITION_SCALE", 1)
    monkeypatch.setattr(subsample, "SAMPLE_SIZE", 400)
    frame = make_table("binary", 1, 900).select("label", "score", "region")
    frame = frame.with_columns(
        shop=pl.format("s{}", pl.int_range(900) % 40), plan=pl.format("p{}", pl.int_range(900) % 7)
    )
    for index, part in enumerate(frame.iter_slices(150)):
        part.write_parquet(tmp_path / f"{index}.parquet")

    def list_tasks_of_one_partition(slices):
        with get_task_stream(client) as tasks:
            calipers.evaluate(tmp_path, slices=slices, scheduler=client)
        # Partition 0 also has the tasks that read a first few rows. A shuffle's keys have the index second or third.
        return sorted(
            key_split(task["key"]) for task in tasks.data if isinstance(task["key"], tuple) and 3 in task["key"]
        )

    task_names = list_tasks_of_one_partition(["region", "shop", "plan"])
    assert task_names == list_tasks_of_one_partition(["region"])
    assert 10 < len(task_names) <= 27  # the reduction trees of a larger run add under 2
    assert task_names.count("calipers-split") == 1
