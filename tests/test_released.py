"""Files that released versions wrote still open with all of their content.

Each directory of tests/released is named after the commit that wrote it, from synthetic data. Never regenerate one.
Its `judge/runs.json` has the options and the output of the runs that filled `judge/cache` from a mock server.
"""

import csv
import json
import re
import shutil
import socket
import sqlite3
from collections import Counter
from contextlib import closing
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import import_or_skip

import calipers
from calipers.judge import judge

SAMPLE_DIRECTORY = Path(__file__).parent / "released" / "24ddae7"
# The plots that the released version drew for each report.
EXPECTED_PLOTS = {
    "binary": "classes confusion fairness precision_recall reliability roc scores slices threshold",
    "clustering": "contingency",
    "comparison": "classes confusion differences model_curves models precision_recall reliability roc scores threshold",
    "cross_validation": "classes confusion folds learning_curve precision_recall reliability roc scores threshold",
    "model": "classes confusion precision_recall reliability roc scores slices threshold",
    "multiclass": "classes confusion",
    "multilabel": "classes",
    "rating": "",
    "regression": "error_distribution predicted_vs_actual residuals",
    "text": "",
}
STORE_OPTIONS = {"binary.csv": {"id": "row_id"}, "multiclass.csv": {}}


@pytest.fixture(autouse=True)
def sample_copy(tmp_path, monkeypatch):
    """Run each test in a copy of the samples."""
    monkeypatch.chdir(shutil.copytree(SAMPLE_DIRECTORY, tmp_path, dirs_exist_ok=True))


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_stored_annotations(data_file):
    """Return the (truth, prediction, cause, note) of each annotation of `data_file`, read without Calipers."""
    with closing(sqlite3.connect(f"{data_file}.reviews.sqlite")) as connection:
        return connection.execute("SELECT truth, prediction, answer, note FROM verdicts ORDER BY number").fetchall()


def read_sheet_annotations():
    with open("binary_sheet.csv", encoding="utf-8-sig", newline="") as file:
        return sorted((row["row_id"], row["cause"], row["note"]) for row in csv.DictReader(file) if row["cause"])


def get_binary_annotations():
    return sorted(calipers.evaluate("binary.csv", id="row_id").review().verdicts()["row_id", "cause", "note"].rows())


def test_every_sample_report_and_store_is_covered():
    assert {path.stem for path in SAMPLE_DIRECTORY.glob("*.json")} == EXPECTED_PLOTS.keys()
    assert {path.name.removesuffix(".reviews.sqlite") for path in SAMPLE_DIRECTORY.glob("*.sqlite")} == {*STORE_OPTIONS}


@pytest.mark.parametrize("name", EXPECTED_PLOTS)
def test_report_round_trips_and_renders(name):
    expected, report = read_json(f"{name}.json"), calipers.load(f"{name}.json")
    for suffix in ("json", "md", "html"):
        report.save(f"copy.{suffix}")
    assert report.to_dict() == read_json("copy.json") == expected

    expected_values = {metric: estimate["value"] for metric, estimate in expected["metrics"].items()}
    assert dict(report.frame().filter(scope="overall")["metric", "value"].rows()) == expected_values
    assert report.metrics[report.primary].value == expected_values[expected["primary"]]
    assert [finding.code for finding in report.findings] == [finding["code"] for finding in expected["findings"]]

    html = Path("copy.html").read_text("utf-8")
    html_text = unescape(re.sub("<[^>]*>", "", html))
    markdown_text = Path("copy.md").read_text("utf-8").replace("\\", "")
    for text in (str(report), markdown_text, html_text):
        assert " ".join(expected["verdict"][0].split()) in " ".join(text.split())
    assert "<svg" in html or not EXPECTED_PLOTS[name]


@pytest.mark.parametrize("name", EXPECTED_PLOTS)
def test_report_draws_every_plot(name):
    report = calipers.load(f"{name}.json")
    assert set(dir(report.plot)) >= set(EXPECTED_PLOTS[name].split())
    svg_paths, png_paths = report.save_plots("plots", "svg"), report.save_plots("plots", "png")
    assert len(svg_paths) == len(png_paths) >= len(dir(report.plot))
    assert all(ElementTree.parse(path).getroot().tag.endswith("svg") for path in svg_paths)
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in png_paths)


def test_render_command_prints_the_same_report(cli_json):
    assert cli_json("render", "comparison.json") == read_json("comparison.json")


@pytest.mark.parametrize("data_file", STORE_OPTIONS)
def test_store_opens_in_evaluate_and_review(data_file):
    expected = read_stored_annotations(data_file)
    report = calipers.evaluate(data_file, **STORE_OPTIONS[data_file])

    section = report.to_dict()["review"]
    assert section["reviewed"] == section["sampled"] == len(expected) == 10
    cause_counts = {entry["cause"]: entry["count"] for entry in section["causes"] if entry["count"]}
    assert cause_counts == Counter(cause for _, _, cause, _ in expected)

    review = report.review()
    assert review.verdicts()["random"].to_list() == [True] * len(expected)
    # The annotations were recorded in sample order, so the sample must still start with their rows.
    assert review.rows()["truth", "prediction", "cause", "note"].cast(str).rows()[: len(expected)] == expected
    store_name = f"{data_file}.reviews.sqlite"
    assert Path(store_name).read_bytes() == (SAMPLE_DIRECTORY / store_name).read_bytes()


@pytest.mark.parametrize("data_file", STORE_OPTIONS)
def test_store_retains_annotations_after_an_insert(data_file, cli):
    expected = [(cause, note) for _, _, cause, note in read_stored_annotations(data_file)]
    review = calipers.evaluate(data_file, **STORE_OPTIONS[data_file]).review()
    review.record(review.rows()["row"][len(expected)], "ambiguous", note="new")

    flags = [f"--{option}={value}" for option, value in STORE_OPTIONS[data_file].items()]
    cli("review", data_file, *flags, "--export", "export.csv")
    with open("export.csv", encoding="utf-8-sig", newline="") as file:
        exported = [(row["cause"], row["note"]) for row in csv.DictReader(file) if row["cause"]]
    assert exported == [*expected, ("ambiguous", "new")]


def test_stored_annotations_match_their_row_ids():
    assert get_binary_annotations() == read_sheet_annotations()


@pytest.mark.parametrize("keep_store", [False, True])
def test_sheet_imports(keep_store, cli):
    if not keep_store:
        Path("binary.csv.reviews.sqlite").unlink()
    cli("review", "binary.csv", "--id", "row_id", "--import", "binary_sheet.csv")
    assert get_binary_annotations() == read_sheet_annotations()
    assert calipers.evaluate("binary.csv", id="row_id").to_dict()["review"]["sampled"] == 10


@pytest.mark.parametrize("run_name", ["reference", "scale", "pairs"])
def test_judge_cache_serves_every_reply_without_a_request(run_name, monkeypatch):
    import_or_skip("openai")
    addresses = []

    def refuse_connection(self, address):
        addresses.append(address)
        raise ConnectionRefusedError

    # The endpoint is part of the cache key, and its port may belong to another program by now.
    monkeypatch.setattr(socket.socket, "connect", refuse_connection)
    run = read_json("judge/runs.json")[run_name]
    judged = judge("judge/answers.jsonl", cache="judge/cache", retries=0, **run["options"])
    assert addresses == []
    assert judged.select(*run["columns"]).to_dict(as_series=False) == run["columns"]
