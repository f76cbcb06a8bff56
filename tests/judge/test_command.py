import csv
import signal
import subprocess
import sys
import threading

import polars as pl
import pytest

from calipers.io.writers import get_table_writer


@pytest.fixture
def command(mock, tmp_path):
    pl.DataFrame({"prompt": ["Count."] * 6, "answer": [*"12345", "N/A"]}).write_ndjson(tmp_path / "answers.jsonl")
    (tmp_path / "rubric.md").write_text("Be fair.")
    return ["judge", "answers.jsonl", "--rubric", "rubric.md", *mock.flags]


def test_each_format_holds_the_ratings(cli, command, mock, tmp_path):
    for suffix, read in (("parquet", pl.read_parquet), ("csv", pl.read_csv), ("jsonl", pl.read_ndjson)):
        result = cli(*command, "-o", f"judged.{suffix}")
        assert result.stdout == f"6 rows: 5 scored, 1 unparsable, 0 failed.\nNext: calipers evaluate judged.{suffix}\n"
        assert read(tmp_path / f"judged.{suffix}")["rating"].to_list() == [1, 2, 3, 4, 5, None]
    assert "Judging 'answer', beside 'prompt'" in result.stderr
    assert sorted(request.blocks["answer"] for request in mock.requests) == [*"12345", "N/A"]


def test_a_bad_output_is_refused(cli, command, mock, tmp_path):
    original_bytes = (tmp_path / "answers.jsonl").read_bytes()
    assert "End it in .parquet" in cli(*command, "-o", "judged.html", status=2).stderr
    assert not mock.requests
    assert "is an input" in cli(*command, "-o", "./answers.jsonl", status=2).stderr
    assert (tmp_path / "answers.jsonl").read_bytes() == original_bytes


def test_nothing_scored_is_a_failure(cli, command, mock):
    mock.answer = lambda request: (400, "no temperature here")
    assert "no temperature here" in cli(*command, "-o", "judged.csv", status=1).stderr


def test_position_bias_is_shown_with_its_interval(cli, mock, tmp_path):
    mock.answer = lambda request: "Winner: A"
    pl.DataFrame({"old": range(20), "new": range(20, 40)}).write_csv(tmp_path / "pairs.csv")
    result = cli("judge", "pairs.csv", "--prediction", "old", "--versus", "new", *mock.flags, "-o", "judged.csv")
    assert "shown first in 20 of 20 rows (100%, 95% interval 84% to 100%)" in result.stdout
    assert pl.read_csv(tmp_path / "judged.csv")["rating"].to_list() == [0.5] * 20


def test_ctrl_c_loses_no_reply(cli, command, mock, tmp_path):
    default_answer, request_received, reply_allowed = mock.answer, threading.Event(), threading.Event()

    def answer(request):
        if request.blocks["answer"] == "3":
            request_received.set()
            reply_allowed.wait(60)
        return default_answer(request)

    mock.answer = answer
    arguments = [*command, "--concurrency", "1", "-o", "judged.csv"]
    with subprocess.Popen(
        [sys.executable, "-m", "calipers", *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),  # a background job ignores it
    ) as process:
        assert request_received.wait(60)
        process.send_signal(signal.SIGINT)
        assert any("resume" in line for line in process.stderr)
        reply_allowed.set()
        assert "Traceback" not in process.stderr.read()
    assert (process.returncode, len(mock.requests), (tmp_path / "judged.csv").exists()) == (130, 3, False)
    assert "5 scored" in cli(*arguments).stdout
    assert len(mock.requests) == 6


def test_csv_cells_never_become_formulas():
    cells = ["=1+1", "+1", "-x", "@a", "\t=1", " =1"]
    frame = pl.DataFrame({"=name": cells, "kind": pl.Series(cells, dtype=pl.Categorical), "n": -1.5, "list": [[1]] * 6})
    header, *rows = csv.reader(get_table_writer("a.csv")(frame).decode().splitlines())
    assert header == ["'=name", "kind", "n", "list"]
    assert rows == [[f"'{cell}", f"'{cell}", "-1.5", "[1]"] for cell in cells]
    assert get_table_writer("a.csv")(pl.DataFrame({"text": ["a;=1"]})) == b'"text"\n"a;=1"\n'
