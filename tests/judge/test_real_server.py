"""A real model served by `transformers serve`. It is too small to rate accurately, so only the protocol is tested."""

import os
import socket
import subprocess
import sys
import time

import polars as pl
import pytest
from conftest import import_or_skip
from judge.models import downloaded

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def server(tmp_path):
    for module in ("accelerate", "fastapi", "uvicorn"):
        import_or_skip(module)
    model_directory, log = downloaded(MODEL), tmp_path / "server.log"
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model_directory, "--dtype", "float32"]
    command += ["--device", "cpu", "--host", "127.0.0.1", "--port", str(port)]
    # One OpenMP thread avoids CPU oversubscription when tests run in parallel.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_HUB_OFFLINE": "1"}
    with (
        log.open("w") as log_file,
        subprocess.Popen(command, stdout=log_file, stderr=log_file, env=environment) as process,
    ):
        try:
            deadline = time.monotonic() + 180
            while not is_listening(port):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield process, ["--endpoint", f"http://127.0.0.1:{port}/v1", "--model", model_directory]
        finally:
            process.kill()


def test_a_real_server_replies_and_the_cache_outlives_it(server, tmp_path):
    process, flags = server
    data = {"question": ["What is 2 + 2?", "What is the capital of France?"], "answer": ["4", "Rome"]}
    pl.DataFrame(data).write_parquet(tmp_path / "answers.parquet")
    command = [sys.executable, "-m", "calipers", "judge", "answers.parquet", *flags, "--concurrency", "1"]
    command += ["--criterion", "Is the answer correct?", "--parameter", "max_tokens=40", "-o", "judged.parquet"]

    def run_judge():
        (tmp_path / "judged.parquet").unlink(missing_ok=True)
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert "0 failed" in result.stdout, result.stderr
        return pl.read_parquet(tmp_path / "judged.parquet")

    judged = run_judge()
    assert all(reply.strip() for reply in judged["judge_reply"])
    assert (judged["rating"].is_between(1, 5).fill_null(False) == (judged["judge_status"] == "scored")).all()
    process.kill()
    process.wait()
    assert run_judge().equals(judged)
