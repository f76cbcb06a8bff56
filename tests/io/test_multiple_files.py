"""Directories, patterns, URLs and batches give the result of one local file, or raise InputError."""

import base64
import bz2
import datetime
import gzip
import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import calipers
from calipers.io.partitioned import files, fragments, opening
from calipers.io.readers import read_file
from calipers.io.readers.urls import redact_url
from calipers.settings import Settings

INPUTS = Path(__file__).parents[1] / "inputs"
CORRECT = pl.DataFrame({"label": [0, 1] * 20, "prediction": [0, 1] * 20})
INCORRECT = CORRECT.with_columns(prediction=1 - pl.col("label"))
SECRET = "s3cr3t"


@pytest.fixture(params=["in_memory", "partitioned"])
def storage(request, monkeypatch):
    if request.param == "partitioned":
        monkeypatch.setattr(opening, "MAX_IN_MEMORY_PARTITIONS", 0)
        monkeypatch.setattr(fragments, "MAX_PARTITION_BYTES", 1000)
        monkeypatch.setattr(files, "_HEAD_BYTES", 200)
    return request.param


@pytest.fixture
def server():
    """A loopback server. `content` maps a path to its bytes, or to an error status."""
    content, authorizations = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorizations.append(self.headers["Authorization"])
            body = content.get(self.path.partition("?")[0], 404)
            if isinstance(body, int):
                self.send_error(body, explain=self.path)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(body) + (10 if "truncated" in self.path else 0)))
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as instance:
        threading.Thread(target=instance.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{instance.server_port}"
        yield SimpleNamespace(content=content, authorizations=authorizations, host=host, url=f"http://{host}")
        instance.shutdown()


def get_accuracy(data, **options):
    return calipers.evaluate(data, **options).metrics["accuracy"].value


def get_error(data, **options):
    with pytest.raises(calipers.InputError) as caught:
        calipers.evaluate(data, **options)
    return caught.value


def read_frame(data, **options):
    with opening.open_table(data, Settings(**options)) as table:
        return (table.materialize_table("A test") if table.is_partitioned else table).frame


def write_files(directory, texts, suffix="csv"):
    directory.mkdir(exist_ok=True)
    for index, text in enumerate(texts):
        (directory / f"part-{index}.{suffix}").write_text(text, encoding="utf-8")
    return directory


@pytest.mark.parametrize("name", ["feb.xlsx", "feb.json", "feb.txt", "feb.csv.bz2", "feb", "2025/feb.dat"])
def test_directory_with_another_format_is_refused(name, tmp_path):
    CORRECT.write_csv(tmp_path / "jan.csv")
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    text = (INCORRECT.write_ndjson() if name.endswith("json") else INCORRECT.write_csv()).encode()
    path.write_bytes(bz2.compress(text) if name.endswith("bz2") else text)
    error = get_error(tmp_path)
    assert (error.code, name in error.cause, "jan.csv" in error.cause) == ("mixed_directory", True, True)
    assert calipers.evaluate(error.remedy.split("'")[1], task="binary").rows == 40


def test_command_refuses_mixed_directory_and_reads_both_files(tmp_path, cli, cli_json):
    CORRECT.write_csv(tmp_path / "jan.csv")
    INCORRECT.write_excel(tmp_path / "feb.xlsx")
    assert "feb.xlsx" in cli("evaluate", ".", status=2).stderr
    assert cli_json("evaluate", "jan.csv", "feb.xlsx")["metrics"]["accuracy"]["value"] == 0.5


def test_skipped_files_are_named(tmp_path):
    CORRECT.write_csv(tmp_path / "jan.csv")
    for name in ("_feb.csv", "README.md", "a.png", "b.png"):
        INCORRECT.write_csv(tmp_path / name)
    report = calipers.evaluate(tmp_path).to_dict()
    assumptions = " ".join(report["assumptions"])
    assert report["rows"] == 40
    assert all(text in assumptions for text in ("'_feb.csv'", "'README.md'", "2 files '*.png'"))


def test_symbolic_link_does_not_duplicate_rows(tmp_path):
    CORRECT.write_csv(tmp_path / "jan.csv")
    (tmp_path / "latest.csv").symlink_to("jan.csv")
    report = calipers.evaluate(tmp_path).to_dict()
    assert (report["rows"], "'latest.csv'" in " ".join(report["assumptions"])) == (40, True)


def test_pattern_expands_matching_directories(tmp_path):
    CORRECT.write_parquet(tmp_path / "jan.parquet")
    INCORRECT.write_parquet(tmp_path / "feb.parquet" / "part-0.parquet", mkdir=True)
    for pattern in ("*.parquet", "**/*.parquet", "*", "**"):
        report = calipers.evaluate(str(tmp_path / pattern))
        assert (report.rows, report.metrics["accuracy"].value) == (80, 0.5)


@pytest.mark.parametrize(
    ("log", "reader"),
    [("_delta_log/00000000000000000000.json", "scan_delta"), ("metadata/v1.metadata.json", "scan_iceberg")],
)
def test_table_with_transaction_log_is_refused(log, reader, tmp_path):
    paths = [tmp_path / "day=1" / name for name in ("deleted.parquet", "live.parquet")]
    for frame, path in zip((INCORRECT, CORRECT), paths, strict=True):
        frame.write_parquet(path, mkdir=True)
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}\n")
    patterns = f"{tmp_path}/**/*.parquet", f"{tmp_path.as_uri()}/**/*.parquet"
    for data in (tmp_path, tmp_path / "day=1", paths, *patterns):
        error = get_error(data)
        assert (error.code, reader in error.remedy) == ("transactional_table", True)
    assert get_accuracy(paths[1]) == 1


