import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager

import pytest
from distributed import Client


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    """An empty directory set as TMPDIR and `tempfile.tempdir`."""
    (directory := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setenv("TMPDIR", str(directory))
    return directory


def find_free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def start_cluster(directory):
    """Start a scheduler and two workers on loopback with the Dask CLI, and yield (client, worker processes)."""

    def start_process(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    def limit_partition_rows():
        """Do in a worker what `small_partitions` does in the client, because workers measure the files."""
        from calipers.io.partitioned import fragments

        fragments.MAX_PARTITION_ROWS = 150

    with ExitStack() as stack:
        address = find_free_address()
        start_process("scheduler", "--port", address.rpartition(":")[2])
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", str(directory)]
        workers = [start_process("worker", address, *options) for _ in range(2)]
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        client.run(limit_partition_rows)
        yield client, workers


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster")) as (client, _):
        yield client


@pytest.fixture
def dedicated_cluster(tmp_path):
    with start_cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def closed_address():
    return find_free_address()
