"""The header, the checklist, the schema, and loading and reproducing a saved report."""

import getpass
import hashlib
import json
import random
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import polars as pl
import pytest

import calipers
from calipers import InputError
from calipers.cli.commands import DEMO_TASKS, EXAMPLES_DIRECTORY
from calipers.core.json_schema import generate_json_schema

RELEASED_DIRECTORY = Path(__file__).parent / "released" / "24ddae7"


@pytest.fixture
def data(tmp_path):
    return shutil.copy(EXAMPLES_DIRECTORY / "binary.csv", tmp_path / "my data.csv")


def get_checklist_statuses(report):
    return [entry["status"] for entry in report.to_dict()["checklist"]]


@pytest.mark.parametrize("task", DEMO_TASKS)
def test_a_report_follows_its_schema_and_round_trips(task, tmp_path):
    report = calipers.evaluate(EXAMPLES_DIRECTORY / f"{task}.csv")
    jsonschema.validate(report.to_dict(), {**generate_json_schema(), "additionalProperties": False})
    report.save(tmp_path / "report.json")
    assert calipers.load(tmp_path / "report.json").to_dict() == report.to_dict()
    assert calipers.reproduce(tmp_path / "report.json", EXAMPLES_DIRECTORY / f"{task}.csv").same


def test_nothing_personal_is_recorded_unless_given(data):
    text = calipers.evaluate(data).to_json()
    assert not any(f'"{private}' in text for private in (data.parent, getpass.getuser() + '"', socket.gethostname()))
    header = calipers.evaluate(data, model_name="m", model_version=3, evaluator="the team").to_dict()["header"]
    assert (header["model"], header["evaluator"]) == ({"name": "m", "version": "3"}, "the team")
    assert header["data"] == {"name": "my data.csv", "version": None, "rows": 569, "features": 3}


def test_the_recorded_command_gives_the_same_report(cli_json, data):
    first = cli_json(
        "evaluate", data, "--threshold", "recall>=0.9", "--seed", 4, "--drop-missing", "--mute", "few_rows"
    )
    assert first["provenance"]["data_hash"] == "sha256:" + hashlib.sha256(data.read_bytes()).hexdigest()
    assert cli_json(*shlex.split(first["provenance"]["command"])[1:]) == first


def test_reproduce_lists_the_differences(cli, data):
    cli("evaluate", data, "-o", "report.json")
    assert cli("reproduce", "report.json").stdout == "The data is the same.\nEvery result is the same.\n"
    pl.read_csv(data).head(500).write_csv(data)
    output = cli("reproduce", "report.json", status=1).stdout
    assert all(
        part in output for part in ("The data has changed", "rows: 569, now 500", "metrics.accuracy.value: 0.889")
    )
    data.rename(data.with_name("moved.csv"))
    assert "--data" in cli("reproduce", "report.json", status=2).stderr
    assert "rows: 569" in cli("reproduce", "report.json", "--data", "moved.csv", status=1).stdout


def test_reproduce_compares_codes_and_ignores_wording(data, tmp_path):
    def reproduce_edited():
        (path := tmp_path / "report.json").write_text(json.dumps(report))
        return calipers.reproduce(path, data).results

    report = calipers.evaluate(data).to_dict()
    report["verdict"] = report["assumptions"] = ["An earlier wording."]
    report["findings"][0] |= {"message": "An earlier wording.", "remedy": "An earlier wording."}
    report["metrics"]["accuracy"]["note"] = report["baseline"]["rule"]["accuracy"] = "an earlier wording"
    assert reproduce_edited() == []
    report["findings"][0]["code"] = "other_code"
    report["metrics"]["accuracy"]["low"] -= 0.01
    assert [line.partition(":")[0] for line in reproduce_edited()] == ["metrics.accuracy.low", "findings[0].code"]