def test_uncommitted_spark_output_is_skipped(tmp_path):
    CORRECT.write_parquet(tmp_path / "part-0.parquet")
    INCORRECT.write_parquet(tmp_path / "_temporary" / "0" / "part-1.parquet", mkdir=True)
    patterns = f"{tmp_path}/**/*.parquet", f"{tmp_path.as_uri()}/**/*.parquet"
    for data in (tmp_path, sorted(tmp_path.rglob("*.parquet")), *patterns):
        report = calipers.evaluate(data).to_dict()
        assert (report["metrics"]["accuracy"]["value"], "_temporary" in " ".join(report["assumptions"])) == (1, True)
    assert get_accuracy(tmp_path / "_temporary", task="binary") == 0


@pytest.mark.parametrize("batch_size", [1, 50])
@pytest.mark.parametrize("make_batch", [pl.DataFrame, dict])
def test_batches_over_reused_buffers_are_copied(make_batch, batch_size):
    truth, prediction = np.arange(100) % 2, np.r_[1 - np.arange(36) % 2, np.arange(36, 100) % 2]

    def generate_batches():
        buffers = {"label": np.empty(batch_size, int), "prediction": np.empty(batch_size, int)}
        for start in range(0, 100, batch_size):
            buffers["label"][:], buffers["prediction"][:] = (v[start : start + batch_size] for v in (truth, prediction))
            yield make_batch(buffers)

    assert get_accuracy(generate_batches()) == 0.64


@pytest.mark.parametrize("interface", ["roles", "dict", "polars", "slices", "compare"])
def test_modified_input_does_not_change_errors(interface):
    rng = np.random.default_rng(0)
    truth, prediction, age = rng.normal(size=(3, 60))
    columns = {"target": truth, "prediction": prediction, "age": age}
    report, modified = {
        "roles": lambda: (calipers.evaluate(truth=truth, prediction=prediction), prediction),
        "dict": lambda: (calipers.evaluate(columns), truth),
        "polars": lambda: (calipers.evaluate(pl.DataFrame(columns)), age),
        "slices": lambda: (calipers.evaluate(truth=truth, prediction=prediction, slices={"age": age}), age),
        "compare": lambda: (calipers.compare({"old": age, "new": prediction}, truth=truth), age),
    }[interface]()
    get_rows = report.changes if interface == "compare" else report.errors
    expected = get_rows().to_dicts()
    rng.shuffle(modified)
    try:
        assert get_rows().to_dicts() == expected
    except calipers.InputError as error:
        assert error.code == "input_modified"


def test_decimal_mark_is_inferred_across_files(storage, tmp_path):
    texts = ["target;prediction\n1.100;1.000\n2.200;2.000\n", "target;prediction\n1.100,5;1.000\n900,5;900\n"]
    report = calipers.evaluate(write_files(tmp_path, texts), task="regression")
    assert report.metrics["mae"].value == pytest.approx((100 + 200 + 100.5 + 0.5) / 4)
    write_files(tmp_path, [text.replace(";", '","').replace("\n", '"\n"').join('""')[:-2] for text in texts])
    assert read_frame(tmp_path)["target"].to_list() == [1100, 2200, 1100.5, 900.5]


