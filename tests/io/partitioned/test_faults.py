"""File, disk and cluster faults leave the report unchanged, or raise an error that names the cause."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from conftest import import_or_skip
from partitioned_tables import find_differences, make_table, write_partitions
from sklearn.linear_model import LogisticRegression

import calipers
from calipers.executors import cluster

pytestmark = pytest.mark.usefixtures("small_partitions")
FRAME = make_table("binary", 0)


@pytest.fixture(params=["on disk", "on a cluster"])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "on a cluster" else None


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-100])


def corrupt_file(path):
    data = path.read_bytes()
    path.write_bytes(data[:4] + bytes(200) + data[204:])


FAULTS = {
    "truncated": (truncate_file, "damaged"),
    "garbled": (corrupt_file, "damaged"),
    "a column less": (lambda path: FRAME.drop("age").write_parquet(path), "lacks 'age'"),
    "another type": (lambda path: FRAME.cast({"score": pl.String}).write_parquet(path), "'score' holds String"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_invalid_partition_is_named_and_temporary_files_are_removed(fault, scheduler, tmp_path, temporary_root):
    pattern, (inject_fault, cause) = write_partitions(FRAME, tmp_path / "logs", 0), FAULTS[fault]
    FRAME.write_parquet(faulty_path := tmp_path / "logs" / "part-7.parquet")
    inject_fault(faulty_path)
    with pytest.raises(calipers.InputError, match=rf"(?=.*part-7\.parquet)(?=.*{cause})"):
        calipers.evaluate(pattern, scheduler=scheduler)
    assert list(temporary_root.iterdir()) == []


@pytest.mark.parametrize("moment", ["before the shuffle", "during the shuffle", "after the shuffle"])
def test_killed_worker_does_not_change_the_report(moment, dedicated_cluster, tmp_path, monkeypatch):
    client, workers = dedicated_cluster
    shuffle, lost_keys = cluster.DaskExecutor.shuffle, []

    def kill_busiest_worker():
        worker_address, keys = max(client.has_what().items(), key=lambda item: len(item[1]))
        lost_keys.extend(keys)
        next(worker for worker in workers if worker.pid == client.run(os.getpid)[worker_address]).kill()

    def shuffle_and_kill_worker(*arguments):
        if lost_keys:
            return shuffle(*arguments)
        if moment == "before the shuffle":
            kill_busiest_worker()
        handles = shuffle(*arguments)
        if moment == "after the shuffle":
            for outputs in handles:
                outputs[0].future.result()
        if not lost_keys:
            kill_busiest_worker()
        return handles

    monkeypatch.setattr(cluster.DaskExecutor, "shuffle", shuffle_and_kill_worker)
    pattern = write_partitions(FRAME, tmp_path / "logs", 0)
    report = calipers.evaluate(pattern, slices="region", scheduler=client.scheduler.address)
    assert (len(lost_keys) > 0, len(client.nthreads())) == (True, 1)
    assert find_differences(calipers.evaluate(FRAME, slices="region").to_dict(), report.to_dict()) == []


def test_workers_release_all_keys(client, tmp_path):
    report = calipers.evaluate(write_partitions(FRAME, tmp_path, 0), scheduler=client)
    with pytest.raises(calipers.InputError) as _retained_traceback:
        calipers.evaluate(
            write_partitions(FRAME.with_columns(w=-pl.col("age")), tmp_path / "bad", 0), weight="w", scheduler=client
        )
    for _ in range(300):  # the scheduler releases keys asynchronously
        if not (retained_keys := [key for keys in client.has_what().values() for key in keys]):
            break
        time.sleep(0.1)
    assert (retained_keys, len(report.errors()) > 0) == ([], True)


def test_an_unreachable_scheduler_is_named(closed_address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "SCHEDULER_TIMEOUT_SECONDS", 1)
    with pytest.raises(calipers.InputError, match=f"Cannot reach a Dask scheduler at '{closed_address}'"):
        calipers.evaluate(write_partitions(FRAME, tmp_path, 0), scheduler=closed_address)


@pytest.mark.parametrize("address", ["tpc://127.0.0.1:1", "tcp://127.0.0.1", "127.0.0.1:port"])
def test_a_malformed_address_lets_python_exit_cleanly(address, tmp_path):
    code = "import calipers, sys\ntry: calipers.evaluate(sys.argv[1], scheduler=sys.argv[2])\n"
    code += "except calipers.InputError as error: print(error)"
    command = [sys.executable, "-c", code, write_partitions(FRAME, tmp_path / "logs", 0), address]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith(f"Cannot reach a Dask scheduler at '{address}'")
    assert not result.stderr


def test_the_command_uses_a_scheduler_and_does_not_record_it(client, tmp_path, cli_json):
    write_partitions(FRAME, tmp_path / "logs", 0, "csv")
    report = cli_json("evaluate", "logs", "--scheduler", client.scheduler.address)
    assert find_differences(cli_json("evaluate", "logs"), report) == []
    assert "127.0.0.1" not in str(report)


def test_a_dask_frame_stays_on_its_cluster(client):
    frame = import_or_skip("dask.dataframe").from_pandas(FRAME.to_pandas(), npartitions=4)
    expected = calipers.evaluate(FRAME).to_dict()
    assert find_differences(expected, calipers.evaluate(frame, scheduler=client).to_dict()) == []
    assert find_differences(expected, calipers.evaluate(frame).to_dict()) == []


def test_folds_are_fitted_by_the_workers(client, tmp_path):
    class PidRecordingClassifier(LogisticRegression):
        def fit(self, X, y):
            (tmp_path / str(os.getpid())).touch()
            return super().fit(X, y)

    X, y = FRAME.select("score", "age").to_numpy(), FRAME["label"].to_numpy()
    distributed = calipers.cross_validate(PidRecordingClassifier(), X, y, scheduler=client).to_dict()
    assert {int(path.name) for path in tmp_path.iterdir()} <= set(client.run(os.getpid).values())
    assert list(tmp_path.iterdir())
    assert (
        find_differences(calipers.cross_validate(LogisticRegression(), X, y).to_dict()["folds"], distributed["folds"])
        == []
    )


def test_non_distributable_input_rejects_a_scheduler(client):
    with pytest.raises(calipers.InputError, match="Values passed as weight cannot be evaluated on a cluster"):
        calipers.evaluate(FRAME, weight=np.ones(700), scheduler=client)
    with pytest.raises(calipers.InputError, match="Leave out the scheduler"):
        calipers.evaluate_model(lambda X: X[:, 0], np.eye(3), [1, 0, 0], scheduler=client)


BLOCKING_SCRIPT = """
import signal, time, calipers.cli, calipers.analysis.pipeline as evaluation, calipers.io.partitioned.opening as opening
opening.MAX_IN_MEMORY_PARTITIONS = 0
signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
# Short sleeps: Python handles a signal that comes just before a sleep only once that sleep is over.
evaluation.build_report = lambda _: [print(flush=True), [time.sleep(0.1) for _ in range(600)]]
calipers.cli.main()
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_removes_temporary_files(signal_number, tmp_path, temporary_root):
    command = [sys.executable, "-c", BLOCKING_SCRIPT, "evaluate", write_partitions(FRAME, tmp_path / "logs", 0)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        temporary_files = list(temporary_root.glob("*/*"))
        process.send_signal(signal_number)
    assert (len(temporary_files) > 0, process.returncode, list(temporary_root.iterdir())) == (
        True,
        128 + signal_number,
        [],
    )
