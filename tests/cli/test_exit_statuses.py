"""Interrupts, memory errors and output errors give an exit status and no traceback."""

import os
import subprocess
import sys

import pytest

import calipers
from calipers.io.output import write_atomically


def run_metrics_command(setup="pass", **streams):
    code = f"import os, signal, calipers.cli as c\n{setup}\nc.main()"
    return subprocess.run([sys.executable, "-c", code, "metrics"], stderr=subprocess.PIPE, text=True, **streams)


@pytest.mark.parametrize(
    ("failing_expression", "status", "message"),
    [("signal.default_int_handler(2, None)", 130, "Aborted!"), ("bytes(2**62)", 2, "not enough memory")],
)
def test_interrupt_and_memory_error_exit_without_a_traceback(failing_expression, status, message):
    result = run_metrics_command(f"c.calipers.commands['metrics'].callback = lambda task: {failing_expression}")
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (status, True, False)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_full_disk_and_closed_pipe():
    with open("/dev/full", "w") as full_device:
        result = run_metrics_command(stdout=full_device)
    assert (result.returncode, result.stderr) == (2, "Error: Cannot use the output: No space left on device.\n")
    reader, writer = os.pipe()
    os.close(reader)
    result = run_metrics_command(stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


def test_a_full_disk_leaves_the_old_output_and_needs_no_cache(tmp_path):
    pytest.importorskip("resource")
    (tmp_path / "a.csv").write_text("truth,prediction\n" + "0,1\n1,1\n0,0\n" * 9)
    (tmp_path / "r.json").write_text("old")
    code = (
        "import resource, calipers.cli as c, calipers.kernels.jit as jit; jit.INTERPRETER_STEP_LIMIT = -1;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); c.main()"
    )
    command = [sys.executable, "-B", "-c", code, "evaluate", "a.csv", "-o", "r.json"]
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (
        2,
        "Error: Cannot write r.json: File too large. Choose another path.\n",
    )
    assert (tmp_path / "r.json").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "cache", "r.json"]


@pytest.mark.skipif(os.name != "posix", reason="needs permissions and named pipes")
def test_atomic_write_preserves_permissions_and_named_pipes(tmp_path):
    (tmp_path / "r.json").touch(0o600)
    write_atomically(tmp_path / "r.json", b"{}")
    assert (tmp_path / "r.json").stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := tmp_path / "pipe.json")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"{}")
        assert reader.read() == b"{}"


@pytest.mark.skipif(os.name != "posix", reason="Windows allows half of a surrogate pair")
@pytest.mark.parametrize("name", ["a\0b.json", "\ud800.json"])
def test_invalid_path_characters_are_rejected(name, tmp_path):
    table = {"id": [1, 2], "truth": [0, 1], "prediction": [0, 1]}
    for operation in (
        lambda: calipers.evaluate(name),
        lambda: calipers.evaluate(table, truth_file=name),
        lambda: calipers.evaluate(table).save(tmp_path / name),
    ):
        with pytest.raises(calipers.InputError, match=r"path( '.*')? contains an invalid character"):
            operation()