def test_ambiguous_decimal_mark_is_refused_with_its_file(storage, tmp_path):
    error = get_error(write_files(tmp_path, ["target;prediction\n1;2\n", "target;prediction\n3;4\n1.100;5\n"]))
    assert (error.code, error.location) == ("ambiguous_number", f"line 3 of {tmp_path / 'part-1.csv'}")


def test_date_order_is_inferred_across_files(storage, tmp_path):
    texts = [CORRECT.with_columns(day=pl.lit(f"{day}/03/2024")).write_csv() for day in ("03", "12", "13")]
    days = read_frame(write_files(tmp_path, texts))["day"].unique().sort().to_list()
    assert days == [datetime.date(2024, 3, day) for day in (3, 12, 13)]
    assert calipers.evaluate(tmp_path, slices="day").rows == 120


@pytest.mark.parametrize(("large_value", "expected_dtype"), [(7, pl.Int64), (2**64 - 1, pl.String)])
def test_unsigned_and_signed_integers_keep_their_values(large_value, expected_dtype, storage, tmp_path):
    frames = [
        pl.DataFrame(
            {"label": [large_value, 1], "prediction": [large_value - 1, 1]}, dict.fromkeys(CORRECT.columns, pl.UInt64)
        ),
        pl.DataFrame({"label": [-1, 1], "prediction": [-1, 1]}),
    ]
    for index, frame in enumerate(frames):
        frame.write_parquet(tmp_path / f"{index}.parquet")
    for data in (tmp_path, frames):
        label = read_frame(data)["label"]
        assert (label.dtype, list(map(int, label))) == (expected_dtype, [large_value, 1, -1, 1])
    assert get_accuracy(tmp_path, task="multiclass") == 0.75


def test_float32_beside_float64_keeps_its_decimal_value(tmp_path):
    for index, dtype in enumerate((pl.Float32, pl.Float64)):
        pl.DataFrame({"score": [0.7]}, {"score": dtype}).write_parquet(tmp_path / f"{index}.parquet")
    assert read_frame(tmp_path)["score"].to_list() == [0.7, 0.7]


CELLS = ["1", "007", "1.100", "1,100", "1.100,5", "0.5", "0,5", "$2", "€2", "NA", "", "true", "word", "12/03/2024"]
CELLS += ["13/03/2024", "03/13/2024", "2024-03-01 10:00", "99999999999999999999", "5%"]


@settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data(), st.sampled_from(",;"), st.booleans())
def test_several_files_are_typed_as_their_concatenation(tmp_path, data, separator, keep_na):
    cell_strategies = [
        st.sampled_from(data.draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3))) for _ in "ab"
    ]
    rows = [data.draw(st.tuples(*cell_strategies)) for _ in range(6)]
    frame = pl.DataFrame(rows, ["a", "b"], orient="row").with_row_index("n", 100)
    write_files(tmp_path / "parts", [part.write_csv(separator=separator) for part in frame.iter_slices(2)])
    frame.write_csv(tmp_path / "whole.csv", separator=separator)
    results = []
    for name in ("whole.csv", "parts"):
        try:
            results.append(read_frame(tmp_path / name, keep_na=keep_na))
        except calipers.InputError as error:
            results.append(error.code)
    if any(isinstance(result, str) for result in results):
        assert str(results[0]) == str(results[1])
    else:
        assert_frame_equal(*results)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_sorted_dates_give_the_same_slices_at_any_size(suffix, storage, tmp_path):
    days = pl.date_range(datetime.date(2024, 3, 1), datetime.date(2024, 3, 16), eager=True).sample(
        400, with_replacement=True, seed=0
    )
    frame = pl.concat([CORRECT] * 9 + [INCORRECT]).with_columns(day=days.sort())
    write = getattr(pl.DataFrame, "write_ndjson" if suffix == "jsonl" else f"write_{suffix}")
    write(frame.with_columns(pl.col("day").dt.strftime("%d/%m/%Y")), path := tmp_path / f"days.{suffix}")
    expected, actual = (calipers.evaluate(data, slices="day").to_dict()["slices"] for data in (frame, path))
    assert [(s["where"], s["rows"]) for s in actual] == [(s["where"], s["rows"]) for s in expected]


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_rare_json_keys_are_read_at_any_size(suffix, storage, tmp_path):
    records = pl.concat([CORRECT] * 4 + [INCORRECT]).with_columns(meta=pl.struct(a=1), tags=None).to_dicts()
    records[150] |= {"retries": 2, "note": "slow", "meta": {"a": 2, "b": "x"}, "tags": ["t"]}
    (path := tmp_path / f"log.{suffix}").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    assert_frame_equal(read_frame(path), read_file(path).frame)
    assert get_accuracy(path, slices="note") == 0.8