def test_arrays_and_functions_must_be_passed_again(tmp_path):
    roles = {"truth": np.arange(9.0), "prediction": np.arange(9.0) + 0.5, "metrics": ["mae", lambda t, p: p.max()]}
    calipers.evaluate(**roles).save(path := tmp_path / "report.json")
    with pytest.raises(InputError, match="'truth', 'prediction', 'metrics'"):
        calipers.reproduce(path)
    assert calipers.reproduce(path, **roles).same
    assert not calipers.reproduce(path, **{**roles, "truth": roles["truth"][::-1]}).same_data


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:100], "not a report"),
        (lambda text: text.replace('"normalised":[[', '"normalised":[[0,'), "differ in length.*normalised"),
        (lambda text: "[]", "not a report"),
        (lambda text: text.replace('"schema":1', '"schema":99'), "Upgrade"),
        (lambda text: text.replace('"rows":569', '"rows":NaN'), "NaN"),
        (lambda text: text.replace('"rows":569', '"rows":"many"'), "Expected `int`.*rows"),
        (lambda text: text.replace('"primary":"accuracy"', '"primary":"other"'), "lacks 'other'"),
    ],
)
def test_a_damaged_report_is_refused(data, tmp_path, corrupt, message):
    (tmp_path / "report.json").write_text(corrupt(calipers.evaluate(data).to_json()))
    with pytest.raises(InputError, match=message):
        calipers.load(tmp_path / "report.json")


def test_render_needs_only_the_json_and_never_overwrites_it(cli, data, tmp_path):
    expected_output = cli("evaluate", data, "-o", "report.json", "-o", "first.md").stdout
    data.unlink()
    assert (
        cli("render", "report.json", "-o", "second.md", "--plots", "plots", "--plot-format", "svg").stdout
        == expected_output
    )
    assert (tmp_path / "first.md").read_text() == (tmp_path / "second.md").read_text()
    assert (tmp_path / "plots" / "roc.svg").read_text().count("<svg") == 1
    assert "overwritten" in cli("render", "report.json", "-o", "report.json", status=2).stderr
    assert ".html, .md or .json" in cli("render", "report.json", "-o", "report.pdf", status=2).stderr
    assert json.loads((tmp_path / "report.json").read_text())["rows"] == 569


def test_findings_can_be_muted(data):
    report = calipers.evaluate(data, mute=["few_rows", "imbalanced"]).to_dict()
    assert report["muted"] == ["few_rows"]
    assert "few_rows" not in [finding["code"] for finding in report["findings"]]
    with pytest.raises(InputError, match="Did you mean 'few_rows'"):
        calipers.evaluate(data, mute="few_row")


def test_the_checklist_marks_only_verified_items_as_done():
    truth = np.arange(2000) % 10 == 0
    roles = {"truth": truth, "prediction": np.roll(truth, 10) & (np.arange(2000) > 500)}
    incomplete_report = calipers.evaluate(**{role: values[:999] for role, values in roles.items()}, metrics="accuracy")
    assert get_checklist_statuses(incomplete_report) == [
        "not done",
        "unknown",
        "done",
        "not done",
        "not done",
        "not done",
        "done",
        "not done",
    ]
    complete_report = calipers.evaluate(**roles, model_version="2", data_version="2027-01")
    assert get_checklist_statuses(complete_report) == [
        "done",
        "unknown",
        "done",
        "not done",
        "not done",
        "done",
        "done",
        "done",
    ]


@pytest.mark.parametrize("key", ["edges", "shares", "truth"])
def test_damaged_residuals_are_refused(tmp_path, key):
    text = calipers.evaluate(EXAMPLES_DIRECTORY / "regression.csv").to_json()
    head, marker, tail = text.partition('"residuals":')
    (tmp_path / "report.json").write_text(head + marker + tail.replace(f'"{key}":[', f'"{key}":[0,', 1))
    with pytest.raises(InputError, match="differ in length"):
        calipers.load(tmp_path / "report.json")


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_a_setting_that_is_not_finite_still_gives_strict_json(tmp_path, value):
    (tmp_path / "config.toml").write_text(f"sheet = {value}\n")
    report = calipers.evaluate(truth=[0, 1, 1], prediction=[0, 1, 0], config=tmp_path / "config.toml")
    assert f'"sheet":"{value}"' in report.to_json()


