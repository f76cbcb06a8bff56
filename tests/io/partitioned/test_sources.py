"""Every partitioned source gives the in-memory report, and every error names its file."""

import copy
import gzip
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from partitioned_tables import find_differences, make_table, write_partitions

import calipers
from calipers.io.partitioned import files, fragments, opening

FRAME = make_table("multiclass", 0)


@pytest.fixture(autouse=True, params=["streamed", "in memory"])
def storage(request, monkeypatch):
    if request.param == "streamed":
        request.getfixturevalue("small_partitions")
        monkeypatch.setattr(fragments, "MAX_PARTITION_BYTES", 20_000)
        monkeypatch.setattr(files, "_HEAD_BYTES", 2000)
    return request.param


def diff_reports(data, frame=FRAME, **options):
    options["slices"] = "region"
    return find_differences(calipers.evaluate(frame, **options).to_dict(), calipers.evaluate(data, **options).to_dict())


def test_partitioning_depends_on_input_size(storage, tmp_path):
    with opening.open_table(write_partitions(FRAME, tmp_path, 0), calipers.settings.Settings()) as table:
        assert table.is_partitioned == (storage == "streamed")


@pytest.mark.parametrize("suffix", ["parquet", "csv", "ndjson", "ipc"])
def test_patterns_directories_and_lists(suffix, tmp_path):
    frame = FRAME if suffix != "ndjson" else FRAME.drop_nulls()
    pattern = write_partitions(frame, tmp_path, 0, suffix)
    (tmp_path / "_SUCCESS").touch()
    assert (
        diff_reports(pattern, frame)
        == diff_reports(tmp_path, frame)
        == diff_reports(sorted(tmp_path.glob("part*")), frame)
        == []
    )


def test_hive_partition_directories_give_a_column(tmp_path):
    frame = FRAME.select(pl.exclude("region"), "region").sort("region")
    frame.write_parquet(tmp_path / "logs", partition_by="region")
    for path in tmp_path.rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).drop("region").write_parquet(path)
    assert diff_reports(tmp_path / "logs", frame) == []


@pytest.mark.parametrize("name", ["one.parquet", "one.csv", "one.csv.gz"])
def test_single_large_file(name, tmp_path):
    frame = FRAME.with_columns(user=pl.format('says "{}",\nthen goes', "user"))
    data = b"Exported on Monday\n\n" + frame.write_csv(separator=";", decimal_comma=True).encode()
    (path := tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    if name.endswith("parquet"):
        frame.write_parquet(path, row_group_size=90)
    differences = diff_reports(path, frame, unit="user")
    assert [key_path for key_path, *_ in differences] == [".assumptions"] * ("csv" in name)  # title row, decimal commas


def test_invalid_cell_in_a_later_partition_reports_its_line(tmp_path):
    frame = make_table("regression", 0, 2000).cast({"target": pl.String})
    frame.with_columns(frame["target"].scatter(1800, "#DIV/0!")).write_csv(tmp_path / "one.csv")
    with pytest.raises(calipers.InputError, match=r"(?s)(?=.*line 1802)(?=.*#DIV/0!)"):
        calipers.evaluate(tmp_path / "one.csv")


def test_lazy_frames_and_batches():
    assert diff_reports(FRAME.lazy()) == diff_reports(FRAME.iter_slices(64)) == []
    assert diff_reports(batch.to_pandas() for batch in FRAME.iter_slices(300)) == []


def test_batch_generator_may_reuse_its_buffers():
    frame = make_table("binary", 0).select("label", "score", region="age")

    def generate_batches():
        buffers = {column.name: np.empty(50, column.to_numpy().dtype) for column in frame}
        for batch in frame.iter_slices(50):
            for column in batch:
                buffers[column.name][:] = column
            yield buffers

    assert diff_reports(generate_batches(), frame) == []


def test_a_url(tmp_path):
    class RangeRequestHandler(SimpleHTTPRequestHandler):
        def do_GET(self):
            data = (tmp_path / "one.parquet").read_bytes()
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            byte_range = range(len(data))[int(first) : int(last) + 1] if first else range(len(data))[-int(last) :]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {byte_range[0]}-{byte_range[-1]}/{len(data)}")
            self.send_header("Content-Length", str(len(byte_range)))
            self.end_headers()
            self.wfile.write(data[byte_range.start : byte_range.stop])

        def log_message(self, *message):
            pass

    FRAME.write_parquet(tmp_path / "one.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(RangeRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        report = calipers.evaluate(f"http://127.0.0.1:{server.server_port}/one.parquet?key=secret").to_dict()
        server.shutdown()
    assert find_differences(calipers.evaluate(FRAME).to_dict(), report) == []
    assert "secret" not in str(report)


def test_types_may_widen_between_files(tmp_path):
    frame = make_table("binary", 0)
    frame[:300].cast({"label": pl.Int8, "region": pl.Categorical}).write_parquet(tmp_path / "a.parquet")
    frame[300:].cast({"label": pl.Float64}).select(reversed(frame.columns)).write_parquet(tmp_path / "b.parquet")
    assert diff_reports(tmp_path, frame) == []


def test_a_report_on_many_files_is_reproduced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_partitions(FRAME, tmp_path / "logs", 0)
    for data in ("logs/*.parquet", sorted(map(str, Path("logs").glob("*.parquet"))), "logs"):
        calipers.evaluate(data).save("report.json")
        assert calipers.reproduce("report.json").same
    FRAME[:9].write_parquet("logs/part-0.parquet")
    assert not calipers.reproduce("report.json").same_data


def test_command_accepts_a_pattern_or_its_shell_expansion(tmp_path, cli_json):
    write_partitions(FRAME, tmp_path / "logs", 0)
    FRAME.write_parquet(tmp_path / "whole.parquet")
    expected = cli_json("evaluate", "whole.parquet")
    assert find_differences(expected, cli_json("evaluate", "logs/*.parquet")) == []
    assert find_differences(expected, cli_json("evaluate", *sorted(tmp_path.glob("logs/*")))) == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("none-*.parquet", "none matches"),
        (iter([]), "no rows"),
        (iter([np.ones(3)]), "Batch 1 is a ndarray"),
        ([FRAME, FRAME.drop("age")], "batch 2 .* lacks 'age'"),
    ],
    ids=["pattern", "empty", "array", "columns"],
)
def test_bad_sources_are_named(data, message):
    with pytest.raises(calipers.InputError, match=message):
        calipers.evaluate(copy.copy(data))