def test_spark_json_directory_is_read(storage, tmp_path):
    write_files(
        tmp_path, [CORRECT.write_ndjson(), INCORRECT.with_columns(region=pl.lit("north")).write_ndjson(), ""], "json"
    )
    (tmp_path / "_SUCCESS").touch()
    assert get_accuracy(tmp_path) == 0.5
    assert read_frame(tmp_path)["region"].to_list() == [None] * 40 + ["north"] * 40


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_error_in_a_later_chunk_has_its_line_and_its_value(suffix, storage, tmp_path):
    frame = pl.concat([CORRECT] * 20)
    lines = (frame.write_csv() if suffix == "csv" else frame.write_ndjson()).splitlines()
    lines[700] = "see line 5"
    (path := tmp_path / f"log.{suffix}").write_text("\n".join(lines))
    error = get_error(path)
    assert (error.location, "see line 5" in error.cause) == (f"line 701 of {path}", True)


@pytest.mark.parametrize("name", ["codes.csv", "codes.csv.gz", "export"])
def test_url_is_read_as_a_local_file(name, storage, server):
    text = ("label;prediction\n" + "01;1\n1;1\n02;02\nX;X\n" * 100).encode("utf-16" if name == "export" else "utf-8")
    server.content[f"/{name}"] = gzip.compress(text) if name.endswith("gz") else text
    assert read_frame(f"{server.url}/{name}")["label"].to_list() == ["01", "1", "02", "X"] * 100


def test_url_keeps_zero_padded_codes(storage, server, tmp_path):
    frame = pl.concat([CORRECT.with_columns(code=pl.lit("01")), INCORRECT.with_columns(code=pl.lit("1"))])
    frame.write_csv(path := tmp_path / "codes.csv")
    server.content["/codes.csv"] = path.read_bytes()
    for url in (f"{server.url}/codes.csv", path.as_uri(), f"{tmp_path.as_uri()}/*.csv"):
        slices = calipers.evaluate(url, slices="code").to_dict()["slices"]
        assert {str(s["where"]["code"]): s["metrics"]["accuracy"]["value"] for s in slices} == {"01": 1, "1": 0}


def test_list_of_urls_is_one_table(storage, server, tmp_path):
    server.content |= {"/a.csv": CORRECT.write_csv().encode(), "/b.csv": INCORRECT.write_csv().encode()}
    CORRECT.write_csv(tmp_path / "local.csv")
    urls = [f"{server.url}/a.csv", f"{server.url}/b.csv"]
    assert (get_accuracy(urls), get_accuracy([tmp_path / "local.csv", urls[1]])) == (0.5, 0.5)


def test_truncated_download_is_refused(server):
    server.content["/truncated.csv"] = CORRECT.write_csv().encode()
    assert get_error(f"{server.url}/truncated.csv").code == "request_failed"


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    "template", ["http://user:{secret}@{host}/a.{suffix}", "http://{host}/a.{suffix}?sig={secret}"]
)
def test_failed_request_names_its_status_and_no_secret(template, suffix, status, server):
    server.content[f"/a.{suffix}"] = status
    error = get_error(template.format(secret=SECRET, host=server.host, suffix=suffix))
    assert f"{server.url}/a.{suffix}: the server answered HTTP {status}" in str(error)
    assert SECRET not in "".join(traceback.format_exception(error)) + repr(vars(error))


def test_command_prints_no_secret(server, cli):
    result = cli("evaluate", f"http://user:{SECRET}@{server.host}/a.csv?sig={SECRET}", status=2)
    assert ("HTTP 404" in result.stderr, SECRET in result.stderr + result.stdout) == (True, False)