def read_released_report(name):
    return json.loads((RELEASED_DIRECTORY / f"{name}.json").read_bytes())


def load_document(document, directory):
    (directory / "report.json").write_text(json.dumps(document))
    return calipers.load(directory / "report.json")


def corrupt_randomly(document, generator):
    """Drop, swap, shorten or empty one value of `document` in place, at a random depth."""
    parent = document
    while True:
        keys = list(parent) if isinstance(parent, dict) else range(len(parent))
        key = generator.choice(keys)
        value = parent[key]
        if not isinstance(value, dict | list) or not value or generator.random() < 0.3:
            break
        parent = value
    operation = generator.choice(["drop", "swap", "shorten", "empty"])
    if operation == "drop":
        del parent[key]
    elif operation == "swap":
        other_key = generator.choice(keys)
        parent[key], parent[other_key] = parent[other_key], value
    elif operation == "shorten" and isinstance(value, list | str):
        parent[key] = value[:-1]
    else:
        parent[key] = type(value)()


def test_load_does_not_import_matplotlib():
    code = "import sys, calipers; calipers.load(sys.argv[1]).to_markdown(); assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, RELEASED_DIRECTORY / "binary.json"], check=True)


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("binary", lambda report: report["verdict"].clear(), "`verdict` is empty"),
        ("binary", lambda report: report["about"].pop("accuracy"), "`about` lacks 'accuracy'"),
        ("binary", lambda report: report["headline"].append("other"), "`metrics` lacks 'other'"),
        ("binary", lambda report: report.pop("slicing"), "lacks `slicing`"),
        ("binary", lambda report: report["fairness"][0].update(reference="other"), "`groups` lacks 'other'"),
        ("binary", lambda report: report["fairness"][0]["groups"].clear(), "`groups` is empty"),
        ("comparison", lambda report: report["models"].pop(), "`models` has length 1"),
        ("comparison", lambda report: report["comparisons"][0].update(a="other"), "`models` lacks 'other'"),
        ("comparison", lambda report: report["models"][0]["curve"]["tpr"].pop(), "differ in length"),
        ("cross_validation", lambda report: report.pop("fold_summary"), "lacks `fold_summary`"),
        ("cross_validation", lambda report: report["learning_curve"]["points"].clear(), "`points` is empty"),
        ("model", lambda report: report["training"]["gap"].clear(), "`training.gap` lacks"),
    ],
)
def test_inconsistent_fields_are_refused_on_load(tmp_path, name, corrupt, message):
    corrupt(document := read_released_report(name))
    with pytest.raises(InputError, match=message) as raised:
        load_document(document, tmp_path)
    assert (raised.value.code, raised.value.location) == ("invalid_report", str(tmp_path / "report.json"))


def test_a_loaded_report_that_cannot_be_rendered_raises_an_input_error(tmp_path):
    from matplotlib.figure import Figure

    document = read_released_report("binary")
    document["fairness"][0]["groups"][0]["where"] = {"region": {"unknown_condition": 1}}
    report = load_document(document, tmp_path)
    for render in (report.to_markdown, report.show, lambda: report.plot.fairness(Figure().add_subplot())):
        with pytest.raises(InputError, match="inconsistent fields"):
            render()
    with pytest.raises(TypeError, match="unknown_keyword"):
        report.plot.fairness(unknown_keyword=1)


@pytest.mark.parametrize("name", sorted(path.stem for path in RELEASED_DIRECTORY.glob("*.json")))
def test_a_randomly_corrupted_report_is_refused_or_renders(tmp_path, name):
    generator = random.Random(0)
    for _ in range(30):
        corrupt_randomly(document := read_released_report(name), generator)
        try:
            markdown = load_document(document, tmp_path).to_markdown()
        except InputError as error:
            assert error.code == "invalid_report"
        else:
            assert markdown.startswith("# ")
