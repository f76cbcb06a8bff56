"""Output, forks, threads, signals, caches and environment variables never cause a hang or a silent loss."""

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from conftest import import_or_skip

import calipers
from calipers.cli.commands import EXAMPLES_DIRECTORY
from calipers.executors.cluster import open_dask_executor
from calipers.executors.progress import Progress
from calipers.runtime import temporary

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and resource limits")
TIMEOUT_SECONDS = 300
COLUMNS = {"label": [0, 1, 1, 0] * 5, "prediction": [0, 1, 0, 0] * 5}  # accuracy 0.75


def run_python(code, *arguments, environment=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | (environment or {}), text=True, timeout=TIMEOUT_SECONDS, **options)


def run_for_json(code, *arguments, **options):
    result = run_python(code, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


# Standard output

LIMITED_FILE_SIZE = """
import resource, sys, calipers.cli
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
calipers.cli.main()
"""


@pytest.mark.parametrize("unbuffered", ["1", ""])
@pytest.mark.parametrize("arguments", ["demo --json", "demo", "metrics", "--help"])
def test_truncated_output_exits_with_status_2(arguments, unbuffered, tmp_path):
    with open(tmp_path / "output", "w") as output:
        environment = {"PYTHONUNBUFFERED": unbuffered}
        result = run_python(LIMITED_FILE_SIZE, *arguments.split(), environment=environment, stdout=output)
    assert result.returncode == 2
    assert result.stderr.endswith("Error: Cannot use the output: File too large.\n")


@pytest.mark.parametrize("module", ["click", "calipers.cli.commands"])
def test_interrupt_during_imports_has_no_traceback(module):
    code = """
import sys
def interrupt_import(event, arguments, module=sys.argv.pop()):
    if event == "import" and arguments[0] == module:
        raise KeyboardInterrupt
sys.addaudithook(interrupt_import)
from calipers.cli import main
main()
"""
    result = run_python(code, "metrics", module)
    assert (result.returncode, result.stderr) == (130, "\nAborted!\n")


# Forks

FORKED_CALLS = f"""
import json, multiprocessing, sys, calipers, calipers.judge
columns, rows = {COLUMNS}, [[0], [1]] * 10
calls = {{
    "evaluate": lambda: calipers.evaluate(columns).metrics["accuracy"].value,
    "compare": lambda: calipers.compare([columns, columns]).rows,
    "evaluate_model": lambda: calipers.evaluate_model(lambda X: columns["prediction"], rows, columns["label"]).rows,
    "cross_validate": lambda: calipers.cross_validate(None, rows, columns["label"]).rows,
    "judge": lambda: calipers.judge.judge(columns),
    "errors": lambda: len(report.errors()),
    "text_labels": lambda: calipers.metrics.accuracy(list("abba"), list("abaa")),
    "texts": lambda: calipers.metrics.exact_match(list("abba"), list("abaa")),
    "numeric_labels": lambda: calipers.metrics.accuracy(*columns.values()),
    "markdown": lambda: report.to_markdown() == markdown,
}}
def run_call(name):
    return calls[name]()
def run_in_child(name):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(run_call, [name]).get(60)
        except calipers.InputError as error:
            return [error.code, "spawn" in str(error)]
"""


def test_forked_child_works_or_names_spawn():
    code = """
report = calipers.evaluate(sys.argv[1])
markdown = report.to_markdown()
print(json.dumps({name: run_in_child(name) for name in calls} | {"parent": run_call("evaluate")}))
"""
    results = run_for_json(FORKED_CALLS + code, EXAMPLES_DIRECTORY / "binary.csv")
    expected = {"numeric_labels": 0.75, "markdown": True, "parent": 0.75}
    assert results == {name: ["forked_process", True] for name in results} | expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_forked_child_works_until_the_parent_uses_polars():
    code = """
import polars, calipers.api
run_call("numeric_labels")
before = run_in_child("evaluate")
polars.read_csv(sys.argv[1])
print(json.dumps([before, run_in_child("evaluate")]))
"""
    assert run_for_json(FORKED_CALLS + code, EXAMPLES_DIRECTORY / "binary.csv") == [0.75, ["forked_process", True]]


# Threads


def test_concurrent_rendering_gives_equal_pages_and_restores_global_state():
    import matplotlib

    def get_global_state():
        return dict(matplotlib.rcParams.copy()), warnings.filters.copy()  # a copy does not resolve the backend

    report = calipers.evaluate(COLUMNS)
    expected_page = report.to_html()
    with matplotlib.rc_context({"font.size": 23, "lines.linewidth": 7}), ThreadPoolExecutor(8) as pool:
        expected_state = get_global_state()
        pages = list(pool.map(lambda _: report.to_html(), range(16)))
        assert get_global_state() == expected_state
    assert "<svg" in expected_page
    assert set(pages) == {expected_page}


# Dask


@pytest.fixture(scope="module")
def dask_client():
    options = {"processes": False, "protocol": "tcp://", "n_workers": 1, "threads_per_worker": 1}
    options |= dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with import_or_skip("distributed").Client(**options, host="127.0.0.1", set_as_default=False) as client:
        yield client


@pytest.mark.parametrize(
    "error", [TimeoutError("query timed out"), PermissionError(errno.EACCES, "Permission denied", "part-1")], ids=repr
)
def test_dask_task_error_is_raised_unchanged(error, dask_client, monkeypatch):
    import pandas as pd

    def read_partition(index):
        if index:
            raise error
        return pd.DataFrame(COLUMNS)

    frame = import_or_skip("dask.dataframe").from_map(read_partition, range(2), meta=pd.DataFrame(COLUMNS).head(0))
    wait_for_workers, deadline = dask_client.wait_for_workers, time.monotonic() + 60

    def wait_until_deadline(*arguments, **options):
        assert time.monotonic() < deadline, "the task's error was taken for a polling timeout"
        wait_for_workers(*arguments, **options)

    monkeypatch.setattr(dask_client, "wait_for_workers", wait_until_deadline)
    with pytest.raises(type(error)) as raised:
        calipers.evaluate(frame, scheduler=dask_client)
    assert str(raised.value) == str(error)


def test_cancelled_dask_task_is_reported_as_lost(dask_client):
    with open_dask_executor(dask_client, Progress()) as cluster:
        future = dask_client.submit(int, resources={"unavailable": 1})
        future.cancel()
        with pytest.raises(calipers.InputError, match="was lost"):
            cluster._get_result(future)


def test_task_error_is_not_reported_as_an_output_error():
    code = """
import calipers.cli
def raise_timeout(task):
    raise TimeoutError("query timed out")
calipers.cli.calipers.commands["metrics"].callback = raise_timeout
calipers.cli.main()
"""
    result = run_python(code, "metrics")
    assert (result.returncode, result.stderr) == (2, "Error: TimeoutError: query timed out\n")


# Temporary files

PAUSED_RUN = """
import signal, sys, time, calipers.cli
from calipers.executors.local import LocalExecutor
from calipers.io.partitioned import opening
signal.signal(signal.SIGHUP, signal.SIG_DFL)
opening.MAX_IN_MEMORY_PARTITIONS, put = 0, LocalExecutor.store_value
def put_and_pause(self, value):
    handle = put(self, value)
    print(flush=True)
    for _ in range(3000):  # Python handles a signal that arrives just before a sleep only after it
        time.sleep(0.1)
LocalExecutor.store_value = put_and_pause
calipers.cli.main()
"""


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    (root := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(root))
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    return root


@pytest.fixture
def paused_run(temporary_root):
    """A command that has written its first partition file."""
    command = [sys.executable, "-c", PAUSED_RUN, "evaluate", EXAMPLES_DIRECTORY / "binary.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process, ExitStack() as stack:
        stack.callback(process.kill)
        process.stdout.readline()
        assert list(temporary_root.glob("*/*"))
        yield process


def test_sighup_removes_temporary_files(paused_run, temporary_root):
    paused_run.send_signal(signal.SIGHUP)
    assert paused_run.wait(TIMEOUT_SECONDS) == 128 + signal.SIGHUP
    assert list(temporary_root.iterdir()) == []


def test_next_run_removes_files_only_after_their_run_was_killed(paused_run, temporary_root, cli):
    partition_files = list(temporary_root.glob("*/*"))
    cli("demo")
    assert all(path.exists() for path in partition_files)
    paused_run.kill()
    paused_run.wait()
    assert all(path.exists() for path in partition_files)
    cli("demo")
    assert list(temporary_root.iterdir()) == []


@pytest.fixture
def stale_directory(temporary_root):
    """An unlocked directory with the name that a run gave it."""
    with temporary.create_temporary_directory() as directory:
        pass
    directory.mkdir()
    (directory / "0").touch()
    return directory


@pytest.mark.parametrize(
    ("target", "value"), [("os.geteuid", os.geteuid() + 1), ("platform.node", "other-host")], ids=["user", "host"]
)
def test_files_of_another_user_or_host_are_kept(target, value, stale_directory, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(target, lambda: value)
        temporary.remove_stale_directories()
    assert (stale_directory / "0").exists()
    temporary.remove_stale_directories()
    assert not stale_directory.exists()


def test_unrelated_directories_and_link_targets_are_kept(stale_directory, temporary_root):
    stale_directory.symlink_to(unrelated := stale_directory.rename(temporary_root / "calipers-results"))
    temporary.remove_stale_directories()
    assert (unrelated / "0").exists()


@pytest.mark.parametrize("supports_locks", [True, False])
def test_live_directory_of_the_same_process_is_kept(supports_locks, temporary_root, monkeypatch):
    def raise_lock_error(descriptor, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    with ExitStack() as stack:
        with monkeypatch.context() as patch:
            if not supports_locks:
                patch.setattr("fcntl.flock", raise_lock_error)
            directory = stack.enter_context(temporary.create_temporary_directory())
        temporary.remove_stale_directories()
        assert directory.exists()
    assert list(temporary_root.iterdir()) == []


def test_ignored_sighup_stays_ignored(temporary_root):
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_IGN))
        with temporary.create_temporary_directory():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


# Numba's cache

COMPILED_METRIC = f"""
import calipers
from calipers.kernels import jit
jit.INTERPRETER_STEP_LIMIT = -1
print(calipers.metrics.accuracy(*{COLUMNS}.values()))
"""


@pytest.fixture(scope="module")
def numba_cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("numba")
    assert run_for_json(COMPILED_METRIC, environment={"NUMBA_CACHE_DIR": str(directory)}) == 0.75
    return directory


@pytest.mark.parametrize(("pattern", "size"), [("*.nbi", 0), ("*.nbc", 0), ("*.nb[ic]", 60)])
def test_damaged_numba_cache_is_rebuilt(pattern, size, numba_cache, tmp_path):
    cache_files = list(shutil.copytree(numba_cache, tmp_path / "cache").rglob(pattern))
    assert cache_files
    for path in cache_files:
        os.truncate(path, size)
    assert run_for_json(COMPILED_METRIC, environment={"NUMBA_CACHE_DIR": str(tmp_path / "cache")}) == 0.75
    assert all(path.stat().st_size > size for path in cache_files)


def test_unrepairable_numba_cache_is_not_used(numba_cache, tmp_path):
    for path in list(shutil.copytree(numba_cache, tmp_path / "cache").rglob("*.nbi")):
        path.unlink()
        path.mkdir()  # can be neither read nor replaced, even by root
    assert run_for_json(COMPILED_METRIC, environment={"NUMBA_CACHE_DIR": str(tmp_path / "cache")}) == 0.75


# Proxy variables


@pytest.fixture
def closed_address(monkeypatch):
    """A loopback address that this test holds and that refuses connections. Existing proxy variables are unset."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize(("scheme", "remedy"), [("socks5", "pip install socksio"), ("socks4", "socks5://HOST:PORT")])
def test_judge_refuses_an_unusable_proxy(scheme, remedy, closed_address, monkeypatch, tmp_path):
    import_or_skip("openai")
    from calipers.judge import judge

    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://user:secret@{closed_address}")
    with pytest.raises(calipers.InputError, match=f"ALL_PROXY .*{remedy}") as raised:
        judge({"answer": ["a"]}, endpoint=f"http://{closed_address}/v1", model="m", criterion="c", cache=tmp_path)
    assert "secret" not in str(raised.value)


def test_model_download_refuses_an_unusable_proxy(closed_address, tmp_path):
    import_or_skip("transformers")
    (tmp_path / "texts.csv").write_text("reference,prediction\nthe cat sat,a cat sat\nit rains,it pours\n")
    environment = {
        "ALL_PROXY": f"socks5://user:secret@{closed_address}",
        "HF_ENDPOINT": f"http://{closed_address}",
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "0",
    }
    code = "import sys, calipers.cli; sys.modules['socksio'] = None; calipers.cli.main()"
    arguments = "evaluate", tmp_path / "texts.csv", "--task", "text", "--metric", "bertscore_f1"
    result = run_python(code, *arguments, environment=environment)
    assert result.returncode == 2
    assert "ALL_PROXY names a SOCKS proxy" in result.stderr
    assert "secret" not in result.stderr