def test_reports_and_other_errors_hold_no_secret(server, tmp_path):
    server.content |= {"/a/p.csv": CORRECT.write_csv().encode(), "/b/p.csv": INCORRECT.write_csv().encode()}
    server.content |= {"/ragged.csv": b"label,prediction\n1,1\n1,0,1\n0,0\n", "/damaged.parquet": b"not Parquet"}
    template = f"http://user:{SECRET}@{server.host}/{{}}?sig={SECRET}.1"
    urls = [template.format(name) for name in ("a/p.csv", "b/p.csv")]
    texts = [
        report.to_json()
        for report in (calipers.evaluate(urls[0]), calipers.evaluate(urls), calipers.compare(urls, task="binary"))
    ]
    assert set(server.authorizations) == {"Basic " + base64.b64encode(f"user:{SECRET}".encode()).decode()}
    texts += [get_error(template.format(name)) for name in ("ragged.csv", "damaged.parquet")]
    texts += [get_error(f"{server.url}/damaged.parquet?sig={SECRET}"), get_error(CORRECT, truth_file=urls[0])]
    texts += [get_error(INPUTS / "cr_hyp.txt", reference=f"http://user:{SECRET}@{server.host}/ref.txt")]
    assert [text for text in map(str, texts) if SECRET in text] == []


@pytest.mark.parametrize("userinfo", ["", "token@", "user:p@ss@", "user:p/s?s#@", "user:123@"])
@pytest.mark.parametrize("tail", ["", "?sig=a@b/c", "#key"])
def test_redaction_keeps_only_the_host_and_path(userinfo, tail):
    assert redact_url(f"http://{userinfo}127.0.0.1:80/a.csv{tail}") == "http://127.0.0.1:80/a.csv"


def test_repeated_name_of_an_unused_column_is_read(storage, tmp_path):
    rows = "".join(f"{i % 2},{i % 2},{i % 5},{i % 5},{i % 3},{i % 3 if i < 300 else 9}\n" for i in range(400))
    (path := tmp_path / "compas.csv").write_text(f"label,prediction,priors,priors,charge,charge\n{rows}")
    assert get_accuracy(path, slices="priors") == 1
    frame = read_frame(path)
    assert set(frame.columns) == {"label", "prediction", "priors", "charge (column 5)", "charge (column 6)"}
    assert frame["charge (column 6)"].to_list() == [i % 3 if i < 300 else 9 for i in range(400)]
    assert "charge (column 5)" in str(get_error(path, slices="charge"))


@pytest.mark.parametrize("name", ["prediction", "predicted_price", "churn_probability"])
def test_repeated_name_of_a_role_is_refused(name, tmp_path):
    rows = "".join(f"{i % 2},0.{i % 7 + 1},0.{i % 9 + 1}\n" for i in range(60))
    (path := tmp_path / "twice.csv").write_text(f"label,{name},{name}\n{rows}")
    assert name in str(get_error(path))


def test_carriage_return_inside_a_line_does_not_split_it(cli_json):
    report = cli_json("evaluate", INPUTS / "cr_hyp.txt", "--reference", INPUTS / "cr_ref.txt", "--metric", "wer")
    assert (report["rows"], report["metrics"]["wer"]["value"]) == (2, 0)


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_other_line_ends_still_end_lines(line_end, tmp_path):
    (path := tmp_path / "hyp.txt").write_bytes((INPUTS / "cr_hyp.txt").read_bytes().replace(b"\n", line_end.encode()))
    assert calipers.evaluate(path, reference=INPUTS / "cr_ref.txt").rows == 2


def write_animals(path, first_row, extra_rows=()):
    rows = [first_row, *[("cat", "cat"), ("dog", "dog"), ("dog", "cat"), ("cat", "cat")] * 10, *extra_rows]
    frame = pl.DataFrame(rows, ["label", "prediction"], orient="row")
    (frame.write_csv if path.suffix == ".csv" else frame.write_excel)(path)
    return path


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "row", [("(name)", "(name)"), ("class", "class"), ("True animal", "Model output"), ("Wahrheit", "Vorhersage")]
)
def test_second_header_above_text_columns_is_refused(row, suffix, tmp_path):
    error = get_error(write_animals(tmp_path / f"animals.{suffix}", row))
    assert (error.code, error.location.split()[1]) == ("second_header", "2")


@pytest.mark.parametrize(
    ("row", "extra_rows"),
    [
        (("lynx", "lynx"), []),
        (("lynx", "cat"), []),
        (("lynx", "ocelot"), [("puma", "cat")]),
        (("text", "text"), [("cat", "text")]),
    ],
)
def test_rare_class_in_the_first_row_is_read(row, extra_rows, tmp_path):
    assert calipers.evaluate(write_animals(tmp_path / "animals.csv", row, extra_rows)).rows == 41 + len(extra_rows)
